"""The report's first screen: the verdict on one treatment, or the ranking of several, and any earlier dates."""

from itertools import pairwise

import pandas as pd
from markupsafe import Markup

from abkit import plot
from abkit.analysis import advice, tables
from abkit.analysis.cautions import SCRIPTED
from abkit.analysis.comparison import (
    AtDate,
    Comparison,
    must_turn_off,
    verdict_changes,
    what_changed,
    whether_moved,
    with_span,
)
from abkit.analysis.dates import by_date
from abkit.analysis.tables import ARMS, INTERVAL, is_sound, ranking
from abkit.display import dollars, listing
from abkit.plot.intervals import describe
from abkit.report import facts, sections
from abkit.report.figures import picture
from abkit.report.html import MOST_UNFOLDED, Html, each, paragraph, render, table


def first_screen(comparisons: list[Comparison]) -> Html:
    """Return the verdicts, with what to do next and what weakens them."""
    is_scripted = any(SCRIPTED in comparison.warnings for comparison in comparisons)
    banner = render("parts", "banner", text=SCRIPTED if is_scripted else "")
    dates = facts.dates(comparisons[0].evidence.recorded)
    body = _card(comparisons[0], dates) if len(comparisons) == 1 else _overview(tables.ranked(comparisons), dates)
    return Html(banner + body)


def _card(comparison: Comparison, dates: str) -> Markup:
    intervals, tiles = Markup(), []
    if comparison.tasks:
        tiles = [(arm, sections.is_weighted(arm)) for arm in tables.by_arm(comparison).itertuples()]
    if comparison.cost_ratio.estimate:
        intervals = _forest("Change in cost per successful task", tables.deciding(comparison))
    warnings = _warnings(comparison)
    return render("verdict", "card", c=comparison, dates=dates, intervals=intervals, tiles=tiles, warnings=warnings)


def _overview(ranked: list[Comparison], dates: str) -> Markup:
    kept = [comparison for comparison in ranked if comparison.verdict == "keep"]
    title, tone, forest = "We don't know", "unknown", Markup()
    if any(map(is_sound, ranked)):
        forest = _forest("Change in cost per successful task, the best first", ranking(ranked))
        title = "No tool is proven to be worth keeping everywhere"
    if kept:
        title, tone = f"Keep {kept[0].treatment}" + (f": {kept[0].limit}" if kept[0].limit else ""), "keep"
    urgent_first = sorted(ranked, key=lambda each: not must_turn_off(each.dates))
    changed = [(each, words) for each in urgent_first if (words := verdict_changes(each.dates))]
    if turn_off := [each.treatment for each in ranked if must_turn_off(each.dates)]:
        title, tone = f"Turn {listing(turn_off)} off. {title}", "restrict"
    to_do = advice.for_all(ranked)
    shared = [warning for warning in _warnings(ranked[0]) if all(warning in other.warnings for other in ranked)]
    own = [[warning for warning in _warnings(comparison) if warning not in shared] for comparison in ranked]
    details = [comparison.advice.detail for comparison in ranked]
    details = ["" if detail in to_do else detail for detail in details]
    return render(
        "verdict",
        "overview",
        title=title,
        tone=tone,
        dates=dates,
        tasks=max((each.evidence for each in ranked), key=lambda evidence: len(evidence.tasks)).size,
        caveats=list(dict.fromkeys(caveat for comparison in ranked for caveat in comparison.caveats)),
        changed=changed,
        to_do=to_do,
        forest=forest,
        shared=shared,
        own=own[0],  # the advice is about the best, so its warnings are not folded away
        each=list(zip(ranked, details, [[], *own[1:]], strict=True)),
        is_open=len(ranked) <= MOST_UNFOLDED or not forest,
    )


def _warnings(comparison: Comparison) -> list[str]:
    return [warning for warning in comparison.warnings if warning != SCRIPTED]  # that one is the banner


def _forest(title: str, rows: pd.DataFrame) -> Markup:
    return picture(title, describe(rows), lambda: plot.forest(rows))


def over_time(comparisons: list[Comparison]) -> Markup:
    """Return the effect at each date and what changed in between, or nothing if there is only one date."""
    if not comparisons[0].dates:
        return Markup()
    bodies = {found.evidence.arms: _dates(found, is_alone=len(comparisons) == 1) for found in comparisons}
    return render("verdict", "over_time", body=each(bodies))


def _dates(comparison: Comparison, is_alone: bool) -> Markup:
    dates, shown = comparison.dates, by_date(comparison)[["date", *INTERVAL, *ARMS]]
    parts = []
    if shown["estimate"].notna().any():
        parts.append(_forest(f"Change in cost per successful task with {comparison.treatment}, by date", shown))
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
