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

# With one repetition of most tasks, the spread between tasks decides, but only if there is enough of it to go by.
MIN_LONE_TASKS = 20
MAX_LONE_SHARE = 0.2


@dataclass(frozen=True)
class Interval:
    """An estimate and its bounds. What cannot be computed is None."""

    estimate: float | None = None
    low: float | None = None
    high: float | None = None

    def above(self, value: float) -> bool:
        return self.low is not None and self.low > value

    def below(self, value: float) -> bool:
        return self.high is not None and self.high < value


class LogRatio(NamedTuple):
    value: float
    variance: float  # NaN when there is no interval
    df: float

    def interval(self, alpha: float) -> Interval:
        if not math.isfinite(self.value):
            return Interval()
        half = stdtrit(self.df, 1 - alpha / 2) * math.sqrt(self.variance)
        if not half < 100:
            return Interval(math.exp(self.value))
        return Interval(math.exp(self.value), math.exp(self.value - half), math.exp(self.value + half))

    def exceeds(self, other: "LogRatio", alpha: float) -> bool:
        """Welch's test, for ratios on separate tasks."""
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
    cost: Array  # [arm, column] the baseline first; 0 where that half of the pair is missing
    ok: Array
    ran: Array

    def where(self, columns: Array) -> "Sample":
        task = np.unique(self.task[columns], return_inverse=True)[1]
        return Sample(task, self.rep[columns], self.cost[:, columns], self.ok[:, columns], self.ran[:, columns])

    def by_task(self, values: Array) -> Array:
        return np.array([np.bincount(self.task, row) for row in values])

    @cached_property
    def pairs(self) -> int:
        return int(self.ran.all(axis=0).sum())

    @cached_property
    def runs(self) -> Array:
        return self.by_task(self.ran)

    @cached_property
    def columns(self) -> Array:
        return np.bincount(self.task)

    @cached_property
    def lone(self) -> Array:
        return self.runs.min(axis=0) < 2

    @cached_property
    def means(self) -> Array:
        """[baseline cost, treatment cost, baseline success, treatment success; task]"""
        return self.by_task(np.vstack([self.cost, self.ok])) / np.vstack([self.runs, self.runs])

    @cached_property
    def shifts(self) -> Array:
        """How each of its task's four means moves when a column is dropped."""
        ran, runs = np.vstack([self.ran, self.ran]), np.vstack([self.runs, self.runs])[:, self.task]
        return ran * (self.means[:, self.task] - np.vstack([self.cost, self.ok])) / np.maximum(runs - 1, 1)

    @cached_property
    def mostly_lone(self) -> bool:
        return bool(self.lone.mean() > 0.5)

    @cached_property
    def deciding(self) -> LogRatio:
        return ratios(self, np.zeros_like(self.columns))[0]

    def spread_within_tasks(self, left_out: Array) -> Array:
        """Each task's jackknife variance, from the statistic with each of its columns left out."""
        centred = left_out - (np.bincount(self.task, left_out) / self.columns)[self.task]
        return np.bincount(self.task, centred**2) * (self.columns - 1) / self.columns


def ratios(sample: Sample, group: Array) -> list[LogRatio]:
    """Each group's ratio, with the variance that decides. `group` numbers the tasks' groups from 0."""
    with np.errstate(all="ignore"):
        totals = np.array([np.bincount(group, row) for row in sample.means])
        value, own = _log_ratio(totals), totals[:, group]
        terms = sample.spread_within_tasks(_log_ratio(own[:, sample.task] + sample.shifts))
        if sample.lone.any():
            terms = np.where(sample.lone, (_log_ratio(own - sample.means) - value[group]) ** 2, terms)
        variance = np.bincount(group, terms)
        df = variance**2 / np.bincount(group, terms**2 / np.where(sample.lone, 1, sample.columns - 1))
        found = [_log(*numbers) for numbers in zip(value.tolist(), variance.tolist(), df.tolist(), strict=True)]
    tasks = np.bincount(group)
    for index in np.flatnonzero(np.bincount(group, sample.lone) > tasks / 2):
        found[index] = LogRatio(found[index].value, math.nan, 1)
        if tasks[index] >= MIN_LONE_TASKS:
            means = sample.means[:, group == index]
            if (means[:2].max(axis=1) <= MAX_LONE_SHARE * means[:2].sum(axis=1)).all():
                found[index] = across_tasks(means)
    return found


def across_tasks(means: Array) -> LogRatio:
    """The ratio as it might be on new tasks like these."""
    tasks = means.shape[1]
    with np.errstate(all="ignore"):
        variance = (tasks - 1) * without_each_task(means).var()
        return _log(float(_log_ratio(means.sum(axis=1))), float(variance), tasks - 1)


def without_each_task(means: Array) -> Array:
    with np.errstate(all="ignore"):
        return _log_ratio(means.sum(axis=1, keepdims=True) - means)


def success_variance(sample: Sample) -> float:
    differences = sample.means[3] - sample.means[2]
    tasks = len(differences)
    if sample.mostly_lone:
        return float(differences.var(ddof=1) / tasks) if tasks > 1 else 0.0
    terms = sample.spread_within_tasks((sample.shifts[3] - sample.shifts[2]) / tasks)
    when_dropped = (differences - differences.mean()) / max(tasks - 1, 1)
    return float(np.where(sample.lone, when_dropped**2, terms).sum())


def success_margin_of_error(variance: float, pairs: int, alpha: float) -> float:
    """The second term keeps 48 of 48 against 48 of 48 from reading as certainty."""
    z2 = float(ndtri(1 - alpha / 2)) ** 2
    return math.sqrt(z2 * variance + (z2 / (pairs + z2)) ** 2)


def success_delta(sample: Sample, alpha: float) -> Interval:
    delta = float((sample.means[3] - sample.means[2]).mean())
    half = success_margin_of_error(success_variance(sample), sample.pairs, alpha)
    return Interval(delta, max(delta - half, -1.0), min(delta + half, 1.0))


def _log_ratio(totals: Array) -> Array:
    logs = np.log(np.where(totals < 1e-12, 0, totals))  # a sum less its only term is 0, whatever the rounding
    return logs[1] - logs[3] - logs[0] + logs[2]


def _log(value: float, variance: float, df: float) -> LogRatio:
    return LogRatio(value, variance, df) if 1e-20 < variance < math.inf else LogRatio(value, math.nan, 1)
