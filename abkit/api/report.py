"""`abkit.Report`: the report, one method for each section."""

from collections.abc import Sequence

from markupsafe import Markup

from abkit.analysis.comparison import Comparison
from abkit.analysis.loading.source import Place, read_source
from abkit.analysis.verdict import compare_all
from abkit.report import facts, metrics
from abkit.report.html import Html, render
from abkit.report.sections import comparing_section, first_screen, section
from abkit.report.why import why


class Report:
    """The sections of the report on an experiment.

    Args:
        source: An experiment folder, a results file or Harbor jobs, as for `abkit.load`.
        baseline: The arm to compare with, as for `abkit.compare`.
        treatment: The arm to judge. With several treatments and none named, each section covers them all.
        max_cost_rise, min_saving, success_margin: The thresholds, as for `abkit.compare`.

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
    ) -> None:
        thresholds = {"max_cost_rise": max_cost_rise, "min_saving": min_saving, "success_margin": success_margin}
        self._source = read_source(source)
        self._comparisons = compare_all(self._source.runs, baseline, treatment, thresholds)
        self._options: dict[str, object] = {
            "baseline": self._comparisons[0].baseline,
            "treatment": treatment,
            **thresholds,
        }

    def verdict(self) -> Html:
        """Return the first screen: the verdict, why, and what to do next."""
        return first_screen(self._comparisons)

    def success(self) -> Html:
        """Return each arm's success rate, and their difference."""
        return comparing_section(self._comparisons, lambda c: render("sections", "success", c=c), needs_grades=True)

    def cost(self) -> Html:
        """Return each arm's cost per successful task, and their ratio."""
        return comparing_section(self._comparisons, lambda c: render("sections", "cost", c=c))

    def tasks(self) -> Html:
        """Return the change in cost per success for each task."""
        return comparing_section(
            self._comparisons, lambda c: metrics.forest(c.evidence, c.evidence.sample, c.tasks), needs_grades=True
        )

    def distributions(self) -> Html:
        """Return the cost of every run in each arm."""
        return comparing_section(self._comparisons, lambda c: metrics.distributions(c.evidence))

    def differences(self) -> Html:
        """Return the differences in cost within the pairs where both runs succeeded."""
        return comparing_section(self._comparisons, lambda c: metrics.differences(c.evidence), needs_grades=True)

    def effort(self) -> Html:
        """Return each arm's mean turns, tool calls, tokens and duration."""
        return comparing_section(self._comparisons, lambda c: metrics.effort(c.evidence))

    def why(self) -> Html:
        """Return what the transcripts say: where the money went, what backfired, and what to exclude."""
        return comparing_section(self._comparisons, lambda c: why(self._source, c))

    def checks(self) -> Html:
        """Return the checks on the experiment, such as whether the tool acted."""
        return section(self._comparisons, lambda c: render("parts", "facts", facts=facts.checks(self._source, c)))

    def provenance(self) -> Html:
        """Return the versions, dates, plan and spend behind the figures, and the command that reproduces them."""

        def body(comparison: Comparison) -> Markup:
            return render("parts", "facts", facts=facts.provenance(self._source, comparison, self._options))

        return section(self._comparisons, body)
