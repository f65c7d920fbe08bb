"""Estimate the ratio of costs per success, and the difference in success, with their intervals.

The intervals are jackknives (Efron and Stein, 1981), since bootstraps cover too little at these sizes. The one for new
tasks drops a conversation. The one for these tasks drops a repetition of one, with Satterthwaite's (1946) degrees of
freedom. A task that stands alone is a conversation of one.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy  # loads scipy.sparse on first use, which most verdicts never make
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

Array = NDArray[Any]

# The rows of an array by arm.
BASELINE, TREATMENT = 0, 1
# The rows of an array of means, or of their totals.
BASELINE_COST, TREATMENT_COST, BASELINE_SUCCESS, TREATMENT_SUCCESS = 0, 1, 2, 3

ALPHA = 0.05  # the error rate that an experiment is allowed
MIN_PAIRS = 5
MIN_TASKS = 3  # each from a conversation of its own, for an interval about new tasks
_MAX_HALF_WIDTH = 100  # on the log scale; a wider interval says nothing, and its bounds could overflow
_BOOTSTRAP_DRAWS = 10_000
_PERMUTATION_DRAWS = 20_000
_BATCH = 250  # draws held in memory at once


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

    def over(self, other: "LogRatio") -> "LogRatio":
        """Return this ratio over an independent one, with Welch's (1947) degrees of freedom."""
        variance = self.variance + other.variance
        df = variance**2 / (self.variance**2 / self.df + other.variance**2 / other.df)
        return LogRatio(self.value - other.value, variance, df)

    def exceeds(self, other: "LogRatio", alpha: float) -> bool:
        """Return whether this ratio is significantly above one on other tasks."""
        value, variance, df = self.over(other)
        return math.isfinite(value + variance) and bool(value > stdtrit(df, 1 - alpha / 2) * math.sqrt(variance))


@dataclass(frozen=True)
class Sample:
    """Two arms' runs, one column for each task and repetition. Every task has a run in both arms."""

    task: Array  # [column] 0 … tasks − 1
    rep: Array  # [column]
    cost: Array  # [arm, column] 0 where that run is missing
    ok: Array  # [arm, column]
    ran: Array  # [arm, column]
    conversation: Array  # [task] 0 … conversations − 1
    follow_ups: tuple[int, ...] = ()  # the tasks that go on from the agent's work, and so fail with the step before

    def where(self, columns: Array) -> "Sample":
        """Return the sample of these columns, with its tasks and conversations numbered from 0 again."""
        kept, task = np.unique(self.task[columns], return_inverse=True)
        conversation = np.unique(self.conversation[kept], return_inverse=True)[1]
        runs = self.cost[:, columns], self.ok[:, columns], self.ran[:, columns]
        follow_ups = tuple(np.flatnonzero(np.isin(kept, self.follow_ups)).tolist()) if self.follow_ups else ()
        return Sample(task, self.rep[columns], *runs, conversation, follow_ups)

    def apart(self) -> "Sample":
        """Return the sample with each task as a conversation of its own."""
        return replace(self, conversation=np.arange(len(self.conversation)))

    def by_task(self, values: Array) -> Array:
        """Return the sum of each row's values for each task."""
        return _sums_by(self.task, values)

    @cached_property
    def pairs(self) -> int:
        """The number of columns that have both runs."""
        return int(self.ran.all(axis=0).sum())

    @cached_property
    def runs(self) -> Array:
        """The number of runs, by arm and task."""
        return self.by_task(self.ran)

    @cached_property
    def steps(self) -> Array:
        """The number of tasks in each conversation."""
        return np.bincount(self.conversation)

    @cached_property
    def repetition(self) -> Array:
        """For each column, a number from 0 for its repetition of its conversation. Those columns share a context."""
        return np.unique(self.conversation[self.task] * (self.rep.max() + 1) + self.rep, return_inverse=True)[1]

    @cached_property
    def repeated(self) -> Array:
        """For each of those repetitions, its conversation."""
        conversation = np.zeros(self.repetition.max() + 1, int)
        conversation[self.repetition] = self.conversation[self.task]
        return conversation

    @cached_property
    def lone(self) -> Array:
        """Whether each conversation has a task with only one run in some arm."""
        return np.bincount(self.conversation, self.runs.min(axis=0) < 2) > 0

    @cached_property
    def mostly_lone(self) -> bool:
        """Whether most conversations are lone."""
        return bool(self.lone.mean() > 0.5)

    @cached_property
    def means(self) -> Array:
        """Each task's four means, in the rows from BASELINE_COST to TREATMENT_SUCCESS."""
        return self.by_task(np.vstack([self.cost, self.ok])) / np.vstack([self.runs, self.runs])

    @cached_property
    def totals(self) -> Array:
        """Those means, summed for each conversation."""
        return _sums_by(self.conversation, self.means)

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
        """How its conversation's four totals move when a repetition is dropped."""
        ran = np.vstack([self.ran, self.ran])
        runs = np.vstack([self.runs, self.runs])[:, self.task]
        by_column = ran * (self.means[:, self.task] - np.vstack([self.cost, self.ok])) / np.maximum(runs - 1, 1)
        return _sums_by(self.repetition, by_column)

    @cached_property
    def new_tasks(self) -> LogRatio:
        """The ratio as it would be on new tasks like these, which is what a team decides about."""
        variance = _jackknife_variance(without_each(self.totals))
        with np.errstate(all="ignore"):
            return _checked(float(_log_ratio(self.means.sum(axis=1))), variance, self.df)

    @cached_property
    def these_tasks(self) -> LogRatio:
        """The same ratio as endless repetitions of these very tasks would show it. One repetition gives no variance."""
        return ratios(self, np.zeros_like(self.steps))[0]

    @property
    def df(self) -> float:
        """The degrees of freedom across conversations. A few that hold most of the spend count as only a few."""
        with np.errstate(all="ignore"):
            costs = self.totals[:BASELINE_SUCCESS]
            shares = (costs / costs.sum(axis=1, keepdims=True)).mean(axis=0)
            return float(np.fmax(1 / (shares**2).sum() - 1, MIN_TASKS - 1))

    def spread_within(self, left_out: Array) -> Array:
        """Return each conversation's jackknife variance, given a statistic with each repetition left out in turn."""
        reps = np.bincount(self.repeated)
        centred = left_out - (np.bincount(self.repeated, left_out) / reps)[self.repeated]
        return np.bincount(self.repeated, centred**2) * (reps - 1) / reps


