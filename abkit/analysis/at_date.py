"""One date's figures in a series of experiments, and the sentences that set it against the date before."""

from dataclasses import asdict, dataclass, field
from typing import Any

from abkit.display import change, dollars, listing, span
from abkit.stats.estimate import Interval


@dataclass(frozen=True)
class AtDate:
    """One date's result, and how it differs from the one before. What is not known is None or an empty interval."""

    date: str
    experiment: str
    verdict: str
    reason: str
    title: str
    cost_ratio: Interval = field(default_factory=Interval)
    baseline_usd: Interval = field(default_factory=Interval)  # per success
    changes: list[str] = field(default_factory=list)  # in the set-up
    shift: Interval = field(default_factory=Interval)  # this date's cost ratio over the last one's
    has_moved: bool | None = None
    baseline_shift: Interval = field(default_factory=Interval)

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "title"}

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


def whether_moved(earlier: AtDate, later: AtDate) -> str:
    """Return a sentence or two on whether the effect has moved between two dates."""
    if later.has_moved is None:
        return f"These runs cannot say whether the effect has moved since {earlier.date}."
    effects = f"from {change(earlier.cost_ratio.estimate)} to {change(later.cost_ratio.estimate)}"
    size = f"the treatment's cost, relative to the baseline's, changed by {with_span(later.shift)}"
    if later.has_moved:
        return f"The effect has moved since {earlier.date}, {effects}: {size}."
    return f"No move in the effect is proven since {earlier.date}. It went {effects}, which chance can explain: {size}."


def what_changed(earlier: AtDate, later: AtDate) -> str:
    """Return the sentences on what else differs between two dates."""
    said = f"Between {earlier.date} and {later.date}, {listing(later.changes, 8) or 'nothing on record changed'}."
    if later.baseline_shift.estimate is not None:
        said += f" The baseline's own cost per success changed by {with_span(later.baseline_shift)}."
    return said
