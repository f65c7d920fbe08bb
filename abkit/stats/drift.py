"""Compare two experiments on the same tasks. Their runs are independent, and are never pooled."""

from dataclasses import replace

import numpy as np

from abkit.stats.estimate import BASELINE, LogRatio, Sample, checked, jackknife_variance, linked, without_each


def shift(earlier: Sample, later: Sample) -> LogRatio:
    """Return the later ratio over the earlier, for two samples of the same tasks.

    With repetitions, the two variances on these tasks add up. Without, a jackknife drops each conversation from both.
    """
    tasks = len(earlier.conversation)
    of_either_date = np.r_[earlier.conversation, tasks + later.conversation]  # the tasks may have been regrouped
    conversation = linked(tasks, np.tile(np.arange(tasks), 2), of_either_date)
    earlier, later = (replace(sample, conversation=conversation) for sample in (earlier, later))
    before, after = earlier.these_tasks, later.these_tasks
    if earlier.mostly_lone or later.mostly_lone:
        with np.errstate(all="ignore"):
            variance = jackknife_variance(without_each(later.totals) - without_each(earlier.totals))
        return checked(after.value - before.value, variance, min(earlier.df, later.df))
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
