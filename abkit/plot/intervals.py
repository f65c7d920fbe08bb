"""The forest plot: ratios and their intervals against no change."""

import math
import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from abkit.display import change, percent, printable
from abkit.plot import canvas
from abkit.stats.verdict_rule import LEAVE_OFF

_LINE_POINTS = 1.3 * canvas.FONT_SIZE  # the y axis counts lines of text
_MARGIN_INCHES = 0.6
_NOTE_WIDTH = 72  # characters
_WIDEST = 5  # an interval is cut where it passes this ratio or its inverse, unless an estimate does
_TICKS = (0.5, 2, 0.8, 1.25, 0.1, 0.25, 4, 10, 1.5, 0.9, 1.1, 0.7, 0.6, 0.95, 1.05, 0.98, 1.02)  # the roundest first
_COUNTS = ["baseline_successes", "baseline_runs", "treatment_successes", "treatment_runs"]
_VERDICT_COLOURS = {"keep": "#14713d", "restrict": "#9a3c00", "unknown": "#454f5b"}


@dataclass(frozen=True)
class Row:
    """The words of one row."""

    label: str
    value: str
    notes: list[str]
    colour: str = canvas.INK

    def __str__(self) -> str:
        return ". ".join([f"{self.label}: {self.value or 'no ratio'}", *self.notes])


