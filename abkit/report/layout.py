"""Lay out a section of the report, for one comparison or several."""

import base64
import io
import warnings
from collections.abc import Callable

import matplotlib.style
import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes

from abkit import plot
from abkit.analysis.comparison import Comparison
from abkit.plot import canvas, intervals
from abkit.report.html import Html, nothing, render

MOST_UNFOLDED = 3  # with more treatments, what is said of each goes in a drop-down


def comparing(
    comparisons: list[Comparison], body: Callable[[list[Comparison]], Markup], needs_grades: bool = False
) -> Html:
    """Return a section on the comparisons that can be shown, with one line for each reason that others cannot."""
    shown = []
    withheld: dict[str, list[str]] = {}
    for comparison in comparisons:
        if why := _why_withheld(comparison, needs_grades):
            withheld.setdefault(why, []).append(comparison.treatment)
        else:
            shown.append(comparison)
    if not shown:
        return Html(Markup().join(map(nothing, withheld)))
    return Html(body(shown) + Markup().join(nothing(f"{', '.join(arms)}: {why}") for why, arms in withheld.items()))


def each(comparisons: list[Comparison], body: Callable[[Comparison], Markup]) -> Markup:
    """Return this body for each comparison. A line that is the same for all is given once."""
    bodies = [body(comparison) for comparison in comparisons]
    if len(set(bodies)) == 1:
        return bodies[0]
    titles = [f"{comparison.treatment} against {comparison.baseline}" for comparison in comparisons]
    return render("parts", "each", bodies=zip(titles, bodies, strict=True), folded=len(bodies) > MOST_UNFOLDED)


def _why_withheld(comparison: Comparison, needs_grades: bool) -> str | None:
    if comparison.reason == "unfinished":
        return "Held back until the experiment reaches a look that decides."
    if not comparison.evidence.tasks:
        return "No task has a run in both arms."
    if needs_grades and not comparison.evidence.is_graded:
        return "Success was not recorded."
    return None


# Put a plot in a page, as an image with a title that states its finding, and alt text.


_STYLE = {
    "font.size": canvas.FONT_SIZE,
    "font.family": ["sans-serif"],
    "axes.edgecolor": "#888",
    "svg.fonttype": "none",  # the reader's fonts draw any script
    "svg.hashsalt": "abkit",  # the same page each time
}
_NO_METADATA = dict.fromkeys(["Date", "Creator", "Format", "Type"])


def figure(title: str, alt: str, draw: Callable[[], Axes]) -> Markup:
    """Return the plot that `draw` makes, under its title."""
    svg = io.BytesIO()
    # The page is white, whatever style the user's own plots have.
    with matplotlib.style.context(["default", _STYLE]), canvas.detached(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        draw().figure.savefig(svg, format="svg", metadata=_NO_METADATA)  # type: ignore[union-attr]
    return render("parts", "image", title=title, alt=alt, data=base64.b64encode(svg.getvalue()).decode())


def forest(title: str, table: pd.DataFrame) -> Markup:
    """Return a forest plot whose alt text has all its words and numbers."""
    return figure(title, "; ".join(map(str, intervals.words_of(table))), lambda: plot.forest(table))
