"""Apply the rule to evidence that may have faults or gaps, at the look that counts."""

from dataclasses import replace

import numpy as np

from abkit.analysis.evidence import Evidence
from abkit.analysis.lost_runs import Losses
from abkit.formats.experiment import Decision
from abkit.formats.frozen_plan import Plan
from abkit.stats.sequential import schedule, stops
from abkit.stats.verdict_rule import LEAVE_OFF, Ruling, rule


def judge(evidence: Evidence, decision: Decision, alpha: float) -> Ruling:
    """Return the rule's answer if the evidence is sound and the answer survives what is missing from it."""
    if fault := evidence.unsound():
        return Ruling(fault[0])
    if not evidence.tasks:
        return Ruling("too_few_runs")
    ruling, *others = _rulings(evidence, decision, alpha)
    if any((other.verdict, other.scope) != (ruling.verdict, ruling.scope) for other in others):
        return Ruling("missing_costs")
    if not _survives_losses(ruling, evidence, decision, alpha):
        return Ruling("lost_runs")
    if ruling.reason == "saves" and evidence.is_partial:
        return replace(ruling, reason="saves_in_scope", scope=tuple(range(len(evidence.groups[0]))))
    return ruling


def deciding_look(evidence: Evidence, plan: Plan) -> tuple[Evidence, float, bool]:
    """Return the runs and the level of the look at which collection stops, and whether it has been reached."""
    runs, looks = evidence.recorded, schedule(plan)
    for look, alpha in looks:
        seen = replace(evidence, recorded=runs[runs["rep"] <= look])
        if len(seen.recorded) < 2 * len(plan.tasks) * look:
            return evidence, alpha, False
        if look == looks[-1][0] or (
            seen.tasks and stops(judge(seen, plan.decision, alpha), seen.sample, plan.decision, look / plan.reps)
        ):
            break
    return seen, alpha, True


def tasks_in_scope(ruling: Ruling, evidence: Evidence) -> list[str]:
    """Return the tasks in the ruling's scope, whether its groups are tasks or kinds."""
    inside = np.isin(evidence.groups[1], ruling.scope)
    return [task for task, is_inside in zip(evidence.tasks, inside, strict=True) if is_inside]


def _rulings(evidence: Evidence, decision: Decision, alpha: float) -> list[Ruling]:
    """Return the ruling with unknown costs at their mean, and then at each extreme."""
    return [rule(sample, evidence.groups[1], decision, alpha) for sample in (evidence.sample, *evidence.extremes())]


def _survives_losses(ruling: Ruling, evidence: Evidence, decision: Decision, alpha: float) -> bool:
    """Return whether all that the ruling claims still holds with the lost runs counted against it."""
    losses = Losses(evidence)
    if ruling.reason in ("too_few_runs", "baseline_fails", "too_wide") or not losses.exist:
        return True
    baseline, treatment = evidence.arms
    worst = losses.against(baseline if ruling.reason in LEAVE_OFF else treatment)
    if not worst.tasks:
        return False
    found = _rulings(worst, decision, alpha)
    if ruling.reason in LEAVE_OFF:
        return all(other.reason in LEAVE_OFF for other in found)
    if ruling.reason == "saves_in_scope":
        scope = set(tasks_in_scope(ruling, evidence))
        return all(other.reason == "saves" or scope <= set(tasks_in_scope(other, worst)) for other in found)
    return all(other.reason in ("saves", ruling.reason) for other in found)
