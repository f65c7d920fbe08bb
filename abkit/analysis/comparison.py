"""The result of comparing two arms, and the figures in it."""

import math
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from abkit.analysis import describe
from abkit.analysis.at_date import AtDate, what_changed, whether_moved
from abkit.analysis.costs.cost_split import PARTS
from abkit.analysis.evidence import Evidence
from abkit.formats.experiment import Decision
from abkit.formats.text import FORMAT
from abkit.stats import estimate
from abkit.stats.estimate import BASELINE, TREATMENT, Interval, Sample
from abkit.stats.paired import Paired, paired
from abkit.stats.verdict_rule import Reason, Verdict


@dataclass(frozen=True)
class ArmSummary:
    """One arm's totals, and the quartiles of its cost per run. What cannot be computed is None."""

    runs: int
    successes: int | None
    total_cost_usd: float | None
    cost_per_success: float | None
    q1: float | None
    median: float | None
    q3: float | None


@dataclass(frozen=True)
class TaskEffect:
    """The treatment's effect on one task, and that task's weight in the overall result."""

    task: str
    cost_ratio: Interval
    share: float  # of the baseline's spend
    ratio_without: float | None  # the overall ratio with this task left out


@dataclass(frozen=True)
class MonthlyChange(Interval):
    """The change in a team's bill, in dollars a month, and the share of the bill that it applies to, if known."""

    tested_share: float | None = None


@dataclass(frozen=True, repr=False)
class Comparison:
    """A verdict with its figures, its wording, and the evidence and thresholds that it rests on."""

    verdict: Verdict
    reason: Reason
    scope: list[str]
    baseline: str
    treatment: str
    confidence: float
    arms: dict[str, ArmSummary]
    evidence: Evidence
    decision: Decision
    cost_ratio: Interval = field(default_factory=Interval)
    cost_ratio_new_tasks: Interval = field(default_factory=Interval)
    success_delta: Interval = field(default_factory=Interval)
    tasks: list[TaskEffect] = field(default_factory=list)
    why: str = ""
    next_step: str = ""
    warnings: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)  # the sentences that `why` starts with
    monthly_usd: MonthlyChange | None = None  # if the team's bill was given
    dates: list[AtDate] = field(default_factory=list)  # the earliest first, and this one last; empty if it is alone

    @property
    def alpha(self) -> float:
        """The two-sided level of the intervals."""
        return 1 - self.confidence

    @property
    def deciding_ratio(self) -> Interval:
        """The ratio of costs with the interval that decided: that for new tasks, unless these alone prove a rise."""
        return self.cost_ratio if self.rests_on_these_tasks else self.cost_ratio_new_tasks

    @property
    def rests_on_these_tasks(self) -> bool:
        """Whether the tool is left off for what it costs on these tasks, which new ones might not confirm."""
        return self.reason == "costs_more" and not self.cost_ratio_new_tasks.above(1)

    @property
    def ratio_in_scope(self) -> Interval:
        """The ratio of costs on the kinds in the scope, with its interval for new tasks of those kinds."""
        runs = self.evidence.shared
        inside = self.evidence.sample_on(set(runs["task"][runs["kind"].isin(self.scope)]))
        return inside.new_tasks.interval(self.alpha)

    @property
    def success_rates(self) -> list[float]:
        """The baseline's and the treatment's success rates, with every task weighing the same."""
        return self.evidence.sample.success_rates.mean(axis=1).tolist()

    @property
    def limit(self) -> str:
        """All that a saving recommends, if the treatment clears the context and no step needed what was cleared."""
        plan = self.evidence.plan
        if plan is None or not set(plan.continuing).isdisjoint(self.evidence.tasks):
            return ""
        clears = plan.arms[self.treatment].between == "/clear" != plan.arms[self.baseline].between
        return "clear between unrelated tasks" if clears else ""

    @property
    def title(self) -> str:
        """The verdict as a headline."""
        if self.verdict == "keep":
            return f"Keep: {self.limit}" if self.limit else "Keep"
        if self.verdict == "unknown":
            return "We don't know"
        return "Restrict" if self.scope else "Restrict: leave it off"

    @property
    def since_last_date(self) -> str:
        """Whether the effect has moved since the date before, in words, or nothing if there is only one date."""
        return whether_moved(*self.dates[-2:]) if self.dates else ""

    @cached_property
    def paired(self) -> Paired:
        """The median difference in cost on the pairs where both runs succeeded. Held back while unfinished."""
        differences = describe.differences(self.evidence.runs, self.evidence.arms).to_numpy()
        if self.reason == "unfinished":
            return Paired(len(differences))
        return paired(differences)

    @property
    def cost_share(self) -> dict[str, dict[str, float] | None]:
        """Where each arm's money went, inferred from the runs that have a transcript."""
        return {
            self.baseline: _cost_share(self.evidence.baseline_runs),
            self.treatment: _cost_share(self.evidence.treatment_runs),
        }

    def to_dict(self) -> dict[str, Any]:
        """Return what `abkit verdict --json` prints."""
        return {
            "format": FORMAT,
            "verdict": self.verdict,
            "reason": self.reason,
            "scope": self.scope,
            "baseline": self.baseline,
            "treatment": self.treatment,
            "why": self.why,
            "next_step": self.next_step,
            "confidence": self.confidence,
            "cost_ratio": asdict(self.cost_ratio),
            "cost_ratio_new_tasks": asdict(self.cost_ratio_new_tasks),
            "success_delta": asdict(self.success_delta),
            "arms": {arm: asdict(summary) for arm, summary in self.arms.items()},
            "paired": asdict(self.paired),
            "tasks": [asdict(task) for task in self.tasks],
            "cost_share": self.cost_share,
            "warnings": list(self.warnings),
            **({"monthly_usd": asdict(self.monthly_usd)} if self.monthly_usd else {}),
            **({"dates": [each.to_dict() for each in self.dates]} if self.dates else {}),
        }

    def __repr__(self) -> str:
        lines = [f"{self.title} ({self.treatment} against {self.baseline})", self.why, f"Next: {self.next_step}"]
        lines += [f"Warning: {warning}" for warning in self.warnings]
        lines += map(str, self.dates)
        for earlier, later in pairwise(self.dates):
            lines += [what_changed(earlier, later), whether_moved(earlier, later)]
        return "\n".join(lines)


