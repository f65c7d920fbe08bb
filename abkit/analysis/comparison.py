"""The result of comparing two arms: its verdict, figures and words, and how it stands against earlier dates."""

import math
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from abkit.analysis.cost_split import PARTS
from abkit.analysis.evidence import Evidence, differences_of, is_measured, quartiles
from abkit.display import change, dollars, listing, span
from abkit.experiment.config import Decision
from abkit.experiment.text import FORMAT
from abkit.stats import estimate
from abkit.stats.estimate import BASELINE, TREATMENT, Interval, Paired, Sample, paired
from abkit.stats.verdict_rule import LEAVE_OFF, Reason, Verdict


class Advice(NamedTuple):
    """The words that go with a verdict."""

    why: str = ""
    use: str = ""  # which arm to use from now on
    detail: str = ""  # the rest of the next step, such as what would settle it

    def adding(self, sentences: str) -> "Advice":
        """Return the advice with these sentences at the end of its next step."""
        return self._replace(detail=f"{self.detail} {sentences}".strip())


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


@dataclass(frozen=True)
class AtDate:
    """One date's result, and how it differs from the one before. What is not known is None or an empty interval."""

    date: str
    experiment: str
    verdict: str
    reason: str
    title: str
    is_sound: bool = False
    cost_ratio: Interval = field(default_factory=Interval)
    baseline_usd: Interval = field(default_factory=Interval)  # per success
    changes: list[str] = field(default_factory=list)  # in the set-up
    shift: Interval = field(default_factory=Interval)  # this date's cost ratio over the last one's
    baseline_shift: Interval = field(default_factory=Interval)
    first: "AtDate | None" = None  # the series' first date with figures, if this is its last and others lie between
    shift_since_first: Interval = field(default_factory=Interval)

    @property
    def has_moved(self) -> bool | None:
        """Whether the effect is proven to differ from that of the date before."""
        return _has_moved(self.shift)

    def to_dict(self) -> dict[str, Any]:
        figures = {name: value for name, value in asdict(self).items() if name not in ("title", "is_sound", "first")}
        return figures | {"has_moved": self.has_moved}

    def __str__(self) -> str:
        if self.cost_ratio.estimate is None:
            return f"{self.date}: {self.title}, with no figure ({self.reason.replace('_', ' ')})."
        return (
            f"{self.date}: {self.title}. Cost per success {with_span(self.cost_ratio)}; "
            f"the baseline's own was {dollars(self.baseline_usd.estimate)}."
        )


@dataclass(frozen=True, repr=False)
class Comparison:
    """A verdict with its figures, its wording, and the evidence and thresholds that it rests on."""

    verdict: Verdict
    reason: Reason
    scope: list[str]
    confidence: float
    evidence: Evidence
    decision: Decision
    cost_ratio: Interval = field(default_factory=Interval)
    cost_ratio_new_tasks: Interval = field(default_factory=Interval)
    success_delta: Interval = field(default_factory=Interval)
    tasks: list[TaskEffect] = field(default_factory=list)
    advice: Advice = field(default_factory=Advice)
    warnings: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)  # the sentences that `why` starts with
    monthly_usd: MonthlyChange | None = None  # if the team's bill was given
    dates: list[AtDate] = field(default_factory=list)  # the earliest first, and this one last; empty if it is alone

    @property
    def baseline(self) -> str:
        """The name of the arm that is compared with."""
        return self.evidence.arms[0]

    @property
    def treatment(self) -> str:
        """The name of the arm that is judged."""
        return self.evidence.arms[1]

    @property
    def why(self) -> str:
        """The reason for the verdict in plain sentences, after any caveats."""
        return " ".join([*self.caveats, self.advice.why])

    @property
    def next_step(self) -> str:
        """What to do, in plain sentences."""
        return f"{self.advice.use} {self.advice.detail}".strip()

    @cached_property
    def arms(self) -> dict[str, ArmSummary]:
        """The baseline's totals and the treatment's, by name."""
        return {
            self.baseline: _summary(self.evidence, self.evidence.baseline_runs, BASELINE),
            self.treatment: _summary(self.evidence, self.evidence.treatment_runs, TREATMENT),
        }

    @property
    def format(self) -> int:
        """The version of the keys of `to_dict()`."""
        return FORMAT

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
        differences = differences_of(self.evidence.runs, self.evidence.arms).to_numpy()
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
    q1, median, q3 = quartiles(runs["cost_usd"][is_measured(runs, "cost_usd")])
    cost = passed = 0
    if has_grades and evidence.tasks:
        cost, passed = evidence.sample.mean_costs[side].sum(), evidence.sample.success_rates[side].sum()
    return ArmSummary(
        runs=len(runs),
        successes=int(runs["ok"].sum()) if has_grades else None,
        total_cost_usd=total or None,
        cost_per_success=float(cost / passed) if cost and passed else None,
        q1=q1,
        median=median,
        q3=q3,
    )


