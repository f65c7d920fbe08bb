"""The verdict rule, for evidence that is known to be sound."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import gammaln

from abkit.formats.experiment import Decision
from abkit.stats.estimate import Array, Interval, Sample, ratios, success_delta, without_each_task

ALPHA = 0.05
MIN_PAIRS = 5
LEAVE_OFF = ("success_drops", "costs_more", "saves_too_little")


@dataclass(frozen=True)
class Ruling:
    reason: str
    scope: tuple[int, ...] = ()  # groups, by number
    harmed: tuple[int, ...] = ()

    @property
    def verdict(self) -> str:
        if self.reason == "saves":
            return "keep"
        return "restrict" if self.reason == "saves_in_scope" or self.reason in LEAVE_OFF else "unknown"

    @property
    def decisive(self) -> bool:
        """Whether collection may stop here. A scope is only a hypothesis, so it never stops anything."""
        return self.reason == "saves" or self.reason in LEAVE_OFF


def rule(sample: Sample, group: Array, decision: Decision, alpha: float = ALPHA) -> Ruling:
    """The first match wins. `group` numbers each task's kind, or the task itself."""
    if sample.pairs < MIN_PAIRS:
        return Ruling("too_few_runs")
    if not sample.ok[0].any():
        return Ruling("baseline_fails")
    cost, success = sample.deciding.interval(alpha), success_delta(sample, alpha)
    saves, holds, drops = _saves(cost, decision), _holds(success, decision), success.below(0)
    harmed, helped, winners, costlier = _groups(sample, group, decision, alpha)

    if saves and holds:
        return Ruling("saves", harmed=harmed)
    unharmed = tuple(sorted(set(range(group.max() + 1)) - set(harmed)))
    # Some groups fail by chance, and leaving out only those flatters the rest. So the rest must also pass without the
    # groups that did better by the same test: for a tool that does nothing, the two omissions cancel.
    ordinary = tuple(sorted(set(unharmed) - set(helped)))
    if harmed and all(_passes(sample, group, chosen, decision, alpha) for chosen in {unharmed, ordinary}):
        # A group can be proven to cost more without differing from the rest. It has no place in a scope.
        return Ruling("saves_in_scope", tuple(g for g in unharmed if g not in costlier), harmed)
    if winners and not drops:
        return Ruling("saves_in_scope", winners, harmed)
    if saves and not drops:
        return Ruling("success_unproven", harmed=harmed)
    if drops:
        return Ruling("success_drops", harmed=harmed)
    if cost.above(1 - decision.min_saving):
        return Ruling("costs_more" if cost.above(1) else "saves_too_little", harmed=harmed)
    return Ruling("too_wide", harmed=harmed)


def _passes(sample: Sample, group: Array, chosen: tuple[int, ...], decision: Decision, alpha: float) -> bool:
    """Return whether the chosen groups, taken together, save and hold."""
    if not chosen:
        return False
    part = sample.where(np.isin(group, chosen)[sample.task])
    return _saves(part.deciding.interval(alpha), decision) and _holds(success_delta(part, alpha), decision)


def _saves(cost: Interval, decision: Decision) -> bool:
    return cost.estimate is not None and cost.estimate < 1 and cost.below(1 + decision.max_cost_rise)


def _holds(success: Interval, decision: Decision) -> bool:
    return not success.below(0) and success.above(-decision.success_margin)


def _groups(sample: Sample, group: Array, decision: Decision, alpha: float) -> tuple[tuple[int, ...], ...]:
    """Return the harmed groups, those with higher success, the winning ones, and those that cost more.

    To be harmed in cost or to win, a group must differ from the rest, or an even effect would yield a scope.
    """
    count = group.max() + 1
    if count < 2:
        return (), (), (), ()
    level = alpha / count
    column_group = group[sample.task]
    runs, passes = (np.array([np.bincount(column_group, row) for row in rows]) for rows in (sample.ran, sample.ok))
    totals = np.array([np.bincount(group, row) for row in sample.means])
    rest_value, each = without_each_task(totals).tolist(), ratios(sample, group)
    harmed, helped, winners = [], [], []
    for index, own in enumerate(each):
        no_lower = totals[3, index] >= totals[2, index] - 1e-9
        is_higher = totals[3, index] > totals[2, index] + 1e-9
        if is_higher and _fisher(*runs[::-1, index], *passes[::-1, index]) < ALPHA:
            helped.append(index)
        if not no_lower and _fisher(*runs[:, index], *passes[:, index]) < ALPHA:
            harmed.append(index)
        elif abs(own.value - rest_value[index]) > 2 * math.sqrt(own.variance):  # else no test below can succeed
            if own.value > 0 and own.exceeds(sample.where(column_group != index).deciding, level):
                harmed.append(index)
            elif (
                no_lower
                and own.value <= math.log1p(-decision.min_saving)
                and own.interval(level).below(1)
                and sample.where(column_group != index).deciding.exceeds(own, level)
            ):
                winners.append(index)
    costlier = [index for index, own in enumerate(each) if own.value > 0 and own.interval(level).above(1)]
    return tuple(harmed), tuple(helped), tuple(winners), tuple(costlier)


@cache
def _fisher(first_runs: float, second_runs: float, first_passes: float, second_passes: float) -> float:
    """Return the chance of so few passes in the second arm, if the arm made no difference."""

    def log_choose(n: float, k: float | Array) -> Array:
        return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)

    total = first_passes + second_passes
    few = np.arange(max(total - first_runs, 0), second_passes + 1)
    ways = log_choose(second_runs, few) + log_choose(first_runs, total - few)
    return float(np.exp(ways - log_choose(first_runs + second_runs, total)).sum())
