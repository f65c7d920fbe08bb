"""Estimate the ratio of costs per success, and the difference in success, with their intervals.

The intervals are jackknives (Efron and Stein, 1981) with Satterthwaite's (1946) degrees of freedom.
Bootstraps cover too little with six repetitions of a task.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

Array = NDArray[Any]

# The rows of an array by arm.
BASELINE, TREATMENT = 0, 1
# The rows of an array of means, or of their totals.
BASELINE_COST, TREATMENT_COST, BASELINE_SUCCESS, TREATMENT_SUCCESS = 0, 1, 2, 3

# With one repetition of most tasks, the spread between tasks decides, but only if there is enough of it to go by.
MIN_LONE_TASKS = 20
MAX_LONE_SHARE = 0.2

_MAX_HALF_WIDTH = 100  # on the log scale; a wider interval says nothing, and its bounds could overflow


@dataclass(frozen=True)
class Interval:
    """An estimate and its bounds. What cannot be computed is None."""

    estimate: float | None = None
    low: float | None = None
    high: float | None = None

    def above(self, value: float) -> bool:
        """Return whether the whole interval lies above the value."""
        return self.low is not None and self.low > value

    def below(self, value: float) -> bool:
        """Return whether the whole interval lies below the value."""
        return self.high is not None and self.high < value


class LogRatio(NamedTuple):
    """The log of a ratio of costs per success, treatment over baseline, and how uncertain it is."""

    value: float
    variance: float  # NaN when there is no interval
    df: float

    def interval(self, alpha: float) -> Interval:
        """Return the ratio itself, with its two-sided interval at this level."""
        if not math.isfinite(self.value):
            return Interval()
        half = stdtrit(self.df, 1 - alpha / 2) * math.sqrt(self.variance)
        if math.isnan(half) or half >= _MAX_HALF_WIDTH:
            return Interval(math.exp(self.value))
        return Interval(math.exp(self.value), math.exp(self.value - half), math.exp(self.value + half))

    def exceeds(self, other: "LogRatio", alpha: float) -> bool:
        """Return whether this ratio is significantly above one on other tasks, by Welch's test."""
        variance = self.variance + other.variance
        if not math.isfinite(variance + self.value - other.value):
            return False
        df = variance**2 / (self.variance**2 / self.df + other.variance**2 / other.df)
        return bool(self.value - other.value > stdtrit(df, 1 - alpha / 2) * math.sqrt(variance))


@dataclass(frozen=True)
class Sample:
    """Two arms' runs, one column for each task and repetition. Every task has a run in both arms."""

    task: Array  # [column] 0 … tasks − 1
    rep: Array  # [column]
    cost: Array  # [arm, column] 0 where that run is missing
    ok: Array  # [arm, column]
    ran: Array  # [arm, column]

    def where(self, columns: Array) -> "Sample":
        """Return the sample of these columns, with its tasks numbered from 0 again."""
        task = np.unique(self.task[columns], return_inverse=True)[1]
        return Sample(task, self.rep[columns], self.cost[:, columns], self.ok[:, columns], self.ran[:, columns])

    def by_task(self, values: Array) -> Array:
        """Return the sum of each row's values for each task."""
        return sums_by(self.task, values)

    @cached_property
    def pairs(self) -> int:
        """The number of columns that have both runs."""
        return int(self.ran.all(axis=0).sum())

    @cached_property
    def runs(self) -> Array:
        """The number of runs, by arm and task."""
        return self.by_task(self.ran)

    @cached_property
    def columns(self) -> Array:
        """The number of columns of each task."""
        return np.bincount(self.task)

    @cached_property
    def lone(self) -> Array:
        """Whether each task has only one run in some arm."""
        return self.runs.min(axis=0) < 2

    @cached_property
    def mostly_lone(self) -> bool:
        """Whether most tasks have only one run in some arm."""
        return bool(self.lone.mean() > 0.5)

    @cached_property
    def means(self) -> Array:
        """Each task's four means, in the rows from BASELINE_COST to TREATMENT_SUCCESS."""
        return self.by_task(np.vstack([self.cost, self.ok])) / np.vstack([self.runs, self.runs])

    @property
    def mean_costs(self) -> Array:
        """The mean cost of a run, by arm and task."""
        return self.means[:BASELINE_SUCCESS]

    @property
    def success_rates(self) -> Array:
        """The share of runs that succeeded, by arm and task."""
        return self.means[BASELINE_SUCCESS:]

    @cached_property
    def shifts(self) -> Array:
        """How each of its task's four means moves when a column is dropped."""
        ran = np.vstack([self.ran, self.ran])
        runs = np.vstack([self.runs, self.runs])[:, self.task]
        return ran * (self.means[:, self.task] - np.vstack([self.cost, self.ok])) / np.maximum(runs - 1, 1)

    @cached_property
    def deciding(self) -> LogRatio:
        """The ratio over all tasks, with the variance that the verdict goes by."""
        one_group = np.zeros_like(self.columns)
        return ratios(self, one_group)[0]

    def spread_within_tasks(self, left_out: Array) -> Array:
        """Return each task's jackknife variance, given a statistic with each column left out in turn."""
        centred = left_out - (np.bincount(self.task, left_out) / self.columns)[self.task]
        return np.bincount(self.task, centred**2) * (self.columns - 1) / self.columns


