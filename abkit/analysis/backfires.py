"""Look for the five ways in which a saving backfires, and for the commands that a filter should leave alone.

All of it is inferred from transcripts, and none of it changes the verdict.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

import pandas as pd
from scipy.special import bdtrc

from abkit.analysis.commands import main_step, prefix
from abkit.analysis.cost_split import Account, AccountPair, Charge
from abkit.display import count, dollars
from abkit.stats.estimate import ALPHA, Interval

LEAST_ADDED_TOKENS = 20  # below this, two first requests differ only by chance
CUT_SHARE = 0.5  # a filtered result counts as cut when it has less than this share of its usual size
COSTLY_TO_CUT = ("tests", "git", "code hosting")  # the last two show diffs
COSTLY_MARGIN = 2  # how many times the re-run rate their break-even rate must be
ENOUGH_RERUNS = 5  # to price a re-run from those seen
OVERALL = "all"

_Row = tuple[str, bool, float, float, float, str | None, int | None, str]  # of `signs`


def signs(pairs: list[AccountPair]) -> pd.DataFrame:
    """Return one row for each of the five signs, whether it was found or not, with a pair that shows it."""
    columns = ["sign", "found", "baseline", "treatment", "added_usd", "task", "rep", "note"]
    table = pd.DataFrame(_rows(pairs) if pairs else [], columns=columns)
    return table.astype({"rep": "Int64", "added_usd": float, "found": bool})


def _rows(pairs: list[AccountPair]) -> list[_Row]:
    reruns = _more_often(
        "Re-runs",
        pairs,
        times=lambda run: sum(charge.is_rerun for charge in run.charges),
        usd=lambda run: sum(charge.usd_with_turn for charge in run.charges if charge.is_rerun),
        note="Commands repeated or files re-read with no edit between, and recalls or bypasses of the filter.",
    )
    cache_misses = _more_often(
        "Cache misses in mid-run",
        pairs,
        times=lambda run: run.misses,
        usd=lambda run: run.miss_usd,
        note="Requests that paid again for context that should have been cached.",
    )
    questions = _more_often(
        "Ending with a question",
        pairs,
        times=lambda run: int(run.asked),
        usd=lambda run: run.total if run.asked else 0.0,
        note="Runs whose last words ask something. The dollars are those runs' whole cost.",
    )
    return [reruns, _wrong_decisions(pairs), _fixed_cost(pairs), cache_misses, questions]


def _more_often(
    name: str, pairs: list[AccountPair], times: Callable[[Account], float], usd: Callable[[Account], float], note: str
) -> _Row:
    """Return whether something happens more often in the treatment, given its count and its cost in one run."""
    extra = [times(pair.treatment) - times(pair.baseline) for pair in pairs]
    worse = sum(difference > 0 for difference in extra)
    better = sum(difference < 0 for difference in extra)
    before, after = sum(times(pair.baseline) for pair in pairs), sum(times(pair.treatment) for pair in pairs)
    added_usd = sum(usd(pair.treatment) - usd(pair.baseline) for pair in pairs)
    example = _key(pairs[extra.index(max(extra))] if worse else None)
    return name, _beyond_chance(worse, better), before, after, added_usd, *example, note


def _wrong_decisions(pairs: list[AccountPair]) -> _Row:
    after_cut = [pair for pair in pairs if _was_cut(pair)]
    lost = [pair for pair in after_cut if pair.baseline_passed and not pair.treatment_passed]
    won = [pair for pair in after_cut if pair.treatment_passed and not pair.baseline_passed]
    found, added_usd = _beyond_chance(len(lost), len(won)), sum(pair.treatment.total for pair in lost)
    example = _key(lost[0] if lost else None)
    note = "Pairs that only this arm failed, among those in which the treatment's output was cut."
    return "Wrong decisions on cut output", found, len(won), len(lost), added_usd, *example, note


def _was_cut(pair: AccountPair) -> bool:
    """Return whether the filter cut any of the treatment's results, as it says itself or going by their size."""
    return any(
        charge.cut or (charge.filtered and charge.result_tokens < CUT_SHARE * pair.unfiltered_tokens(charge))
        for charge in pair.treatment.charges
    )


def _fixed_cost(pairs: list[AccountPair]) -> _Row:
    added = fmean(pair.added_prompt_tokens for pair in pairs)
    per_run = added * fmean(pair.treatment.prompt_rate for pair in pairs)
    found = added >= LEAST_ADDED_TOKENS
    note = "Tokens in a conversation's first request."
    output_rate = fmean(pair.treatment.output_rate for pair in pairs)
    if found and output_rate:
        note += (
            f" The extra {added:,.0f} cost {dollars(per_run)} a run: the model must write "
            f"{count(round(per_run / output_rate), 'token')} less to pay that back."
        )
    before = round(fmean(pair.baseline.prompt_tokens for pair in pairs))
    after = round(fmean(pair.treatment.prompt_tokens for pair in pairs))
    example = _key(pairs[0] if found else None)
    return "The fixed cost of rules", found, before, after, per_run * len(pairs), *example, note


def _key(pair: AccountPair | None) -> tuple[str | None, int | None]:
    return (pair.task, pair.rep) if pair else (None, None)


