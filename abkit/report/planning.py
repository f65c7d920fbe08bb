"""Draw a plan's forecast."""

from abkit.analysis.power import Outlook
from abkit.display import dollars, percent
from abkit.plot import figures
from abkit.report.html import Html, render


def outlook_html(outlook: Outlook) -> str:
    options = outlook.options
    chosen = next(option for option in options if option.reps == outlook.reps)
    title = (
        f"{outlook._premise}, {chosen.reps} repetitions say {outlook._aim} "
        f"{percent(outlook._right(chosen))} of the time, for about {dollars(chosen.usd)}"
    )
    chances = [outlook._right(o) for o in options], [o.low for o in options], [o.high for o in options]
    curve = figures.chance_curve([o.usd for o in options], [o.reps for o in options], chances, outlook._aim, title)
    return Html(render("sections", "outlook", outlook=outlook, curve=curve))._repr_html_()
