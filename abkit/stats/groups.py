"""Find the groups of tasks on which a treatment does clearly worse or better than on the rest."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import gammaln

from abkit.stats.estimate import (
    BASELINE,
    BASELINE_SUCCESS,
    TREATMENT,
    TREATMENT_SUCCESS,
    Array,
    LogRatio,
    Sample,
    ratios,
    sums_by,
    without_each_task,
)
from abkit.stats.level import ALPHA

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Standouts:
    """The groups that stand out, by number."""

    harmed: tuple[int, ...] = ()  # less success, or a rise in cost that is above the rest's
    helped: tuple[int, ...] = ()  # more success
    winners: tuple[int, ...] = ()  # a saving that is worth having and above the rest's, with success no lower
    costlier: tuple[int, ...] = ()  # a proven rise in cost, whatever the rest's


def standouts(sample: Sample, group: Array, min_saving: float, alpha: float) -> Standouts:
    """Return the groups that stand out. `group` numbers each task's group from 0.

    To be harmed in cost or to win, a group must differ from the rest, or an even effect would yield a scope.
    """
    groups = group.max() + 1
    if groups < 2:
        return Standouts()
    level = alpha / groups
    column_group = group[sample.task]
    runs, passes = sums_by(column_group, sample.ran), sums_by(column_group, sample.ok)
    totals = sums_by(group, sample.means)
    success_gain = (totals[TREATMENT_SUCCESS] - totals[BASELINE_SUCCESS]).tolist()
    rest_values = without_each_task(totals).tolist()

    def passes_less(arm: int, other: int, index: int) -> bool:
        return _fisher(passes[arm, index], runs[arm, index], passes[other, index], runs[other, index]) < ALPHA

    def rest_of(index: int) -> LogRatio:
        return sample.where(column_group != index).deciding

    harmed, helped, winners, costlier = [], [], [], []
    for index, own in enumerate(ratios(sample, group)):
        if own.value > 0 and own.interval(level).above(1):
            costlier.append(index)
        if success_gain[index] > _ROUNDING and passes_less(BASELINE, TREATMENT, index):
            helped.append(index)
        has_less_success = success_gain[index] < -_ROUNDING
        if has_less_success and passes_less(TREATMENT, BASELINE, index):
            harmed.append(index)
            continue
        # The rest's variance is slow to find, and closer than this neither test below can succeed.
        is_far_from_rest = abs(own.value - rest_values[index]) > 2 * math.sqrt(own.variance)
        if not is_far_from_rest:
            continue
        saves_enough = own.value <= math.log1p(-min_saving) and own.interval(level).below(1)
        if own.value > 0 and own.exceeds(rest_of(index), level):
            harmed.append(index)
        elif saves_enough and not has_less_success and rest_of(index).exceeds(own, level):
            winners.append(index)
    return Standouts(tuple(harmed), tuple(helped), tuple(winners), tuple(costlier))


@cache
def _fisher(passes: float, runs: float, other_passes: float, other_runs: float) -> float:
    """Return the chance of so few passes in one arm, if the arm made no difference: Fisher's one-sided test."""
    # scipy.stats has this test, but importing it would add more than half to the time of `abkit verdict`.
    total = other_passes + passes
    as_few = np.arange(max(total - other_runs, 0), passes + 1)
    ways = _log_choose(runs, as_few) + _log_choose(other_runs, total - as_few)
    return float(np.exp(ways - _log_choose(other_runs + runs, total)).sum())


def _log_choose(total: float, chosen: float | Array) -> Array:
    return gammaln(total + 1) - gammaln(chosen + 1) - gammaln(total - chosen + 1)
