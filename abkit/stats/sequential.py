"""Planned looks: how strict each must be, so that all of them together err no more often than one.

Alpha spending follows Lan and DeMets (1983); the bounds come from the recursion of Armitage, McPherson and Rowe (1969).
"""

import math
from functools import cache

import numpy as np
from scipy.special import ndtr

from abkit.formats.experiment import Decision
from abkit.formats.frozen_plan import Plan
from abkit.stats.estimate import Sample
from abkit.stats.verdict_rule import ALPHA, Ruling

EXTENSION_SHARE = 0.5  # so an extension of a two-arm experiment is judged at 97.5%
SPENDING_POWER = 0.75  # alpha is spent as t**power; the spend benchmark chose it
FUTILE_FROM = 0.5
MAX_LOOKS = 12


def looks_for(reps: int, tasks: int, stop_early: bool) -> list[int]:
    """After which repetitions to look: at whole AB-BA cycles, once there are pairs enough to decide, and at the end."""
    step = 2 * math.ceil(reps / (2 * MAX_LOOKS))
    first = max(step, 2 if tasks >= 16 else 4)
    return [*range(first, reps, step), reps] if stop_early else [reps]


def schedule(plan: Plan) -> list[tuple[int, float]]:
    """Each look that counts, as its repetition and its level, shared among the plan's treatments."""
    end = plan.budget_stop or plan.target
    if plan.extensions:
        return [(end, extension_level(plan))]
    looks = (*(look for look in plan.looks if look < end), end)
    return list(zip(looks, levels(looks, plan.reps, _alpha(plan)), strict=True))


def stops(ruling: Ruling, sample: Sample, decision: Decision, share_done: float) -> bool:
    """Whether collection ends at a look: on a decisive verdict, or when going on is futile.

    It is futile, from half-way on, if the estimate lies within one final standard error of deciding nothing.
    """
    if ruling.reason != "too_wide" or share_done < FUTILE_FROM:
        return ruling.decisive
    return distance(sample.deciding.value, decision) < math.sqrt(sample.deciding.variance * share_done)


def distance(log_ratio: float, decision: Decision) -> float:
    """How far an estimate is past the threshold of the verdict that it points to."""
    to_keep = math.log1p(decision.max_cost_rise) - log_ratio if log_ratio < 0 else 0
    return max(log_ratio - math.log1p(-decision.min_saving), to_keep)


def extension_level(plan: Plan) -> float:
    """Stricter than the plan's last look, to pay for the second chance."""
    return EXTENSION_SHARE * levels(tuple(plan.looks), plan.reps, _alpha(plan))[-1]


def _alpha(plan: Plan) -> float:
    return ALPHA / max(len(plan.arms) - 1, 1)


@cache
def levels(looks: tuple[int, ...], horizon: int, alpha: float = ALPHA, power: float = SPENDING_POWER) -> list[float]:
    """The two-sided level of each look. The last spends what is left, even if it falls short of the `horizon`."""
    if len(looks) == 1:
        return [alpha]
    points, mass = np.zeros(1), np.ones(1)  # where the running sum may be, given no stop so far
    found, spent, before = [], 0.0, 0
    for look in looks:
        allowed = alpha if look == looks[-1] else alpha * (look / horizon) ** power
        step = math.sqrt(look - before)
        low, high = 0.0, 10 * math.sqrt(look)
        for _ in range(50):
            bound = (low + high) / 2
            crossing = mass @ (ndtr((points - bound) / step) + ndtr((-bound - points) / step))
            low, high = (bound, high) if crossing > allowed - spent else (low, bound)
        found.append(float(2 * ndtr(-bound / math.sqrt(look))))
        edges = np.linspace(-bound, bound, 401)
        mass = np.diff(ndtr((edges[:, None] - points) / step), axis=0) @ mass
        points, spent, before = (edges[:-1] + edges[1:]) / 2, allowed, look
    return found
