"""The verdict rule, for evidence that is known to be sound."""

import math
from collections.abc import Set
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import ndtri

from abkit.formats.experiment import Decision
from abkit.stats.estimate import BASELINE, Array, Interval, Sample, success_delta
from abkit.stats.groups import Standouts, standouts
from abkit.stats.level import ALPHA

MIN_PAIRS = 5

Verdict = Literal["keep", "restrict", "unknown"]
Reason = Literal[
    # The rule gives these.
    "too_few_runs",
    "baseline_fails",
    "saves",
    "saves_in_scope",
    "success_unproven",
    "success_drops",
    "costs_more",
    "saves_too_little",
    "too_wide",
    # These say why the evidence is not fit for the rule.
    "unfinished",
    "ungraded",
    "not_applied",
    "contaminated",
    "mixed_versions",
    "mixed_units",
    "missing_costs",
    "lost_runs",
    "chosen_tasks",
]
LEAVE_OFF: tuple[Reason, ...] = ("success_drops", "costs_more", "saves_too_little")


@dataclass(frozen=True)
class Ruling:
    """The reason for a verdict, with the groups that are in its scope and those that were harmed, by number."""

    reason: Reason
    scope: tuple[int, ...] = ()
    harmed: tuple[int, ...] = ()

    @property
    def verdict(self) -> Verdict:
        """The verdict that the reason leads to."""
        if self.reason == "saves":
            return "keep"
        if self.reason == "saves_in_scope" or self.leaves_off:
            return "restrict"
        return "unknown"

    @property
    def leaves_off(self) -> bool:
        """Whether the verdict is to leave the treatment off everywhere."""
        return self.reason in LEAVE_OFF

    @property
    def decisive(self) -> bool:
        """Whether collection may stop here. A scope is only a hypothesis, so it never stops anything."""
        return self.reason == "saves" or self.leaves_off


def rule(sample: Sample, group: Array, decision: Decision, alpha: float = ALPHA) -> Ruling:
    """Return the first ruling that fits the sample. `group` numbers each task's kind, or the task itself."""
    if sample.pairs < MIN_PAIRS:
        return Ruling("too_few_runs")
    if not sample.ok[BASELINE].any():
        return Ruling("baseline_fails")
    cost, success = sample.deciding.interval(alpha), success_delta(sample, alpha)
    saves, holds, drops = _saves(cost, decision), _holds(success, decision), success.below(0)
    groups = standouts(sample, group, decision.min_saving, alpha)
    harmed = groups.harmed

    if saves and holds:
        return Ruling("saves", harmed=harmed)
    if harmed and _rest_passes(sample, group, groups, decision, alpha):
        # A group can be proven to cost more without differing from the rest. It has no place in a scope.
        scope = _all_but(group, *harmed, *groups.costlier)
        return Ruling("saves_in_scope", tuple(sorted(scope)), harmed)
    if groups.winners and not drops:
        return Ruling("saves_in_scope", groups.winners, harmed)
    if saves and not drops:
        return Ruling("success_unproven", harmed=harmed)
    if drops:
        return Ruling("success_drops", harmed=harmed)
    if cost.above(1):
        return Ruling("costs_more", harmed=harmed)
    if cost.above(1 - decision.min_saving):
        return Ruling("saves_too_little", harmed=harmed)
    return Ruling("too_wide", harmed=harmed)


def pairs_to_keep(margin: float, alpha: float) -> int:
    """Return the fewest pairs that can show success to hold within the margin, even when every run passes."""
    return max(math.floor(ndtri(1 - alpha / 2) ** 2 * (1 / margin - 1)) + 1, MIN_PAIRS)


def _rest_passes(sample: Sample, group: Array, groups: Standouts, decision: Decision, alpha: float) -> bool:
    """Return whether the groups that were not harmed save and hold.

    Some groups fail by chance, and leaving out only those flatters the rest. So the rest must also pass without the
    groups that did better by the same test: for a tool that does nothing, the two omissions cancel.
    """
    unharmed = _all_but(group, *groups.harmed)
    ordinary = _all_but(group, *groups.harmed, *groups.helped)
    return all(_passes(sample, group, chosen, decision, alpha) for chosen in {unharmed, ordinary})


def _all_but(group: Array, *left_out: int) -> frozenset[int]:
    return frozenset(range(group.max() + 1)).difference(left_out)


def _passes(sample: Sample, group: Array, chosen: Set[int], decision: Decision, alpha: float) -> bool:
    """Return whether the chosen groups, taken together, save and hold."""
    if not chosen:
        return False
    part = sample.where(np.isin(group, list(chosen))[sample.task])
    return _saves(part.deciding.interval(alpha), decision) and _holds(success_delta(part, alpha), decision)


def _saves(cost: Interval, decision: Decision) -> bool:
    return cost.estimate is not None and cost.estimate < 1 and cost.below(1 + decision.max_cost_rise)


def _holds(success: Interval, decision: Decision) -> bool:
    return not success.below(0) and success.above(-decision.success_margin)
