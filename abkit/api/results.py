"""`abkit.Results`: an experiment's runs as tables."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import pandas as pd

from abkit.analysis import verdict
from abkit.analysis.comparison import Comparison
from abkit.analysis.loading.source import Place, Source, read_source
from abkit.analysis.tables import dates, ranking, transcripts
from abkit.analysis.wording.cautions import before_exploring
from abkit.api.comparing import ComparisonResult, result_of
from abkit.display import count, listing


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
        return self._kept("requests", lambda source: self._with_roles(transcripts.requests(source)))

    @property
    def calls(self) -> pd.DataFrame:
        """One row for each tool call, with the `turn` that made it.

        `program` is a command's first words, or else the tool. `filtered` says that a hook changed it, `cut` that its
        result says lines were left out, and `is_rerun` that it fetched again what the agent had. `cost_usd` is what the
        call and its result cost to carry through the rest of the conversation.
        """
        return self._kept("calls", transcripts.calls)

    @property
    def attempts(self) -> pd.DataFrame:
        """One row for each start of the agent in the ledger, with its `purpose`, its `cost_usd`, and why it is `void`.

        Pilot runs and warm-ups are here too. To join it with the runs, first keep `purpose == "run"` and `void == ""`.
        """
        return self._kept("attempts", transcripts.attempts)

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
            return ranking.ranking(self._comparisons)
        return ranking.ranking(verdict.compare_all(self._source.runs, baseline, None, {}))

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
        found = ranking.ranked(verdict.compare_all(self._source.runs, baseline, treatment, thresholds))[0]
        if tasks is not None:
            names = [tasks] if isinstance(tasks, str) else [str(task) for task in tasks]
            found = verdict.compare_on_tasks(self._source.runs, names, found.baseline, found.treatment, thresholds)
        else:
            (found,) = dates.with_dates([found], self._source, thresholds)
        return result_of(found, self._source.accounts)

    def __repr__(self) -> str:
        return "\n".join([*before_exploring(self._comparisons), self._summary])

    def _repr_html_(self) -> str:
        from abkit.report.html import Html, paragraph, render  # only a notebook should wait for these

        banners = [render("parts", "banner", text=caution) for caution in before_exploring(self._comparisons)]
        return Html("".join([*banners, paragraph(self._summary)]))._repr_html_()

    @cached_property
    def _comparisons(self) -> list[Comparison]:
        return verdict.compare_all(self._source.runs, self._baseline, None, {})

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
