"""Find how often filtered commands can be re-run before a filter loses money, and which families to exclude."""

import json
import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from statistics import fmean

from abkit.analysis.costs.commands import main_step, prefix
from abkit.analysis.costs.cost_split import Account, Charge
from abkit.analysis.costs.pairs import Pair, usual_sizes
from abkit.analysis.costs.pairs import pairs_of as pairs_of
from abkit.stats.estimate import Interval

COSTLY_TO_CUT = ("tests", "git")  # diffs are in git
COSTLY_MARGIN = 2
ENOUGH_RERUNS = 5  # to price a re-run from those seen
OVERALL = "all"


@dataclass(frozen=True)
class Family:
    name: str
    filtered: int
    saved_usd: float  # before re-runs
    break_even: float
    rerun_rate: Interval  # over the baseline's
    commands: dict[str, str]  # prefix: the shortest step seen with it

    @property
    def keep(self) -> bool:
        margin = COSTLY_MARGIN if self.name in COSTLY_TO_CUT else 1
        return self.saved_usd > 0 and self.break_even > margin * (self.rerun_rate.high or 0)


@dataclass(frozen=True)
class _Fetch:
    """A first fetch of something, and what its re-runs cost."""

    task: str
    charge: Charge
    rerun_usd: float | None


def families(pairs: list[Pair]) -> list[Family]:
    """All filtered commands together, then each family of them; nothing if no command was filtered."""
    usual = usual_sizes(pairs)
    filtered = [fetch for pair in pairs for fetch in _fetches(pair.task, pair.treatment) if fetch.charge.filtered]
    plain = [fetch for pair in pairs for fetch in _fetches(pair.task, pair.baseline)]
    if not filtered:
        return []
    rules_usd = sum((p.treatment.prompt_tokens - p.baseline.prompt_tokens) * p.treatment.prompt_rate for p in pairs)

    def family(name: str, fetches: list[_Fetch], fixed_usd: float) -> Family:
        saved = sum((usual(f.task, f.charge) - f.charge.result_tokens) * f.charge.rate for f in fetches) - fixed_usd
        seen = [fetch.rerun_usd for fetch in fetches if fetch.rerun_usd is not None]
        in_full = [
            f.charge.turn_usd + (f.charge.call_tokens + usual(f.task, f.charge)) * f.charge.rate for f in fetches
        ]
        rerun_usd = fmean(seen if len(seen) >= ENOUGH_RERUNS else in_full)
        kinds = {(fetch.charge.family, prefix(fetch.charge.command)) for fetch in fetches}
        alike = [f.rerun_usd is not None for f in plain if (f.charge.family, prefix(f.charge.command)) in kinds]
        rate = _difference(len(seen), len(fetches), sum(alike), len(alike))
        steps = {main_step(fetch.charge.command) for fetch in fetches}
        commands = sorted(steps - {""}, key=lambda text: (-len(text), text))
        starts = {prefix(command): command for command in commands}
        return Family(name, len(fetches), saved, max(saved, 0) / (len(fetches) * rerun_usd or math.inf), rate, starts)

    names = [name for name, _ in Counter(fetch.charge.family for fetch in filtered).most_common()]
    each = [family(name, [fetch for fetch in filtered if fetch.charge.family == name], 0) for name in names]
    return [family(OVERALL, filtered, rules_usd), *each]


def exclusions(found: list[Family]) -> dict[str, str]:
    """The prefixes in families that should not be filtered, each with a command that was seen."""
    return dict(sorted(item for family in found[1:] if not family.keep for item in family.commands.items()))


def rtk_config(prefixes: list[str]) -> str:
    return f"[hooks]\nexclude_commands = {json.dumps(prefixes, ensure_ascii=False)}\n"


def _fetches(task: str, run: Account) -> list[_Fetch]:
    rerun_usd: dict[int | None, float] = defaultdict(float)
    for charge in run.charges:
        if charge.is_rerun:
            rerun_usd[charge.repeats] += charge.usd + charge.turn_usd
    return [
        _Fetch(task, charge, rerun_usd.get(place)) for place, charge in enumerate(run.charges) if not charge.is_rerun
    ]


def _difference(hits: int, total: int, other_hits: int, other_total: int) -> Interval:
    """A 95% interval for a difference of two shares, from their Wilson intervals (Newcombe, 1998)."""

    def wilson(k: int, n: int, z: float = 1.96) -> tuple[float, float, float]:
        if not n:
            return 0, 0, 0
        centre, half = (k + z * z / 2) / (n + z * z), z * math.sqrt(k * (n - k) / n + z * z / 4) / (n + z * z)
        return k / n, k / n - (centre - half), centre + half - k / n

    (share, down, up), (other, other_down, other_up) = wilson(hits, total), wilson(other_hits, other_total)
    return Interval(
        share - other, share - other - math.hypot(down, other_up), share - other + math.hypot(up, other_down)
    )
