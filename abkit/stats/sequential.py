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

from abkit.experiment.config import Decision
from abkit.experiment.frozen_plan import Plan
from abkit.stats.estimate import ALPHA, Array, Sample, alpha_per_treatment, success_delta
from abkit.stats.verdict_rule import Ruling, pairs_to_keep

EXTENSION_SHARE = 0.5  # so an extension of a two-arm experiment is judged at 97.5%
SPENDING_POWER = 0.75  # alpha is spent as t to this power; with t², a verdict costs more
FUTILE_FROM = 0.5  # the share of the pairs after which collection may stop for futility
MAX_LOOKS = 12
LOOK_STEP = 4  # pairs; an even number, so that each arm has gone first as often
_GRID_CELLS = 400


class Look(NamedTuple):
    """A moment at which a verdict may be given: after how many pairs, and at which two-sided level."""

    pairs: int
    alpha: float


class Interim(NamedTuple):
    """The runs up to a look, and the ruling on them."""

    sample: Sample
    ruling: Ruling
    is_last: bool = False  # whatever the ruling


def looks_for(
    pairs: int, stop_early: bool, decision: Decision, treatments: int = 1, ends: Sequence[int] = ()
) -> list[int]:
    """Return the pairs to look after: from the first number that could show success to hold, and the last.

    Each look waits for the next of the `ends`, at which no conversation is half done.
    """
    if not stop_early:
        return [pairs]

    def can_keep(done: int) -> bool:
        level = alpha_per_treatment(treatments) * (done / pairs) ** SPENDING_POWER
        return done >= pairs_to_keep(decision.success_margin, level)

    first = next(filter(can_keep, range(LOOK_STEP, pairs, LOOK_STEP)), pairs)
    step = LOOK_STEP * max(math.ceil(pairs / (LOOK_STEP * MAX_LOOKS)), 2)
    early = {next((end for end in ends if end >= due), due) for due in range(first, pairs, step)}
    return [*sorted(look for look in early if look <= pairs - LOOK_STEP), pairs]


def schedule(plan: Plan) -> list[Look]:
    """Return the looks that count for each of the plan's treatments, given any extension or stop at the budget."""
    end = plan.budget_stop or plan.target
    if plan.extensions:
        return [Look(end, extension_level(plan))]
    earlier = [pairs for pairs in plan.looks if pairs < end]
    return with_levels([*earlier, end], plan.looks[-1], alpha_per_treatment(len(plan.arms) - 1))


def extension_level(plan: Plan) -> float:
    """Return the level for an extension, which is stricter than the plan's last look to pay for the second chance."""
    return EXTENSION_SHARE * with_levels(plan.looks, plan.looks[-1], alpha_per_treatment(len(plan.arms) - 1))[-1].alpha


def stopping_look(
    looks: Sequence[Look], planned_pairs: int, decision: Decision, interim_at: Callable[[Look], Interim | None]
) -> Look:
    """Return the look at which collection stops: the first that is decisive or futile, or else the last.

    `interim_at` gives None for a look that has nothing to judge.
    """
    for look in looks[:-1]:
        interim = interim_at(look)
        if interim is None:
            continue
        if interim.is_last or interim.ruling.decisive or _is_futile(interim, decision, look.pairs / planned_pairs):
            return look
    return looks[-1]


def is_settled_on_these_tasks(sample: Sample, decision: Decision, alpha: float) -> bool:
    """Return whether the tool would be kept or left off, if the team's work were only these very tasks."""
    cost = sample.these_tasks.interval(alpha)
    holds = success_delta(sample, alpha, on_these_tasks=True).above(-decision.success_margin)
    return (cost.below(1 + decision.max_cost_rise) and holds) or cost.above(1 - decision.min_saving)


def with_levels(looks: Sequence[int], planned_pairs: int, alpha: float = ALPHA) -> list[Look]:
    """Return looks after these numbers of pairs, so strict that all of them together err at the rate `alpha`.

    The last spends what is left of it, even if it falls short of `planned_pairs`.
    """
    levels = _levels(tuple(looks), planned_pairs, alpha)
    return [Look(*look) for look in zip(looks, levels, strict=True)]


def _is_futile(interim: Interim, decision: Decision, share_done: float) -> bool:
    """Return whether, from half-way on, the estimate lies within one final standard error of deciding nothing."""
    if interim.ruling.reason != "too_wide" or share_done < FUTILE_FROM:
        return False
    ratio = interim.sample.new_tasks
    past_leave_off = ratio.value - math.log1p(-decision.min_saving)
    past_keep = math.log1p(decision.max_cost_rise) - ratio.value if ratio.value < 0 else 0
    return max(past_leave_off, past_keep) < math.sqrt(ratio.variance * share_done)


@cache
def _levels(looks: tuple[int, ...], planned_pairs: int, alpha: float) -> list[float]:
    if len(looks) == 1:
        return [alpha]
    # Each pair adds one standard normal to a running sum. Given no stop so far, it is at `points` with `mass`.
    points, mass = np.zeros(1), np.ones(1)
    levels = []
    spent, previous = 0.0, 0
    for pairs in looks:
        allowed = alpha if pairs == looks[-1] else alpha * (pairs / planned_pairs) ** SPENDING_POWER
        step = math.sqrt(pairs - previous)
        bound = _bound(points, mass, step, allowed - spent, highest=10 * math.sqrt(pairs))
        levels.append(float(2 * ndtr(-bound / math.sqrt(pairs))))
        edges = np.linspace(-bound, bound, _GRID_CELLS + 1)
        mass = np.diff(ndtr((edges[:, None] - points) / step), axis=0) @ mass
        points = (edges[:-1] + edges[1:]) / 2
        spent, previous = allowed, pairs
    return levels


def _bound(points: Array, mass: Array, step: float, chance: float, highest: float) -> float:
    """Return the bound that the running sum crosses with this chance, in either direction, after a normal step."""

    def excess(bound: float) -> float:
        return mass @ (ndtr((points - bound) / step) + ndtr((-bound - points) / step)) - chance

    if excess(highest) >= 0:  # earlier looks have spent all of the error rate
        return highest
    return scipy.optimize.brentq(excess, 0, highest, xtol=1e-14)
