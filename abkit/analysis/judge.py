"""Apply the rule to evidence that may have faults or gaps."""

from dataclasses import dataclass
from functools import cached_property

from abkit.analysis.evidence import Evidence
from abkit.analysis.faults import Fault, first_fault
from abkit.analysis.lost_runs import Losses
from abkit.formats.experiment import Decision
from abkit.stats.verdict_rule import Ruling, rule

_SAVINGS = ("saves", "success_unproven", "saves_on_these_tasks")  # from the strongest claim to the weakest


@dataclass(frozen=True)
class Judge:
    """Gives rulings on one body of evidence, whose faults and losses it finds once."""

    evidence: Evidence

    @cached_property
    def fault(self) -> Fault | None:
        """What makes the evidence unfit for any verdict, if anything does."""
        return first_fault(self.evidence)

    @cached_property
    def losses(self) -> Losses:
        """The runs that an arm has lost, or has extra."""
        return Losses(self.evidence)

    def ruling(self, decision: Decision, alpha: float) -> Ruling:
        """Return the rule's answer if the evidence is sound and the answer survives what is missing from it."""
        evidence = self.evidence
        if self.fault:
            return Ruling(self.fault.reason)
        if not evidence.tasks:
            return Ruling("too_few_runs")
        ruling, *at_extremes = _rulings(evidence, decision, alpha)
        if any((other.verdict, other.scope) != (ruling.verdict, ruling.scope) for other in at_extremes) or (
            ruling.reason == "saves_on_these_tasks" and any(other.reason not in _SAVINGS for other in at_extremes)
        ):
            return Ruling("missing_costs")
        if not self._survives_losses(ruling, decision, alpha) or (ruling.reason == "saves" and evidence.is_partial):
            return Ruling("lost_runs")
        return ruling

    def _survives_losses(self, ruling: Ruling, decision: Decision, alpha: float) -> bool:
        """Return whether all that the ruling claims still holds with the lost runs counted against it."""
        claims_nothing = ruling.reason in ("too_few_runs", "baseline_fails", "too_wide")
        if claims_nothing or not self.losses.exist:
            return True
        baseline, treatment = self.evidence.arms
        worst = self.losses.against(baseline if ruling.leaves_off else treatment)
        if not worst.tasks:
            return False
        at_worst = _rulings(worst, decision, alpha)
        if ruling.leaves_off:
            return all(other.leaves_off for other in at_worst)
        if ruling.reason == "saves_in_scope":
            scope = set(kinds_in_scope(ruling, self.evidence))
            return all(other.reason == "saves" or scope <= set(kinds_in_scope(other, worst)) for other in at_worst)
        return all(other.reason in _SAVINGS[: _SAVINGS.index(ruling.reason) + 1] for other in at_worst)


def kinds_in_scope(ruling: Ruling, evidence: Evidence) -> list[str]:
    """Return the names of the kinds in the ruling's scope."""
    return [evidence.kinds.names[number] for number in ruling.scope]


def _rulings(evidence: Evidence, decision: Decision, alpha: float) -> list[Ruling]:
    """Return the ruling with unknown costs at a typical value, and then at each extreme."""
    samples = [evidence.sample, *evidence.extremes]
    kinds = None if evidence.is_partial else evidence.kinds.of_task  # a kind would take in tasks that were never tried
    return [rule(sample, kinds, decision, alpha) for sample in samples]
