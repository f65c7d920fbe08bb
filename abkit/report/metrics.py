"""Show any metric of two arms: task by task, as distributions, and as paired differences."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from abkit.analysis import describe
from abkit.analysis.comparison import TaskEffect
from abkit.analysis.evidence import Evidence
from abkit.display import change, count, dollars, duration
from abkit.plot import figures
from abkit.report.html import render
from abkit.stats.estimate import Sample
from abkit.stats.paired import paired


@dataclass(frozen=True)
class Metric:
    column: str
    name: str

    def show(self, value: float | None) -> str:
        if value is None or self.column == "cost_usd":
            return dollars(value)
        text = (
            duration(abs(value) / 1000)
            if self.column == "duration_ms"
            else f"{abs(value):,.{abs(value) < 100 and value % 1 != 0:d}f}"
        )
        return f"−{text}" if value < 0 else text


COST = Metric("cost_usd", "Cost")
EFFORT = [
    Metric("turns", "Turns"),
    Metric("tools", "Tool calls"),
    Metric("reruns", "Re-runs"),
    Metric("input", "Input tokens"),
    Metric("output", "Output tokens"),
    Metric("cache_read", "Cache-read tokens"),
    Metric("cache_create", "Cache-write tokens"),
    Metric("duration_ms", "Duration"),
]


class ForestRow(NamedTuple):
    effect: TaskEffect
    passed: str
    lack: str  # why it has no interval


def nothing(why: str) -> Markup:
    return render("parts", "nothing", why=why)


def forest(evidence: Evidence, sample: Sample, effects: list[TaskEffect], metric: Metric = COST) -> Markup:
    passes, rows = sample.by_task(sample.ok), []
    for index, effect in enumerate(effects):
        failing = [arm for arm, passed in zip(evidence.arms, passes[:, index], strict=True) if not passed]
        lack = f"no success in {' or '.join(failing)}" if failing else "one run" if sample.lone[index] else ""
        lack = lack or ("one success" if passes[:, index].min() == 1 else "no variation")
        passed = " → ".join(f"{passes[side, index]:.0f}/{sample.runs[side, index]:.0f}" for side in (0, 1))
        rows.append(ForestRow(effect, passed, lack))
    ratios = [effect.cost_ratio.estimate for effect in effects if effect.cost_ratio.estimate]
    title = (
        f"{metric.name} per success: lower with {evidence.arms[1]} on {sum(r < 1 for r in ratios)} of "
        f"{count(len(ratios), 'task')}"
    )
    title += " that can be compared" if len(ratios) < len(rows) else ""
    typical = change(float(np.exp(np.log(ratios).mean()))) if ratios else ""
    rows.sort(key=lambda row: row.effect.cost_ratio.estimate or np.inf)
    return render("sections", "forest", title=title, rows=rows, typical=typical, is_cost=metric is COST)


def distributions(evidence: Evidence, metric: Metric = COST) -> Markup:
    known = describe.measured(evidence.runs, metric.column)
    sides = [known[known["cond"] == arm] for arm in evidence.arms]
    if not all(len(side) for side in sides):
        return nothing(f"{metric.name} is not recorded in both arms.")
    quartiles = [[metric.show(value) for value in describe.quartiles(side[metric.column])] for side in sides]
    title = f"The median run: {quartiles[0][1]} with {evidence.arms[0]}, {quartiles[1][1]} with {evidence.arms[1]}"
    rows = [[arm, len(side), *shown] for arm, side, shown in zip(evidence.arms, sides, quartiles, strict=True)]
    table = render("parts", "table", rows=[["Arm", "Runs", "Lower quartile", "Median", "Upper quartile"], *rows])
    picture = figures.distributions(sides, evidence.arms, metric.column, f"{metric.name} per run", metric.show, title)
    return render("parts", "image", picture=picture) + table


def differences(evidence: Evidence, metric: Metric = COST) -> Markup:
    values = describe.differences(evidence.runs, evidence.arms, metric.column)
    summary = paired(values.to_numpy())
    if summary.p is None:
        return nothing(f"Both runs succeeded in only {count(summary.pairs, 'pair')}, which is too few to describe.")
    title = f"{metric.name}: lower with {evidence.arms[1]} in {(values < 0).sum():,} of {count(len(values), 'pair')}"
    note = (
        f"The median difference is {metric.show(summary.median)} (95% interval {metric.show(summary.low)} to "
        f"{metric.show(summary.high)}; {'p < 0.001' if summary.p < 0.001 else f'p = {summary.p:.2g}'})."
    )
    picture = figures.differences(values, evidence.arms, metric.name, metric.show, title)
    return render("parts", "image", picture=picture) + Markup("<p>{}</p>").format(note)


def effort(evidence: Evidence) -> Markup:
    rows, runs = [], evidence.shared
    for metric in EFFORT:
        means = runs.groupby(["cond", "task"])[metric.column].mean().groupby("cond").mean().reindex(evidence.arms)
        if means.notna().all():
            before, after = means
            rows.append(
                [metric.name, metric.show(before), metric.show(after), change(after / before if before else None)]
            )
    if not rows:
        return nothing("Turns, tool calls, tokens and duration were not recorded.")
    return render("parts", "table", rows=[["Mean per run", *evidence.arms, "Change"], *rows])
