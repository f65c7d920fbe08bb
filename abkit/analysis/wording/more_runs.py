"""Say how many more runs, and dollars, would turn "we don't know" into an answer."""

import math

from scipy.special import ndtri

from abkit.analysis.comparison import Comparison
from abkit.display import count, dollars
from abkit.formats.experiment import MAX_REPS
from abkit.stats.estimate import success_margin_of_error, success_variance
from abkit.stats.sequential import EXTENSION_SHARE, distance, extension_level

POWER = 0.8
MIN_DISTANCE = 0.005  # from a threshold, so that an estimate right on it still has a finite price
_GROWTHS = [1 + quarters / 4 for quarters in range(1, 200)]


def to_get_an_interval(comparison: Comparison) -> str:
    """Return a sentence with the price of doubling the runs."""
    return f"A first interval would take about {_price(comparison, growth=2)}."


def to_settle_cost(comparison: Comparison, ratio: float) -> str:
    """Return a sentence with the price of an extension that would probably decide, if this is the true ratio."""
    gap = max(distance(math.log(ratio), comparison.decision), MIN_DISTANCE)
    standard_errors = ndtri(1 - _extension_alpha(comparison) / 2) + ndtri(POWER)
    growth = standard_errors**2 * comparison.evidence.sample.deciding.variance / gap**2
    return f"If the effect is as measured, an answer would take about {_price(comparison, growth)}."


def to_settle_success(comparison: Comparison) -> str:
    """Return a sentence with the price of ruling out a drop in success as large as the margin."""
    sample = comparison.evidence.sample
    room = (comparison.success_delta.estimate or 0) + comparison.decision.success_margin
    variance, alpha = success_variance(sample), _extension_alpha(comparison)
    for growth in _GROWTHS:
        if success_margin_of_error(variance / growth, int(sample.pairs * growth), alpha) < room:
            return f"Settling success would take about {_price(comparison, growth)}."
    return "More pairs are unlikely to settle success: the drop measured is about as large as the margin."


def _extension_alpha(comparison: Comparison) -> float:
    plan = comparison.evidence.plan
    return extension_level(plan) if plan else EXTENSION_SHARE * comparison.alpha


def _price(comparison: Comparison, growth: float) -> str:
    """Return what it takes to have `growth` times as many pairs, in whole AB-BA cycles."""
    sample, tasks = comparison.evidence.sample, len(comparison.tasks)
    cycles = max(math.ceil(sample.pairs * (growth - 1) / tasks / 2), 1)
    reps = 2 * cycles
    pairs = reps * tasks
    price = f"{count(pairs, 'more pair')} ({count(2 * pairs, 'run')}, {dollars(reps * sample.mean_costs.sum())})"
    if reps > MAX_REPS:
        return f"{price}, which is out of reach"
    return price
