"""Join logs and summaries into a team's spending. What overlaps counts once, and each person has their own rate."""

import math
import os
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from abkit.analysis.tracing import PARTS
from abkit.claude.environment import login_folder
from abkit.claude.prices import CHEAPER_MODEL, PRICES, Prices
from abkit.claude.user_prices import read_prices
from abkit.display import listing
from abkit.errors import AbkitError
from abkit.screen import files, repricing
from abkit.screen.slicing import LocalNames, Slicer, Wanted, read_logs
from abkit.screen.summary import (
    BAND,
    DAYS_IN_MONTH,
    Gaps,
    Owner,
    Person,
    Slice,
    Summary,
    days_in,
    from_day,
    fullness,
    read_owner,
    read_summary,
    require_list_prices,
)

Places = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None


class NoHistory(AbkitError):
    """The places hold no request."""


@dataclass(frozen=True)
class Spending:
    """What a team spent, in slices that do not overlap."""

    summary: Summary
    names: LocalNames
    prices: Prices
    owner: Owner
    empty_files: list[str]  # the names of summaries that were skipped
    scale: float = 1  # the team's bill over these logs' own; it touches dollars a month, and never a slice

    def sum(self, name: str) -> float:
        """Return the sum of one of the slices' numbers."""
        return sum(getattr(each, name) or 0 for each in self.summary.slices)

    def sums(self, name: str) -> dict[str, float]:
        """Return the sums of the slices' "parts", "tools" or "commands"."""
        total: Counter[str] = Counter()
        for each in self.summary.slices:
            total.update(getattr(each, name))
        return dict(total)

    @property
    def has_own_prices(self) -> bool:
        return self.prices is not PRICES

    @cached_property
    def total_usd(self) -> float:
        return self.sum("total_usd")

    @cached_property
    def shares(self) -> dict[str, float]:
        """Each part's share of the total."""
        parts = self.sums("parts")
        return {part: parts.get(part, 0) / self.total_usd for part in PARTS}

    @cached_property
    def prompt_usd(self) -> float | None:
        """The mean cost of all that follows from one of the team's prompts. None if no prompt was counted."""
        usd = sum(each.total_usd for each in self.summary.slices if each.prompts is not None)
        return usd / prompts if (prompts := self.sum("prompts")) else None

    @cached_property
    def prompts_in_conversation(self) -> int | None:
        """The prompts in the conversation that holds the median dollar. None if no prompt was counted."""
        prompts: Counter[str] = Counter()
        usd: dict[str, float] = defaultdict(float)
        for each in self.summary.slices:
            prompts[each.conversation] += each.prompts or 0
            usd[each.conversation] += each.total_usd
        if not (asked := +prompts):  # a sub-agent's conversation has no prompt
            return None
        return round(at_share_of_dollars(0.5, [(number, usd[name]) for name, number in asked.items()]))

    def share_up_to(self, context: float) -> float | None:
        """Return the share of a month's dollars on requests of at most this context. None if a summary does not say."""
        if any(each.by_context is None for each in self.summary.slices):
            return None

        def usd_of(each: Slice) -> float:
            bands = each.by_context or {}
            # A band that the limit cuts counts in part. What no band holds, such as a search's fee, is shared out.
            inside = sum(usd * min(max(1 + math.log(context / end, BAND), 0), 1) for end, usd in bands.items())
            return each.total_usd * (inside / sum(bands.values())) if inside else 0

        return self.monthly(usd_of) / self.monthly_usd

    @cached_property
    def covered_days(self) -> set[date]:
        """The days that some history covers, idle ones too."""
        return days_in(self.summary.periods)

    @property
    def days(self) -> int:
        return len(self.covered_days)

    @cached_property
    def monthly_usd(self) -> float:
        return self.monthly(lambda each: each.total_usd)

    def monthly(self, usd_of: Callable[[Slice], float]) -> float:
        """Return what some of each slice's dollars come to in a month, with each person at their own rate."""
        weighted = zip(self.summary.slices, self._weights, strict=True)
        return self.scale * sum(usd_of(each) * weight for each, weight in weighted)

    def scaled_to(self, monthly_usd: float | None) -> "Spending":
        """Return the spend of a team that has this bill, if one is given, and whose work is like this."""
        if monthly_usd is None:
            return self
        return replace(self, scale=self.scale * checked_bill(monthly_usd) / self.monthly_usd)

    @cached_property
    def _weights(self) -> list[float]:
        slices, everyone = self.summary.slices, self.summary.people
        weights = times_a_month(everyone, slices, [days_in(person.periods) for person in everyone])
        if any(each.total_usd * weight for each, weight in zip(slices, weights, strict=True)):
            return weights
        return [DAYS_IN_MONTH / self.days] * len(slices)  # all that was asked about lies on thinned days


