"""`abkit.Report` and `abkit.Explorer`: what the report and explore notebooks show."""

from collections.abc import Callable, Sequence

import pandas as pd
from markupsafe import Markup

from abkit import plot
from abkit.analysis import tables
from abkit.analysis.comparison import Comparison
from abkit.analysis.cost_split import pairs_of
from abkit.analysis.dates import with_dates
from abkit.analysis.source import Place
from abkit.analysis.verdict import compare_all
from abkit.api.results import Results, source_of
from abkit.errors import AbkitError
from abkit.experiment.schema import nearest
from abkit.report import facts, sections
from abkit.report.explore import RunViews
from abkit.report.figures import figure
from abkit.report.html import Html, nothing
from abkit.report.verdict import first_screen, over_time
from abkit.screen.bill import read_bill, with_bill
from abkit.screen.spend import Places


class Report:
    """The tables and the sections of the report on an experiment. `abkit.figure` draws the tables.

    Args:
        source: An `abkit.Results`, or what it takes: an experiment folder, a results file or Harbor jobs. With the
            folders of one design at several dates, the report is on the latest, and says whether the effect has moved.
        baseline: The arm to compare with, as for `abkit.compare`.
        treatment: The arm to judge. With several treatments and none named, each section covers them all.
        max_cost_rise, min_saving, success_margin: The thresholds, as for `abkit.compare`.
        history, monthly_usd: The team's logs or summaries, or what it spends in a month. With either, the verdict also
            gives the change in dollars a month.

    Returns:
        An object with `table`, and a method for each section. A notebook draws a section, and its `body` is its HTML.

    Example:
        >>> report = abkit.Report("data/example")
        >>> "<h1>Keep</h1>" in report.verdict().body
        True
    """

    def __init__(
        self,
        source: Results | Place | Sequence[Place],
        baseline: str | None = None,
        treatment: str | None = None,
        *,
        max_cost_rise: float | None = None,
        min_saving: float | None = None,
        success_margin: float | None = None,
        history: Places = None,
        monthly_usd: float | None = None,
    ) -> None:
        thresholds = {"max_cost_rise": max_cost_rise, "min_saving": min_saving, "success_margin": success_margin}
        self._source, baseline = source_of(source, baseline)
        comparisons = compare_all(self._source.runs, baseline, treatment, thresholds)
        comparisons = with_dates(comparisons, self._source, thresholds)
        bill = read_bill(history, monthly_usd)
        self._comparisons = tables.ranked(with_bill(comparisons, self._source, bill))
        self._shown = [found for found in self._comparisons if not _why_withheld(found)]
        self._options: dict[str, object] = {
            "baseline": self._comparisons[0].baseline,
            "treatment": treatment,
            **thresholds,
            "monthly_usd": bill and round(bill.monthly_usd, 2),
        }

    def table(self, name: str, measure: str = "cost_usd") -> pd.DataFrame:
        """Return a table of all the report's treatments, the best first.

        It has no rows for a treatment that must not be shown yet, and `abkit.figure` then says why.

        Args:
            name: "by_arm", "by_task", "by_pair", "runs" or "cost_split", as in what `abkit.Results.compare` returns.
            measure: For "by_task" and "by_pair", the column of the runs to compare, such as "turns".
        """
        accounts, metric = self._source.accounts, tables.measure_in(self._comparisons[0].evidence.runs, measure)
        comparisons = self._shown or self._comparisons[:1]  # a table with no rows still has its columns

        def of_each(build: Callable[[Comparison], pd.DataFrame]) -> pd.DataFrame:
            parts = [tables.with_arms(build(found), found.evidence) for found in comparisons]
            return pd.concat([part for part in parts if len(part)] or parts, ignore_index=True)

        builders = {
            "by_arm": lambda: tables.by_arm(*comparisons),
            "runs": lambda: tables.runs(*(found.evidence for found in comparisons)),
            "by_task": lambda: of_each(lambda found: tables.by_task(found.evidence, found.alpha, metric)),
            "by_pair": lambda: of_each(lambda found: tables.by_pair(found.evidence, accounts, metric)),
            "cost_split": lambda: of_each(
                lambda found: tables.cost_split(pairs_of(found.evidence.runs, found.evidence.arms, accounts))
            ),
        }
        if name not in builders:
            raise AbkitError(f"The report has no table named {name!r}. {nearest(name, builders)}")
        table = builders[name]() if self._shown else builders[name]()[:0]
        table.attrs |= {tables.LEFT_OUT: self._left_out(), tables.WITHHELD: not self._shown}
        return table

    def verdict(self) -> Html:
        """Return the first screen: the verdict, why, and what to do next. Any earlier dates follow it."""
        return Html(first_screen(self._comparisons).body + over_time(self._comparisons))

    def success(self, *, figures: bool = True) -> Html:
        """Return each arm's success rate and their difference: as bars, unless `figures` is false, and as numbers."""
        bars = [figure(plot.bars, self.table("by_arm"), "success_rate")] if figures else []
        return self._section(bars, sections.success)

    def cost(self, *, figures: bool = True) -> Html:
        """Return each arm's cost per successful task and their ratio: as bars, unless `figures` is false, and sums."""
        return self._section([figure(plot.bars, self.table("by_arm"))] if figures else [], sections.cost)

    def tasks(self) -> Html:
        """Return the change in cost per success for each task."""
        return figure(plot.forest, self.table("by_task"))

    def distributions(self) -> Html:
        """Return the cost of every run in each arm."""
        return figure(plot.distributions, self.table("runs"))

    def differences(self) -> Html:
        """Return the differences in cost within pairs."""
        return figure(plot.differences, self.table("by_pair"))

    def effort(self) -> Html:
        """Return each arm's mean turns, tool calls, tokens and duration."""
        return Html(self._section([], sections.effort).body + Markup().join(map(nothing, self._left_out())))

    def why(self, *, figures: bool = True) -> Html:
        """Return what the transcripts say: the figures, unless `figures` is false, then what backfired, and more."""
        drawn = []
        if figures:
            drawn = [figure(plot.by_step, self.table("runs"), each, optional=True) for each in ("context", "cost_usd")]
            drawn.append(figure(plot.waterfall, self.table("cost_split")))
        return self._section(drawn, lambda shown: sections.why(shown, self._source))

    def checks(self) -> Html:
        """Return the checks on the experiment, such as whether the tool acted."""
        return Html(facts.merged(self._comparisons, lambda found: facts.checks(self._source, found)))

    def provenance(self) -> Html:
        """Return the versions, dates, plan and spend behind the figures, and the command that reproduces them."""
        return Html(facts.merged(self._comparisons, lambda found: facts.provenance(self._source, found, self._options)))

    def _section(self, figures: list[Html], numbers: Callable[[list[Comparison]], Markup]) -> Html:
        """Return figures and their numbers. If there is no data, the figures have said so."""
        return Html(Markup().join(each.body for each in figures) + (numbers(self._shown) if self._shown else ""))

    def _left_out(self) -> list[str]:
        """Return one line for each reason that treatments are not shown. It names them, if others are."""
        by_reason: dict[str, list[str]] = {}
        for found in self._comparisons:
            if why := _why_withheld(found):
                by_reason.setdefault(why, []).append(found.treatment)
        return [f"{', '.join(arms)}: {why}" if self._shown else why for why, arms in by_reason.items()]


def _why_withheld(comparison: Comparison) -> str:
    if comparison.reason == "unfinished":
        return "Held back until the experiment reaches a look that decides."
    return "" if comparison.evidence.tasks else "No task has a run in both arms."


class Explorer(RunViews):
    """Widgets that describe an experiment's runs, and give no verdict. They follow one choice of arms and tasks.

    Args:
        source: An `abkit.Results`, or what it takes: an experiment folder, a results file or Harbor jobs.
        baseline, treatment: The arms to start with, as for `compare` of `abkit.Results`.

    Returns:
        An object whose methods each return a widget, for a notebook to show.

    Example:
        >>> explorer = abkit.Explorer("data/example")
        >>> widget = explorer.figures()
    """

    def __init__(
        self, source: Results | Place | Sequence[Place], baseline: str | None = None, treatment: str | None = None
    ) -> None:
        super().__init__(*source_of(source, baseline), treatment)
