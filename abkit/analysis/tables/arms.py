"""Tables that set two arms side by side: in all, by pair and by task."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from itertools import zip_longest

import numpy as np
import pandas as pd

from abkit.analysis import describe
from abkit.analysis.comparison import Comparison, task_effects
from abkit.analysis.costs.cost_split import Account, Charge
from abkit.analysis.evidence import Evidence
from abkit.analysis.tables.metrics import COST, EFFORT, Metric
from abkit.analysis.tables.ranking import unsoundness
from abkit.formats.ledger import Key
from abkit.stats.estimate import MIN_TASKS, Sample

INTERVAL = ["estimate", "low", "high"]
ARMS = ["baseline_arm", "treatment_arm"]
ONE_RUN = "one run"  # the note of a task that has no interval for that reason
_BY_TASK = [
    *("task", *INTERVAL, "share", "ratio_without", "baseline", "treatment"),
    *("baseline_runs", "baseline_successes", "treatment_runs", "treatment_successes", "note"),
]


def with_arms(table: pd.DataFrame, evidence: Evidence) -> pd.DataFrame:
    """Return the table with the names of the arms that it compares, so that its plot can say them."""
    return table.assign(**dict(zip(ARMS, evidence.arms, strict=True)))


def overall(comparison: Comparison) -> pd.DataFrame:
    """Return the ratio of costs per success with its two intervals: for these tasks, and for new ones like them."""
    is_one_repetition = bool(comparison.tasks) and comparison.evidence.sample.mostly_lone
    rows = [
        {
            "tasks": "These tasks",
            **asdict(comparison.cost_ratio),
            "note": "one repetition" if is_one_repetition else "",
        },
        {"tasks": "New tasks like these", **asdict(comparison.cost_ratio_new_tasks), "note": ""},
    ]
    table = pd.DataFrame(rows).astype(dict.fromkeys(INTERVAL, float)).assign(caveats=unsoundness(comparison))
    return with_arms(table, comparison.evidence)


def deciding(comparison: Comparison) -> pd.DataFrame:
    """Return the ratio of costs per success as one row, with the interval that decided."""
    tasks, ratio = "For new tasks like these", comparison.deciding_ratio
    if comparison.rests_on_these_tasks:
        tasks = "On these tasks"
    elif comparison.scope:
        tasks, ratio = "For new tasks in the scope", comparison.ratio_in_scope
    evidence = comparison.evidence
    is_too_few = not comparison.tasks or len(evidence.sample.steps) < MIN_TASKS
    note = f"it takes {MIN_TASKS} {evidence.unit}s" if is_too_few else ""
    row = {"tasks": tasks, **asdict(ratio), "note": note, "caveats": unsoundness(comparison)}
    return with_arms(pd.DataFrame([row]).astype(dict.fromkeys(INTERVAL, float)), comparison.evidence)


def by_arm(comparison: Comparison) -> pd.DataFrame:
    """Return each arm's runs, successes and spend, with the two sums whose ratio is its cost per success."""
    evidence, rows = comparison.evidence, []
    for side, (arm, summary) in enumerate(comparison.arms.items()):
        has_grades = summary.successes is not None and bool(evidence.tasks)
        rows.append(
            {
                "cond": arm,
                "role": ("baseline", "treatment")[side],
                "runs": summary.runs,
                "set_aside": int((evidence.recorded["cond"] == arm).sum()) - summary.runs,
                "successes": summary.successes,
                "success_rate": comparison.success_rates[side] if has_grades else None,
                "spend_usd": summary.total_cost_usd,
                "sum_of_mean_costs": evidence.sample.mean_costs[side].sum() if evidence.tasks else None,
                "sum_of_success_rates": evidence.sample.success_rates[side].sum() if has_grades else None,
                "cost_per_success": summary.cost_per_success,
                "q1": summary.q1,
                "median": summary.median,
                "q3": summary.q3,
            }
        )
    table = pd.DataFrame(rows)
    return table.astype(dict.fromkeys(table.columns[5:], float) | {"successes": "Int64"})


