"""Write numbers and lists the same way everywhere."""

import math
from collections.abc import Sequence

from abkit.stats.estimate import Interval


def count(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"


def listing(names: Sequence[str], most: int = 6) -> str:
    shown = [*names[: most - 1], f"{len(names) - most + 1} more"] if len(names) > most else list(names)
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def dollars(amount: float | None, signed: bool = False) -> str:
    if amount is None or not math.isfinite(amount):
        return "n/a"
    digits = next(n for least, n in ((1000, 0), (1, 2), (0.02, 3), (0, 4)) if abs(amount) >= least) if amount else 2
    return f"{_sign(round(amount, digits), signed)}${abs(amount):,.{digits}f}"


def percent(share: float | None, signed: bool = False) -> str:
    if share is None or not math.isfinite(share):
        return "n/a"
    digits = 1 if 0.0005 <= abs(share) < 0.0095 else 0
    return f"{_sign(round(100 * share, digits), signed)}{abs(100 * share):,.{digits}f}%"


def change(ratio: float | None) -> str:
    return percent(None if ratio is None else ratio - 1, signed=True)


def span(ratio: Interval) -> str:
    return "no interval" if ratio.low is None else f"{change(ratio.low)} to {change(ratio.high)}"


def points(difference: float | None) -> str:
    return percent(difference, signed=True).rstrip("%")


def duration(seconds: float) -> str:
    unit, size = ("h", 3600) if seconds >= 3600 else ("min", 60) if seconds >= 100 else ("s", 1)
    return f"{seconds / size:.{1 if seconds / size < 10 else 0}f} {unit}"


def _sign(value: float, signed: bool) -> str:
    return "−" if value < 0 else "+" if signed and value > 0 else ""
