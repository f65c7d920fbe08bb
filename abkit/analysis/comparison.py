"""The result of comparing two arms."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from abkit.analysis import describe
from abkit.analysis.costs.cost_split import PARTS
from abkit.analysis.evidence import Evidence
from abkit.formats.experiment import Decision
from abkit.formats.text import FORMAT
from abkit.stats.estimate import Interval


@dataclass(frozen=True)
class ArmSummary:
    runs: int
    successes: int | None
    total_cost_usd: float | None
    cost_per_success: float | None
    q1: float | None
    median: float | None
    q3: float | None


@dataclass(frozen=True)
class TaskEffect:
    task: str
    cost_ratio: Interval
    share: float  # of the baseline's spend
    ratio_without: float | None  # the overall ratio with this task left out


@dataclass(frozen=True, repr=False)
class Comparison:
    """A verdict and the figures behind it. `to_dict()` is its stable form; in a notebook it draws itself."""

    verdict: str
    reason: str
    scope: list[str]
    baseline: str
    treatment: str
    confidence: float
    arms: dict[str, ArmSummary]
    _evidence: Evidence
    _decision: Decision
    cost_ratio: Interval = field(default_factory=Interval)
    cost_ratio_new_tasks: Interval = field(default_factory=Interval)
    success_delta: Interval = field(default_factory=Interval)
    tasks: list[TaskEffect] = field(default_factory=list)
    why: str = ""
    next_step: str = ""
    warnings: list[str] = field(default_factory=list)
    _caveats: list[str] = field(default_factory=list)  # the sentences that `why` starts with

    @property
    def _deciding(self) -> Interval:
        return self._evidence.sample.deciding.interval(1 - self.confidence) if self.tasks else Interval()

    @property
    def _success_rates(self) -> list[float]:
        """With every task weighing the same, as in the difference."""
        return self._evidence.sample.means[2:].mean(axis=1).tolist()

    @property
    def _title(self) -> str:
        if self.verdict == "restrict":
            return "Restrict" if self.scope else "Restrict: leave it off"
        return "Keep" if self.verdict == "keep" else "We don't know"

    @cached_property
    def paired(self) -> describe.Paired:
        values = describe.differences(self._evidence.runs, self._evidence.arms).to_numpy()
        return describe.Paired(len(values)) if self.reason == "unfinished" else describe.paired(values)

    @property
    def cost_share(self) -> dict[str, dict[str, float] | None]:
        """Where each arm's money went, inferred from the runs that have a transcript."""
        runs = self._evidence.runs
        shares: dict[str, dict[str, float] | None] = {}
        for arm in self.arms:
            sums = runs[runs["cond"] == arm].reindex(columns=[f"{part}_usd" for part in PARTS]).sum()
            shares[arm] = dict(zip(PARTS, (sums / sums.sum()).tolist(), strict=True)) if sums.sum() > 0 else None
        return shares

    def to_dict(self) -> dict[str, Any]:
        plain = ("verdict", "reason", "scope", "baseline", "treatment", "why", "next_step", "confidence")
        return {
            "format": FORMAT,
            **{name: getattr(self, name) for name in plain},
            **{name: asdict(getattr(self, name)) for name in ("cost_ratio", "cost_ratio_new_tasks", "success_delta")},
            "arms": {arm: asdict(summary) for arm, summary in self.arms.items()},
            "paired": asdict(self.paired),
            "tasks": [asdict(task) for task in self.tasks],
            "cost_share": self.cost_share,
            "warnings": list(self.warnings),
        }

    def __repr__(self) -> str:
        lines = [f"{self._title} ({self.treatment} against {self.baseline})", self.why, f"Next: {self.next_step}"]
        return "\n".join([*lines, *(f"Warning: {warning}" for warning in self.warnings)])

    def _repr_html_(self) -> str:
        from abkit.report.sections import first_screen  # only a notebook asks, and only then is the report imported

        return first_screen([self])._repr_html_()
