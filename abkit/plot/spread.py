"""Plots of how runs and pairs are spread."""

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullFormatter

from abkit.analysis.tables.metrics import metric_of
from abkit.plot import canvas

MOST_DOTS = 300  # for one arm; the box is always drawn from all its runs
_LOG_RANGE = 30  # values that span more than this ratio get a log scale


def distributions(table: pd.DataFrame, column: str = "cost_usd", *, ax: Axes | None = None) -> Axes:
    """Draw a mark for each run, over a box from quartile to quartile and a line at the median, for each arm.

    Args:
        table: `found.runs`, `results.runs`, or any table with `cond` and the column. A run whose `ok` is false is a ×.
        column: The column to draw. Missing values are left out, and so are costs of 0 and estimated ones.
        ax: The Axes to draw in. By default there is a new figure.

    Returns:
        The Axes.

    Example:
        >>> ax = abkit.plot.distributions(abkit.Results("data/example").runs, "turns")
    """
    canvas.require(table, ["cond", column], "results.runs")
    runs = _measured(table, column)
    if runs.empty:
        return canvas.nothing(ax, f"No run has a value of {column}.")
    colours, metric, values = canvas.arm_colours(runs), metric_of(column), canvas.numbers(runs, column)
    failed = runs["ok"].eq(0).fillna(False).astype(bool) if "ok" in runs else pd.Series(False, runs.index)
    ax = canvas.axes(ax, 0.7 + (0.6 if len(colours) < 5 else 0.36) * len(colours))
    jitter = pd.Series(np.random.default_rng(0).uniform(-0.28, 0.28, len(runs)), runs.index)
    for row, (arm, colour) in enumerate(colours.items()):
        own = values[runs["cond"] == arm]
        q1, median, q3 = own.quantile([0.25, 0.5, 0.75])
        ax.barh(row, q3 - q1, 0.7, left=q1, color=colour, alpha=0.16)
        ax.vlines(median, row - 0.35, row + 0.35, color=canvas.ink(ax), linewidth=2, zorder=3)
        shown = own.sample(min(len(own), MOST_DOTS), random_state=0).index
        passes, failures = shown[~failed[shown]], shown[failed[shown]]
        ax.plot(values[passes], row + jitter[passes], "o", color=colour, markersize=3.5, alpha=0.6, markeredgewidth=0)
        ax.plot(values[failures], row + jitter[failures], "x", color=colour, markersize=5)

    label = f"{metric.name} per run"
    if values.min() > 0 and values.max() > _LOG_RANGE * values.min():
        ax.set_xscale("log")
        ax.xaxis.set_minor_formatter(NullFormatter())
        label += " (log scale)"
    else:
        ax.set_xlim(left=min(values.min(), 0))
        ax.xaxis.set_major_locator(MaxNLocator(4))
    canvas.format_ticks(ax.xaxis, metric.show)
    canvas.label_rows(ax, list(colours))
    ax.set_xlabel(f"{label}; × marks a failure" if failed.any() else label, parse_math=False)
    return ax


def _measured(table: pd.DataFrame, column: str) -> pd.DataFrame:
    runs = table[table[column].notna()].reset_index(drop=True)
    if column != "cost_usd":
        return runs
    is_estimate = runs.reindex(columns=["cost_estimated"])["cost_estimated"].eq(1).fillna(False).astype(bool)
    return runs[(runs[column] > 0) & ~is_estimate]


def differences(table: pd.DataFrame, ax: Axes | None = None, *, unit: str = "cost_usd") -> Axes:
    """Draw a histogram of the treatment less the baseline, over the pairs in which both runs succeeded.

    Args:
        table: `found.by_pair`, or any table with `difference`. Drop its `_ok` columns to count failed runs too.
        ax: The Axes to draw in. By default there is a new figure.
        unit: For a table of your own, the column of the runs that its differences are of. It only names the axis.

    Returns:
        The Axes. Each bar has the colour of the arm that was lower. The outermost 2% of pairs are in the end bars.

    Example:
        >>> ax = abkit.plot.differences(abkit.Results("data/example").compare().by_pair)
    """
    canvas.require(table, ["difference"], "found.by_pair")
    values = successful_differences(table)
    if values.empty:
        return canvas.nothing(ax, "In no pair are both runs known to have succeeded.")
    ax, metric = canvas.axes(ax, 2.2), metric_of(unit)
    reach = float(values.abs().quantile(0.98)) or float(values.abs().max()) or 1.0
    # No bar straddles zero.
    shown = values[values != 0].clip(-reach, reach)
    sns.histplot(x=shown, bins=20, binrange=(-reach, reach), edgecolor=ax.get_facecolor(), ax=ax)
    for bar in ax.containers[-1] if ax.containers else ():
        bar.set_facecolor(canvas.TREATMENT if bar.get_center()[0] < 0 else canvas.BASELINE)
    ax.axvline(0, color=canvas.ink(ax), linewidth=1)
    baseline, treatment = (canvas.arm_name(table, role) for role in ("baseline", "treatment"))
    ax.set_title(f"← {treatment} lower", loc="left", color=canvas.TREATMENT, fontsize="medium", parse_math=False)
    ax.set_title(f"{baseline} lower →", loc="right", color=canvas.BASELINE, fontsize="medium", parse_math=False)
    ax.xaxis.set_major_locator(MaxNLocator(4, symmetric=True))
    ax.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    canvas.format_ticks(ax.xaxis, metric.show)
    ax.set(xlim=(-1.1 * reach, 1.1 * reach), ylabel="Pairs")
    ax.set_xlabel(f"{metric.name}: {treatment} minus {baseline}", parse_math=False)
    return ax


def successful_differences(table: pd.DataFrame) -> pd.Series:
    """Return the known differences of the pairs in which both runs succeeded."""
    both_passed = table.filter(regex="_ok$").fillna(False).all(axis=1)
    return table.loc[both_passed, "difference"].dropna().astype(float)
