"""Lay out a section of the report, for one comparison or several."""

from collections.abc import Callable

from markupsafe import Markup

from abkit.analysis.comparison import Comparison
from abkit.analysis.wording.cautions import SCRIPTED
from abkit.report import facts
from abkit.report.html import Html, render
from abkit.report.metrics import nothing

Body = Callable[[Comparison], Markup]


def first_screen(comparisons: list[Comparison]) -> Html:
    """Return the verdicts, with what to do next and what weakens them."""
    is_scripted = any(SCRIPTED in comparison.warnings for comparison in comparisons)
    banner = SCRIPTED if is_scripted else ""
    dates = facts.dates(comparisons[0].evidence.recorded)
    return Html(render("verdict", "first_screen", comparisons=comparisons, banner=banner, dates=dates))


def section(comparisons: list[Comparison], body: Body) -> Html:
    """Return a section with this body for each comparison."""
    return Html(render("parts", "each", bodies=[(comparison, body(comparison)) for comparison in comparisons]))


def comparing_section(comparisons: list[Comparison], body: Body, needs_grades: bool = False) -> Html:
    """Return a section that compares the arms. Where they cannot be compared, one line says why."""

    def body_or_reason(comparison: Comparison) -> Markup:
        if comparison.reason == "unfinished":
            return nothing("Held back until the experiment reaches a look that decides.")
        if not comparison.evidence.tasks:
            return nothing("No task has a run in both arms.")
        if needs_grades and not comparison.evidence.is_graded:
            return nothing("Success was not recorded.")
        return body(comparison)

    return section(comparisons, body_or_reason)