def arm_summaries(evidence: Evidence) -> dict[str, ArmSummary]:
    """Return the baseline's summary and the treatment's, by name."""
    baseline, treatment = evidence.arms
    return {
        baseline: _summary(evidence, evidence.baseline_runs, BASELINE),
        treatment: _summary(evidence, evidence.treatment_runs, TREATMENT),
    }


def task_effects(tasks: list[str], sample: Sample, alpha: float) -> list[TaskEffect]:
    """Return the effect on each of the sample's tasks, which have these names."""
    ratios = estimate.ratios(sample.apart(), np.arange(len(tasks)))
    spend = sample.mean_costs[BASELINE]
    shares = spend / (spend.sum() or 1)
    logs_without = estimate.without_each(sample.means)
    effects = []
    for task, ratio, share, log_without in zip(tasks, ratios, shares, logs_without, strict=True):
        ratio_without = math.exp(log_without) if math.isfinite(log_without) else None
        effects.append(TaskEffect(task, ratio.interval(alpha), float(share), ratio_without))
    return effects


def _summary(evidence: Evidence, runs: pd.DataFrame, side: int) -> ArmSummary:
    has_grades = evidence.is_graded and (runs.empty or runs["ok"].notna().any())
    total = float(runs["cost_usd"].sum())
    q1, median, q3 = describe.quartiles(runs["cost_usd"][describe.is_measured(runs, "cost_usd")])
    return ArmSummary(
        runs=len(runs),
        successes=int(runs["ok"].sum()) if has_grades else None,
        total_cost_usd=total if total else None,
        cost_per_success=_cost_per_success(evidence, side) if has_grades else None,
        q1=q1,
        median=median,
        q3=q3,
    )


def _cost_per_success(evidence: Evidence, side: int) -> float | None:
    if not evidence.tasks:
        return None
    cost = evidence.sample.mean_costs[side].sum()
    passed = evidence.sample.success_rates[side].sum()
    return float(cost / passed) if cost and passed else None


def _cost_share(runs: pd.DataFrame) -> dict[str, float] | None:
    sums = runs.reindex(columns=[f"{part}_usd" for part in PARTS]).sum()
    if not sums.sum() > 0:
        return None
    shares = zip(PARTS, (sums / sums.sum()).tolist(), strict=True)
    return {part: share for part, share in shares if share or part != "compaction"}
