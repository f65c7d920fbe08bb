"""`abkit.compare`: the verdict on one treatment, which draws itself."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from abkit.analysis import verdict
from abkit.analysis.comparison import ArmSummary, Comparison, TaskEffect
from abkit.stats.estimate import Interval
from abkit.stats.paired import Paired


@dataclass(frozen=True, repr=False)
class ComparisonResult:
    """A verdict and the figures behind it. In a notebook it draws itself.

    Attributes:
        verdict: "keep", "restrict" or "unknown".
        reason: A code for why, such as "saves" or "too_wide". docs/method.md lists them.
        scope: The kinds or tasks to restrict the treatment to. With "restrict", empty means leave it off.
        baseline, treatment: The arms' names.
        confidence: The level of the intervals, such as 0.95.
        arms: For each arm, its runs, successes, total cost, cost per success, and quartiles of cost.
        cost_ratio: The treatment's cost per successful task over the baseline's, as `estimate`, `low` and `high`.
        cost_ratio_new_tasks: The same, with a rough interval for new tasks like these.
        success_delta: The treatment's success rate less the baseline's.
        tasks: For each task, its own ratio, its share of the baseline's spend, and the overall ratio without it.
        why, next_step, warnings: The verdict in plain sentences.
    """

    verdict: str
    reason: str
    scope: list[str]
    baseline: str
    treatment: str
    confidence: float
    arms: dict[str, ArmSummary]
    cost_ratio: Interval
    cost_ratio_new_tasks: Interval
    success_delta: Interval
    tasks: list[TaskEffect]
    why: str
    next_step: str
    warnings: list[str]
    _comparison: Comparison

    @property
    def paired(self) -> Paired:
        """The median difference in cost on the pairs where both runs succeeded. It describes, and never decides."""
        return self._comparison.paired

    @property
    def cost_share(self) -> dict[str, dict[str, float] | None]:
        """Where each arm's money went, inferred from the runs that have a transcript."""
        return self._comparison.cost_share

    def to_dict(self) -> dict[str, Any]:
        """Return what `abkit verdict --json` prints."""
        return self._comparison.to_dict()

    def __repr__(self) -> str:
        return repr(self._comparison)

    def _repr_html_(self) -> str:
        from abkit.report.sections import first_screen  # only a notebook should wait for the drawing libraries

        return first_screen([self._comparison])._repr_html_()


def compare(
    runs: pd.DataFrame,
    baseline: str | None = None,
    treatment: str | None = None,
    *,
    max_cost_rise: float | None = None,
    min_saving: float | None = None,
    success_margin: float | None = None,
) -> ComparisonResult:
    """Say whether a treatment lowers the cost per successful task against the baseline.

    Args:
        runs: A DataFrame with the columns task, cond, cost_usd and ok. Runs from `abkit.load` carry their
            experiment's plan, whose looks and thresholds then decide.
        baseline: The arm to compare with. By default it is the experiment's first, or is told by the arms' names.
        treatment: The arm to judge. It must be named if there are several.
        max_cost_rise: The largest rise in cost to accept, as a fraction. The default is 0.
        min_saving: The smallest saving worth having. The default is 0.05.
        success_margin: The largest drop in success to accept. The default is 0.15.

    Returns:
        The verdict and its figures, as attributes and as `to_dict()`. In a notebook it draws itself.

    Example:
        >>> found = abkit.compare(abkit.load("data/example"), baseline="concise", treatment="trim")
        >>> found.verdict, found.cost_ratio.high < 1
        ('keep', True)
    """
    found = verdict.compare(
        runs, baseline, treatment, max_cost_rise=max_cost_rise, min_saving=min_saving, success_margin=success_margin
    )
    return ComparisonResult(
        verdict=found.verdict,
        reason=found.reason,
        scope=found.scope,
        baseline=found.baseline,
        treatment=found.treatment,
        confidence=found.confidence,
        arms=found.arms,
        cost_ratio=found.cost_ratio,
        cost_ratio_new_tasks=found.cost_ratio_new_tasks,
        success_delta=found.success_delta,
        tasks=found.tasks,
        why=found.why,
        next_step=found.next_step,
        warnings=found.warnings,
        _comparison=found,
    )