def alpha_per_treatment(treatments: int) -> float:
    """Return the two-sided level for each of this many treatments, which share the error rate equally."""
    return ALPHA / max(treatments, 1)


def ratios(sample: Sample, group: Array) -> list[LogRatio]:
    """Return each group's ratio on its own tasks. `group` numbers the conversations' groups from 0.

    The jackknife drops one repetition of a conversation, or a lone one as a whole. Mostly lone ones give no variance.
    """
    with np.errstate(all="ignore"):
        totals = _sums_by(group, sample.totals)
        value = _log_ratio(totals)
        own_totals = totals[:, group]  # for each conversation, those of its group
        terms = sample.spread_within(_log_ratio(own_totals[:, sample.repeated] + sample.shifts))
        if sample.lone.any():
            when_dropped = _log_ratio(own_totals - sample.totals) - value[group]
            terms = np.where(sample.lone, when_dropped**2, terms)
        variance = np.bincount(group, terms)
        df = variance**2 / np.bincount(group, terms**2 / np.where(sample.lone, 1, np.bincount(sample.repeated) - 1))
        variance[np.bincount(group, sample.lone) > np.bincount(group) / 2] = math.nan
    return [_checked(*numbers) for numbers in zip(value.tolist(), variance.tolist(), df.tolist(), strict=True)]


def success_delta(sample: Sample, alpha: float, on_these_tasks: bool = False) -> Interval:
    """Return the treatment's success rate less the baseline's, with every task weighing the same.

    The interval is for new tasks, unless it is asked for these and they have repetitions.
    """
    differences = _success_gap(sample.means)
    tasks, delta = len(differences), float(differences.mean())
    when_dropped = np.bincount(sample.conversation, differences - delta) / np.maximum(tasks - sample.steps, 1)
    variance = (len(sample.steps) - 1) * float((when_dropped**2).mean())
    if on_these_tasks and not sample.mostly_lone:
        terms = sample.spread_within(_success_gap(sample.shifts) / tasks)
        variance = float(np.where(sample.lone, when_dropped**2, terms).sum())
    z_squared = float(ndtri(1 - alpha / 2)) ** 2
    pairs = sample.pairs
    if sample.follow_ups:
        pairs -= int(sample.ran[:, np.isin(sample.task, sample.follow_ups)].all(axis=0).sum())
    floor = z_squared / (pairs + z_squared)  # keeps 48 of 48 against 48 of 48 from reading as certainty
    half = math.sqrt(z_squared * variance + floor**2)
    return Interval(delta, max(delta - half, -1.0), min(delta + half, 1.0))


