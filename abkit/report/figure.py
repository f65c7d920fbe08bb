"""Put a plot in a page, as an image with a title that states its finding, and alt text."""

import base64
import io
import warnings
from collections.abc import Callable

import matplotlib.style
import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes

from abkit import plot
from abkit.plot import canvas, intervals
from abkit.report.html import render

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