def _beyond_chance(worse: int, better: int) -> bool:
    """Return whether the treatment did worse in more pairs than chance explains, by a one-sided sign test."""
    return worse > 0 and bool(bdtrc(worse - 1, worse + better, 0.5) <= ALPHA)


@dataclass(frozen=True)
class Family:
    """What the filter did for one family of commands."""

    name: str
    filtered: int  # calls
    saved_usd: float  # before re-runs
    break_even: float  # the re-run rate at which nothing is saved
    rerun_rate: Interval  # over the baseline's
    commands: dict[str, str]  # prefix: the shortest step seen with it

    @property
    def keep(self) -> bool:
        """Whether the filter is shown to pay for this family."""
        margin = COSTLY_MARGIN if self.name in COSTLY_TO_CUT else 1
        return self.saved_usd > 0 and self.break_even > margin * (self.rerun_rate.high or 0)


def families(pairs: list[AccountPair]) -> list[Family]:
    """Return all filtered commands together, then each family of them. Return nothing if none was filtered."""
    filtered = [fetch for pair in pairs for fetch in _fetches(pair, pair.treatment) if fetch.charge.filtered]
    if not filtered:
        return []
    in_baseline = [fetch for pair in pairs for fetch in _fetches(pair, pair.baseline)]
    rules_usd = sum(pair.added_prompt_tokens * pair.treatment.prompt_rate for pair in pairs)
    found = [_family(OVERALL, filtered, in_baseline, fixed_usd=rules_usd)]
    for name, _ in Counter(fetch.charge.family for fetch in filtered).most_common():
        members = [fetch for fetch in filtered if fetch.charge.family == name]
        found.append(_family(name, members, in_baseline, fixed_usd=0))
    return found


def exclusions(found: list[Family]) -> dict[str, str]:
    """Return the prefixes in the families that should not be filtered, each with a command that was seen."""
    unproven = [family for family in found if family.name != OVERALL and not family.keep]
    return dict(sorted(command for family in unproven for command in family.commands.items()))


def rtk_config(prefixes: list[str]) -> str:
    """Return the lines of RTK's config.toml that leave these commands unfiltered."""
    return f"[hooks]\nexclude_commands = {json.dumps(prefixes, ensure_ascii=False)}\n"


@dataclass(frozen=True)
class _Fetch:
    """A call that is not itself a re-run, and what its re-runs cost."""

    pair: AccountPair
    charge: Charge
    rerun_usd: float | None  # None if it was not re-run

    @property
    def kind(self) -> tuple[str, str]:
        return self.charge.family, prefix(self.charge.command)

    @property
    def saved_usd(self) -> float:
        return (self.pair.unfiltered_tokens(self.charge) - self.charge.result_tokens) * self.charge.rate

    @property
    def unfiltered_rerun_usd(self) -> float:
        tokens = self.charge.call_tokens + self.pair.unfiltered_tokens(self.charge)
        return self.charge.turn_usd + tokens * self.charge.rate


def _fetches(pair: AccountPair, run: Account) -> list[_Fetch]:
    rerun_usd: dict[int | None, float] = defaultdict(float)
    for charge in run.charges:
        if charge.is_rerun:
            rerun_usd[charge.repeats] += charge.usd_with_turn
    return [
        _Fetch(pair, charge, rerun_usd.get(place)) for place, charge in enumerate(run.charges) if not charge.is_rerun
    ]


def _family(name: str, filtered: list[_Fetch], in_baseline: list[_Fetch], fixed_usd: float) -> Family:
    """Sum up some filtered calls. `fixed_usd` is what the filter costs whatever the commands."""
    saved_usd = sum(fetch.saved_usd for fetch in filtered) - fixed_usd
    seen = [fetch.rerun_usd for fetch in filtered if fetch.rerun_usd is not None]
    rerun_usd = fmean(seen if len(seen) >= ENOUGH_RERUNS else [fetch.unfiltered_rerun_usd for fetch in filtered])
    break_even = max(saved_usd, 0) / (len(filtered) * rerun_usd) if rerun_usd else 0.0

    # The interval for a difference of shares is made from theirs (Newcombe, 1998).
    # It takes commands as independent, and so is somewhat too narrow.
    kinds = {fetch.kind for fetch in filtered}
    share, below, above = _rerun_share(filtered)
    usual, usual_below, usual_above = _rerun_share([fetch for fetch in in_baseline if fetch.kind in kinds])
    extra = share - usual
    rerun_rate = Interval(extra, extra - math.hypot(below, usual_above), extra + math.hypot(above, usual_below))

    steps = {main_step(fetch.charge.command) for fetch in filtered} - {""}
    shortest = {prefix(step): step for step in sorted(steps, key=lambda step: (-len(step), step))}
    return Family(name, len(filtered), saved_usd, break_even, rerun_rate, shortest)


def _rerun_share(fetches: list[_Fetch]) -> tuple[float, float, float]:
    """Return the share that was re-run, and the distances from it down and up to the bounds of its Wilson interval."""
    from scipy.stats import binomtest  # not at the top: it is slow to import, and a verdict does not need it

    if not fetches:
        return 0, 0, 0
    reruns = sum(fetch.rerun_usd is not None for fetch in fetches)
    share = reruns / len(fetches)
    low, high = binomtest(reruns, len(fetches)).proportion_ci(1 - ALPHA, method="wilson")
    return share, share - low, high - share
