"""Draw a plan's forecast."""

from abkit.analysis import power
from abkit.display import dollars, percent
from abkit.plot import figures
from abkit.report.html import Html, render


def outlook_html(outlook: power.Outlook) -> str:
    """Return the chance of the right verdict against the spend, above the table of sizes."""
    options, effect = outlook.options, outlook.effect
    chosen, aim = power.chosen_option(outlook), power.right_verdict(effect)
    title = (
        f"{power.premise(effect)}, {chosen.reps} repetitions say {aim} "
        f"{percent(power.right_chance(chosen.chances, effect))} of the time, for about {dollars(chosen.usd)}"
    )
    likely = [power.right_chance(option.chances, effect) for option in options]
    chances = likely, [option.low for option in options], [option.high for option in options]
    curve = figures.chance_curve([o.usd for o in options], [o.reps for o in options], chances, aim, title)
    parts = {"table": power.table(outlook), "notes": power.notes(outlook), "warnings": outlook.warnings}
    return Html(render("sections", "outlook", curve=curve, **parts))._repr_html_()
