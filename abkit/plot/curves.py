"""Plots of one quantity against another: cost by turn or by prompt, and the chance of an answer by its price."""

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from abkit.analysis.tables.metrics import metric_of
from abkit.analysis.tables.transcripts import along_conversations
from abkit.display import dollars, percent
from abkit.plot import canvas

_FEW_RUNS = 4  # with more, each line is thin and faint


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
    runs = table.groupby(["task", "rep", "cond"]).ngroup()
    style = {"marker": "o"} if runs.max() < _FEW_RUNS else {"linewidth": 0.8, "alpha": 0.5}
    sns.lineplot(
        table, x="turn", y=column, hue="cond", units=runs, estimator=None, palette=colours, legend=False, ax=ax, **style
    )
    _legend(ax, [(arm, Line2D([], [], color=colour)) for arm, colour in colours.items()])
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    canvas.format_ticks(ax.yaxis, metric_of(column).show)
    ax.set_ylim(bottom=0)
    ax.set_xlabel("Turn")
    ax.set_ylabel("Cost so far" if column == "cumulative_usd" else metric_of(column).name, parse_math=False)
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
        ax.plot(one["prompt"], one[column], color=colours[str(arm)], linewidth=0.7, alpha=0.3)
    keys = []
    for arm, colour in colours.items():
        means = steps[steps["cond"] == arm].groupby("prompt")[column].mean()
        keys.append((arm, ax.plot(means.index, means, color=colour, linewidth=2.5, marker="o")[0]))
    if "compactions" in steps and len(compacted := steps[steps["compactions"] > 0]):
        edges = compacted["cond"].map(colours)
        ax.scatter(compacted["prompt"], compacted[column], marker="v", facecolors="none", edgecolors=edges, zorder=3)
        keys.append(("compacted", Line2D([], [], color=canvas.ink(ax), marker="v", fillstyle="none", linestyle="")))
    _legend(ax, keys)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    canvas.format_ticks(ax.yaxis, metric_of(column).show)
    ax.set(xlabel="Prompt in its conversation", ylim=(0, None))
    ax.set_ylabel("Largest context, in tokens" if column == "context" else metric_of(column).name, parse_math=False)
    return ax


def _legend(ax: Axes, keys: list[tuple[str, Line2D]]) -> None:
    legend = ax.legend([line for _, line in keys], ["name"] * len(keys))
    for text, (name, _) in zip(legend.get_texts(), keys, strict=True):  # a legend would drop a name that starts with _
        text.set(text=canvas.short(name), parse_math=False)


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
    canvas.require(table, ["reps", "usd", "chance", "low", "high", "chosen"], "abkit.plan(...).by_size")
    if table.empty:
        return canvas.nothing(ax, "There is no size to draw.")
    ax, chosen = canvas.axes(ax, 3), table[table["chosen"]]
    ax.fill_between(table["usd"], table["low"], table["high"], color=canvas.BASELINE, alpha=0.16, linewidth=0)
    sns.lineplot(table, x="usd", y="chance", marker="o", color=canvas.BASELINE, estimator=None, ax=ax)
    ax.plot(chosen["usd"], chosen["chance"], "o", markersize=12, fillstyle="none", color=canvas.ink(ax))
    sizes = table.filter(items=["tasks", "reps"])  # a table that was saved may have only the repetitions
    for size, usd, chance in zip(sizes.itertuples(index=False), table["usd"], table["chance"], strict=True):
        ax.annotate("×".join(map(str, size)), (usd, chance), xytext=(5, -15), textcoords="offset points")
    ax.xaxis.set_major_locator(MaxNLocator(5))
    canvas.format_ticks(ax.xaxis, dollars)
    canvas.format_ticks(ax.yaxis, percent)
    ax.set(ylim=(-0.1, 1.05), ylabel="Chance of the right verdict")
    ax.set_xlabel(f"Expected spend; labels are {'tasks × ' if 'tasks' in table else ''}repetitions")
    return ax