def by_pair(evidence: Evidence, accounts: Mapping[Key, Account], metric: Metric = COST) -> pd.DataFrame:
    """Return one row for each complete pair. A value that is unknown, or only a lower bound, is NaN."""
    runs = evidence.runs
    known = runs.assign(value=runs[metric.column].where(describe.is_measured(runs, metric.column)))
    table = describe.by_pair(known, evidence.arms, "value").astype(float)
    table["difference"] = table["treatment"] - table["baseline"]
    table[["baseline_ok", "treatment_ok"]] = describe.by_pair(runs, evidence.arms, "ok").astype("boolean")
    parted = [_parting_turn(*(accounts.get((task, rep, arm)) for arm in evidence.arms)) for task, rep in table.index]
    table["parted_at"] = pd.array(parted, dtype="Int64")
    return with_arms(table.reset_index(), evidence)


def _parting_turn(first: Account | None, second: Account | None) -> int | None:
    """Return the first turn in which two runs made different calls, or None if they never did or it is not known."""
    if first is None or second is None:
        return None
    for one, other in zip_longest(first.charges, second.charges):
        if _call_of(one) != _call_of(other):
            return min(charge.turn for charge in (one, other) if charge)
    return None


def _call_of(charge: Charge | None) -> tuple[int, str, str, str] | None:
    return (charge.turn, charge.tool, charge.command, charge.file) if charge else None


def by_task(evidence: Evidence, alpha: float, metric: Metric = COST) -> pd.DataFrame:
    """Return each task's ratio of the metric per success, the lowest first. Without grades it is per run."""
    if metric is not COST:
        evidence = replace(evidence, recorded=describe.measured(evidence.recorded, metric.column))
    if not evidence.tasks:
        numbers = dict.fromkeys([*INTERVAL, "share", "ratio_without"], float)
        return pd.DataFrame(columns=[*_BY_TASK, *ARMS, "metric"]).astype(numbers)
    sample = (evidence.sample if metric is COST else evidence.sample_of(evidence.shared[metric.column])).apart()
    if not evidence.is_graded:
        sample = replace(sample, ok=sample.ran)
    successes, rows = sample.by_task(sample.ok), []
    for index, effect in enumerate(task_effects(evidence.tasks, sample, alpha)):
        row = {"task": effect.task, **asdict(effect.cost_ratio), "share": effect.share}
        row["ratio_without"] = effect.ratio_without
        for side, role in enumerate(("baseline", "treatment")):
            row[role] = sample.mean_costs[side, index]
            row[f"{role}_runs"] = int(sample.runs[side, index])
            row[f"{role}_successes"] = int(successes[side, index]) if evidence.is_graded else None
        row["note"] = "" if effect.cost_ratio.low else _why_no_interval(sample, index, evidence.arms, metric)
        rows.append(row)
    types = dict.fromkeys([*INTERVAL, "ratio_without"], float)
    types |= {"baseline_successes": "Int64", "treatment_successes": "Int64"}  # type: ignore[dict-item]
    table = pd.DataFrame(rows, columns=_BY_TASK).astype(types).sort_values("estimate", kind="stable", ignore_index=True)
    return with_arms(table, evidence).assign(metric=metric.column)


def _why_no_interval(sample: Sample, task: int, arms: tuple[str, str], metric: Metric) -> str:
    successes = sample.by_task(sample.ok)[:, task]
    before, after = sample.mean_costs[:, task]
    if failing := [arm for arm, passed in zip(arms, successes, strict=True) if not passed]:
        return f"no success in {' or '.join(failing)}"
    if not (before > 0 and after > 0):
        return f"from {metric.show(before)} to {metric.show(after)} a run"
    if sample.lone[task]:
        return ONE_RUN
    if successes.min() == 1:
        return "one success"
    is_from_one_run = (np.count_nonzero(sample.cost[:, sample.task == task], axis=1) == 1).any()
    return "all from one run" if is_from_one_run else "no variation"


def effort(evidence: Evidence) -> pd.DataFrame:
    """Return each arm's mean turns, tool calls, tokens and time per run, with every task weighing the same."""
    columns = [metric.column for metric in EFFORT]
    means = evidence.shared.groupby(["cond", "task"])[columns].mean().groupby("cond").mean().reindex(evidence.arms)
    table = means.T.set_axis(["baseline", "treatment"], axis=1).dropna(how="all").rename_axis("metric").reset_index()
    return table.assign(ratio=table["treatment"] / table["baseline"].where(table["baseline"] > 0))
