"""The sections of the screen's page."""

from collections.abc import Callable
from dataclasses import asdict
from datetime import date

import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes

from abkit import plot
from abkit.display import count, listing, percent, to_the_cent
from abkit.errors import AbkitError
from abkit.experiment.schema import nearest
from abkit.plot.canvas import short
from abkit.plot.charts import mark_change
from abkit.report.html import Html, nothing, paragraph, render, table
from abkit.report.layout import figure
from abkit.screen import findings
from abkit.screen.findings import MADE_UP, Screen, commands, models, parts, projects, prompt, tools
from abkit.screen.levers import assumptions
from abkit.screen.spend import Spend

MOST_ROWS, MOST_WEEKS, WEEKS_BEFORE = 10, 20, 5


def first_screen(screen: Screen) -> Html:
    """Return whether the bill fell, if that was asked, and then the bill, where it went, and the best next step."""
    cautions = [caution for caution in screen.cautions_on_the_bill if screen.change and caution != MADE_UP]
    return Html(
        render("parts", "banner", text=MADE_UP if screen.is_made_up else "")
        + (render("screen", "change", screen=screen, cautions=cautions) if screen.change else Markup())
        + render(
            "screen",
            "first",
            screen=screen,
            worth=[lever.name for lever in screen.levers if lever.worth_testing],
            split=_parts(screen.spend),
            warnings=[warning for warning in screen.warnings if warning not in (MADE_UP, *cautions)],
        )
    )


def section(screen: Screen, name: str) -> Html:
    """Return the section of this name."""
    spend = screen.spend
    sections: dict[str, Callable[[], Markup]] = {
        "levers": lambda: _levers(screen),
        "parts": lambda: _parts(spend),
        "tools": lambda: _largest(tools(spend), "The costliest tool"),
        "commands": lambda: _largest(commands(spend), "The costliest command"),
        "models": lambda: _largest(models(spend), "The costliest model"),
        "projects": lambda: _largest(projects(spend), "The costliest project"),
        "weeks": lambda: _weeks(spend, screen.changed_on),
        "prompt": lambda: _prompt(spend),
        "next_step": lambda: render("screen", "next_step", step=screen.next_step),
    }
    if name not in sections:
        raise AbkitError(f"There is no section named {name!r}. {nearest(name, sections)}")
    return Html(sections[name]())


def _parts(spend: Spend) -> Markup:
    return _largest(parts(spend), "Where the money went. The largest part")


def _levers(screen: Screen) -> Markup:
    levers = pd.DataFrame([asdict(lever) for lever in screen.levers])[["name", "at_most"]]
    alt = "; ".join(f"{lever.name}: at most {percent(lever.at_most)}" for lever in screen.levers)
    ceilings = figure("The most that each change could save", alt, lambda: plot.shares(levers, "at_most"))
    entries = render("screen", "levers", levers=screen.levers)
    return ceilings + paragraph(screen.ceilings) + entries + paragraph(assumptions(screen.spend))


def _largest(rows: pd.DataFrame, superlative: str) -> Markup:
    """Return the largest rows under a title that names the first, with one line for the rest if they come to a cent."""
    if rows.empty:
        return nothing(f"{superlative}: the logs have none.")
    named = rows[rows.iloc[:, 0] != "other"]
    top = named.iloc[0] if len(named) else rows.iloc[0]
    shown = len(rows) if len(rows) == MOST_ROWS + 1 else MOST_ROWS  # one more bar takes no more room than that line
    body = _bars(f"{superlative}: {top.iloc[0]}, at {percent(top['share'])} of the bill", rows[:shown])
    if (rest_usd := rows["usd"].iloc[shown:].sum()) >= 0.01:
        body += nothing(f"The other {len(rows) - shown} come to {to_the_cent(rest_usd)}.")
    return body


def _bars(title: str, rows: pd.DataFrame, finish: Callable[[Axes], Axes] = lambda ax: ax) -> Markup:
    alt = "; ".join(f"{row[0]}: {percent(row.share)}, {to_the_cent(row.usd)}" for row in rows.itertuples(index=False))
    return figure(title, alt, lambda: finish(plot.shares(rows)))


def _weeks(spend: Spend, changed_on: date | None) -> Markup:
    weeks = findings.weeks(spend)
    start = max(len(weeks) - MOST_WEEKS, 0)
    if changed_on:  # the weeks just before it are shown, however long ago that was
        start = min(start, max(int((weeks["week"] < str(changed_on)).sum()) - WEEKS_BEFORE, 0))
    shown = weeks[start:]
    names = [f"{week.week} ({count(week.days, 'day')})" if week.days < 7 else week.week for week in shown.itertuples()]
    top = shown.loc[shown["usd"].idxmax()]
    title, rows = f"The costliest of these weeks began on {top['week']}", shown.assign(week=names)
    if changed_on:
        mondays = [date.fromisoformat(week) for week in shown["week"]]
        title += f". The line marks the change, on {changed_on}"
        body = _bars(title, rows, lambda ax: mark_change(ax, mondays, changed_on))
    else:
        body = _bars(title, rows)
    if len(earlier := weeks[:start]):
        body += nothing(f"The {count(len(earlier), 'earlier week')} came to {to_the_cent(earlier['usd'].sum())}.")
    return body


def _prompt(spend: Spend) -> Markup:
    items = prompt(spend)
    whole = f"The fixed prompt is {percent(spend.shares['prompt'])} of the bill."
    if items.empty:
        return paragraph(f"{whole} Nothing in it is named here: summaries and older logs do not list it.")
    unused = items[items["was_used"].eq(False).fillna(False)]
    finding = f"{whole} The logs name {percent(items['share'].sum())} of the bill as yours."
    if len(unused):
        finding += (
            f" MCP servers and skills that were never called cost {to_the_cent(unused['usd'].sum())}, or "
            f"{percent(unused['share'].sum())}: {listing(list(unused['name']))}."
        )
    rows = [
        [short(item.name), item.kind, to_the_cent(item.usd), "never" if item.Index in unused.index else ""]
        for item in items[:MOST_ROWS].itertuples()
    ]
    return paragraph(finding) + table(["In the prompt", "Kind", "Cost", "Called"], rows)
