"""The sections on how any metric is spread: task by task, run by run, and pair by pair."""

from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup

from abkit import plot
from abkit.analysis import tables
from abkit.analysis.evidence import Evidence, measured, quartiles
from abkit.analysis.tables import COST, Metric
from abkit.display import change, count
from abkit.plot.canvas import short
from abkit.plot.charts import successful_differences
from abkit.plot.intervals import single_runs
from abkit.report.html import nothing, paragraph, render, table
from abkit.report.layout import figure, forest
from abkit.stats.estimate import Paired, paired

MOST_TASKS, COSTLIEST = 30, 20  # with more tasks, only the costliest are drawn
MOST_RUN_ONCE = 12  # more tasks with one run, and so no interval, are drawn as dots without names
LIST_LIMIT = 200  # tasks, in a table


def tasks(evidence: Evidence, alpha: float, metric: Metric = COST, can_fold: bool = True) -> Markup:
    """Return each task's change, the typical task's, and how much any one task matters."""
    by_task = tables.by_task(evidence, alpha, metric)
    is_run_once = (by_task[["baseline_runs", "treatment_runs"]] == 1).all(axis=None)
    has_ratios = (by_task[["baseline", "treatment"]] > 0).all(axis=None)  # a dot cannot show a rise from nothing
    if is_run_once and has_ratios and len(by_task) > MOST_RUN_ONCE:
        return _run_once(by_task, evidence.arms, metric, can_fold)
    ratios = by_task["estimate"].dropna()
    unit = "success" if evidence.is_graded else "run"
    title = f"{metric.name} per {unit}: {_finding(ratios, len(by_task), evidence.arms[1])}"
    drawn = by_task.nlargest(COSTLIEST, "share").sort_index() if len(by_task) > MOST_TASKS else by_task
    body = forest(title, drawn)
    if len(drawn) < len(by_task):
        body += _other_tasks(by_task.drop(drawn.index), can_fold)
    if len(ratios):
        body += paragraph(
            f"The typical task changes by {change(float(np.exp(np.log(ratios).mean())))}. {_reach(by_task)}"
        )
    return body


def _run_once(by_task: pd.DataFrame, names: tuple[str, str], metric: Metric, can_fold: bool) -> Markup:
    """Return each task as a dot, by which arms passed it. It compares runs: a failed one has no cost per success."""
    before, after = by_task["baseline"], by_task["treatment"]
    every = by_task.assign(
        estimate=after / before,
        weight=before + after,  # by the baseline's alone, the largest dots would be its unlucky runs
        outcome=[_outcome(task.baseline_successes, task.treatment_successes, names) for task in by_task.itertuples()],
    ).sort_values("estimate", kind="stable")
    passes_first = every.sort_values(["treatment_successes", "baseline_successes"], ascending=False)
    by_outcome = passes_first.groupby("outcome", sort=False)
    groups = {f"{outcome}: {count(len(group), 'task')}": group for outcome, group in by_outcome}
    title = f"{metric.name} per run: {_finding(every['estimate'], len(every), names[1])}"
    alt = "; ".join(
        f"{name}, from {change(group['estimate'].min())} to {change(group['estimate'].max())}"
        for name, group in groups.items()
    )
    body = figure(title, alt, lambda: single_runs(groups)) + paragraph(
        "Each dot is a task, and a larger one weighs more. With one run in each arm, no task proves anything alone. "
        + _reach(by_task)
    )
    if not can_fold or len(every) > LIST_LIMIT:
        return body
    rows = [
        [task.task, metric.show(task.baseline), metric.show(task.treatment), change(task.estimate), task.outcome]
        for task in every.itertuples()
    ]
    listed = table(["Task", *names, "Change", "Outcome"], rows)
    return body + render("parts", "folded", summary=f"Show all {len(every)} tasks.", body=listed)


def _outcome(before: Any, after: Any, names: tuple[str, str]) -> str:
    if pd.isna(before) or pd.isna(after):
        return "Not graded"
    if before == after:
        return "Both passed" if before else "Neither passed"
    return f"Only {short(names[0] if before else names[1])} passed"


def _finding(ratios: pd.Series, tasks: int, treatment: str) -> str:
    if ratios.empty:
        return "no task has a ratio"
    finding = f"lower with {treatment} on {(ratios < 1).sum()} of {count(len(ratios), 'task')}"
    return finding if len(ratios) == tasks else f"{finding} that can be compared"


