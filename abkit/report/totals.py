"""The sections on each arm's totals: success, cost per success, and effort. A calculator can check every table."""

import math
from typing import Any

import pandas as pd
from markupsafe import Markup

from abkit import plot
from abkit.analysis import tables as arms
from abkit.analysis.comparison import Comparison
from abkit.analysis.tables import metric_of
from abkit.display import change, dollars, listing, percent, points
from abkit.report.html import nothing, paragraph, table
from abkit.report.layout import figure

_NOT_RECORDED = "not recorded"


def is_weighted(arm: Any) -> bool:
    """Return whether a row of `by_arm` has a cost per success that is not simply its spend over its successes."""
    if pd.isna(arm.cost_per_success) or pd.isna(arm.spend_usd) or not arm.successes:
        return False
    return not math.isclose(arm.spend_usd / arm.successes, arm.cost_per_success, rel_tol=1e-6)


def success(comparisons: list[Comparison]) -> Markup:
    """Return each arm's success rate, and its difference from the baseline's."""
    by_arm, first = _all_arms(comparisons), comparisons[0]
    alt = "; ".join(f"{arm.cond}: {percent(arm.success_rate)}" for arm in by_arm.itertuples())
    bars = figure(_success_title(comparisons), alt, lambda: plot.bars(by_arm, "success_rate"))
    differences = {comparison.treatment: comparison.success_delta for comparison in comparisons}
    rows = []
    for arm in by_arm.itertuples():
        row = [arm.cond, f"{arm.successes}/{arm.runs}", f"{arm.success_rate:.1%}", "", ""]
        if arm.role == "treatment":
            delta = differences[arm.cond]
            row[3:] = _fine_points(delta.estimate or 0), f"{points(delta.low)} to {points(delta.high)}"
        rows.append(row)
    notes = []
    if any(abs(arm.successes / arm.runs - arm.success_rate) > 0.0005 for arm in by_arm.itertuples()):
        notes.append("Tasks have unequal numbers of runs, so the rate is the mean of the tasks' own rates.")
    notes.append(
        f"To keep a tool, a drop of {points(first.decision.success_margin).lstrip('+')} points must be ruled out."
    )
    return bars + table(["Arm", "Succeeded", "Rate", "Points", "Could be"], rows) + paragraph(" ".join(notes))


def _fine_points(difference: float) -> str:
    return f"{100 * difference:+.1f}".replace("-", "−").replace("+0.0", "0.0").replace("−0.0", "0.0")


def _success_title(comparisons: list[Comparison]) -> str:
    more = [comparison.treatment for comparison in comparisons if comparison.success_delta.above(0)]
    less = [comparison.treatment for comparison in comparisons if comparison.success_delta.below(0)]
    findings = [f"{listing(names)}: success is {word}" for names, word in ((more, "higher"), (less, "lower")) if names]
    if findings or len(comparisons) > 1:
        return "; ".join(findings) or "No difference in success is proven"
    before, after = map(percent, comparisons[0].success_rates)
    if before == after:
        return f"Both arms succeeded in {before} of their runs"
    return f"Success went from {before} to {after}, but for new tasks no difference is proven"


def cost(comparisons: list[Comparison]) -> Markup:
    """Return each arm's cost per successful task, and the sums that it comes from."""
    by_arm = _all_arms(comparisons)
    known = by_arm.dropna(subset="cost_per_success")
    bars = Markup()
    if len(known) > 1:
        alt = "; ".join(f"{arm.cond}: {dollars(arm.cost_per_success)}" for arm in known.itertuples())
        bars = figure(_cost_title(known), alt, lambda: plot.bars(by_arm))
    rows = [
        [arm.cond, _sum(arm.spend_usd), _successes(arm), _quotient(arm.spend_usd, arm.successes)]
        for arm in by_arm.itertuples()
    ]
    body = bars + table(["Arm", "Spend", "Successes", "Spend ÷ successes"], rows)
    if any(is_weighted(arm) for arm in by_arm.itertuples()):
        body += _weighting(comparisons, known)
    return body + _ratios(comparisons)


def _cost_title(known: pd.DataFrame) -> str:
    first, *others = known.itertuples()
    cheapest = min(others, key=lambda arm: arm.cost_per_success)
    return (
        f"A success costs {dollars(cheapest.cost_per_success)} with {cheapest.cond}, "
        f"against {dollars(first.cost_per_success)} with {first.cond}"
    )