def read_spend(
    places: Places = None,
    since: date | str | None = None,
    project: str | Path | None = None,
    may_start_processes: bool = False,
    until: date | str | None = None,
) -> Spending:
    """Return the spend in these logs and summaries. With no place, it is the user's own history.

    Only the command line may start processes: on macOS, they would run a user's own script again.
    """
    paths, prices, owner = _paths(places), read_prices(Path()), read_owner()
    wanted = Wanted(day_of("since", since) or date.min, day_of("until", until) or date.max, _hashes_of(project, owner))
    if wanted.until < wanted.since:
        raise AbkitError(f"until is {wanted.until}, which is before since, {wanted.since}. Swap them.")
    found = [path for place in paths for path in files.summaries_in(place)]
    empty = [path for path in found if path not in paths and path.is_file() and not path.stat().st_size]
    summaries = {path: read_summary(path, owner) for path in found if path not in empty}
    for path, summary in summaries.items():
        if wanted.folders and not all(any(map(owner.made, person.ids)) for person in summary.people):
            raise AbkitError(
                f"{path}: no request matches a project here, since only the summary's author can tell its folders. "
                "Leave the project out, or have its author write one with `abkit screen --project FOLDER --json`."
            )

    folders = [place.resolve() for place in paths if place not in summaries]
    logs = {log for place in folders for log in files.logs_in(place)}
    slicer = read_logs(logs, partial(Slicer, folders, prices, owner, wanted), may_start_processes)
    summary = _joined(dict([(None, slicer.finish()), *summaries.items()]), wanted, prices)
    spend = Spending(summary, slicer.names, prices, owner, [path.name for path in empty if not _is_output(path)])
    if spend.total_usd <= 0:
        raise NoHistory(_why_empty(paths, bool(since or until or project), spend))
    return spend


def _paths(places: Places) -> list[Path]:
    if not places:
        return [login_folder()] if login_folder().is_dir() else []
    paths = [Path(place).expanduser() for place in ([places] if isinstance(places, str | os.PathLike) else places)]
    for path in paths:
        if not path.exists():
            raise AbkitError(f"{path}: there is no such file or folder. Give a config folder, logs or a summary.")
    return paths


def _hashes_of(project: str | Path | None, owner: Owner) -> set[str]:
    """Return the hashes that a folder may go by. As it was typed, it may be a path of another system."""
    if not project:
        return set()
    spellings = [str(Path(os.path.expanduser(project)).resolve())]
    if PureWindowsPath(project).root:  # it is not relative, on any system
        spellings.append(str(project))
    return {owner.project(slug) for folder in spellings for slug in (files.slug(folder), files.lineage(folder)[0])}


def _is_output(path: Path) -> bool:
    """Return whether a file is the one that the shell has opened for this command's output."""
    try:
        return os.path.samestat(path.stat(), os.fstat(1))
    except OSError:
        return False


def _why_empty(paths: list[Path], is_narrowed: bool, spend: Spending) -> str:
    where, gaps = listing([str(path) for path in paths]) or str(login_folder()), spend.summary.gaps
    if spend.empty_files:
        return f"{where}: there is nothing in {listing(spend.empty_files)}. Write a summary with `abkit screen --json`."
    if is_narrowed:
        return f"{where}: no request matches that date or project. Leave them out to see which there are."
    if gaps.broken_lines or gaps.unfinished_files or gaps.unreadable_files:
        return f"{where}: this could not be read as Claude Code's history. Give its .jsonl logs, or a .json summary."
    if others := [
        path for place in paths for path in sorted(place.glob("*.json")) if not files.looks_like_summary(path)
    ]:
        return f"{others[0]}: not a summary, and there is no history here. Give a config folder, logs or a summary."
    return f"{where}: there is no history here. Give Claude Code's config folder, some of its logs, or a summary."


def _joined(summaries: dict[Path | None, Summary], wanted: Wanted, prices: Prices) -> Summary:
    """Return one summary of what is wanted. Each conversation's day comes from the summary that has most of it."""
    copies = defaultdict(list)
    gaps = Counter[str]()
    for path, summary in summaries.items():
        gaps |= Counter(summary.gaps.model_dump())  # the largest, since the same lines may be counted in several
        days = defaultdict(list)
        for each in summary.slices:
            if wanted.covers(each.day) and wanted.has(each.project, each.folders):
                days[each.key].append(each)
        for key, day in days.items():
            copies[key].append((path, day))
    slices = []
    for key in sorted(copies):
        # A fork has its conversation's key. If two summaries each hold only one of the two, the smaller is lost.
        path, day = max(copies[key], key=lambda copy: fullness(copy[1]))
        slices += [_at_own_prices(each, path, prices) for each in sorted(day, key=lambda each: each.model)]

    everyone = _merged(
        [person for summary in summaries.values() for person in summary.people],
        [each for summary in summaries.values() for each in summary.slices],
    )
    wanted_of = partial(from_day, wanted.since, end=wanted.until)
    kept = {each.conversation for each in slices}
    persons = [
        Person(ids=person.ids, periods=wanted_of(person.periods), conversations=sorted(own))
        for person in everyone
        if (own := kept.intersection(person.conversations))
    ]
    sources = {path for day in copies.values() for path, _ in day}
    periods = {period for path in sources for period in wanted_of(summaries[path].periods)}
    return Summary(periods=sorted(periods), people=persons, gaps=Gaps(**gaps), slices=slices)


