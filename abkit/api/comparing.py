"""`abkit.compare`: the verdict on one treatment, which draws itself."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from abkit.analysis import verdict
from abkit.analysis.at_date import AtDate
from abkit.analysis.comparison import ArmSummary, Comparison, TaskEffect
from abkit.analysis.costs.cost_split import Account
from abkit.analysis.costs.pairs import AccountPair, pairs_of
from abkit.analysis.tables import arms as arm_tables
from abkit.analysis.tables import costs, dates
from abkit.analysis.tables.metrics import COST, metric_of
from abkit.analysis.tables.ranking import unsoundness
from abkit.errors import AbkitError
from abkit.formats.ledger import Key
from abkit.formats.schema import nearest
from abkit.formats.text import FORMAT
from abkit.stats.estimate import Interval
from abkit.stats.paired import Paired


@dataclass(frozen=True, repr=False)
class ComparisonResult:
    """A verdict and the figures behind it. In a notebook it draws itself.

    Attributes:
        verdict: "keep", "restrict" or "unknown".
        reason: A code for why, such as "saves" or "too_wide". docs/method.md lists them.
        scope: The kinds of task to restrict the treatment to. With "restrict", empty means leave it off.
        baseline, treatment: The arms' names.
        confidence: The level of the intervals, such as 0.95.
        arms: For each arm, its runs, successes, total cost, cost per success, and quartiles of cost.
        cost_ratio: The treatment's cost per successful task over the baseline's, as `estimate`, `low` and `high`,
            with the interval for these very tasks.
        cost_ratio_new_tasks: The same, with the interval for new tasks like these, which a saving must pass.
        success_delta: The treatment's success rate less the baseline's.
        tasks: For each task, its own ratio, its share of the baseline's spend, and the overall ratio without it.
        why, next_step, warnings: The verdict in plain sentences.

    Its tables are DataFrames, and each has its own help: `overall`, `by_arm`, `by_task`, `by_pair`, `runs` and
    `effort`, and from `abkit.Results`, `cost_split`, `backfires`, `break_even` and `by_date`. `abkit.plot` draws them.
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
    _accounts: Mapping[Key, Account] | None = None  # None if only a table of runs was given

    @property
    def overall(self) -> pd.DataFrame:
        """The ratio of costs per success, as `estimate`, `low` and `high`: for these `tasks`, and for new ones.

        `abkit.plot.forest` draws it.
        """
        return arm_tables.overall(self._comparison)

    @property
    def by_arm(self) -> pd.DataFrame:
        """One row for each arm: its `runs`, those `set_aside`, `successes`, `spend_usd`, and quartiles of cost.

        In `success_rate` every task weighs the same. `cost_per_success` is `sum_of_mean_costs` over
        `sum_of_success_rates`, both summed over tasks. `abkit.plot.bars` draws it.
        """
        return arm_tables.by_arm(self._comparison)

    @property
    def by_task(self) -> pd.DataFrame:
        """One row for each task that both arms ran, the largest saving first.

        `estimate`, `low` and `high` are its ratio of costs per success (per run, if success was not recorded), and
        `note` says why it has no interval. `share` is its part of the baseline's spend, and `ratio_without` is the
        overall ratio without it. `baseline` and `treatment` are mean costs per run. `caveats` says if the evidence is
        unsound. `abkit.plot.forest` draws it, and `by_task_of` gives the same for turns or tokens.
        """
        return self.by_task_of(COST.column)

    def by_task_of(self, column: str) -> pd.DataFrame:
        """Return `by_task` for another measure of the runs. It describes, and never decides.

        Args:
            column: A column of numbers in `runs`, such as "turns" or "output". Runs that lack a value are left out.

        Returns:
            The columns of `by_task`, with this measure in the place of cost. `abkit.plot.forest` draws it.

        Example:
            >>> ax = abkit.plot.forest(abkit.Results("data/example").compare().by_task_of("output"))
        """
        measures = list(self._comparison.evidence.runs.select_dtypes("number"))
        if column not in measures:
            raise AbkitError(f"The runs have no column of numbers named {column!r}. {nearest(column, measures)}")
        table = arm_tables.by_task(self._comparison.evidence, self._comparison.alpha, metric_of(column))
        return table.assign(caveats=unsoundness(self._comparison))

    @property
    def by_pair(self) -> pd.DataFrame:
        """One row for each pair: its `baseline` and `treatment` costs, their `difference`, and which passed.

        `parted_at` is the first turn in which the two runs made calls that differ in any way, so it is 1 if the
        arms use different programs. It needs `abkit.Results` and transcripts. `abkit.plot.differences` draws it.
        """
        return arm_tables.by_pair(self._comparison.evidence, self._accounts or {})

    @property
    def by_date(self) -> pd.DataFrame:
        """One row for each `date`, if `abkit.Results` was given several: its ratio as `estimate`, `low` and `high`.

        `baseline_usd` is the baseline's own cost per success. `shift` is the ratio over that of the date before, and
        `has_moved` says that its interval leaves out 1. `changes` lists what differs in the set-up. Of
        three dates or more, the last also has `shift_since_first`.
        """
        return dates.by_date(self._comparison)

    @property
    def runs(self) -> pd.DataFrame:
        """The runs that the verdict rests on, the baseline's first. `abkit.plot.distributions` draws them."""
        evidence = self._comparison.evidence
        sides = [evidence.baseline_runs.assign(role="baseline"), evidence.treatment_runs.assign(role="treatment")]
        return pd.concat(sides, ignore_index=True)

    @property
    def effort(self) -> pd.DataFrame:
        """One row for each recorded `metric`, such as turns or tokens: each arm's mean per run, and their `ratio`."""
        return arm_tables.effort(self._comparison.evidence)

    @property
    def cost_split(self) -> pd.DataFrame:
        """One row for each `part` of the cost: its dollars per success in each arm, and their `change`.

        A change in the success rate has a row of its own. It is inferred from the pairs that have both transcripts.
        `abkit.plot.waterfall` draws it.
        """
        return arm_tables.with_arms(costs.cost_split(self._account_pairs()), self._comparison.evidence)

    @property
    def backfires(self) -> pd.DataFrame:
        """One row for each `sign` that a saving backfired: whether it was `found`, its `added_usd`, and an example."""
        return costs.backfires(self._account_pairs())

    @property
    def break_even(self) -> pd.DataFrame:
        """One row for all filtered commands, then one for each `family` of them.

        `break_even` is the re-run rate at which the filter saves nothing, and `rerun_rate`, `low` and `high` are the
        rate seen, over the baseline's. `keep` says whether the filter is shown to pay for those `programs`.
        """
        return costs.break_even(self._account_pairs())

    def _account_pairs(self) -> list[AccountPair]:
        if self._accounts is None:
            raise AbkitError("This table needs the runs' transcripts. Get it from `abkit.Results(source).compare()`.")
        return pairs_of(self._comparison.evidence.runs, self._comparison.evidence.arms, self._accounts)

    @property
    def paired(self) -> Paired:
        """The median difference in cost on the pairs where both runs succeeded. It describes, and never decides."""
        return self._comparison.paired

    @property
    def cost_share(self) -> dict[str, dict[str, float] | None]:
        """Where each arm's money went, inferred from the runs that have a transcript."""
        return self._comparison.cost_share

    @property
    def dates(self) -> list[AtDate]:
        """Each date's verdict and figures, the earliest first, or nothing for one date. `by_date` is their table."""
        return self._comparison.dates

    @property
    def format(self) -> int:
        """The version of the keys of `to_dict()`."""
        return FORMAT

    def to_dict(self) -> dict[str, Any]:
        """Return what `abkit verdict --json` prints."""
        return self._comparison.to_dict()

    def __repr__(self) -> str:
        return repr(self._comparison)

    def _repr_html_(self) -> str:
        from abkit.report.verdict import first_screen  # only a notebook should wait for the drawing libraries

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
        The verdict and its figures, as attributes, as tables such as `by_task`, and as `to_dict()`.
        In a notebook it draws itself.

    Example:
        >>> found = abkit.compare(abkit.load("data/example"), baseline="concise", treatment="trim")
        >>> found.verdict, found.cost_ratio_new_tasks.high < 1
        ('keep', True)
    """
    found = verdict.compare(
        runs, baseline, treatment, max_cost_rise=max_cost_rise, min_saving=min_saving, success_margin=success_margin
    )
    return result_of(found)


def result_of(found: Comparison, accounts: Mapping[Key, Account] | None = None) -> ComparisonResult:
    """Return a comparison as users get it."""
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
        _accounts=accounts,
    )
