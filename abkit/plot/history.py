"""A plot of shares of a bill."""

from collections.abc import Sequence
from datetime import date

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from abkit.display import percent, to_the_cent
from abkit.plot import canvas


def shares(table: pd.DataFrame, column: str = "share", *, ax: Axes | None = None) -> Axes:
    """Draw one bar for each row, with its share and its dollars beside it.

    Args:
        table: Any table of `abkit.History`. Its first column, or a named index, names the rows.
        column: The column of shares to draw. For `history.levers` it is "at_most".
        ax: The Axes to draw in. By default there is a new figure.

    Returns:
        The Axes.

    Example:
        ax = abkit.plot.shares(abkit.History().parts)
    """
    canvas.require(table, [column], "history.parts")
    if table.empty:
        return canvas.nothing(ax, "There is no row to draw.")
    values = canvas.numbers(table, column).fillna(0).reset_index(drop=True)
    ax = canvas.axes(ax, 0.4 + 0.31 * len(table))
    bars = {"errorbar": None, "saturation": 1, "width": 0.65, "color": canvas.BASELINE}
    sns.barplot(x=values, y=values.index, orient="y", ax=ax, **bars)
    labels = [percent(value) for value in values]
    if column == "share" and "usd" in table:
        labels = [f"{share} · {to_the_cent(usd)}" for share, usd in zip(labels, table["usd"], strict=True)]
    ax.bar_label(ax.containers[-1], labels, padding=4, parse_math=False)  # type: ignore[arg-type]
    canvas.label_rows(ax, list(canvas.row_names(table)))
    ax.set(xlim=(0, 1.55 * values.max() or 1), xticks=[])
    ax.set_xlabel("At most, as a share of the bill" if column == "at_most" else "Share of the bill", loc="left")
    ax.spines["bottom"].set_visible(False)
    return ax


def mark_change(ax: Axes, mondays: Sequence[date], day: date) -> Axes:
    """Draw a line above the week of a change, in a plot of weeks. That week is mixed, so it is grey."""
    ages = [(day - monday).days for monday in mondays]
    for bar, age in zip(ax.patches, ages, strict=True):
        bar.set_facecolor(canvas.BASELINE if age >= 7 else canvas.NEUTRAL if age >= 0 else canvas.TREATMENT)
    above = sum(age >= 7 for age in ages) - 0.5
    ax.axhline(above, color=canvas.ink(ax), linestyle="--", linewidth=1, clip_on=False)
    ax.text(1.01, above, f"Changed\n{day}", transform=ax.get_yaxis_transform(), va="center", size="small")
    return ax