def shift(earlier: Sample, later: Sample) -> LogRatio:
    """Return the later ratio over the earlier, for two experiments on the same tasks. Their runs are never pooled.

    With repetitions, the two variances on these tasks add up. Without, a jackknife drops each conversation from both.
    """
    tasks = len(earlier.conversation)
    of_either_date = np.r_[earlier.conversation, tasks + later.conversation]  # the tasks may have been regrouped
    conversation = linked(tasks, np.tile(np.arange(tasks), 2), of_either_date)
    earlier, later = (replace(sample, conversation=conversation) for sample in (earlier, later))
    before, after = earlier.these_tasks, later.these_tasks
    if earlier.mostly_lone or later.mostly_lone:
        with np.errstate(all="ignore"):
            variance = _jackknife_variance(without_each(later.totals) - without_each(earlier.totals))
        return _checked(after.value - before.value, variance, min(earlier.df, later.df))
    return after.over(before)


def level(earlier: float, later: float, planned: float) -> float:
    """Return the level for a shift, given the levels of the looks that decided, and that of a plan with one look.

    An experiment that may stop early tends to stop on a lucky estimate, so the plain level is too lax. The midpoint
    between it and the looks' own levels holds the error rate in the drift benchmark.
    """
    return (planned + (earlier + later) / 2) / 2


def baseline_cost(sample: Sample) -> Sample:
    """Return a sample whose ratio is the baseline's dollars per success: its other arm always passes, for a dollar."""
    ran = sample.ran[BASELINE]
    cost, ok, both_ran = (np.vstack([ran, rows[BASELINE]]) for rows in (sample.cost, sample.ok, sample.ran))
    return replace(sample, cost=cost, ok=ok, ran=both_ran)


@dataclass(frozen=True)
class Paired:
    """Treatment minus baseline, on the pairs where both runs succeeded."""

    pairs: int
    median: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None


def paired(differences: Array) -> Paired:
    """Return the median, with a percentile bootstrap interval and a sign-permutation p-value. They never decide.

    They take all pairs as independent. Pairs with a failure are left out, so cost per success can move unseen.
    """
    # scipy.stats has both methods, but it gives another seeded p-value, and importing it would slow `abkit verdict`.
    if len(differences) < MIN_PAIRS:
        return Paired(len(differences))
    random, median, batch = np.random.default_rng(0), float(np.median(differences)), (_BATCH, len(differences))
    resampled = [np.median(random.choice(differences, batch), axis=1) for _ in range(_BOOTSTRAP_DRAWS // _BATCH)]
    low, high = np.quantile(resampled, [ALPHA / 2, 1 - ALPHA / 2]).tolist()
    flipped = [
        np.median(random.choice([-1, 1], batch) * differences, axis=1) for _ in range(_PERMUTATION_DRAWS // _BATCH)
    ]
    as_extreme = int((np.abs(flipped) >= abs(median) * (1 - 1e-9)).sum())
    return Paired(len(differences), median, low, high, (as_extreme + 1) / (_PERMUTATION_DRAWS + 1))


def linked(tasks: int, task: Array, label: Array) -> Array:
    """Return a conversation's number for each of so many tasks. Those that share any `label` get the same."""
    if not len(task):
        return np.arange(tasks)
    nodes = tasks + label.max() + 1
    links = scipy.sparse.coo_array((np.ones(len(task)), (task, tasks + label)), shape=(nodes, nodes))
    return scipy.sparse.csgraph.connected_components(links, directed=False)[1][:tasks].astype(int)


def without_each(means: Array) -> Array:
    """Return the overall log ratio with each column, a task's or a conversation's, left out in turn."""
    with np.errstate(all="ignore"):
        return _log_ratio(means.sum(axis=1, keepdims=True) - means)


def _jackknife_variance(left_out: Array) -> float:
    """Return the variance of a statistic, given its value with each conversation left out in turn."""
    with np.errstate(all="ignore"):
        return float((len(left_out) - 1) * left_out.var()) if len(left_out) >= MIN_TASKS else math.nan


def _sums_by(labels: Array, rows: Array) -> Array:
    """Return each row summed by its columns' labels, which are numbers from 0."""
    return np.array([np.bincount(labels, row) for row in rows])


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
