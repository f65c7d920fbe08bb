"""The table of all treatments, the best first."""

import math
from dataclasses import asdict

import pandas as pd

from abkit.analysis.comparison import Comparison
from abkit.analysis.wording import cautions
from abkit.stats.estimate import Interval
from abkit.stats.verdict_rule import LEAVE_OFF

# The reasons that a verdict has when its evidence is sound, with their places in the ranking.
_RANKS = {
    "saves": 0,
    "saves_in_scope": 1,
    "success_unproven": 2,
    "saves_on_these_tasks": 2,
    "too_wide": 2,
    **dict.fromkeys(LEAVE_OFF, 3),
}
_NUMBERS = ["estimate", "low", "high", "new_low", "new_high", "most_saved", "success_delta"]


def is_sound(comparison: Comparison) -> bool:
    """Return whether a comparison's figures can be trusted."""
    return comparison.reason in _RANKS


def unsoundness(comparison: Comparison) -> str:
    """Return a few words on why a comparison's figures cannot be trusted, or nothing if they can."""
    return "" if is_sound(comparison) else f"no verdict: {comparison.reason.replace('_', ' ')}"


def ranked(comparisons: list[Comparison]) -> list[Comparison]:
    """Return those to keep, those to restrict to a scope, the undecided and those to leave off, each cheapest first."""

    def rank(comparison: Comparison) -> tuple[int, float]:
        if not is_sound(comparison):
            return 4, 0
        return _RANKS[comparison.reason], comparison.deciding_ratio.estimate or math.inf

    return sorted(comparisons, key=rank)


def ranking(comparisons: list[Comparison]) -> pd.DataFrame:
    """Return one row for each treatment. One whose evidence is unsound has no figures."""
    rows = []
    for comparison in ranked(comparisons):
        shown = is_sound(comparison)
        ratio = comparison.deciding_ratio if shown else Interval()
        new = comparison.cost_ratio_new_tasks if shown else Interval()
        rows.append(
            {
                "treatment": comparison.treatment,
                "verdict": comparison.verdict,
                "reason": comparison.reason,
                "scope": ", ".join(comparison.scope),
                **asdict(ratio),
                "new_low": new.low,
                "new_high": new.high,
                "most_saved": None if ratio.low is None else max(1 - ratio.low, 0),
                "success_delta": comparison.success_delta.estimate if shown else None,
                "caveats": "; ".join(_caveats(comparison)),
                "baseline_arm": comparison.baseline,
            }
        )
    return pd.DataFrame(rows).astype(dict.fromkeys(_NUMBERS, float))


def _caveats(comparison: Comparison) -> list[str]:
    """Return what most weakens a verdict, each in a few words."""
    if not is_sound(comparison):
        return [unsoundness(comparison)]
    found = []
    if comparison.scope:
        found += ["scope chosen from the data", "the figure is for all tasks"]
    if comparison.reason == "success_unproven":
        found.append("a drop in success is not ruled out")
    if comparison.reason == "success_drops":
        found.append("success drops")
    if comparison.reason == "saves_on_these_tasks":
        found.append("saves on these tasks, but is not shown to on new ones")
    if comparison.rests_on_these_tasks:
        found.append("the interval is for these tasks only")
    if comparison.verdict != "unknown" and cautions.deciding_task(comparison):
        found.append("one task decides the direction")
    evidence = comparison.evidence
    if evidence.unknown.any():
        found.append("some costs unknown")
    if len(evidence.recorded) > 2 * evidence.sample.pairs:
        found.append("some runs missing or set aside")
    return found
