"""The report, one method for each section."""

from collections.abc import Callable, Sequence

from markupsafe import Markup

from abkit.analysis.comparison import Comparison
from abkit.analysis.loading.source import Place, read_source
from abkit.analysis.verdict import SCRIPTED, compare_all
from abkit.report import facts, metrics
from abkit.report.html import Html, render
from abkit.report.why import why


def first_screen(comparisons: list[Comparison]) -> Html:
    is_scripted = any(SCRIPTED in c.warnings for c in comparisons)
    dates = facts.dates(comparisons[0]._evidence.recorded)
    return Html(render("verdict", "first_screen", comparisons=comparisons, banner=SCRIPTED * is_scripted, dates=dates))


class Report:
    """The sections of the report on a source. With several treatments and none named, each section covers them all."""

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
        return first_screen(self._comparisons)

    def success(self) -> Html:
        return self._each(lambda c: render("sections", "success", c=c), needs_grades=True)

    def cost(self) -> Html:
        return self._each(lambda c: render("sections", "cost", c=c))

    def tasks(self) -> Html:
        return self._each(lambda c: metrics.forest(c._evidence, c._evidence.sample, c.tasks), needs_grades=True)

    def distributions(self) -> Html:
        return self._each(lambda c: metrics.distributions(c._evidence))

    def differences(self) -> Html:
        return self._each(lambda c: metrics.differences(c._evidence), needs_grades=True)

    def effort(self) -> Html:
        return self._each(lambda c: metrics.effort(c._evidence))

    def why(self) -> Html:
        return self._each(lambda c: why(self._source, c))

    def checks(self) -> Html:
        return self._each(lambda c: render("parts", "facts", facts=facts.checks(self._source, c)), compares=False)

    def provenance(self) -> Html:
        return self._each(
            lambda c: render("parts", "facts", facts=facts.provenance(self._source, c, self._options)), compares=False
        )

    def _each(self, section: Callable[[Comparison], Markup], needs_grades: bool = False, compares: bool = True) -> Html:
        def body(c: Comparison) -> Markup:
            if compares and c.reason == "unfinished":
                return metrics.nothing("Held back until the experiment reaches a look that decides.")
            if compares and not c._evidence.tasks:
                return metrics.nothing("No task has a run in both arms.")
            return metrics.nothing("Success was not recorded.") if needs_grades and not c.tasks else section(c)

        return Html(render("parts", "each", bodies=[(c, body(c)) for c in self._comparisons]))
