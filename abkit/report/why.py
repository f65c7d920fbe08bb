"""Explain a result from its transcripts: where the money went, what backfired, and what to exclude."""

from collections import Counter
from typing import NamedTuple

from markupsafe import Markup

from abkit.analysis.comparison import Comparison
from abkit.analysis.costs import backfires, break_even
from abkit.analysis.costs.cost_split import Account
from abkit.analysis.costs.pairs import pairs_of
from abkit.analysis.loading.source import Source
from abkit.analysis.power import ceiling
from abkit.claude import prices
from abkit.report.html import render
from abkit.report.metrics import nothing

SMALLEST_STEP = 0.005  # of the baseline's cost


class Step(NamedTuple):
    name: str
    start: float  # dollars per run
    end: float


def why(source: Source, c: Comparison) -> Markup:
    runs = c.evidence.runs
    pairs = pairs_of(runs, c.evidence.arms, source.accounts)
    if not pairs:
        return nothing("No pair has both its transcripts, so this report cannot say why.")
    before, after = _parts([pair.baseline for pair in pairs]), _parts([pair.treatment for pair in pairs])
    level = sum(before.values())
    steps = [Step(c.baseline, 0, level)]
    for name in dict.fromkeys([*before, *after]):
        if abs(moved := after[name] - before[name]) > SMALLEST_STEP * steps[0].end:
            steps.append(Step(name, level, level := level + moved))
    steps.append(Step("Everything else", level, level := sum(after.values())))
    families = break_even.families(pairs)
    treated = runs[runs["cond"] == c.treatment]
    claims = treated[["claimed_saved", "claimed_input", "recalls"]].sum()
    planned = source.plan.arms[c.treatment].tool_version if source.plan else ""
    is_rtk = claims["claimed_input"] > 0 or "rtk" in f"{planned} {c.treatment}".lower()
    excluded = list(break_even.exclusions(families))
    return render(
        "why",
        "why",
        c=c,
        pairs=len(pairs),
        steps=[*steps, Step(c.treatment, 0, level)],
        price_date=prices.DATE,
        ceiling=ceiling([pair.baseline for pair in pairs]),
        claims=claims if claims["claimed_input"] > 0 else None,
        findings=backfires.findings(pairs),
        families=families,
        excluded=excluded,
        block=break_even.rtk_config(excluded) if is_rtk else "",
        can_follow_up=source.plan is not None,
    )


def _parts(runs: list[Account]) -> Counter[str]:
    """Dollars per run."""
    parts: Counter[str] = Counter()
    for run in runs:
        parts.update({"Fixed prompt": run.prompt / len(runs), "Model's output": run.output / len(runs)})
    for charge in (charge for run in runs for charge in run.charges):
        parts.update(
            {f"Bash: {charge.family}" if charge.tool == "Bash" else f"{charge.tool} tool": charge.usd / len(runs)}
        )
    parts.update({"Unexplained": sum(run.unexplained for run in runs) / len(runs)})
    return parts
