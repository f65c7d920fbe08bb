"""`abkit.Report`: the report, one method for each section."""

from collections.abc import Sequence

from ipywidgets import Widget
from markupsafe import Markup

from abkit.analysis.comparison import Comparison
from abkit.analysis.dates import with_dates
from abkit.analysis.evidence import Evidence
from abkit.analysis.source import Place, read_source
from abkit.analysis.tables import ranked
from abkit.analysis.verdict import compare_all
from abkit.report import facts, spread, totals
from abkit.report.explore import RunViews
from abkit.report.html import Html
from abkit.report.layout import MOST_UNFOLDED, comparing, each
from abkit.report.verdict import first_screen, over_time
from abkit.report.why import why
from abkit.screen.bill import read_bill, with_bill
from abkit.screen.spend import Places


class Report:
    """The sections of the report on an experiment, drawn from the tables of `abkit.Results` with `abkit.plot`.

    Args:
        source: An experiment folder, a results file or Harbor jobs, as for `abkit.load`. With the folders of one design
            at several dates, the report is on the latest, and says whether the effect has moved.
        baseline: The arm to compare with, as for `abkit.compare`.
        treatment: The arm to judge. With several treatments and none named, each section covers them all.
        max_cost_rise, min_saving, success_margin: The thresholds, as for `abkit.compare`.
        history, monthly_usd: The team's logs or summaries, or what it spends in a month. With either, the verdict also
            gives the change in dollars a month.

    Returns:
        An object whose methods each return a section. A notebook draws it, and its `body` is its HTML.

    Example:
        >>> report = abkit.Report("data/example")
        >>> "<h1>Keep</h1>" in report.verdict().body
        True
    """

    def __init__(
        self,
        source: Place | Sequence[Place],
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
        self._source = read_source(source)
        comparisons = compare_all(self._source.runs, baseline, treatment, thresholds)
        comparisons = with_dates(comparisons, self._source, thresholds)
        bill = read_bill(history, monthly_usd)
        self._comparisons = ranked(with_bill(comparisons, self._source, bill))
        self._options: dict[str, object] = {
            "baseline": self._comparisons[0].baseline,
            "treatment": treatment,
            **thresholds,
            "monthly_usd": bill and round(bill.monthly_usd, 2),
        }

    def verdict(self) -> Html:
        """Return the first screen: the verdict, why, and what to do next. Any earlier dates follow it."""
        return Html(first_screen(self._comparisons).body + over_time(self._comparisons))

    def success(self) -> Html:
        """Return each arm's success rate, and their difference. The table is `by_arm`, and the plot `bars`."""
        return comparing(self._comparisons, totals.success, needs_grades=True)

    def cost(self) -> Html:
        """Return each arm's cost per successful task, and their ratio. The table is `by_arm`, and the plot `bars`."""
        return comparing(self._comparisons, totals.cost)

    def tasks(self) -> Html:
        """Return the change in cost per success for each task. The table is `by_task`, and the plot `forest`."""

        def body(shown: list[Comparison]) -> Markup:
            can_fold = len(shown) <= MOST_UNFOLDED  # else each is in a drop-down already
            return each(shown, lambda found: spread.tasks(found.evidence, found.alpha, can_fold=can_fold))

        return comparing(self._comparisons, body)

    def distributions(self) -> Html:
        """Return the cost of every run in each arm. The table is `runs`, and the plot `distributions`."""
        return comparing(self._comparisons, lambda shown: spread.distributions(_evidence(shown)))

    def differences(self) -> Html:
        """Return the differences in cost within pairs. The table is `by_pair`, and the plot `differences`."""
        return comparing(self._comparisons, lambda shown: spread.differences(_evidence(shown)), needs_grades=True)

    def effort(self) -> Html:
        """Return each arm's mean turns, tool calls, tokens and duration. The table is `effort`."""
        return comparing(self._comparisons, totals.effort)

    def why(self) -> Html:
        """Return what the transcripts say. The tables are `cost_split`, `backfires` and `break_even`."""
        return comparing(self._comparisons, lambda shown: each(shown, lambda found: why(self._source, found)))

    def checks(self) -> Html:
        """Return the checks on the experiment, such as whether the tool acted."""
        return Html(facts.merged(self._comparisons, lambda found: facts.checks(self._source, found)))

    def provenance(self) -> Html:
        """Return the versions, dates, plan and spend behind the figures, and the command that reproduces them."""
        return Html(facts.merged(self._comparisons, lambda found: facts.provenance(self._source, found, self._options)))


def _evidence(comparisons: list[Comparison]) -> list[Evidence]:
    return [comparison.evidence for comparison in comparisons]


# `abkit.Explorer`: look at the runs under controls.


class Explorer:
    """Widgets that describe an experiment's runs, and give no verdict. They follow one choice of arms and tasks.

    Args:
        source: An experiment folder, a results file or Harbor jobs, as for `abkit.load`.
        baseline, treatment: The arms to start with, as for `compare` of `abkit.Results`.

    Returns:
        An object whose methods each return a widget, for a notebook to show.

    Example:
        >>> explorer = abkit.Explorer("data/example")
        >>> widget = explorer.figures()
    """

    def __init__(
        self, source: Place | Sequence[Place], baseline: str | None = None, treatment: str | None = None
    ) -> None:
        self._views = RunViews(read_source(source), baseline, treatment)

    def figures(self) -> Widget:
        """Return distributions, a forest plot and paired differences, under controls for the metric, arms and tasks."""
        return self._views.figures()

    def pair(self) -> Widget:
        """Return one pair's two runs side by side. The pairs whose costs differ most come first."""
        return self._views.pair()
