"""The section on one design at several dates."""

from itertools import pairwise

from markupsafe import Markup

from abkit.analysis.at_date import AtDate, what_changed, whether_moved, with_span
from abkit.analysis.comparison import Comparison
from abkit.analysis.tables.arms import ARMS, INTERVAL
from abkit.analysis.tables.dates import by_date
from abkit.display import dollars
from abkit.report import figure
from abkit.report.html import paragraph, render, table
from abkit.report.layout import each


def over_time(comparisons: list[Comparison]) -> Markup:
    """Return the effect at each date and what changed in between, or nothing if there is only one date."""
    if not comparisons[0].dates:
        return Markup()
    is_alone = len(comparisons) == 1
    return render("verdict", "over_time", body=each(comparisons, lambda found: _dates(found, is_alone)))


def _dates(comparison: Comparison, is_alone: bool) -> Markup:
    dates, shown = comparison.dates, by_date(comparison)[["date", *INTERVAL, *ARMS]]
    parts = []
    if shown["estimate"].notna().any():
        parts.append(figure.forest(f"Change in cost per successful task with {comparison.treatment}, by date", shown))
    rows = [[each.date, each.title, with_span(each.cost_ratio), _baseline_cost(each)] for each in dates]
    parts.append(table(["Date", "Verdict", "Change", "Baseline's cost per success"], rows))
    for earlier, later in reversed(list(pairwise(dates))):
        is_on_first_screen = is_alone and later is dates[-1]
        moved = "" if is_on_first_screen else whether_moved(earlier, later)
        parts.append(paragraph(f"{what_changed(earlier, later)} {moved}"))
    return Markup().join(parts)


def _baseline_cost(at_date: AtDate) -> str:
    usd = at_date.baseline_usd
    return dollars(usd.estimate) + (f" ({dollars(usd.low)} to {dollars(usd.high)})" if usd.low else "")
