"""The forest plot: ratios and their intervals against no change."""

import math
import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.text import Text
from matplotlib.ticker import Locator, NullLocator
from matplotlib.transforms import Bbox, offset_copy

from abkit.analysis.tables import COST, INTERVAL, ONE_RUN, metric_of
from abkit.display import change, in_sentence, percent, printable
from abkit.plot import canvas
from abkit.stats.verdict_rule import LEAVE_OFF

_LINE_HEIGHT = 1.3  # times the font's size; the y axis counts lines of text
_LETTER_WIDTH = 0.56  # times the font's size
_LEAST_SCALE = 0.8  # of the font, below which each row gets one line in place of several
_MOST_STACKED = 30  # rows; a new figure with more gives each one line
_GAP_POINTS = 5
_MARGIN_INCHES = 0.6
_TICK_INCHES = 0.55
_NOTE_WIDTH = 72  # characters
_WIDEST = 5  # an interval is cut where it passes this ratio or its inverse, unless an estimate does
_TICKS = (0.5, 2, 0.8, 1.25, 0.1, 0.25, 4, 10, 3, 1.5, 0.9, 1.1, 0.7, 0.6, 0.95, 1.05, 0.98, 1.02)  # the roundest first
_COUNTS = ["baseline_successes", "baseline_runs", "treatment_successes", "treatment_runs"]
_VERDICT_TINTS = {"keep": "#1a9e55", "restrict": canvas.TREATMENT, "unknown": canvas.NEUTRAL}


@dataclass(frozen=True)
class _Row:
    """The words of one row."""

    label: str
    value: str
    notes: list[str]
    brief: str  # the value, with the one note that must be read even where there is no room for notes
    tint: str | None

    def __str__(self) -> str:
        return ". ".join([f"{self.label}: {self.value or 'no ratio'}", *self.notes])