def _at_own_prices(each: Slice, summary: Path | None, prices: Prices) -> Slice:
    """Return a slice of a summary, or else of the logs, with the user's own prices in place of its author's."""
    if not each.usage:
        require_list_prices(each, summary, prices)
        return each
    if summary and prices.get(each.model) is not PRICES.get(each.model):
        each = repricing.at_prices(each, prices)
    saved = repricing.saved_by_model(each, CHEAPER_MODEL, prices) if each.is_priced else 0.0
    return each.model_copy(update={"cheaper_model_usd": saved})


class _Traces(NamedTuple):
    """What could tell that two histories are one person's."""

    own: set[str]  # ids and conversations
    days: set[date]
    projects: set[str]
    folders: set[str]  # in which the work was done; a summary that has no id of its person names none

    def share_own(self, other: "_Traces") -> bool:
        return bool(self.own & other.own)

    def share_work(self, other: "_Traces") -> bool:
        if not (self.folders and other.folders):
            return bool(self.projects & other.projects)
        # Colleagues can work at one path. One person's histories of the same days would share a conversation.
        return bool(self.folders & other.folders) and not self.days & other.days


def _merged(people: Iterable[Person], slices: Iterable[Slice]) -> list[Person]:
    """Return the people, with the histories that are one person's joined.

    Ids and conversations go first, so that a summary with no id gains one before its projects are asked.
    """
    by_conversation = defaultdict(list)
    for each in slices:
        by_conversation[each.conversation].append(each)
    certain = _grouped(people, by_conversation, _Traces.share_own)
    return sorted(_grouped(certain, by_conversation, _Traces.share_work), key=lambda person: person.ids)


def _grouped(
    people: Iterable[Person], by_conversation: dict[str, list[Slice]], match: Callable[[_Traces, _Traces], bool]
) -> list[Person]:
    groups: list[list[tuple[Person, _Traces]]] = []
    for person in people:
        own = [each for conversation in person.conversations for each in by_conversation[conversation]]
        traces = _Traces(
            own={*person.ids, *person.conversations},
            days=days_in(person.periods),
            projects={each.project for each in own},
            folders={each.folders[0] for each in own if each.folders},
        )
        same, others = [(person, traces)], []
        for group in groups:
            if any(match(traces, other) for _, other in group):
                same += group
            else:
                others.append(group)
        groups = [*others, same]
    return [
        Person(
            ids=sorted({id for person, _ in group for id in person.ids}),
            periods=sorted({period for person, _ in group for period in person.periods}),
            conversations=sorted({conversation for person, _ in group for conversation in person.conversations}),
        )
        for group in groups
    ]


def times_a_month(people: Sequence[Person], slices: Iterable[Slice], counted: Iterable[set[date]]) -> list[float]:
    """Return each slice's weight in a month: 30 over the days that count for its person, or 0 on any other day."""
    days_of: dict[str, set[date]] = {}
    for person, own in zip(people, counted, strict=True):
        days_of |= dict.fromkeys(person.conversations, own)
    return [DAYS_IN_MONTH / len(days) if each.day in (days := days_of[each.conversation]) else 0 for each in slices]


def day_of(option: str, given: date | str | None) -> date | None:
    """Return the day that the user gave for an option, if any."""
    try:
        return date.fromisoformat(str(given)[:10]) if given else None
    except ValueError:
        raise AbkitError(f"{option} is {given!r}, which is not a date. Write it as 2026-03-31.") from None


def checked_bill(monthly_usd: float) -> float:
    """Return a bill that the user gave, or refuse it."""
    if not 0 < monthly_usd < 1e12:
        raise AbkitError(f"monthly_usd is {monthly_usd}. Give what the team spends in a month, as a number above 0.")
    return monthly_usd


def at_share_of_dollars(share: float, sizes: Sequence[tuple[float, float]]) -> float:
    """Return the least size up to which this share of the dollars is spent. Each size comes with its dollars."""
    values, usd = zip(*sorted(sizes), strict=True)
    running = list(accumulate(usd))
    return values[bisect_left(running, share * running[-1])]
