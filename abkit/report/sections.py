"""The numbers that stand beside the figures: success, cost, effort, why it happened, and a plan's forecast.

A reader with a calculator can check every table.
"""

import math
from typing import Any

import pandas as pd
from markupsafe import Markup

from abkit import plot
from abkit.analysis import power, tables
from abkit.analysis.backfires import rtk_config, signs
from abkit.analysis.comparison import Comparison
from abkit.analysis.cost_split import AccountPair, pairs_of
from abkit.analysis.source import Source
from abkit.analysis.tables import metric_of
from abkit.claude import prices
from abkit.display import change, count, dollars, listing, percent, points
from abkit.report.figures import NO_GRADES, NO_TRANSCRIPTS, picture
from abkit.report.html import Html, each, nothing, paragraph, render, table

_NOT_RECORDED = "not recorded"
_LARGE_UNEXPLAINED = 0.1  # of the spend
_PARTS = {
    "prompt": "Fixed prompt",
    "output": "Model's output",
    "tool_results": "Tool calls and results",
    "compaction": "Compaction",
    "unexplained": "Unexplained",
}


def success(comparisons: list[Comparison]) -> Markup:
    """Return each arm's success rate, and its difference from the baseline's."""
    graded = [found for found in comparisons if found.evidence.is_graded]
    if not graded:
        return Markup()
    by_arm, rows = tables.by_arm(*graded), []
    for arm in by_arm.itertuples():
        row = [arm.cond, f"{arm.successes}/{arm.runs}", f"{arm.success_rate:.1%}", "", ""]
        if arm.role == "treatment":
            row[3:] = _fine_points(arm.success_delta), f"{points(arm.success_low)} to {points(arm.success_high)}"
        rows.append(row)
    notes = [f"{found.treatment}: {NO_GRADES}" for found in comparisons if not found.evidence.is_graded]
    if ((by_arm["successes"] / by_arm["runs"] - by_arm["success_rate"]).abs() > 0.0005).any():
        notes.append("Tasks have unequal numbers of runs, so the rate is the mean of the tasks' own rates.")
    margin = points(graded[0].decision.success_margin).lstrip("+")
    notes.append(f"To keep a tool, a drop of {margin} points must be ruled out.")
    return table(["Arm", "Succeeded", "Rate", "Points", "Could be"], rows) + paragraph(" ".join(notes))


def _fine_points(difference: float) -> str:
    shown = f"{100 * difference:+.1f}".replace("-", "−")
    return "0.0" if pd.isna(difference) or shown[1:] == "0.0" else shown


def cost(comparisons: list[Comparison]) -> Markup:
    """Return the sums that each arm's cost per successful task comes from."""
    by_arm, rows = tables.by_arm(*comparisons), []
    for arm in by_arm.itertuples():
        is_graded = pd.notna(arm.successes)
        quotient = arm.spend_usd / arm.successes if is_graded and arm.successes else None
        successes = f"{arm.successes}/{arm.runs}" if is_graded else "n/a"
        rows.append([arm.cond, _sum(arm.spend_usd), successes, _sum(quotient)])
    body = table(["Arm", "Spend", "Successes", "Spend ÷ successes"], rows)
    if any(map(is_weighted, by_arm.itertuples())):
        body += _weighting(comparisons, by_arm.dropna(subset="cost_per_success"))
    return body + _ratios(comparisons)


def is_weighted(arm: Any) -> bool:
    """Return whether a row of `by_arm` has a cost per success that is not simply its spend over its successes."""
    if pd.isna(arm.cost_per_success) or pd.isna(arm.spend_usd) or not arm.successes:
        return False
    return not math.isclose(arm.spend_usd / arm.successes, arm.cost_per_success, rel_tol=1e-6)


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
        return Markup()
    header = ["Arm", "Ratio to the baseline", "New tasks", "These tasks"]
    if not any(comparison.cost_ratio.low for comparison in comparisons):  # that interval takes repetitions
        return table(header[:-1], [row[:-1] for row in rows])
    return table(header, rows)


def _bounds(interval: Any) -> str:
    if not interval.low:
        return "none"
    return f"{interval.low:.3f}–{interval.high:.3f}" if interval.high < 100 else "too wide to say"


def _sum(usd: float | None) -> str:
    """Return dollars with enough digits for the division that they go into."""
    if usd is None or pd.isna(usd):
        return "n/a"
    digits = max(3 - math.floor(math.log10(usd)), 2) if usd > 0 else 2
    return f"${usd:,.{digits}f}"


