"""Every plot but the forest: bars, the spread of runs and pairs, and lines."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullFormatter
from numpy.typing import ArrayLike

from abkit.analysis.evidence import measured
from abkit.analysis.tables import along_conversations, metric_of
from abkit.display import dollars, percent, to_the_cent
from abkit.plot import canvas

_MOST_DOTS = 300  # for one arm; the box is always drawn from all its runs
_LOG_RANGE = 30  # values that span more than this ratio get a log scale
_FEW_RUNS = 4  # with more, each line is thin and faint
_FAINT: dict[str, Any] = {"linewidth": 0.8, "alpha": 0.35}
_LINE_NAMES = {"cumulative_usd": "Cost so far", "context": "Context, in tokens"}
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
    values = canvas.numbers(table, column)
    if values.isna().all():
        return canvas.nothing(ax, f"No arm has a {column}.")
    name, show = bar_measure(column)
    ax, colours = canvas.axes(ax, 0.6 + 0.3 * len(table)), table["cond"].map(canvas.arm_colours(table))
    _labelled_bars(ax, list(table["cond"]), values.fillna(0), [show(value) for value in values], list(colours))
    low, high = min(values.min(), 0), max(values.max(), 0)
    ax.set_xticks([tick for tick in MaxNLocator(4).tick_values(low, high or 1) if low <= tick <= 1.05 * high])
    ax.set_xlim(low, high + 0.22 * (high - low or 1))
    canvas.format_ticks(ax.xaxis, show)
    ax.set_xlabel(name, parse_math=False, loc="right")
    return ax


def bar_measure(column: str) -> tuple[str, Callable[[float], str]]:
    """Return the name of a column of `by_arm`, and the function that writes its values."""
    return _COLUMNS.get(column, (column, metric_of(column).show))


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
    values = canvas.numbers(table, column).fillna(0)
    labels = [percent(value) for value in values]
    if column == "share" and "usd" in table:
        labels = [f"{share} · {to_the_cent(usd)}" for share, usd in zip(labels, table["usd"], strict=True)]
    ax = canvas.axes(ax, 0.4 + 0.31 * len(table))
    _labelled_bars(ax, list(canvas.row_names(table)), values, labels, canvas.palette()[0])
    ax.set(xlim=(0, 1.55 * values.max() or 1), xticks=[])
    ax.set_xlabel("At most, as a share of the bill" if column == "at_most" else "Share of the bill", loc="left")
    ax.spines["bottom"].set_visible(False)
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
    first, last = (f"Total, {canvas.arm_name(table, role)}" for role in ("baseline", "treatment"))
    ax, (baseline, treatment) = canvas.axes(ax, 0.6 + 0.3 * (len(table) + 2)), canvas.palette()
    _labelled_bars(
        ax,
        names=[first, *table["part"], last],
        lengths=[before, *steps, after],
        labels=[dollars(before), *(dollars(step, signed=True) for step in steps), dollars(after)],
        colours=[baseline, *[canvas.NEUTRAL] * len(steps), treatment],
        starts=[0, *(ends - steps), 0],
    )
    ax.set(xlim=(0, 1.35 * max(before, *ends) or 1), xlabel="Dollars")
    ax.xaxis.set_major_locator(MaxNLocator(3))
    canvas.format_ticks(ax.xaxis, dollars)
    return ax


def _labelled_bars(
    ax: Axes, names: list[str], lengths: ArrayLike, labels: list[str], colours: str | list[str], starts: ArrayLike = 0
) -> None:
    """Draw a bar for each name, with its label on its right. Its edge shows a bar that is too short to see."""
    drawn = ax.barh(range(len(names)), lengths, 0.65, left=starts, color=colours, edgecolor=colours)
    for row, (bar, label) in enumerate(zip(drawn, labels, strict=True)):
        right = bar.get_x() + max(bar.get_width(), 0)
        ax.annotate(label, (right, row), xytext=(4, 0), textcoords="offset points", va="center", parse_math=False)
    canvas.label_rows(ax, names)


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
    runs = measured_runs(table, column)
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
        shown = own.sample(min(len(own), _MOST_DOTS), random_state=0).index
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


def measured_runs(table: pd.DataFrame, column: str) -> pd.DataFrame:
    """Return the runs that `distributions` draws. A user's table may not say which costs are estimates."""
    is_estimate = table.reindex(columns=["cost_estimated"])["cost_estimated"].astype(float)
    return measured(table.assign(cost_estimated=is_estimate), column).reset_index(drop=True)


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
    on_the_right, on_the_left = canvas.palette()
    for bar in ax.containers[-1] if ax.containers else ():
        bar.set_facecolor(on_the_left if bar.get_center()[0] < 0 else on_the_right)
    ax.axvline(0, color=canvas.ink(ax), linewidth=1)
    baseline, treatment = (canvas.arm_name(table, role) for role in ("baseline", "treatment"))
    ax.set_title(f"← {treatment} lower", loc="left", color=on_the_left, fontsize="medium", parse_math=False)
    ax.set_title(f"{baseline} lower →", loc="right", color=on_the_right, fontsize="medium", parse_math=False)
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


