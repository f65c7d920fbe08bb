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
from abkit.plot import canvas
from abkit.report.figures import MOST_ROWS, describe_shares, figure, picture
from abkit.report.html import Html, nothing, paragraph, render, table
from abkit.screen import findings
from abkit.screen.findings import MADE_UP, Screen, commands, models, parts, projects, prompt, tools
from abkit.screen.levers import assumptions
from abkit.screen.spend import Spending

_MOST_WEEKS, _WEEKS_BEFORE = 20, 5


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
            split=_largest(parts(screen.spend)),
            warnings=[warning for warning in screen.warnings if warning not in (MADE_UP, *cautions)],
        )
    )


def section(screen: Screen, name: str) -> Html:
    """Return the section of this name."""
    spend = screen.spend
    sections: dict[str, Callable[[], Markup]] = {
        "levers": lambda: _levers(screen),
        "parts": lambda: _largest(parts(spend)),
        "tools": lambda: _largest(tools(spend)),
        "commands": lambda: _largest(commands(spend)),
        "models": lambda: _largest(models(spend)),
        "projects": lambda: _largest(projects(spend)),
        "weeks": lambda: _weeks(spend, screen.changed_on),
        "prompt": lambda: _prompt(spend),
        "next_step": lambda: render("screen", "next_step", step=screen.next_step),
    }
    if name not in sections:
        raise AbkitError(f"There is no section named {name!r}. {nearest(name, sections)}")
    return Html(sections[name]())


def _largest(rows: pd.DataFrame) -> Markup:
    return Markup(figure(plot.shares, rows).body)


def _levers(screen: Screen) -> Markup:
    levers = pd.DataFrame([asdict(lever) for lever in screen.levers])[["name", "at_most"]]
    alt = "; ".join(f"{lever.name}: at most {percent(lever.at_most)}" for lever in screen.levers)
    ceilings = picture("The most that each change could save", alt, lambda: plot.shares(levers, "at_most"))
    entries = render("screen", "levers", levers=screen.levers)
    return ceilings + paragraph(screen.ceilings) + entries + paragraph(assumptions(screen.spend))


def _weeks(spend: Spending, changed_on: date | None) -> Markup:
    weeks = findings.weeks(spend)
    start = max(len(weeks) - _MOST_WEEKS, 0)
    if changed_on:  # the weeks just before it are shown, however long ago that was
        start = min(start, max(int((weeks["week"] < str(changed_on)).sum()) - _WEEKS_BEFORE, 0))
    shown = weeks[start:]
    names = [f"{week.week} ({count(week.days, 'day')})" if week.days < 7 else week.week for week in shown.itertuples()]
    top = shown.loc[shown["usd"].idxmax()]
    title, rows = f"The costliest of these weeks began on {top['week']}", shown.assign(week=names)
    if changed_on:
        title += f". The line marks the change, on {changed_on}"

    def draw() -> Axes:
        ax = plot.shares(rows)
        return _mark_change(ax, list(shown["week"]), changed_on) if changed_on else ax

    body = picture(title, describe_shares(rows), draw)
    if len(earlier := weeks[:start]):
        body += nothing(f"The {count(len(earlier), 'earlier week')} came to {to_the_cent(earlier['usd'].sum())}.")
    return body


def _mark_change(ax: Axes, mondays: list[str], day: date) -> Axes:
    """Draw a line above the week of a change. That week is mixed, so it is grey."""
    ages = [(day - date.fromisoformat(monday)).days for monday in mondays]
    for bar, age in zip(ax.patches, ages, strict=True):
        bar.set_color(canvas.BASELINE if age >= 7 else canvas.NEUTRAL if age >= 0 else canvas.TREATMENT)
    above = sum(age >= 7 for age in ages) - 0.5
    ax.axhline(above, color=canvas.ink(ax), linestyle="--", linewidth=1, clip_on=False)
    ax.text(1.01, above, f"Changed\n{day}", transform=ax.get_yaxis_transform(), va="center", size="small")
    return ax


def _prompt(spend: Spending) -> Markup:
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
        [canvas.short(item.name), item.kind, to_the_cent(item.usd), "never" if item.Index in unused.index else ""]
        for item in items[:MOST_ROWS].itertuples()
    ]
    return paragraph(finding) + table(["In the prompt", "Kind", "Cost", "Called"], rows)
