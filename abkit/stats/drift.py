"""Compare two experiments on the same tasks. Their runs are independent, and are never pooled."""

import numpy as np

from abkit.stats.estimate import BASELINE, LogRatio, Sample


def shift(earlier: LogRatio, later: LogRatio) -> LogRatio:
    """Return the later ratio over the earlier, with Welch's (1947) degrees of freedom."""
    variance = earlier.variance + later.variance
    df = variance**2 / (earlier.variance**2 / earlier.df + later.variance**2 / later.df)
    return LogRatio(later.value - earlier.value, variance, df)


def level(earlier: float, later: float, planned: float) -> float:
    """Return the level for a shift, given the levels of the looks that decided, and that of a plan with one look.

    An experiment that may stop early tends to stop on a lucky estimate, so the plain level is too lax. The midpoint
    between it and the looks' own levels holds the error rate in the drift benchmark.
    """
    return (planned + (earlier + later) / 2) / 2


def baseline_cost(sample: Sample) -> LogRatio:
    """Return the baseline's dollars per success, as its ratio to an arm whose every run passes and costs a dollar."""
    ran = sample.ran[BASELINE]
    cost, ok, both_ran = (np.vstack([ran, rows[BASELINE]]) for rows in (sample.cost, sample.ok, sample.ran))
    return Sample(sample.task, sample.rep, cost, ok, both_ran).deciding
