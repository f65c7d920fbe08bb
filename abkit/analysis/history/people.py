"""Tell whose histories are whose, and on which days each one is whole. A team's rate is the sum of its people's."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import date, timedelta
from typing import NamedTuple

from abkit.formats.summary import Period, Person, Slice

DAYS_IN_MONTH = 30
FEW_DAYS = 7  # with fewer, a rate a month is a rough guess
KEPT_DAYS = 30  # by default, Claude Code deletes a log this long after its last use
THINNED = 0.5  # of the daily rate since then


def days_in(periods: Iterable[Period]) -> set[date]:
    """Return every day of some periods."""
    return {first + timedelta(days) for first, last in periods for days in range((last - first).days + 1)}


def periods_of(slices: Iterable[Slice]) -> list[Period]:
    """Return the spans of days that some logs cover. After a month with no request, the logs may have expired."""
    periods: list[Period] = []
    for day in sorted({each.day for each in slices}):
        continues = bool(periods) and (day - periods[-1][1]).days <= KEPT_DAYS
        periods.append((periods.pop()[0] if continues else day, day))
    return periods


def from_day(start: date, periods: Iterable[Period], end: date = date.max) -> list[Period]:
    """Return what is left of some periods without the days before `start` and after `end`."""
    return [(max(first, start), min(last, end)) for first, last in periods if last >= start and first <= end]


def whole_periods(slices: Sequence[Slice], periods: list[Period], first_end: date = date.min) -> list[Period]:
    """Return one history's periods without the days that clean-up has thinned.

    A resumed log outlives the others of its first day. So a day before the last 30 is whole only from `first_end`, on
    which the oldest log that was kept ended. That is not always known, and a stray log can be left behind, so those
    days must also cost at least half as much as the last 30.
    """
    kept_from = max(last for _, last in periods) - timedelta(KEPT_DAYS - 1)
    periods = from_day(min(first_end, kept_from), periods)
    older = {day for day in days_in(periods) if day < kept_from}
    older_usd = sum(each.total_usd for each in slices if each.day in older)
    daily_usd = sum(each.total_usd for each in slices if each.day >= kept_from) / KEPT_DAYS
    return from_day(kept_from, periods) if older_usd < THINNED * daily_usd * len(older) else periods


def times_a_month(people: Sequence[Person], slices: Iterable[Slice], counted: Iterable[set[date]]) -> list[float]:
    """Return each slice's weight in a month: 30 over the days that count for its person, or 0 on any other day."""
    days_of: dict[str, set[date]] = {}
    for person, own in zip(people, counted, strict=True):
        days_of |= dict.fromkeys(person.conversations, own)
    return [DAYS_IN_MONTH / len(days) if each.day in (days := days_of[each.conversation]) else 0 for each in slices]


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


def merged(people: Iterable[Person], slices: Iterable[Slice]) -> list[Person]:
    """Return the people, with the histories that are one person's joined.

    Ids and conversations go first, so that a summary with no id gains one before its projects are asked.
    """
    by_conversation = defaultdict(list)
    for each in slices:
        by_conversation[each.conversation].append(each)
    certain = _joined(people, by_conversation, _Traces.share_own)
    return sorted(_joined(certain, by_conversation, _Traces.share_work), key=lambda person: person.ids)


def _joined(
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
