"""One date's figures in a series of experiments, and the sentences that set it against the date before."""

from dataclasses import asdict, dataclass, field
from itertools import groupby
from typing import Any

from abkit.display import change, dollars, listing, span
from abkit.stats.estimate import Interval
from abkit.stats.verdict_rule import LEAVE_OFF


@dataclass(frozen=True)
class AtDate:
    """One date's result, and how it differs from the one before. What is not known is None or an empty interval."""

    date: str
    experiment: str
    verdict: str
    reason: str
    title: str
    is_sound: bool = False
    cost_ratio: Interval = field(default_factory=Interval)
    baseline_usd: Interval = field(default_factory=Interval)  # per success
    changes: list[str] = field(default_factory=list)  # in the set-up
    shift: Interval = field(default_factory=Interval)  # this date's cost ratio over the last one's
    baseline_shift: Interval = field(default_factory=Interval)
    first: "AtDate | None" = None  # the series' first date with figures, if this is its last and others lie between
    shift_since_first: Interval = field(default_factory=Interval)

    @property
    def has_moved(self) -> bool | None:
        """Whether the effect is proven to differ from that of the date before."""
        return _has_moved(self.shift)

    def to_dict(self) -> dict[str, Any]:
        figures = {name: value for name, value in asdict(self).items() if name not in ("title", "is_sound", "first")}
        return figures | {"has_moved": self.has_moved}

    def __str__(self) -> str:
        if self.cost_ratio.estimate is None:
            return f"{self.date}: {self.title}, with no figure ({self.reason.replace('_', ' ')})."
        return (
            f"{self.date}: {self.title}. Cost per success {with_span(self.cost_ratio)}; "
            f"the baseline's own was {dollars(self.baseline_usd.estimate)}."
        )


def with_span(ratio: Interval) -> str:
    """Return a ratio as a change with its interval, such as "−20% (−25% to −10%)"."""
    return "n/a" if ratio.estimate is None else f"{change(ratio.estimate)} ({span(ratio)})"


def verdict_changes(dates: list[AtDate]) -> str:
    """Return a sentence on when the verdict changed, or nothing. A date with unsound evidence changes nothing."""
    judged = [each for each in dates if each.is_sound]
    turns = [next(same) for _, same in groupby(judged, key=lambda each: each.title)]
    if len(turns) < 2:
        return ""
    later = listing([f"to “{each.title}” on {each.date}" for each in turns[1:]], len(turns))
    return f"The verdict was “{turns[0].title}” on {turns[0].date}, and changed {later}."


def must_turn_off(dates: list[AtDate]) -> bool:
    """Return whether the latest sound verdict is to leave off a tool that an earlier one said to use."""
    reasons = [each.reason for each in dates if each.is_sound]
    return bool(reasons) and reasons[-1] in LEAVE_OFF and not {"saves", "saves_in_scope"}.isdisjoint(reasons)


def whether_moved(earlier: AtDate, later: AtDate) -> str:
    """Return whether the effect has moved since the date before, and at the last date also since the first."""
    since_last = _move(earlier, later, later.shift)
    return f"{_move(later.first, later, later.shift_since_first)} {since_last}" if later.first else since_last


def _move(earlier: AtDate, later: AtDate, shift: Interval) -> str:
    if shift.low is None:
        return f"These runs cannot say whether the effect has moved since {earlier.date}."
    effects = f"from {change(earlier.cost_ratio.estimate)} to {change(later.cost_ratio.estimate)}"
    size = f"the treatment's cost, relative to the baseline's, changed by {with_span(shift)}"
    if _has_moved(shift):
        return f"The effect has moved since {earlier.date}, {effects}: {size}."
    return f"Since {earlier.date} the effect went {effects}, which chance can explain: {size}."


def _has_moved(shift: Interval) -> bool | None:
    return None if shift.low is None else shift.above(1) or shift.below(1)


def what_changed(earlier: AtDate, later: AtDate) -> str:
    """Return the sentences on what else differs between two dates."""
    said = f"Between {earlier.date} and {later.date}, {listing(later.changes, 8) or 'nothing on record changed'}."
    if later.baseline_shift.estimate is not None:
        said += f" The baseline's own cost per success changed by {with_span(later.baseline_shift)}."
    return said
