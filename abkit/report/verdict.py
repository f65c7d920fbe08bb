"""The report's first screen: the verdict on one treatment, or what to do about each of several."""

from collections import defaultdict

from markupsafe import Markup

from abkit.analysis.at_date import must_turn_off, verdict_changes
from abkit.analysis.comparison import Comparison
from abkit.analysis.tables import arms, ranking
from abkit.analysis.wording.cautions import SCRIPTED
from abkit.display import listing
from abkit.report import facts, figure, totals
from abkit.report.html import Html, render


def first_screen(comparisons: list[Comparison]) -> Html:
    """Return the verdicts, with what to do next and what weakens them."""
    is_scripted = any(SCRIPTED in comparison.warnings for comparison in comparisons)
    banner = render("parts", "banner", text=SCRIPTED if is_scripted else "")
    dates = facts.dates(comparisons[0].evidence.recorded)
    body = _card(comparisons[0], dates) if len(comparisons) == 1 else _overview(ranking.ranked(comparisons), dates)
    return Html(banner + body)


def _card(comparison: Comparison, dates: str) -> Markup:
    intervals, tiles = Markup(), []
    if comparison.tasks:
        tiles = [(arm, totals.is_weighted(arm)) for arm in arms.by_arm(comparison).itertuples()]
    if comparison.cost_ratio.estimate:
        title = f"Change in cost per successful task with {comparison.treatment}"
        intervals = figure.forest(title, arms.overall(comparison))
    warnings = _warnings(comparison)
    return render("verdict", "card", c=comparison, dates=dates, intervals=intervals, tiles=tiles, warnings=warnings)


def _overview(ranked: list[Comparison], dates: str) -> Markup:
    by_title: dict[str, list[Comparison]] = defaultdict(list)
    for comparison in ranked:
        by_title[comparison.title].append(comparison)
    forest = Markup()
    title, tone = "We don't know", "keep" if by_title["Keep"] else "unknown"
    if any(map(ranking.is_sound, ranked)):
        caption = f"Change in cost per successful task against {ranked[0].baseline}"
        forest = figure.forest(caption, ranking.ranking(ranked))
        title = "No tool is proven to be worth keeping everywhere"
    if by_title["Keep"]:
        title = f"Keep {listing([comparison.treatment for comparison in by_title['Keep']])}"
    urgent_first = sorted(ranked, key=lambda each: not must_turn_off(each.dates))
    changed = [(each, words) for each in urgent_first if (words := verdict_changes(each.dates))]
    if turn_off := [each.treatment for each in ranked if must_turn_off(each.dates)]:
        title, tone = f"Turn {listing(turn_off)} off. {title}", "restrict"
    shared = [warning for warning in _warnings(ranked[0]) if all(warning in other.warnings for other in ranked)]
    each = [(comparison, [w for w in _warnings(comparison) if w not in shared]) for comparison in ranked]
    caveats = list(dict.fromkeys(caveat for comparison in ranked for caveat in comparison.caveats))
    parts = {"groups": by_title, "forest": forest, "shared": shared, "each": each, "caveats": caveats}
    return render("verdict", "overview", title=title, tone=tone, dates=dates, changed=changed, **parts)


def _warnings(comparison: Comparison) -> list[str]:
    return [warning for warning in comparison.warnings if warning != SCRIPTED]  # that one is the banner
