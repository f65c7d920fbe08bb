"""Name the measures of a run, and write their values."""

import math
from dataclasses import dataclass

from abkit.display import dollars, duration


@dataclass(frozen=True)
class Metric:
    """A column of numbers in a table of runs."""

    column: str
    name: str

    def show(self, value: float | None) -> str:
        """Return a value with its unit, or "n/a"."""
        if value is None or not math.isfinite(value):
            return "n/a"
        if self.column.endswith("_usd"):
            return dollars(value)
        sign = "−" if value < 0 else ""
        if self.column == "duration_ms":
            return sign + duration(abs(value) / 1000)
        needs_decimal = abs(value) < 100 and value % 1 != 0
        return f"{sign}{abs(value):,.{1 if needs_decimal else 0}f}"


COST = Metric("cost_usd", "Cost")
EFFORT = [
    Metric("turns", "Turns"),
    Metric("tools", "Tool calls"),
    Metric("reruns", "Re-runs"),
    Metric("input", "Input tokens"),
    Metric("output", "Output tokens"),
    Metric("cache_read", "Cache-read tokens"),
    Metric("cache_create", "Cache-write tokens"),
    Metric("duration_ms", "Duration"),
]


def metric_of(column: str) -> Metric:
    """Return the metric in a column. One that abkit does not know goes by the column's name."""
    return next((metric for metric in (COST, *EFFORT) if metric.column == column), Metric(column, column))