def sums_by(labels: Array, rows: Array) -> Array:
    """Return each row summed by its columns' labels, which are numbers from 0."""
    return np.array([np.bincount(labels, row) for row in rows])


def ratios(sample: Sample, group: Array) -> list[LogRatio]:
    """Return each group's ratio, with the variance that decides. `group` numbers the tasks' groups from 0."""
    found = _within_tasks(sample, group)
    tasks = np.bincount(group)
    is_mostly_lone = np.bincount(group, sample.lone) > tasks / 2
    for index in np.flatnonzero(is_mostly_lone):
        if tasks[index] >= MIN_LONE_TASKS and _is_spread_out(sample.mean_costs[:, group == index]):
            found[index] = across_tasks(sample.means[:, group == index])
        else:
            found[index] = LogRatio(found[index].value, math.nan, 1)
    return found


def across_tasks(means: Array) -> LogRatio:
    """Return the ratio as it might be on new tasks like these, by a jackknife that drops one task."""
    tasks = means.shape[1]
    with np.errstate(all="ignore"):
        variance = (tasks - 1) * without_each_task(means).var()
        return _checked(float(_log_ratio(means.sum(axis=1))), float(variance), tasks - 1)


def without_each_task(means: Array) -> Array:
    """Return the overall log ratio with each task left out in turn."""
    with np.errstate(all="ignore"):
        return _log_ratio(means.sum(axis=1, keepdims=True) - means)


def success_delta(sample: Sample, alpha: float) -> Interval:
    """Return the treatment's success rate less the baseline's, with every task weighing the same."""
    delta = float(_success_gap(sample.means).mean())
    half = success_margin_of_error(success_variance(sample), sample.pairs, alpha)
    return Interval(delta, max(delta - half, -1.0), min(delta + half, 1.0))


def success_variance(sample: Sample) -> float:
    """Return the variance of the difference in success."""
    differences = _success_gap(sample.means)
    tasks = len(differences)
    if sample.mostly_lone:
        return float(differences.var(ddof=1) / tasks) if tasks > 1 else 0.0
    terms = sample.spread_within_tasks(_success_gap(sample.shifts) / tasks)
    when_dropped = (differences - differences.mean()) / max(tasks - 1, 1)
    return float(np.where(sample.lone, when_dropped**2, terms).sum())


def success_margin_of_error(variance: float, pairs: int, alpha: float) -> float:
    """Return half the width of the interval for the difference in success."""
    z_squared = float(ndtri(1 - alpha / 2)) ** 2
    floor = z_squared / (pairs + z_squared)  # keeps 48 of 48 against 48 of 48 from reading as certainty
    return math.sqrt(z_squared * variance + floor**2)


def _within_tasks(sample: Sample, group: Array) -> list[LogRatio]:
    """Return each group's ratio, by a jackknife that drops one repetition of a task, or a lone task as a whole."""
    with np.errstate(all="ignore"):
        totals = sums_by(group, sample.means)
        value = _log_ratio(totals)
        own_totals = totals[:, group]  # for each task, those of its group
        terms = sample.spread_within_tasks(_log_ratio(own_totals[:, sample.task] + sample.shifts))
        if sample.lone.any():
            when_dropped = _log_ratio(own_totals - sample.means) - value[group]
            terms = np.where(sample.lone, when_dropped**2, terms)
        variance = np.bincount(group, terms)
        task_df = np.where(sample.lone, 1, sample.columns - 1)
        df = variance**2 / np.bincount(group, terms**2 / task_df)
    return [_checked(*numbers) for numbers in zip(value.tolist(), variance.tolist(), df.tolist(), strict=True)]


def _is_spread_out(mean_costs: Array) -> bool:
    """Return whether no task is too large a share of either arm's spend."""
    return bool((mean_costs.max(axis=1) <= MAX_LONE_SHARE * mean_costs.sum(axis=1)).all())


def _success_gap(means: Array) -> Array:
    return means[TREATMENT_SUCCESS] - means[BASELINE_SUCCESS]


def _log_ratio(totals: Array) -> Array:
    logs = np.log(np.where(totals < 1e-12, 0, totals))  # a sum less its only term is 0, whatever the rounding
    return logs[TREATMENT_COST] - logs[TREATMENT_SUCCESS] - logs[BASELINE_COST] + logs[BASELINE_SUCCESS]


def _checked(value: float, variance: float, df: float) -> LogRatio:
    """Return the ratio, with no variance if that is zero or infinite, since neither proves anything."""
    if 1e-20 < variance < math.inf:
        return LogRatio(value, variance, df)
    return LogRatio(value, math.nan, 1)
