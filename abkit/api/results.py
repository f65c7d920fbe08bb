"""`abkit.load`, `abkit.compare` and `abkit.Results`: an experiment's runs and its verdict, as tables."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, fields
from functools import cached_property

import pandas as pd

from abkit.analysis import dates, tables, verdict
from abkit.analysis.backfires import signs
from abkit.analysis.cautions import before_exploring
from abkit.analysis.comparison import Comparison
from abkit.analysis.cost_split import Account, AccountPair, pairs_of
from abkit.analysis.source import Place, Source, read_source
from abkit.analysis.tables import (
    COST,
    attempts,
    break_even,
    calls,
    cost_split,
    ranked,
    ranking,
    requests,
    unsoundness,
)
from abkit.analysis.verdict import compare_all, compare_on_tasks
from abkit.display import count, listing
from abkit.errors import AbkitError
from abkit.experiment.ledger import Key


@dataclass(frozen=True, repr=False)
class ComparisonResult(Comparison):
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

    _accounts: Mapping[Key, Account] | None = None  # None if only a table of runs was given

    @classmethod
    def _of(cls, found: Comparison, accounts: Mapping[Key, Account] | None = None) -> "ComparisonResult":
        """Return a comparison as users get it: a copy, since `Results` keeps its own for the next call."""
        return cls(**{field.name: copy(getattr(found, field.name)) for field in fields(found)}, _accounts=accounts)

    @property
    def overall(self) -> pd.DataFrame:
        """The ratio of costs per success, as `estimate`, `low` and `high`: for these `tasks`, and for new ones.

        `abkit.plot.forest` draws it.
        """
        return tables.overall(self)

    @property
    def by_arm(self) -> pd.DataFrame:
        """One row for each arm: its `runs`, those `set_aside`, `successes`, `spend_usd`, and quartiles of cost.

        In `success_rate` every task weighs the same. `cost_per_success` is `sum_of_mean_costs` over
        `sum_of_success_rates`, both summed over tasks. `success_delta`, `success_low` and `success_high` are the
        treatment's rate less the baseline's. `abkit.plot.bars` draws it.
        """
        return tables.by_arm(self)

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
        table = tables.by_task(self.evidence, self.alpha, tables.measure_in(self.evidence.runs, column))
        return table.assign(caveats=unsoundness(self))

    @property
    def by_pair(self) -> pd.DataFrame:
        """One row for each pair: its `baseline` and `treatment` costs, their `difference`, and which passed.

        `parted_at` is the first turn in which the two runs made calls that differ in any way, so it is 1 if the
        arms use different programs. It needs `abkit.Results` and transcripts. `abkit.plot.differences` draws it.
        """
        return tables.by_pair(self.evidence, self._accounts or {})

    @property
    def by_date(self) -> pd.DataFrame:
        """One row for each `date`, if `abkit.Results` was given several: its ratio as `estimate`, `low` and `high`.

        `baseline_usd` is the baseline's own cost per success. `shift` is the ratio over that of the date before, and
        `has_moved` says that its interval leaves out 1. `changes` lists what differs in the set-up. Of
        three dates or more, the last also has `shift_since_first`.
        """
        return dates.by_date(self)

    @property
    def runs(self) -> pd.DataFrame:
        """The runs that the verdict rests on, the baseline's first. `abkit.plot.distributions` draws them."""
        return tables.runs(self.evidence)

    @property
    def effort(self) -> pd.DataFrame:
        """One row for each recorded `metric`, such as turns or tokens: each arm's mean per run, and their `ratio`."""
        return tables.effort(self.evidence)

    @property
    def cost_split(self) -> pd.DataFrame:
        """One row for each `part` of the cost: its dollars per success in each arm, and their `change`.

        A change in the success rate has a row of its own. It is inferred from the pairs that have both transcripts.
        `abkit.plot.waterfall` draws it.
        """
        return tables.with_arms(cost_split(self._account_pairs()), self.evidence)

    @property
    def backfires(self) -> pd.DataFrame:
        """One row for each `sign` that a saving backfired: whether it was `found`, its `added_usd`, and an example."""
        return signs(self._account_pairs())

    @property
    def break_even(self) -> pd.DataFrame:
        """One row for all filtered commands, then one for each `family` of them.

        `break_even` is the re-run rate at which the filter saves nothing, and `rerun_rate`, `low` and `high` are the
        rate seen, over the baseline's. `keep` says whether the filter is shown to pay for those `programs`.
        """
        return break_even(self._account_pairs())

    def _account_pairs(self) -> list[AccountPair]:
        if self._accounts is None:
            raise AbkitError("This table needs the runs' transcripts. Get it from `abkit.Results(source).compare()`.")
        return pairs_of(self.evidence.runs, self.evidence.arms, self._accounts)

    def __dir__(self) -> Iterable[str]:
        """Offer only the documented names for completion: the keys of the JSON, and the tables."""
        return {*self.to_dict(), "dates", "to_dict", *vars(ComparisonResult)}

    def _repr_html_(self) -> str:
        from abkit.report.verdict import first_screen  # only a notebook should wait for the drawing libraries

        return first_screen([self])._repr_html_()


