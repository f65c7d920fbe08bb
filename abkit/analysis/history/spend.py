"""Read a team's spend from logs and summaries, and count what overlaps once."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property, partial
from pathlib import Path

from abkit.analysis.costs.tracing import PARTS
from abkit.analysis.history.reading import read_logs
from abkit.analysis.history.slicing import LocalNames, Slicer
from abkit.claude.environment import login_folder
from abkit.claude.history import files
from abkit.claude.user_prices import read_prices
from abkit.display import listing
from abkit.errors import AbkitError
from abkit.formats.summary import Gaps, Slice, Summary, hashed, read_summary

DAYS_IN_MONTH = 30
_SUMMARY_NAME = re.compile(r"(?!\.|sessions-index\.).*(?<!\.meta)\.json")  # not hidden, and not Claude Code's own

Places = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None


class NoHistory(AbkitError):
    """The places hold no request."""


@dataclass(frozen=True)
class Spend:
    """What a team spent, in slices that do not overlap."""

    summary: Summary
    names: LocalNames

    def sum(self, name: str) -> float:
        """Return the sum of one of the slices' numbers."""
        return sum(getattr(each, name) or 0 for each in self.summary.slices)

    def sums(self, name: str) -> dict[str, float]:
        """Return the sums of the slices' "parts", "tools" or "commands"."""
        total: Counter[str] = Counter()
        for each in self.summary.slices:
            total.update(getattr(each, name))
        return dict(total)

    @cached_property
    def total_usd(self) -> float:
        return self.sum("total_usd")

    @cached_property
    def shares(self) -> dict[str, float]:
        """Each part's share of the total."""
        parts = self.sums("parts")
        return {part: parts.get(part, 0) / self.total_usd for part in PARTS}

    @cached_property
    def covered_days(self) -> set[date]:
        """The days that some history covers, idle ones too."""
        periods = self.summary.periods
        return {first + timedelta(days) for first, last in periods for days in range((last - first).days + 1)}

    @property
    def days(self) -> int:
        return len(self.covered_days)

    @property
    def monthly_usd(self) -> float:
        return self.total_usd / max(self.days, 1) * DAYS_IN_MONTH


def read_spend(
    places: Places = None,
    since: date | str | None = None,
    project: str | Path | None = None,
    may_start_processes: bool = False,
) -> Spend:
    """Return the spend in these logs and summaries. With no place, it is the user's own history.

    Only the command line may start processes: on macOS, they would run a user's own script again.
    """
    paths = _paths(places)
    first_day, folder = _day(since), Path(project).expanduser().resolve() if project else None
    summaries = [_narrowed(read_summary(path), first_day, folder) for place in paths for path in _summaries_in(place)]
    logs = {log for place in paths if place.suffix != ".json" for log in files.logs_in(place.resolve())}
    slicer = read_logs(logs, partial(Slicer, read_prices(Path()), first_day, folder), may_start_processes)
    own = slicer.slices()
    from_logs = Summary(periods=_periods(own), gaps=slicer.gaps(), slices=own)
    spend = Spend(_joined([from_logs, *summaries]), slicer.names)
    if spend.total_usd <= 0:
        raise NoHistory(_why_empty(paths, bool(first_day or folder), spend.summary.gaps))
    return spend


def _paths(places: Places) -> list[Path]:
    if not places:
        return [login_folder()] if login_folder().is_dir() else []
    paths = [Path(place).expanduser() for place in ([places] if isinstance(places, str | os.PathLike) else places)]
    for path in paths:
        if not path.exists():
            raise AbkitError(f"{path}: there is no such file or folder. Give a config folder, logs or a summary.")
    return paths


def _day(since: date | str | None) -> date | None:
    try:
        return date.fromisoformat(str(since)[:10]) if since else None
    except ValueError:
        raise AbkitError(f"since is {since!r}, which is not a date. Write it as 2026-03-31.") from None


def _summaries_in(place: Path) -> list[Path]:
    """Return the place if it is a summary, or the summaries that lie directly in it if it is a folder."""
    if not place.is_dir():
        return [place] if place.suffix == ".json" else []
    found = []
    for folder, subfolders, names in os.walk(place):
        holds_logs = folder != str(place) and any(name.endswith(".jsonl") for name in names)
        if holds_logs or "projects" in subfolders:
            subfolders.clear()  # this is Claude Code's, and its other files are none of abkit's business
        else:
            found += [Path(folder, name) for name in names if _SUMMARY_NAME.fullmatch(name)]
    return sorted(path for path in found if path.stat().st_size)  # an empty one is where the output is going


def _periods(slices: list[Slice]) -> list[tuple[date, date]]:
    """Return the spans of days that some logs cover. After a month with no request, the logs may have expired."""
    periods: list[tuple[date, date]] = []
    for day in sorted({each.day for each in slices}):
        continues = bool(periods) and (day - periods[-1][1]).days <= DAYS_IN_MONTH
        periods.append((periods.pop()[0] if continues else day, day))
    return periods


def _narrowed(summary: Summary, first_day: date | None, project: Path | None) -> Summary:
    start = first_day or date.min
    wanted = hashed(files.slug(project)) if project else None
    slices = [each for each in summary.slices if each.day >= start and wanted in (None, each.project)]
    periods = summary.periods if len(slices) == len(summary.slices) else _periods(slices)
    return Summary(periods=periods, gaps=summary.gaps, slices=slices)


def _joined(summaries: Iterable[Summary]) -> Summary:
    """Return one summary. Where several hold a slice, the one with most requests was taken last, and is kept."""
    slices: dict[object, Slice] = {}
    periods, gaps = set(), Counter[str]()
    for summary in summaries:
        periods |= set(summary.periods)
        gaps |= Counter(summary.gaps.model_dump())  # the largest, since the same lines may be counted in several
        for each in summary.slices:
            if each.key not in slices or each.requests > slices[each.key].requests:
                slices[each.key] = each
    return Summary(periods=sorted(periods), gaps=Gaps(**gaps), slices=sorted(slices.values(), key=lambda s: s.key))


def _why_empty(paths: list[Path], is_narrowed: bool, gaps: Gaps) -> str:
    where = listing([str(path) for path in paths]) or str(login_folder())
    if is_narrowed:
        return f"{where}: no request matches that date or project. For a summary, give the very folder of the work."
    if gaps.broken_lines or gaps.unfinished_files or gaps.unreadable_files:
        return f"{where}: this could not be read as Claude Code's history. Give its .jsonl logs, or a .json summary."
    return f"{where}: there is no history here. Give Claude Code's config folder, some of its logs, or a summary."
