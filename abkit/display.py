"""Write numbers, lists and users' text the same way everywhere."""

import math
import re
from collections.abc import Sequence
from typing import Protocol

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")


class Bounds(Protocol):
    """The two ends of an interval, which are None if there is no interval."""

    @property
    def low(self) -> float | None: ...

    @property
    def high(self) -> float | None: ...


def count(number: float, noun: str) -> str:
    """Return a number with its noun, such as "1 run" or "1,200 runs"."""
    ending = "" if number == 1 else "s"
    return f"{number:,.0f} {noun}{ending}"


def tasks_in(tasks: int, conversations: int) -> str:
    """Return a number of tasks, such as "36 tasks in 12 conversations", or "36 tasks" if each stands alone."""
    return count(tasks, "task") + (f" in {count(conversations, 'conversation')}" if conversations < tasks else "")


def listing(names: Sequence[str], most: int = 6) -> str:
    """Return the names as "a, b and c". A list of more than `most` ends with the number of those left out."""
    shown = list(names)
    if len(names) > most:
        shown = [*names[: most - 1], f"{len(names) - most + 1} more"]
    parts = [", ".join(shown[:-1]), *shown[-1:]]
    return " and ".join(part for part in parts if part)


def in_sentence(name: str) -> str:
    """Return a heading's words as they stand inside a sentence. An acronym keeps its capitals."""
    return name if name.isupper() else name[:1].lower() + name[1:]


def dollars(amount: float | None, signed: bool = False) -> str:
    """Return an amount in dollars, with more decimals the smaller it is, or "n/a"."""
    if amount is None or not math.isfinite(amount):
        return "n/a"
    digits = _dollar_digits(abs(amount))
    return f"{_sign(round(amount, digits), signed)}${abs(amount):,.{digits}f}"


def to_the_cent(amount: float) -> str:
    """Return a sum of many requests, for which more than two decimals mean nothing."""
    return f"${amount:,.2f}" if amount < 1 else dollars(amount)


def percent(share: float | None, signed: bool = False) -> str:
    """Return a share in whole percent, with one decimal if it is under 1%, or "n/a"."""
    if share is None or not math.isfinite(share):
        return "n/a"
    digits = 1 if 0.0005 <= abs(share) < 0.0095 else 0
    return f"{_sign(round(100 * share, digits), signed)}{abs(100 * share):,.{digits}f}%"


def change(ratio: float | None) -> str:
    """Return a ratio as a change: 0.8 is "−20%"."""
    return percent(None if ratio is None else ratio - 1, signed=True)


def span(ratio: Bounds) -> str:
    """Return a ratio's interval as changes, such as "−25% to −10%"."""
    if ratio.low is None:
        return "no interval"
    return f"{change(ratio.low)} to {change(ratio.high)}"


def points(difference: float | None) -> str:
    """Return a difference of two shares in percentage points, with its sign and no unit."""
    return percent(difference, signed=True).rstrip("%")


def duration(seconds: float) -> str:
    """Return a length of time in seconds, minutes or hours."""
    if seconds >= 3600:
        value, unit = seconds / 3600, "h"
    elif seconds >= 100:
        value, unit = seconds / 60, "min"
    else:
        value, unit = seconds, "s"
    digits = 1 if value < 10 else 0
    return f"{value:.{digits}f} {unit}"


def printable(text: str) -> str:
    """Return the text with a replacement mark for each character that a page or an SVG cannot hold."""
    return _UNPRINTABLE.sub("�", text)


def _dollar_digits(size: float) -> int:
    if size >= 1000:
        return 0
    if size >= 1 or size == 0:
        return 2
    if size >= 0.02:
        return 3
    return 4


def _sign(value: float, signed: bool) -> str:
    if value < 0:
        return "−"
    if signed and value > 0:
        return "+"
    return ""
