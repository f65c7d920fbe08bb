import itertools

import numpy as np
from scipy import stats

from abkit.stats.estimate import Sample
from abkit.stats.groups import standouts

REPS = 8


def two_tasks(baseline_passes, treatment_passes):
    """The first task has these passes, and the second always passes. A run's cost is the same in both arms."""
    task, rep = np.repeat([0, 1], REPS), np.tile(np.arange(1, REPS + 1), 2)
    ok = np.array([(task == 1) | (rep <= passes) for passes in (baseline_passes, treatment_passes)], float)
    return Sample(task, rep, np.ones(ok.shape), ok, np.ones(ok.shape))


def test_a_task_is_helped_exactly_when_scipys_fisher_test_says_so():
    for before, after in itertools.product(range(REPS + 1), repeat=2):
        p = stats.fisher_exact([[before, REPS - before], [after, REPS - after]], alternative="less").pvalue
        found = standouts(two_tasks(before, after), np.arange(2), min_saving=0.05, alpha=0.05)
        assert (0 in found.helped) == (p < 0.05), (before, after)