def effort(comparisons: list[Comparison]) -> Markup:
    """Return each arm's mean turns, tool calls, tokens and duration."""
    efforts = {comparison.treatment: tables.effort(comparison.evidence) for comparison in comparisons}
    if all(means.empty for means in efforts.values()):
        return nothing("Turns, tool calls, tokens and duration were not recorded.")
    if len(comparisons) > 1:
        changes = {arm: {row.metric: _moved(row) for row in means.itertuples()} for arm, means in efforts.items()}
        by_arm = pd.DataFrame(changes).T.fillna(_NOT_RECORDED)
        header = ["Change per run", *(metric_of(column).name for column in by_arm)]
        return table(header, [[arm, *row] for arm, row in by_arm.iterrows()])
    (means,) = efforts.values()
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


def why(comparisons: list[Comparison], source: Source) -> Markup:
    """Return what the transcripts say: where the money went, what backfired, and what to exclude."""
    pairs = [pairs_of(found.evidence.runs, found.evidence.arms, source.accounts) for found in comparisons]
    if not any(pairs):
        return Markup()
    return each({found.evidence.arms: _why(found, own, source) for found, own in zip(comparisons, pairs, strict=True)})


def _why(comparison: Comparison, pairs: list[AccountPair], source: Source) -> Markup:
    if not pairs:
        return nothing(NO_TRANSCRIPTS)
    backfires = render("why", "backfires", c=comparison, signs=list(signs(pairs).itertuples()))
    body = _shares(comparison, pairs) + _ceiling(pairs) + _claims(comparison)
    return body + backfires + _break_even(source, comparison, pairs)


def _shares(comparison: Comparison, pairs: list[AccountPair]) -> Markup:
    shares = {arm: parts for arm, parts in comparison.cost_share.items() if parts}
    names = {part: name for part, name in _PARTS.items() if any(part in parts for parts in shares.values())}
    note = (
        f"From the {count(len(pairs), 'pair')} with both transcripts, at the prices of {prices.DATE}. "
        "“Unexplained” is the gap to the cost that Claude Code reported."
    )
    if any(abs(parts["unexplained"]) > _LARGE_UNEXPLAINED for parts in shares.values()):
        note += " It is large here, so give this model's prices in prices.toml."
    rows = [[arm, *(percent(parts.get(part, 0)) for part in names)] for arm, parts in shares.items()]
    return table(["Share of spend", *names.values()], rows) + nothing(note)


def _ceiling(pairs: list[AccountPair]) -> Markup:
    most = power.ceiling([pair.baseline for pair in pairs])
    if most is None:
        return Markup()
    return paragraph(
        f"The ceiling: going by the baseline's runs, removing all Bash output would save at most "
        f"{percent(most.bash_output)} directly, and removing all of the model's prose {percent(most.prose)}."
    )


def _claims(comparison: Comparison) -> Markup:
    saved, handled, recalls = comparison.evidence.treatment_runs[["claimed_saved", "claimed_input", "recalls"]].sum()
    if not handled:
        return Markup()
    return paragraph(
        f"Claimed and measured: the tool claims to have removed {percent(saved / handled)} of the output that it "
        f"handled ({count(saved, 'token')}, with {count(recalls, 'recall')}). The measured change in cost per "
        f"successful task is {change(comparison.cost_ratio.estimate)}."
    )


def _break_even(source: Source, comparison: Comparison, pairs: list[AccountPair]) -> Markup:
    families = list(tables.break_even(pairs).itertuples())
    if not families:
        return nothing("No command was filtered, so there is no break-even re-run rate.")
    excluded = sorted({program for family in families[1:] if not family.keep for program in family.programs})
    return render(
        "why",
        "break_even",
        families=families,
        excluded=excluded,
        rtk_block=rtk_config(excluded) if _is_rtk(source, comparison) else "",
        can_follow_up=source.plan is not None,
    )


def _is_rtk(source: Source, comparison: Comparison) -> bool:
    version = source.plan.arms[comparison.treatment].tool_version if source.plan else ""
    has_claims = comparison.evidence.treatment_runs["claimed_input"].sum() > 0
    return bool(has_claims) or "rtk" in f"{version} {comparison.treatment}".lower()


def forecast(outlook: power.Outlook) -> Html:
    """Return the chance of the right verdict against the spend, above the table of sizes."""
    sizes, effect, chosen = outlook.by_size, outlook.effect, power.chosen_option(outlook)
    title = (
        f"{power.premise(effect)}, {chosen.name} say {power.right_verdict(effect)} "
        f"{percent(power.right_chance(chosen.chances, effect))} of the time, for about {dollars(chosen.usd)}"
    )
    alt = "; ".join(
        f"{size.tasks} × {size.reps}: {percent(size.chance)} for {dollars(size.usd)}" for size in sizes.itertuples()
    )
    header, *rows = power.table(outlook)
    body = picture(title, f"The chance of the right verdict, by size. {alt}", lambda: plot.power(sizes))
    body += table(header, rows)
    for note in power.notes(outlook):
        body += paragraph(note)
    if mixes := power.mix_table(outlook):
        body += table(mixes[0], mixes[1:])
    return Html(body + render("parts", "warnings", items=outlook.warnings))
