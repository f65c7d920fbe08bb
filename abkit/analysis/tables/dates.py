"""Set one design's results at several dates side by side: each date is judged alone, and then against the last."""

from dataclasses import asdict, replace
from itertools import pairwise

import pandas as pd

from abkit.analysis.at_date import AtDate
from abkit.analysis.comparison import Comparison
from abkit.analysis.loading.source import Source
from abkit.analysis.tables.ranking import is_sound
from abkit.analysis.verdict import Thresholds, compare_all
from abkit.display import listing
from abkit.errors import AbkitError
from abkit.formats.frozen_plan import changes
from abkit.stats import drift
from abkit.stats.level import ALPHA, alpha_per_treatment


def with_dates(comparisons: list[Comparison], source: Source, thresholds: Thresholds) -> list[Comparison]:
    """Return the latest date's comparisons, each with its figures at every date, if the source has earlier ones."""
    if not source.earlier:
        return comparisons
    baseline, only = comparisons[0].baseline, comparisons[0].treatment if len(comparisons) == 1 else None
    earlier = [compare_all(each.runs, baseline, only, thresholds) for each in source.earlier]
    alpha = alpha_per_treatment(len(source.plan.arms) - 1 if source.plan else len(comparisons))
    found, labels = [], _labels([*source.earlier, source])
    for latest in comparisons:
        own = [next(each for each in at_date if each.treatment == latest.treatment) for at_date in earlier]
        series = list(zip([*source.earlier, source], [*own, latest], strict=True))
        dates = [_at_date(*series[0])]
        for (before, previous), (after, comparison) in pairwise(series):
            at_date = replace(_at_date(after, comparison), changes=_changes(before, after))
            dates.append(_with_shift(at_date, previous, comparison, alpha))
        found.append(
            replace(latest, dates=[replace(each, date=label) for each, label in zip(dates, labels, strict=True)])
        )
    return found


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
        for name in ("baseline_usd", "shift", "baseline_shift"):
            interval = getattr(each, name)
            row |= {name: interval.estimate, f"{name}_low": interval.low, f"{name}_high": interval.high}
        rows.append(row | {"has_moved": each.has_moved, "changes": "; ".join(each.changes)})
    if not rows:
        raise AbkitError("There is only one date. Give abkit.Results the folders of several, as `abkit again` writes.")
    table = pd.DataFrame(rows)
    return table.astype(dict.fromkeys(table.columns[4:-2], float) | {"has_moved": "boolean"})


def _labels(sources: list[Source]) -> list[str]:
    """Return each source's date, with its time where another has the same day."""
    days = [source.date for source in sources]
    return [each.began[:16].replace("T", " ") if days.count(each.date) > 1 else each.date for each in sources]


def _at_date(source: Source, comparison: Comparison) -> AtDate:
    at_date = AtDate(source.date, source.name, comparison.verdict, comparison.reason, comparison.title)
    if not _has_figures(comparison):
        return at_date
    baseline_usd = drift.baseline_cost(comparison.evidence.sample).interval(ALPHA)
    return replace(at_date, cost_ratio=comparison.deciding_ratio, baseline_usd=baseline_usd)


def _with_shift(at_date: AtDate, earlier: Comparison, later: Comparison, alpha: float) -> AtDate:
    if not (_has_figures(earlier) and _has_figures(later)) or earlier.evidence.tasks != later.evidence.tasks:
        return at_date
    before, after = earlier.evidence.sample, later.evidence.sample
    shift = drift.shift(before.deciding, after.deciding).interval(drift.level(earlier.alpha, later.alpha, alpha))
    return replace(
        at_date,
        shift=shift,
        has_moved=None if shift.low is None else shift.above(1) or shift.below(1),
        baseline_shift=drift.shift(drift.baseline_cost(before), drift.baseline_cost(after)).interval(ALPHA),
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