def forest(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw each row's ratio as a dot, and its interval as a line, on a log scale around no change.

    Args:
        table: `found.by_task`, `found.overall`, `results.ranking()`, or any table with `estimate`, `low` and
            `high` as ratios. Its first column, or a named index, names the rows, which are drawn in its order. Columns
            such as `share`, `verdict` and `caveats` add words to each row: drop them for a barer plot.
        ax: The Axes to draw in. By default there is a new figure, as tall as the rows need. With over 30 rows,
            or with less room, even after a resize, each row takes one line and its notes are left out.

    Returns:
        The Axes. The rows' names are its y tick labels.

    Example:
        >>> ax = abkit.plot.forest(abkit.Results("data/example").compare().by_task)
    """
    canvas.require(table, INTERVAL, "found.by_task")
    if table.empty:
        return canvas.nothing(ax, "There is no row to draw.")
    rows = _rows(table)
    is_long = ax is None and len(rows) > _MOST_STACKED
    notes = [[] if is_long else _wrapped(row.notes) for row in rows]
    heights = np.array([2.2 + 0.85 * len(lines) for lines in notes])
    lines = len(rows) if is_long else heights.sum()
    ax = canvas.axes(ax, lines * _LINE_HEIGHT * rcParams["font.size"] / 72 + _MARGIN_INCHES)
    _set_scale(ax, table)
    ax.set_xlabel(_axis_title(table), parse_math=False)
    place = _Layout(ax, table, rows, notes, heights)
    ax.set_axes_locator(place)  # type: ignore[arg-type]
    place(ax, None)
    return ax


def single_runs(groups: dict[str, pd.DataFrame]) -> Axes:
    """Draw a row of dots for each group of tasks that were run once. A dot's area is its task's `weight`."""
    table = pd.concat(groups.values())
    ax = canvas.axes(None, 0.95 * len(groups) + _MARGIN_INCHES)
    random, colour = np.random.default_rng(0), canvas.palette()[1]
    for level, (name, tasks) in enumerate(groups.items()):
        heights = level + 0.62 + random.uniform(-0.24, 0.24, len(tasks))
        areas = 6 + 110 * tasks["weight"] / table["weight"].max()
        ax.scatter(tasks["estimate"], heights, areas, color=colour, alpha=0.55, linewidths=0)
        ax.vlines(1, level + 0.28, level + 0.96, color=canvas.ink(ax), linewidth=1)
        ax.text(0, level + 0.15, name, transform=ax.get_yaxis_transform(), va="center", parse_math=False)
    _set_scale(ax, table)
    ax.set(ylim=(len(groups), 0), yticks=[])
    ax.spines["left"].set_visible(False)
    ax.set_xlabel(_axis_title(table), parse_math=False)
    return ax


class _Layout:
    """A forest's rows, which are laid out anew for the room that they have whenever the figure is drawn.

    With room, a row's words lie above its interval, which then has a phone's whole width. Without, they lie beside it,
    and the Axes give up that width. matplotlib calls this to ask where the Axes go.
    """

    def __init__(self, ax: Axes, table: pd.DataFrame, rows: list[_Row], notes: list[list[str]], heights: Any) -> None:
        self._rows, self._heights, self._font = rows, heights, rcParams["font.size"]
        self._laid_out: tuple[bool, float] | None = None
        tops = heights.cumsum() - heights
        self._name_levels, self._own_levels = tops + 0.6, tops + heights - 0.6
        across = ax.get_yaxis_transform()
        self._beside = offset_copy(across, ax.figure, x=_GAP_POINTS, units="points")  # type: ignore[arg-type]
        placed: dict[str, Any] = {"transform": across, "parse_math": False, "in_layout": False, "va": "center"}

        self._values = [ax.text(1, level, "", color=canvas.ink(ax), **placed) for level in self._name_levels]
        self._notes = [
            ax.text(0, top + 1.5 + 0.85 * index, line, color=canvas.ink(ax, canvas.NEUTRAL), **placed)
            for lines, top in zip(notes, tops, strict=True)
            for index, line in enumerate(lines)
        ]
        self._rules = ax.hlines(tops[1:], 0, 1, transform=across, color=canvas.NEUTRAL, alpha=0.25, linewidth=0.8)
        self._ratios, colour = table[INTERVAL].astype(float), canvas.palette()[1]
        self._no_change = ax.vlines([], [], [], color=canvas.ink(ax), linewidth=1)
        self._intervals = ax.hlines([], [], [], color=colour, linewidth=4, alpha=0.55)
        (self._dots,) = ax.plot(self._ratios["estimate"], self._own_levels, "o", color=colour, markersize=6.5)

        # Each name ends before its value begins.
        names = [canvas.short(row.label, 56 - len(row.value)) for row in rows]
        pairs = [len(name) + len(row.value) + 2 for name, row in zip(names, rows, strict=True)]
        longest_line = max(*pairs, *(0.8 * len(note.get_text()) for note in self._notes), 1)
        self._letters = longest_line, max(map(len, names)) + max(len(row.brief) for row in rows) + 1
        self.get_subplotspec = ax.get_subplotspec  # `tight_layout` asks for it
        ax.set_yticks(self._name_levels, names, parse_math=False)
        ax.set_ylim(heights.sum(), 0)
        ax.tick_params(axis="y", length=0)
        ax.spines["left"].set_visible(False)
        ax.grid(False, axis="y")
        for name, row in zip(ax.get_yticklabels(), rows, strict=True):
            name.set(color=canvas.ink(ax, row.tint), fontweight="bold" if row.tint else "normal")

    def __call__(self, ax: Axes, renderer: RendererBase | None) -> Bbox:
        box = ax.get_position(original=True)
        points = 72 / ax.figure.dpi  # in a pixel
        width, height = np.multiply(box.size, ax.figure.bbox.size) * points
        line, (stacked_letters, beside_letters) = height / self._heights.sum(), self._letters
        stacked = min(1.05 * line / _LINE_HEIGHT, width / (_LETTER_WIDTH * stacked_letters))
        beside = min(0.95 * line * self._heights.min(), 0.7 * width / (_LETTER_WIDTH * beside_letters))
        is_stacked = bool(stacked >= min(_LEAST_SCALE * self._font, beside))
        size = float(min(stacked if is_stacked else beside, self._font))
        if (is_stacked, size) != self._laid_out:  # else the user's own changes to the text would be undone
            self._laid_out = is_stacked, size
            self._lay_out(ax, is_stacked, size)
        if is_stacked:
            return box

        def room_for(texts: list[Text]) -> float:
            widest = max(text.get_window_extent(renderer).width for text in texts)
            return min((widest * points + _GAP_POINTS) / width, 0.42) * box.width

        return Bbox.from_extents(
            box.x0 + room_for(ax.get_yticklabels()), box.y0, box.x1 - room_for(self._values), box.y1
        )

    def _lay_out(self, ax: Axes, is_stacked: bool, size: float) -> None:
        ax.tick_params(axis="y", pad=0 if is_stacked else _GAP_POINTS)
        for name, value, row in zip(ax.get_yticklabels(), self._values, self._rows, strict=False):
            name.set(ha="left" if is_stacked else "right", fontsize=size)
            value.set(text=row.value if is_stacked else row.brief, ha="right" if is_stacked else "left")
            value.set(fontsize=0.95 * size, transform=ax.get_yaxis_transform() if is_stacked else self._beside)
        for note in self._notes:
            note.set(visible=is_stacked, fontsize=0.85 * size)
        self._rules.set_visible(is_stacked)

        levels, ratios = self._own_levels if is_stacked else self._name_levels, self._ratios
        spans = [(level - 0.5, level + 0.6) for level in levels] if is_stacked else [ax.get_ylim()]
        self._no_change.set_segments([[(1, top), (1, bottom)] for top, bottom in spans])
        rows = zip(ratios[["low", "high"]].to_numpy(), levels, strict=True)
        self._intervals.set_segments([[(low, level), (high, level)] for (low, high), level in rows])
        self._dots.set_ydata(levels)


class _RoundChanges(Locator):
    """Ticks at no change, and at as many round changes as the axis has room for."""

    def __call__(self) -> list[float]:
        axis: Any = self.axis
        low, high = sorted(np.log(axis.get_view_interval()))
        gap = (high - low) * _TICK_INCHES * axis.figure.dpi / axis.axes.bbox.width
        ticks = [1.0]
        for tick in _TICKS:
            is_inside = low + gap / 5 < math.log(tick) < high - gap / 5
            if is_inside and all(abs(math.log(tick / other)) > gap for other in ticks):
                ticks.append(tick)
        return sorted(ticks)


def _axis_title(table: pd.DataFrame) -> str:
    """Return what is compared with what, as far as the table says."""
    columns = table["metric"].unique() if "metric" in table else []
    is_other_metric = len(columns) == 1 and columns[0] != COST.column
    title = f"Change in {in_sentence(metric_of(columns[0]).name)}" if is_other_metric else "Change"
    if "treatment_arm" in table:
        title += f" with {canvas.arm_name(table, 'treatment')},"
    return f"{title} against {canvas.arm_name(table, 'baseline')}"


def describe(table: pd.DataFrame) -> str:
    """Return all the words and numbers of a table's forest, as its alt text."""
    return "; ".join(map(str, _rows(table)))


def _rows(table: pd.DataFrame) -> list[_Row]:
    """Return what the plot says of each row."""
    names = canvas.row_names(table)
    if "note" in table and (table["note"] == ONE_RUN).mean() > 0.5:  # then it is the design, and no news of any row
        table = table.assign(note=table["note"].mask(table["note"] == ONE_RUN))
    return [_words(name, row.dropna()) for name, (_, row) in zip(names, table.astype(object).iterrows(), strict=True)]


def _words(name: object, row: pd.Series) -> _Row:
    """Return the words for a row, which has only its known values."""
    label, tint, notes = canvas.short(name, 60), None, []
    if row.get("verdict") in _VERDICT_TINTS:
        label, tint = f"{canvas.short(name, 22)}: {_advice(row)}", _VERDICT_TINTS[row["verdict"]]
    if row.get("scope"):
        notes.append(f"only on {canvas.short(row['scope'], 2 * _NOTE_WIDTH)}")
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
    chief_note = row.get("note") if tint else row.get("caveats") or row.get("note")  # a verdict speaks for itself
    brief = ", ".join(filter(None, [value, chief_note and canvas.short(chief_note, 30)]))
    return _Row(label, value, [printable(note) for note in notes], brief, tint)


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
    ax.set_xscale("log")
    ax.xaxis.set_major_locator(_RoundChanges())
    ax.xaxis.set_minor_locator(NullLocator())
    canvas.format_ticks(ax.xaxis, change)
    ax.set(xlim=(math.exp(low), math.exp(high)))
