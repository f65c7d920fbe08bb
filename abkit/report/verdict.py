"""The report's first screen: the verdict on one treatment, or the ranking of several."""

from markupsafe import Markup

from abkit.analysis.at_date import must_turn_off, verdict_changes
from abkit.analysis.comparison import Comparison
from abkit.analysis.tables import arms, ranking
from abkit.analysis.wording import advice
from abkit.analysis.wording.cautions import SCRIPTED
from abkit.display import listing
from abkit.report import facts, figure, totals
from abkit.report.html import Html, render
from abkit.report.layout import MOST_UNFOLDED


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
        intervals = figure.forest("Change in cost per successful task", arms.deciding(comparison))
    warnings = _warnings(comparison)
    return render("verdict", "card", c=comparison, dates=dates, intervals=intervals, tiles=tiles, warnings=warnings)


def _overview(ranked: list[Comparison], dates: str) -> Markup:
    kept = [comparison for comparison in ranked if comparison.verdict == "keep"]
    title, tone, forest = "We don't know", "unknown", Markup()
    if any(map(ranking.is_sound, ranked)):
        forest = figure.forest("Change in cost per successful task, the best first", ranking.ranking(ranked))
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
    details = [advice.beyond_advice(comparison) for comparison in ranked]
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
