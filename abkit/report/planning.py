"""Draw a plan's forecast."""

from abkit import plot
from abkit.analysis import power
from abkit.analysis.power import by_size
from abkit.display import dollars, percent
from abkit.report.html import Html, paragraph, render, table
from abkit.report.layout import figure


def forecast(outlook: power.Outlook) -> Html:
    """Return the chance of the right verdict against the spend, above the table of sizes."""
    sizes, effect, chosen = by_size(outlook), outlook.effect, power.chosen_option(outlook)
    title = (
        f"{power.premise(effect)}, {chosen.name} say {power.right_verdict(effect)} "
        f"{percent(power.right_chance(chosen.chances, effect))} of the time, for about {dollars(chosen.usd)}"
    )
    alt = "; ".join(
        f"{size.tasks} × {size.reps}: {percent(size.chance)} for {dollars(size.usd)}" for size in sizes.itertuples()
    )
    header, *rows = power.table(outlook)
    body = figure(title, f"The chance of the right verdict, by size. {alt}", lambda: plot.power(sizes))
    body += table(header, rows)
    for note in power.notes(outlook):
        body += paragraph(note)
    if mixes := power.mix_table(outlook):
        body += table(mixes[0], mixes[1:])
    return Html(body + render("parts", "warnings", items=outlook.warnings))
