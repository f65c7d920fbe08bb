"""Planned looks: when they fall, how strict each must be, and at which one collection stops.

Alpha spending follows Lan and DeMets (1983); the bounds come from the recursion of Armitage, McPherson and Rowe (1969).
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy  # loads scipy.optimize on first use, which a plan with one look never makes
from scipy.special import ndtr

from abkit.formats.experiment import Decision
from abkit.formats.frozen_plan import Plan
from abkit.stats.estimate import Array, Sample
from abkit.stats.level import ALPHA, alpha_per_treatment
from abkit.stats.verdict_rule import Ruling

EXTENSION_SHARE = 0.5  # so an extension of a two-arm experiment is judged at 97.5%
SPENDING_POWER = 0.75  # alpha is spent as t**power; the spend benchmark chose it
FUTILE_FROM = 0.5  # the share of the repetitions after which collection may stop for futility
MAX_LOOKS = 12
MANY_TASKS = 16  # with this many, one AB-BA cycle has pairs enough to decide
_GRID_CELLS = 400


class Look(NamedTuple):
    """A moment at which a verdict may be given: after which repetition, and at which two-sided level."""

    rep: int
    alpha: float


class Interim(NamedTuple):
    """The runs up to a look, and the ruling on them."""

    sample: Sample
    ruling: Ruling


def looks_for(reps: int, tasks: int, stop_early: bool) -> list[int]:
    """Return the repetitions to look after: whole AB-BA cycles, once there are pairs enough to decide, and the last."""
    if not stop_early:
        return [reps]
    step = 2 * math.ceil(reps / (2 * MAX_LOOKS))
    earliest = 2 if tasks >= MANY_TASKS else 4
    return [*range(max(step, earliest), reps, step), reps]


def schedule(plan: Plan) -> list[Look]:
    """Return the looks that count for each of the plan's treatments, given any extension or stop at the budget."""
    end = plan.budget_stop or plan.target
    if plan.extensions:
        return [Look(end, extension_level(plan))]
    earlier = [rep for rep in plan.looks if rep < end]
    return with_levels([*earlier, end], plan.reps, _plan_alpha(plan))


def extension_level(plan: Plan) -> float:
    """Return the level for an extension, which is stricter than the plan's last look to pay for the second chance."""
    return EXTENSION_SHARE * with_levels(plan.looks, plan.reps, _plan_alpha(plan))[-1].alpha


def stopping_look(
    looks: Sequence[Look], planned_reps: int, decision: Decision, interim_at: Callable[[Look], Interim | None]
) -> Look:
    """Return the look at which collection stops: the first that is decisive or futile, or else the last.

    `interim_at` gives None for a look that has nothing to judge.
    """
    for look in looks[:-1]:
        interim = interim_at(look)
        if interim is None:
            continue
        if interim.ruling.decisive or _is_futile(interim, decision, look.rep / planned_reps):
            return look
    return looks[-1]


def distance(log_ratio: float, decision: Decision) -> float:
    """Return how far an estimate is past the threshold of the verdict that it points to."""
    past_leave_off = log_ratio - math.log1p(-decision.min_saving)
    past_keep = math.log1p(decision.max_cost_rise) - log_ratio if log_ratio < 0 else 0
    return max(past_leave_off, past_keep)


def with_levels(
    reps: Sequence[int], planned_reps: int, alpha: float = ALPHA, power: float = SPENDING_POWER
) -> list[Look]:
    """Return looks after these repetitions, so strict that all of them together err at the rate `alpha`.

    The last spends what is left of it, even if it falls short of `planned_reps`.
    """
    levels = _levels(tuple(reps), planned_reps, alpha, power)
    return [Look(rep, level) for rep, level in zip(reps, levels, strict=True)]


def _plan_alpha(plan: Plan) -> float:
    return alpha_per_treatment(len(plan.arms) - 1)


def _is_futile(interim: Interim, decision: Decision, share_done: float) -> bool:
    """Return whether, from half-way on, the estimate lies within one final standard error of deciding nothing."""
    if interim.ruling.reason != "too_wide" or share_done < FUTILE_FROM:
        return False
    ratio = interim.sample.deciding
    return distance(ratio.value, decision) < math.sqrt(ratio.variance * share_done)


@cache
def _levels(reps: tuple[int, ...], planned_reps: int, alpha: float, power: float) -> list[float]:
    if len(reps) == 1:
        return [alpha]
    # Each repetition adds one standard normal to a running sum. Given no stop so far, it is at `points` with `mass`.
    points, mass = np.zeros(1), np.ones(1)
    levels = []
    spent, previous_rep = 0.0, 0
    for rep in reps:
        allowed = alpha if rep == reps[-1] else alpha * (rep / planned_reps) ** power
        step = math.sqrt(rep - previous_rep)
        bound = _bound(points, mass, step, allowed - spent, highest=10 * math.sqrt(rep))
        levels.append(float(2 * ndtr(-bound / math.sqrt(rep))))
        edges = np.linspace(-bound, bound, _GRID_CELLS + 1)
        mass = np.diff(ndtr((edges[:, None] - points) / step), axis=0) @ mass
        points = (edges[:-1] + edges[1:]) / 2
        spent, previous_rep = allowed, rep
    return levels


def _bound(points: Array, mass: Array, step: float, chance: float, highest: float) -> float:
    """Return the bound that the running sum crosses with this chance, in either direction, after a normal step."""

    def excess(bound: float) -> float:
        return mass @ (ndtr((points - bound) / step) + ndtr((-bound - points) / step)) - chance

    if excess(highest) >= 0:  # earlier looks have spent all of the error rate
        return highest
    return scipy.optimize.brentq(excess, 0, highest, xtol=1e-14)
