"""Plots of totals: one bar for each arm, and the steps from one arm's cost to the other's."""

from collections.abc import Callable

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from abkit.analysis.tables.metrics import metric_of
from abkit.display import dollars, percent
from abkit.plot import canvas

_COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "cost_per_success": ("Cost per successful task", dollars),
    "success_rate": ("Runs that succeed, with every task weighing the same", percent),
    "spend_usd": ("Spend", dollars),
}


def bars(table: pd.DataFrame, column: str = "cost_per_success", *, ax: Axes | None = None) -> Axes:
    """Draw one bar for each arm, with its value beside it.

    Args:
        table: `found.by_arm`, or any table with one row for each `cond`.
        column: The column to draw, such as "cost_per_success", "success_rate" or "spend_usd".
        ax: The Axes to draw in. By default there is a new figure.

    Returns:
        The Axes.

    Example:
        >>> ax = abkit.plot.bars(abkit.Results("data/example").compare().by_arm, "success_rate")
    """
    canvas.require(table, ["cond", column], "found.by_arm")
    values = canvas.numbers(table, column).reset_index(drop=True)
    if values.isna().all():
        return canvas.nothing(ax, f"No arm has a {column}.")
    name, show = _COLUMNS.get(column, (column, metric_of(column).show))
    ax, colours = canvas.axes(ax, 0.6 + 0.3 * len(table)), canvas.arm_colours(table)
    sns.barplot(x=values.fillna(0), y=values.index, orient="y", errorbar=None, saturation=1, width=0.65, ax=ax)
    for bar, arm in zip(ax.patches[-len(values) :], table["cond"], strict=True):
        bar.set_facecolor(colours[arm])
    for row, value in enumerate(values):
        _write_beside(ax, show(value), value if value > 0 else 0, row)
    canvas.label_rows(ax, list(table["cond"]))
    low, high = min(values.min(), 0), max(values.max(), 0)
    ax.set_xticks([tick for tick in MaxNLocator(4).tick_values(low, high or 1) if low <= tick <= 1.05 * high])
    ax.set_xlim(low, high + 0.22 * (high - low or 1))
    canvas.format_ticks(ax.xaxis, show)
    ax.set_xlabel(name, parse_math=False, loc="right")
    return ax


def waterfall(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw the steps from the baseline's cost per success to the treatment's, one for each part.

    Args:
        table: `found.cost_split`, or any table with the columns `part`, `baseline` and `treatment` in dollars.
        ax: The Axes to draw in. By default there is a new figure.

    Returns:
        The Axes. The first and last bars are the sums of the rows given, so only the whole table gives the totals.

    Example:
        >>> ax = abkit.plot.waterfall(abkit.Results("data/example").compare().cost_split)
    """
    canvas.require(table, ["part", "baseline", "treatment"], "found.cost_split")
    if table.empty:
        return canvas.nothing(ax, "No pair has both its transcripts.")
    before, after = table["baseline"].sum(), table["treatment"].sum()
    steps = (table["treatment"] - table["baseline"]).to_numpy(float)
    ends = before + steps.cumsum()
    ax, last = canvas.axes(ax, 0.6 + 0.3 * (len(table) + 2)), len(table) + 1
    ax.barh([0, last], [before, after], 0.65, color=[canvas.BASELINE, canvas.TREATMENT])
    ax.barh(range(1, last), steps, 0.65, left=ends - steps, color=canvas.NEUTRAL, edgecolor=canvas.NEUTRAL)
    _write_beside(ax, dollars(before), before, 0)
    for row, (step, end) in enumerate(zip(steps, ends, strict=True), 1):
        _write_beside(ax, dollars(step, signed=True), max(end, end - step), row)
    _write_beside(ax, dollars(after), after, last)
    baseline, treatment = (f"Total, {canvas.arm_name(table, role)}" for role in ("baseline", "treatment"))
    canvas.label_rows(ax, [baseline, *table["part"], treatment])
    ax.set(xlim=(0, 1.35 * max(before, *ends) or 1), xlabel="Dollars")
    ax.xaxis.set_major_locator(MaxNLocator(3))
    canvas.format_ticks(ax.xaxis, dollars)
    return ax


def _write_beside(ax: Axes, text: str, x: float, row: int) -> None:
    ax.annotate(text, (x, row), xytext=(4, 0), textcoords="offset points", va="center", parse_math=False)