def _other_tasks(others: pd.DataFrame, can_fold: bool) -> Markup:
    summary = f"These are the {COSTLIEST} costliest tasks."
    if not can_fold or len(others) > LIST_LIMIT:
        return nothing(summary)
    rows = [
        [task.task, change(task.estimate), task.note or f"{change(task.low)} to {change(task.high)}"]
        for task in others.itertuples()
    ]
    listed = table(["Task", "Change", "Could be"], rows)
    return render("parts", "folded", summary=f"{summary} Show the other {len(others)}.", body=listed)


def _reach(by_task: pd.DataFrame) -> str:
    without = by_task.dropna(subset="ratio_without").sort_values("ratio_without")
    if without.empty:
        return ""
    lowest, highest = without.iloc[0], without.iloc[-1]
    return (
        f"With any one task left out, the overall change runs from {change(lowest.ratio_without)} "
        f"(without {lowest.task}) to {change(highest.ratio_without)} (without {highest.task})."
    )


def distributions(evidences: list[Evidence], metric: Metric = COST) -> Markup:
    """Return every run of the baseline and of each treatment, and their quartiles."""
    baseline = max((evidence.baseline_runs for evidence in evidences), key=len)
    sides = [measured(runs, metric.column) for runs in (baseline, *(each.treatment_runs for each in evidences))]
    if not all(len(side) for side in sides[:2]):
        return nothing(f"{metric.name} is not recorded in both arms.")
    runs = pd.concat(sides)[["cond", "ok", metric.column]]
    by_arm = runs.groupby("cond", sort=False)[metric.column]
    rows = [[arm, len(values), *map(metric.show, quartiles(values))] for arm, values in by_arm]
    medians = by_arm.median()
    lowest = medians[1:].idxmin()
    title = f"The median run: {rows[0][3]} with {rows[0][0]}, {metric.show(medians[lowest])} with {lowest}"
    ranges = "; ".join(f"{arm}: {metric.show(values.min())} to {metric.show(values.max())}" for arm, values in by_arm)
    picture = figure(title, f"One mark for each run. {ranges}.", lambda: plot.distributions(runs, metric.column))
    return picture + table(["Arm", "Runs", "Lower quartile", "Median", "Upper quartile"], rows)


def differences(evidences: list[Evidence], metric: Metric = COST) -> Markup:
    """Return the differences within pairs where both runs succeeded: drawn for one treatment, and listed for more."""
    if len(evidences) == 1:
        return _drawn_differences(evidences[0], metric)
    rows = []
    for evidence in evidences:
        values = successful_differences(tables.by_pair(evidence, {}, metric))
        summary = paired(values.to_numpy())
        lower = f"{(values < 0).sum()}/{len(values)}"
        rows.append([evidence.arms[1], lower, metric.show(summary.median), _bounds(summary, metric), _p_value(summary)])
    return table(["Arm", "Lower in", "Median difference", "95% interval", "p"], rows)


def _drawn_differences(evidence: Evidence, metric: Metric) -> Markup:
    if not evidence.is_graded:
        return nothing("Success was not recorded.")
    by_pair = tables.by_pair(evidence, {}, metric)
    values = successful_differences(by_pair)
    summary = paired(values.to_numpy())
    if summary.p is None:
        return nothing(f"Both runs succeeded in only {count(summary.pairs, 'pair')}, which is too few to describe.")
    median = metric.show(summary.median)
    title = f"{metric.name}: with {evidence.arms[1]}, the median of {count(len(values), 'pair')} differs by {median}"
    alt = f"A histogram of differences, from {metric.show(values.min())} to {metric.show(values.max())}."
    note = f"Its 95% interval is {_bounds(summary, metric)} (p {_p_value(summary, equals='= ')})."
    return figure(title, alt, lambda: plot.differences(by_pair, unit=metric.column)) + paragraph(note)


def _bounds(summary: Paired, metric: Metric) -> str:
    return "n/a" if summary.low is None else f"{metric.show(summary.low)} to {metric.show(summary.high)}"


def _p_value(summary: Paired, equals: str = "") -> str:
    if summary.p is None:
        return "n/a"
    return "< 0.001" if summary.p < 0.001 else f"{equals}{summary.p:.2g}"
