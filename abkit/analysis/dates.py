"""Set one design's results at several dates side by side: each date is judged alone, and then against the last.

Claude Code estimates costs itself, so a new version's prices alone can move the baseline's cost.
"""

from dataclasses import asdict, replace
from itertools import pairwise

import pandas as pd

from abkit.analysis.comparison import Advice, AtDate, Comparison, must_turn_off, verdict_changes
from abkit.analysis.source import Source
from abkit.analysis.tables import is_sound, with_arms
from abkit.analysis.verdict import Thresholds, compare_all
from abkit.display import listing
from abkit.errors import AbkitError
from abkit.experiment.frozen_plan import changes
from abkit.stats import estimate
from abkit.stats.estimate import ALPHA, Interval, alpha_per_treatment, baseline_cost, level


def with_dates(comparisons: list[Comparison], source: Source, thresholds: Thresholds) -> list[Comparison]:
    """Return the latest date's comparisons, each with its figures at every date, if the source has earlier ones."""
    if not source.earlier:
        return comparisons
    baseline, only = comparisons[0].baseline, comparisons[0].treatment if len(comparisons) == 1 else None
    earlier = [compare_all(each.runs, baseline, only, thresholds) for each in source.earlier]
    alpha = alpha_per_treatment(len(source.plan.arms) - 1 if source.plan else len(comparisons))
    found = []
    for latest in comparisons:
        own = [next(each for each in at_date if each.treatment == latest.treatment) for at_date in earlier]
        dates = _series([*source.earlier, source], [*own, latest], alpha)
        found.append(_with_history(replace(latest, dates=dates)))
    return found


def _series(sources: list[Source], comparisons: list[Comparison], alpha: float) -> list[AtDate]:
    """Return each date set against the one before, and the last against the first too."""
    dates = [_at_date(*each) for each in zip(_labels(sources), sources, comparisons, strict=True)]
    for earlier, later in pairwise(range(len(dates))):
        shift, baseline_shift = _shifts(comparisons[earlier], comparisons[later], alpha)
        differences = _changes(sources[earlier], sources[later])
        dates[later] = replace(dates[later], changes=differences, shift=shift, baseline_shift=baseline_shift)
    first = next((place for place, each in enumerate(comparisons[:-2]) if _has_figures(each)), None)
    if first is not None:
        shift, _ = _shifts(comparisons[first], comparisons[-1], alpha)
        dates[-1] = replace(dates[-1], first=dates[first], shift_since_first=shift)
    return dates


def _with_history(latest: Comparison) -> Comparison:
    """Return the latest comparison worded for a reader who acted on an earlier verdict."""
    words = latest.advice._replace(why=f"{latest.advice.why} {verdict_changes(latest.dates)}".strip())
    if must_turn_off(latest.dates):
        if is_sound(latest):
            words = Advice(words.why, f"Go back to {latest.baseline}.")
        turn_off = f"Turn {latest.treatment} off: an earlier verdict no longer holds."
        words = words._replace(use=f"{turn_off} {words.use}".strip())
    return replace(latest, advice=words)


def by_date(comparison: Comparison) -> pd.DataFrame:
    """Return one row for each date, the earliest first."""
    rows = []
    for each in comparison.dates:
        row: dict[str, object] = {
            "date": each.date,
            "experiment": each.experiment,
            "verdict": each.verdict,
            "reason": each.reason,
        }
        row |= asdict(each.cost_ratio)
        for name in ("baseline_usd", "shift", "shift_since_first", "baseline_shift"):
            interval = getattr(each, name)
            row |= {name: interval.estimate, f"{name}_low": interval.low, f"{name}_high": interval.high}
        rows.append(row | {"has_moved": each.has_moved, "changes": "; ".join(each.changes)})
    if not rows:
        raise AbkitError("There is only one date. Give abkit.Results the folders of several, as `abkit again` writes.")
    table = pd.DataFrame(rows)
    table = table.astype(dict.fromkeys(table.columns[4:-2], float) | {"has_moved": "boolean"})
    return with_arms(table, comparison.evidence)


def _labels(sources: list[Source]) -> list[str]:
    """Return each source's date, with its time where another has the same day."""
    days = [source.date for source in sources]
    return [each.began[:16].replace("T", " ") if days.count(each.date) > 1 else each.date for each in sources]


def _at_date(label: str, source: Source, comparison: Comparison) -> AtDate:
    at_date = AtDate(label, source.name, comparison.verdict, comparison.reason, comparison.title)
    if not _has_figures(comparison):
        return at_date
    alone = baseline_cost(comparison.evidence.sample)
    baseline_usd = (alone.new_tasks if alone.mostly_lone else alone.these_tasks).interval(ALPHA)
    return replace(at_date, is_sound=True, cost_ratio=comparison.deciding_ratio, baseline_usd=baseline_usd)


def _shifts(earlier: Comparison, later: Comparison, alpha: float) -> tuple[Interval, Interval]:
    """Return the later ratio over the earlier one, and the same for the baseline's own cost."""
    if not (_has_figures(earlier) and _has_figures(later)):
        return Interval(), Interval()
    tasks = set(earlier.evidence.tasks) & set(later.evidence.tasks)  # either may have stopped before it ran them all
    if not tasks:
        return Interval(), Interval()
    before, after = (each.evidence.sample_on(tasks) for each in (earlier, later))
    return (
        estimate.shift(before, after).interval(level(earlier.alpha, later.alpha, alpha)),
        estimate.shift(baseline_cost(before), baseline_cost(after)).interval(ALPHA),
    )


def _has_figures(comparison: Comparison) -> bool:
    return is_sound(comparison) and bool(comparison.tasks)


def _changes(before: Source, after: Source) -> list[str]:
    """Return what differs in the set-up: all that the plans froze, or else what the runs recorded."""
    frozen = [source.plan.fingerprint if source.plan else {} for source in (before, after)]
    if all(frozen):
        # `commit` is only a name for the start commits, which are compared themselves.
        return changes(frozen[0] | {"commit": ""}, frozen[1] | {"commit": ""})
    recorded = []
    for runs in (before.runs, after.runs):
        columns = {"the version of Claude Code": runs["cli_version"], "the model": runs["model"]}
        recorded.append({name: listing(sorted(set(column) - {""})) for name, column in columns.items()})
    return changes(recorded[0], recorded[1])
