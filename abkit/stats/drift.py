"""Compare two experiments on the same tasks. Their runs are independent, and are never pooled."""

import numpy as np

from abkit.stats.estimate import BASELINE, LogRatio, Sample, checked, jackknife_variance, without_each_task


def shift(earlier: Sample, later: Sample) -> LogRatio:
    """Return the later ratio over the earlier, for two samples of the same tasks.

    With repetitions, the two variances on these tasks add up. Without, a jackknife drops each task from both.
    """
    before, after = earlier.these_tasks, later.these_tasks
    if earlier.mostly_lone or later.mostly_lone:
        with np.errstate(all="ignore"):
            variance = jackknife_variance(without_each_task(later.means) - without_each_task(earlier.means))
        return checked(after.value - before.value, variance, min(earlier.task_df, later.task_df))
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
    return Sample(sample.task, sample.rep, cost, ok, both_ran)