def forest(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw each row's ratio as a dot, and its interval as a line, on a log scale around no change.

    Args:
        table: `found.by_task`, `found.overall`, `results.ranking()`, or any table with `estimate`, `low` and
            `high` as ratios. Its first column, or a named index, names the rows, which are drawn in its order. Columns
            such as `share`, `verdict` and `caveats` add words to each row: drop them for a barer plot.
        ax: The Axes to draw in. By default there is a new figure, as tall as the rows need.

    Returns:
        The Axes. The rows' names are its y tick labels.

    Example:
        >>> ax = abkit.plot.forest(abkit.Results("data/example").compare().by_task)
    """
    canvas.require(table, ["estimate", "low", "high"], "found.by_task")
    if table.empty:
        return canvas.nothing(ax, "There is no row to draw.")
    rows = words_of(table)
    notes = [_wrapped(row.notes) for row in rows]
    heights = np.array([2.2 + 0.85 * len(lines) for lines in notes])
    tops = heights.cumsum() - heights
    is_ours = ax is None
    ax = canvas.axes(ax, heights.sum() * _LINE_POINTS / 72 + _MARGIN_INCHES)
    room = ax.bbox.height / ax.figure.dpi * 72 / (heights.sum() * _LINE_POINTS)
    size = canvas.FONT_SIZE if is_ours else canvas.FONT_SIZE * min(room, 1)

    _set_scale(ax, table)
    _draw_intervals(ax, table, levels=tops + heights - 0.6)
    for row, lines, top in zip(rows, notes, tops, strict=True):
        placed: dict[str, Any] = {"transform": ax.get_yaxis_transform(), "parse_math": False, "in_layout": False}
        ax.text(1, top + 0.6, row.value, ha="right", va="center", fontsize=0.95 * size, **placed)
        for index, line in enumerate(lines):
            ax.text(0, top + 1.5 + 0.85 * index, line, va="center", fontsize=0.85 * size, color=canvas.SOFT, **placed)
    ax.hlines(tops[1:], 0, 1, transform=ax.get_yaxis_transform(), color="#e4e8ec", linewidth=0.8)
    _label_rows(ax, rows, tops + 0.6, size)
    ax.set_ylim(heights.sum(), 0)
    return ax


def words_of(table: pd.DataFrame) -> list[Row]:
    """Return what the plot says of each row."""
    names = canvas.row_names(table)
    return [_words(name, row.dropna()) for name, (_, row) in zip(names, table.astype(object).iterrows(), strict=True)]


def _words(name: object, row: pd.Series) -> Row:
    """Return the words for a row, which has only its known values."""
    label, colour, notes = canvas.short(name, 60), canvas.INK, []
    if row.get("verdict") in _VERDICT_COLOURS:
        label, colour = f"{canvas.short(name, 22)}: {_advice(row)}", _VERDICT_COLOURS[row["verdict"]]
    if row.get("scope"):
        notes.append(f"only on {canvas.short(row['scope'], 2 * _NOTE_WIDTH)}")
    if "most_saved" in row:
        notes.append(f"saves at most {percent(row['most_saved'])} overall" if row["most_saved"] else "saves nothing")
    if "new_low" in row and "new_high" in row:
        notes.append(f"new tasks {change(row['new_low'])} to {change(row['new_high'])}")
    if row.get("share"):
        notes.append(f"{percent(row['share'])} of the baseline's total")
    if all(column in row for column in _COUNTS):
        notes.append("passed {:.0f}/{:.0f} → {:.0f}/{:.0f}".format(*row[_COUNTS]))
    if row.get("note"):
        notes.append(f"no interval: {row['note']}")
    if row.get("caveats"):
        notes += str(row["caveats"]).split("; ")
    value = change(row["estimate"]) if "estimate" in row else ""
    if "low" in row and "high" in row:
        value += f" ({change(row['low'])} to {change(row['high'])})"
    return Row(label, value, [printable(note) for note in notes], colour)


def _advice(row: pd.Series) -> str:
    if row.get("reason") in LEAVE_OFF:
        return "leave it off"
    return "we don't know" if row["verdict"] == "unknown" else row["verdict"]


def _wrapped(notes: list[str]) -> list[str]:
    """Return the notes as lines. A note is broken only if it is longer than a line."""
    lines: list[str] = []
    for note in notes:
        if lines and len(f"{lines[-1]} · {note}") <= _NOTE_WIDTH:
            lines[-1] += f" · {note}"
        else:
            lines += textwrap.wrap(note, _NOTE_WIDTH)
    return lines


def _set_scale(ax: Axes, table: pd.DataFrame) -> None:
    bounds = table[["low", "high"]].astype(float).clip(1 / _WIDEST, _WIDEST).to_numpy().ravel()
    logs = np.log([0.95, 1.05, *table["estimate"].astype(float), *bounds])
    pad = 0.06 * (np.nanmax(logs) - np.nanmin(logs))
    low, high = np.nanmin(logs) - pad, np.nanmax(logs) + pad
    ticks = [1.0]
    for tick in _TICKS:
        is_clear = all(abs(math.log(tick / other)) > 0.14 * (high - low) for other in ticks)
        if low + pad / 2 < math.log(tick) < high - pad / 2 and is_clear:
            ticks.append(tick)
    ax.set_xscale("log")
    ax.set_xticks(sorted(ticks))
    ax.xaxis.set_minor_locator(NullLocator())
    canvas.format_ticks(ax.xaxis, change)
    ax.set(xlim=(math.exp(low), math.exp(high)), xlabel="Change from the baseline")


def _draw_intervals(ax: Axes, table: pd.DataFrame, levels: Any) -> None:
    values = table.reindex(columns=["estimate", "low", "high", "new_low", "new_high"]).astype(float)
    ax.vlines(np.ones(len(levels)), levels - 0.5, levels + 0.6, color=canvas.INK, linewidth=1)
    ax.hlines(levels, values["new_low"], values["new_high"], color=canvas.TREATMENT, linewidth=1, alpha=0.6)
    ax.hlines(levels, values["low"], values["high"], color=canvas.TREATMENT, linewidth=4, alpha=0.55)
    ax.plot(values["estimate"], levels, "o", color=canvas.TREATMENT, markersize=6.5)


def _label_rows(ax: Axes, rows: list[Row], levels: Any, size: float) -> None:
    """Put the names inside the plot, above their lines, which leaves a phone's whole width to the intervals."""
    # Each name ends before its value begins.
    labels = [canvas.short(row.label, 56 - len(row.value)) for row in rows]
    ax.set_yticks(levels, labels, ha="left", fontsize=size, parse_math=False)
    ax.tick_params(axis="y", length=0, pad=0)
    ax.spines["left"].set_visible(False)
    for label, row in zip(ax.get_yticklabels(), rows, strict=True):
        label.set_color(row.colour)
        if row.colour != canvas.INK:
            label.set_fontweight("bold")