def _cost_share(runs: pd.DataFrame) -> dict[str, float] | None:
    sums = runs.reindex(columns=[f"{part}_usd" for part in PARTS]).sum()
    if not sums.sum() > 0:
        return None
    shares = zip(PARTS, (sums / sums.sum()).tolist(), strict=True)
    return {part: share for part, share in shares if share or part != "compaction"}


def with_span(ratio: Interval) -> str:
    """Return a ratio as a change with its interval, such as "−20% (−25% to −10%)"."""
    return "n/a" if ratio.estimate is None else f"{change(ratio.estimate)} ({span(ratio)})"


def verdict_changes(dates: list[AtDate]) -> str:
    """Return a sentence on when the verdict changed, or nothing. A date with unsound evidence changes nothing."""
    judged = [each for each in dates if each.is_sound]
    turns = [next(same) for _, same in groupby(judged, key=lambda each: each.title)]
    if len(turns) < 2:
        return ""
    later = listing([f"to “{each.title}” on {each.date}" for each in turns[1:]], len(turns))
    return f"The verdict was “{turns[0].title}” on {turns[0].date}, and changed {later}."


def must_turn_off(dates: list[AtDate]) -> bool:
    """Return whether the latest sound verdict is to leave off a tool that an earlier one said to use."""
    reasons = [each.reason for each in dates if each.is_sound]
    return bool(reasons) and reasons[-1] in LEAVE_OFF and not {"saves", "saves_in_scope"}.isdisjoint(reasons)


def whether_moved(earlier: AtDate, later: AtDate) -> str:
    """Return whether the effect has moved since the date before, and at the last date also since the first."""
    since_last = _move(earlier, later, later.shift)
    return f"{_move(later.first, later, later.shift_since_first)} {since_last}" if later.first else since_last


def _move(earlier: AtDate, later: AtDate, shift: Interval) -> str:
    if shift.low is None:
        return f"These runs cannot say whether the effect has moved since {earlier.date}."
    effects = f"from {change(earlier.cost_ratio.estimate)} to {change(later.cost_ratio.estimate)}"
    size = f"the treatment's cost, relative to the baseline's, changed by {with_span(shift)}"
    if _has_moved(shift):
        return f"The effect has moved since {earlier.date}, {effects}: {size}."
    return f"Since {earlier.date} the effect went {effects}, which chance can explain: {size}."


def _has_moved(shift: Interval) -> bool | None:
    return None if shift.low is None else shift.above(1) or shift.below(1)


def what_changed(earlier: AtDate, later: AtDate) -> str:
    """Return the sentences on what else differs between two dates."""
    said = f"Between {earlier.date} and {later.date}, {listing(later.changes, 8) or 'nothing on record changed'}."
    if later.baseline_shift.estimate is not None:
        said += f" The baseline's own cost per success changed by {with_span(later.baseline_shift)}."
    return said