def _weighting(comparisons: list[Comparison], known: pd.DataFrame) -> Markup:
    """Return why the figure that decides is not the plain one, and its own sums."""
    causes = []
    if any(comparison.evidence.unknown.any() for comparison in comparisons):
        causes.append("some costs are unknown, and are filled in with typical ones")
    if any(len(comparison.evidence.shared) < len(comparison.evidence.runs) for comparison in comparisons):
        causes.append("tasks that only one arm ran are left out")
    if any(len(set(comparison.evidence.sample.runs.ravel())) > 1 for comparison in comparisons):
        causes.append("tasks have unequal numbers of runs")
    why = (
        f"The verdict uses weighted figures, because {listing(causes)}. Each task counts once: its mean cost is added "
        "to one sum, and its success rate to another."
    )
    rows = [
        [arm.cond, _sum(arm.sum_of_mean_costs), f"{arm.sum_of_success_rates:.2f}", _sum(arm.cost_per_success)]
        for arm in known.itertuples()
    ]
    return paragraph(why) + table(["Arm", "Sum of mean costs", "Sum of success rates", "Per success"], rows)


def _ratios(comparisons: list[Comparison]) -> Markup:
    rows = []
    for comparison in comparisons:
        if comparison.cost_ratio.estimate:
            before, after = (_sum(arm.cost_per_success) for arm in comparison.arms.values())
            ratio = f"{after} ÷ {before} = {comparison.cost_ratio.estimate:.3f}"
            rows.append(
                [comparison.treatment, ratio, _bounds(comparison.cost_ratio_new_tasks), _bounds(comparison.cost_ratio)]
            )
    if not rows:
        return nothing("There is no ratio: it takes a known cost and a success in each arm.")
    header = ["Arm", "Ratio to the baseline", "New tasks", "These tasks"]
    if not any(comparison.cost_ratio.low for comparison in comparisons):  # that interval takes repetitions
        return table(header[:-1], [row[:-1] for row in rows])
    return table(header, rows)


def _bounds(interval: Any) -> str:
    return f"{interval.low:.3f}–{interval.high:.3f}" if interval.low else "none"


def _sum(usd: float | None) -> str:
    """Return dollars with enough digits for the division that they go into."""
    if usd is None or pd.isna(usd):
        return "n/a"
    digits = max(3 - math.floor(math.log10(usd)), 2) if usd > 0 else 2
    return f"${usd:,.{digits}f}"


def _successes(arm: Any) -> str:
    return "n/a" if pd.isna(arm.successes) else f"{arm.successes}/{arm.runs}"


def _quotient(usd: float, successes: Any) -> str:
    return "n/a" if pd.isna(successes) or not successes else _sum(usd / successes)


def _all_arms(comparisons: list[Comparison]) -> pd.DataFrame:
    """Return the baseline, as the comparison with most of its runs has it, and then each treatment."""
    tables = [arms.by_arm(comparison) for comparison in comparisons]
    longest = max(tables, key=lambda by_arm: by_arm["runs"][0])
    return pd.concat([longest[:1], *(by_arm[1:] for by_arm in tables)], ignore_index=True)


def effort(comparisons: list[Comparison]) -> Markup:
    """Return each arm's mean turns, tool calls, tokens and duration."""
    tables = {comparison.treatment: arms.effort(comparison.evidence) for comparison in comparisons}
    if all(means.empty for means in tables.values()):
        return nothing("Turns, tool calls, tokens and duration were not recorded.")
    if len(comparisons) > 1:
        changes = {arm: {row.metric: _moved(row) for row in means.itertuples()} for arm, means in tables.items()}
        by_arm = pd.DataFrame(changes).T.fillna(_NOT_RECORDED)
        header = ["Change per run", *(metric_of(column).name for column in by_arm)]
        return table(header, [[arm, *row] for arm, row in by_arm.iterrows()])
    (means,) = tables.values()
    rows = []
    for row in means.itertuples():
        metric = metric_of(row.metric)
        shown = [_NOT_RECORDED if pd.isna(mean) else metric.show(mean) for mean in (row.baseline, row.treatment)]
        rows.append([metric.name, *shown, "" if _NOT_RECORDED in shown else _moved(row)])
    return table(["Mean per run", *comparisons[0].evidence.arms, "Change"], rows)


def _moved(row: Any) -> str:
    """Return the change in a row of the table of effort."""
    if pd.isna(row.baseline) or pd.isna(row.treatment):
        return _NOT_RECORDED
    return "up from 0" if row.baseline == 0 < row.treatment else change(row.ratio)
