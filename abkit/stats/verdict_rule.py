"""The verdict rule, for evidence that is known to be sound."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import ndtri

from abkit.experiment.config import Decision
from abkit.stats.estimate import ALPHA, BASELINE, MIN_PAIRS, MIN_TASKS, Array, Interval, Sample, success_delta

NO_KIND = -1
CLEAR_RISE = 1.1  # a lower bound on these tasks alone must be above this; at 1, a true saving is often left off
# Among fewer tasks there is often none of the rare ones that only the treatment passes, which can repay a dearer run.
# So the level for leaving it off on new tasks shrinks below this, by a cube that the calibration benchmark chose.
FEW_TASKS = 12  # a conversation counts as one
SCOPE_DROP = 2 / 3  # of the margin: a scope has too few pairs to prove that success holds, so its estimate decides

Verdict = Literal["keep", "restrict", "unknown"]
Reason = Literal[
    # The rule gives these.
    "too_few_runs",
    "baseline_fails",
    "saves",
    "saves_in_scope",
    "success_unproven",
    "saves_on_these_tasks",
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
OPEN: tuple[Reason, ...] = ("too_wide", "saves_on_these_tasks", "success_unproven")  # more tasks would settle these


@dataclass(frozen=True)
class Ruling:
    """The reason for a verdict, with the numbers of the kinds that are in its scope."""

    reason: Reason
    scope: tuple[int, ...] = ()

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


def rule(sample: Sample, kind: Array | None, decision: Decision, alpha: float = ALPHA) -> Ruling:
    """Return the first ruling that fits the sample. `kind` numbers each task's kind from 0, or is NO_KIND for it.

    A saving must hold for new tasks. The burden of proof is on the tool, so harm on these very tasks is enough.
    """
    if sample.pairs < MIN_PAIRS or len(sample.repeated) < MIN_TASKS:  # one mishap can fail all steps of a conversation
        return Ruling("too_few_runs")
    if not sample.ok[BASELINE].any():
        return Ruling("baseline_fails")
    cost, drops = sample.new_tasks.interval(alpha), bool(proven_drop(sample, alpha))
    is_kept = _saves(cost, decision) and not drops and success_delta(sample, alpha).above(-decision.success_margin)
    if kind is not None and (scope := _best_scope(sample, kind, decision, alpha, is_kept, drops)):
        return Ruling("saves_in_scope", scope)
    if is_kept:
        return Ruling("saves")
    if drops:
        return Ruling("success_drops")
    if _saves(cost, decision):
        return Ruling("success_unproven")
    on_these_tasks = sample.these_tasks.interval(alpha)
    cost = sample.new_tasks.interval(alpha * min(len(sample.steps) / FEW_TASKS, 1) ** 3)
    if cost.above(1) or on_these_tasks.above(CLEAR_RISE):
        return Ruling("costs_more")
    if cost.above(1 - decision.min_saving):
        return Ruling("saves_too_little")
    return Ruling("saves_on_these_tasks" if on_these_tasks.below(1) else "too_wide")


def proven_drop(sample: Sample, alpha: float) -> Interval | None:
    """Return the interval that proves a drop in success, on new tasks or on these, if either does."""
    intervals = (success_delta(sample, alpha, on_these_tasks) for on_these_tasks in (False, True))
    return next((interval for interval in intervals if interval.below(0)), None)


def pairs_to_keep(margin: float, alpha: float) -> int:
    """Return the fewest pairs that can show success to hold within the margin, even when every run passes."""
    return max(math.floor(ndtri(1 - alpha / 2) ** 2 * (1 / margin - 1)) + 1, MIN_PAIRS)


def _best_scope(
    sample: Sample, kind: Array, decision: Decision, alpha: float, is_kept: bool, drops: bool
) -> tuple[int, ...]:
    """Return the kinds on which the tool saves most, of one kind or all but one, if it is clearly worse elsewhere.

    Without that contrast, an even saving would yield a scope. A tool that is kept needs proven harm elsewhere.
    """
    declared = np.unique(kind[kind != NO_KIND]).tolist()
    kinds = [number for number in declared if len(set(sample.conversation[kind == number])) >= MIN_TASKS]
    choices = {(one,) for one in kinds} | {tuple(other for other in kinds if other != one) for one in kinds}
    saved = {}
    for scope in sorted(choices - {()}):
        inside = np.isin(kind, scope)[sample.task]
        if inside.all():
            continue
        level = alpha * min(2 / len(choices), 1)  # Bonferroni's adjustment, for tests that are one-sided
        part, rest = sample.where(inside), sample.where(~inside)
        if not _saves(part.new_tasks.interval(level), decision) or proven_drop(part, alpha):
            continue
        success = success_delta(part, alpha)
        is_near = not drops and (success.estimate or 0) > -SCOPE_DROP * decision.success_margin
        is_harmed = proven_drop(rest, level) or rest.new_tasks.interval(level).above(1)
        is_worse = not is_kept and rest.new_tasks.exceeds(part.new_tasks, 2 * level)
        if (is_near or success.above(-decision.success_margin)) and (is_harmed or is_worse):
            saved[scope] = part.mean_costs[BASELINE].sum() * -math.expm1(part.new_tasks.value)
    return max(saved, key=lambda scope: saved[scope], default=())


def _saves(cost: Interval, decision: Decision) -> bool:
    return cost.estimate is not None and cost.estimate < 1 and cost.below(1 + decision.max_cost_rise)