def load(source: Place | Sequence[Place]) -> pd.DataFrame:
    """Read the runs of an experiment, one row each.

    Args:
        source: An experiment folder, a results file, or a list of Harbor job folders with the baseline first.

    Returns:
        A DataFrame with the columns task, rep, cond (the arm), cost_usd and ok, and whatever else the source and its
        transcripts record. Its `attrs` carry the experiment's plan, which `compare` then follows.

    Example:
        >>> runs = abkit.load("data/example")
        >>> runs.groupby("cond")["ok"].count().to_dict()
        {'concise': 36, 'trim': 36}
    """
    found = read_source(source)
    if found.earlier:
        raise AbkitError("Runs of different dates are never pooled. Load each folder, or give them to abkit.Results.")
    return found.runs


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
    return ComparisonResult._of(found)


class Results:
    """The results of an experiment, as DataFrames that join on `task`, `rep` and `cond` (the arm).

    It holds the experiment's plan, so nothing that you do to a table can change a verdict.

    Args:
        source: An experiment folder, a results file or Harbor jobs, as for `abkit.load`. With the folders of one design
            at several dates, the tables are the latest date's, and `compare().by_date` has them all.
        baseline: The arm that `ranking` and `compare` go by unless you name another, as for `abkit.compare`.

    Returns:
        An object with the tables `runs`, `requests`, `calls` and `attempts`, and the methods `ranking` and `compare`.
        A notebook shows what it holds, and warns if the data is scripted or unfinished.

    Example:
        >>> results = abkit.Results("data/example")
        >>> results.compare().verdict
        'keep'
        >>> calls = results.calls.merge(results.runs, on=["task", "rep", "cond"], suffixes=("", "_of_run"))
        >>> calls.groupby("program")["cost_usd"].sum().idxmax()
        'python3 -m unittest'
    """

    def __init__(self, source: Place | Sequence[Place], baseline: str | None = None) -> None:
        self._source, self._baseline = read_source(source), baseline
        self._tables: dict[str, pd.DataFrame] = {}

    @property
    def runs(self) -> pd.DataFrame:
        """One row for each run, as `abkit.load` gives them: `cost_usd`, `ok`, tokens, `turns` and more."""
        return self._kept("runs", lambda source: source.runs.copy())

    @property
    def requests(self) -> pd.DataFrame:
        """One row for each API request of each run that has a transcript.

        `turn` counts a run's requests from 1. `input`, `cache_read`, `cache_create` and their sum `context` are exact.
        `output` is the run's total, shared out by length, so `cost_usd` and `cumulative_usd` are inferred.
        """
        return self._kept("requests", lambda source: self._with_roles(requests(source)))

    @property
    def calls(self) -> pd.DataFrame:
        """One row for each tool call, with the `turn` that made it.

        `program` is a command's first words, or else the tool. `filtered` says that a hook changed it, `cut` that its
        result says lines were left out, and `is_rerun` that it fetched again what the agent had. `cost_usd` is what the
        call and its result cost to carry through the rest of the conversation.
        """
        return self._kept("calls", calls)

    @property
    def attempts(self) -> pd.DataFrame:
        """One row for each start of the agent in the ledger, with its `purpose`, its `cost_usd`, and why it is `void`.

        Pilot runs and warm-ups are here too. To join it with the runs, first keep `purpose == "run"` and `void == ""`.
        """
        return self._kept("attempts", attempts)

    def ranking(self, baseline: str | None = None) -> pd.DataFrame:
        """Return one row for each treatment: those to keep first, and those to leave off last.

        Args:
            baseline: The arm to compare with, as for `abkit.compare`.

        Returns:
            `treatment`, `verdict`, `reason`, `scope`; the ratio of costs per success as `estimate`, `low` and `high`,
            and for new tasks as `new_low` and `new_high`; `most_saved`, `success_delta` and `caveats`. The intervals
            are widened for the number of treatments. `abkit.plot.forest` draws it.

        Example:
            >>> abkit.Results("data/example").ranking()["verdict"].tolist()
            ['keep']
        """
        if baseline is None:
            return ranking(self._comparisons)
        return ranking(compare_all(self._source.runs, baseline, None, {}))

    def compare(
        self,
        baseline: str | None = None,
        treatment: str | None = None,
        *,
        tasks: Iterable[str] | None = None,
        max_cost_rise: float | None = None,
        min_saving: float | None = None,
        success_margin: float | None = None,
    ) -> ComparisonResult:
        """Return the verdict on one treatment, with its tables.

        Args:
            baseline, max_cost_rise, min_saving, success_margin: As for `abkit.compare`.
            treatment: The arm to judge. By default it is the first of `ranking`, with the same widened intervals. One
                that you name is judged as `abkit.compare` judges it: alone, unless the plan has several.
            tasks: Compare on these tasks only. That is exploratory, so it gives figures but no verdict.

        Returns:
            What `abkit.compare` returns. Here it also has the tables that need transcripts.

        Example:
            >>> abkit.Results("data/example").compare(tasks=["stuck-orders", "stuck-sync"]).why[:11]
            'Exploratory'
        """
        thresholds = {"max_cost_rise": max_cost_rise, "min_saving": min_saving, "success_margin": success_margin}
        baseline = self._baseline if baseline is None else baseline
        is_default = baseline == self._baseline and treatment is None and set(thresholds.values()) == {None}
        found = ranked(
            self._comparisons if is_default else compare_all(self._source.runs, baseline, treatment, thresholds)
        )[0]
        if tasks is not None:
            names = [tasks] if isinstance(tasks, str) else [str(task) for task in tasks]
            found = compare_on_tasks(self._source.runs, names, found, thresholds)
        else:
            (found,) = dates.with_dates([found], self._source, thresholds)
        return ComparisonResult._of(found, self._source.accounts)

    def __repr__(self) -> str:
        return "\n".join([*before_exploring(self._comparisons), self._summary])

    def _repr_html_(self) -> str:
        from abkit.report.html import Html, paragraph, render  # only a notebook should wait for these

        banners = [render("parts", "banner", text=caution) for caution in before_exploring(self._comparisons)]
        return Html("".join([*banners, paragraph(self._summary)]))._repr_html_()

    @cached_property
    def _comparisons(self) -> list[Comparison]:
        return compare_all(self._source.runs, self._baseline, None, {})

    @property
    def _summary(self) -> str:
        runs = self._source.runs
        arms = [self._comparisons[0].baseline, *(comparison.treatment for comparison in self._comparisons)]
        return (
            f"The arms {listing(arms)}: {count(runs['task'].nunique(), 'task')}, "
            f"{count(len(runs), 'run')} and {count(len(self._source.accounts), 'transcript')}."
        )

    def _kept(self, name: str, build: Callable[[Source], pd.DataFrame]) -> pd.DataFrame:
        """Return a table, built once. `cached_property` would do that too, but hides its help from IPython's `?`."""
        if name not in self._tables:
            self._tables[name] = build(self._source)
        return self._tables[name]

    def _with_roles(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return a table with each arm's `role`, by which a plot gives the baseline its colour."""
        is_baseline = table["cond"] == self._comparisons[0].baseline
        return table.assign(role=is_baseline.map({True: "baseline", False: "treatment"}))


def source_of(source: Results | Place | Sequence[Place], baseline: str | None) -> tuple[Source, str | None]:
    """Return a source and the baseline to go by. What `Results` has read is not read again."""
    results = source if isinstance(source, Results) else Results(source)
    return results._source, results._baseline if baseline is None else baseline