def by_turn(table: pd.DataFrame, column: str = "cumulative_usd", *, ax: Axes | None = None) -> Axes:
    """Draw one line for each run, turn by turn.

    Args:
        table: Rows of `results.requests`, such as those of one pair.
        column: The column to draw, such as "cumulative_usd", "cost_usd" or "context".
        ax: The Axes to draw in. By default there is a new figure.

    Returns:
        The Axes.

    Example:
        >>> ax = abkit.plot.by_turn(abkit.Results("data/example").requests.query("task == 'stuck-sync' and rep == 1"))
    """
    canvas.require(table, ["task", "rep", "cond", "turn", column], "results.requests")
    if table.empty:
        return canvas.nothing(ax, "These runs have no transcripts.")
    ax, colours = canvas.axes(ax, 2.8), canvas.arm_colours(table)
    runs = table.groupby(["task", "rep", "cond"])
    style = {"marker": "o"} if len(runs) <= _FEW_RUNS else _FAINT
    for (_, _, arm), run in runs:
        ax.plot(run["turn"], run[column], color=colours[arm], **style)
    _label_lines(ax, "Turn", column, {arm: Line2D([], [], color=colour) for arm, colour in colours.items()})
    return ax


def by_step(table: pd.DataFrame, column: str = "context", *, ax: Axes | None = None) -> Axes:
    """Draw each conversation prompt by prompt, with each arm's mean, and mark the runs that compacted.

    Args:
        table: Rows of `found.runs`, such as those of one conversation. Tasks that stand alone are left out.
        column: The column to draw, such as "context", which is a run's largest, or "cost_usd".
        ax: The Axes to draw in. By default there is a new figure.

    Returns:
        The Axes.

    Example:
        >>> ax = abkit.plot.by_step(abkit.Results("data/example").compare().runs, "cost_usd")
    """
    canvas.require(table, ["conversation", "step", "rep", "cond", column], "found.runs")
    steps = along_conversations(table.assign(**{column: canvas.numbers(table, column)}), column)
    if steps.empty:
        return canvas.nothing(ax, "No conversation of several prompts has this measure.")
    ax, colours = canvas.axes(ax, 3), canvas.arm_colours(steps)
    for (_, _, arm), one in steps.groupby(["conversation", "rep", "cond"]):
        ax.plot(one["prompt"], one[column], color=colours[arm], **_FAINT)
    keys = {}
    for arm, colour in colours.items():
        means = steps[steps["cond"] == arm].groupby("prompt")[column].mean()
        (keys[arm],) = ax.plot(means.index, means, color=colour, linewidth=2.5, marker="o")
    if "compactions" in steps and len(compacted := steps[steps["compactions"] > 0]):
        edges = compacted["cond"].map(colours)
        ax.scatter(compacted["prompt"], compacted[column], marker="v", facecolors="none", edgecolors=edges, zorder=3)
        keys["a run that compacted"] = Line2D([], [], color=canvas.ink(ax), marker="v", fillstyle="none", linestyle="")
    _label_lines(ax, "Prompt in its conversation", column, keys)
    return ax


def _label_lines(ax: Axes, counted: str, column: str, keys: dict[str, Line2D]) -> None:
    """Give a plot of a column against a count its legend and its axes."""
    legend = ax.legend(keys.values(), ["name"] * len(keys))
    for text, name in zip(legend.get_texts(), keys, strict=True):  # a legend would drop a name that starts with _
        text.set(text=canvas.short(name), parse_math=False)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    canvas.format_ticks(ax.yaxis, metric_of(column).show)
    ax.set(xlabel=counted, ylim=(0, None))
    ax.set_ylabel(_LINE_NAMES.get(column, metric_of(column).name), parse_math=False)


def power(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw the chance of the right verdict against the expected spend, with a point for each size of experiment.

    Args:
        table: `by_size` of what `abkit.plan` returns.
        ax: The Axes to draw in. By default there is a new figure.

    Returns:
        The Axes. The band is what the earlier runs cannot know about the noise, and the chosen size has a ring.

    Example:
        ax = abkit.plot.power(abkit.plan("ab/data/rtk").by_size)
    """
    canvas.require(table, ["tasks", "reps", "usd", "chance", "low", "high", "chosen"], "abkit.plan(...).by_size")
    if table.empty:
        return canvas.nothing(ax, "There is no size to draw.")
    ax, chosen, colour = canvas.axes(ax, 3), table[table["chosen"]], canvas.palette()[0]
    ax.fill_between(table["usd"], table["low"], table["high"], color=colour, alpha=0.16, linewidth=0)
    sns.lineplot(table, x="usd", y="chance", marker="o", color=colour, estimator=None, ax=ax)
    ax.plot(chosen["usd"], chosen["chance"], "o", markersize=12, fillstyle="none", color=canvas.ink(ax))
    for size in table.itertuples():
        ax.annotate(f"{size.tasks}×{size.reps}", (size.usd, size.chance), xytext=(5, -15), textcoords="offset points")
    ax.xaxis.set_major_locator(MaxNLocator(5))
    canvas.format_ticks(ax.xaxis, dollars)
    canvas.format_ticks(ax.yaxis, percent)
    ax.set(ylim=(-0.1, 1.05), ylabel="Chance of the right verdict")
    ax.set_xlabel("Expected spend; labels are tasks × repetitions")
    return ax
