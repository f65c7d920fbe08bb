"""`abkit.figure`: a plot for a page, under a title that states its finding, with alt text and its numbers.

What is said of a plot is worked out from the table that it draws, so it stays true when a user changes that table.
"""

import base64
import inspect
import io
import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes

from abkit.analysis.evidence import quartiles
from abkit.analysis.tables import (
    ARMS,
    BY_TASK,
    COST,
    INTERVAL,
    LEFT_OUT,
    WITHHELD,
    Metric,
    along_conversations,
    metric_of,
)
from abkit.display import change, count, dollars, listing, percent, to_the_cent
from abkit.errors import AbkitError
from abkit.plot import canvas, charts, intervals
from abkit.report import html
from abkit.report.html import MOST_UNFOLDED, Html, nothing, paragraph, render
from abkit.stats.estimate import paired

NO_GRADES = "Success was not recorded."
NO_TRANSCRIPTS = "No pair has both its transcripts, so this report cannot say why."
MOST_ROWS = 10  # of the shares of a bill

_NO_ROWS = "There is nothing to draw."
_MOST_TASKS, _COSTLIEST = 30, 20  # with more tasks, only the costliest are drawn
_MOST_RUN_ONCE = 12  # more tasks with one run, and so no interval, are drawn as dots without names
_LIST_LIMIT = 200  # tasks, in a table
_STYLE = {
    "axes.edgecolor": "#888",
    "svg.fonttype": "none",  # the reader's fonts draw any script
    "svg.hashsalt": "abkit",  # the same page each time
}
_NO_METADATA = dict.fromkeys(["Date", "Creator", "Format", "Type"])


class _Finding(NamedTuple):
    """What is said of a plot. A function that looks for one may return instead why there is nothing to draw."""

    title: str
    alt: str
    note: Markup = Markup()
    folded: Markup = Markup()  # a long table, in a drop-down
    draw: Callable[[], Axes] | None = None  # a shorter plot, if the table is too long for a page


def figure(
    plot: Callable[..., Any],
    table: pd.DataFrame,
    *args: Any,
    title: str | None = None,
    alt: str | None = None,
    note: str | None = None,
    optional: bool = False,
    **options: Any,
) -> Html:
    """Draw a table for a page: under a title that states its finding, with alt text, and above its numbers.

    A table of several treatments gives a figure for each. A forest of many tasks, or a long list of shares, is
    shortened to fit. If there is nothing to draw, one line says why.

    Args:
        plot: A function of `abkit.plot`, or any other that takes a table and `ax=`, such as `seaborn.scatterplot`.
        table: What to draw, such as `report.table("by_task")` or `history.commands`.
        args, options: What else the plot takes, such as the column to draw.
        title, alt, note: Your own title, alt text, and sentence below the plot. A plot of your own needs a title.
        optional: Say nothing if there is nothing to draw.

    Returns:
        The figure. A notebook draws it, and its `body` is its HTML.

    Example:
        >>> runs = abkit.Report("data/example").table("runs")
        >>> "The median run" in abkit.figure(abkit.plot.distributions, runs, "turns").body
        True
    """
    if not callable(plot) or not isinstance(table, pd.DataFrame):
        raise AbkitError("A figure takes a plot and a DataFrame: `abkit.figure(abkit.plot.forest, found.by_task)`.")
    try:
        inspect.signature(plot).bind_partial(table, *args, ax=None, **options)
    except TypeError:
        given = ", ".join([*map(repr, args), *options])
        raise AbkitError(f"The plot does not take {given}. Its help says what it takes besides the table.") from None
    left_out = Markup() if optional else Markup().join(map(nothing, table.attrs.get(LEFT_OUT, ())))
    if left_out and table.attrs.get(WITHHELD):
        return Html(left_out)
    parts = _by_treatment(plot, table)
    find = next((find for known, columns, find in _FINDINGS if known is plot and set(columns) <= set(table)), None)
    if find is _differences and len(parts) > 1:
        return Html(_listed_differences(parts, **options) + left_out)
    if find is None and title is None:
        raise AbkitError("abkit cannot tell what this plot of this table shows. Give it a title: `title='...'`.")

    def show(part: pd.DataFrame) -> Markup:
        found = find(part, *args, **options) if find else _NO_ROWS if part.empty else _Finding("", "")
        if isinstance(found, str):
            return Markup() if optional else nothing(found)
        heading = found.title if title is None else title
        body = picture(heading, alt or found.alt or heading, found.draw or partial(_draw, plot, part, args, options))
        if note is not None:
            return body + (paragraph(note) if note else "")
        return body + found.note + (found.folded if len(parts) <= MOST_UNFOLDED else "")  # no drop-down in another

    return Html(html.each({arms: show(part) for arms, part in parts.items()}) + left_out)


def picture(title: str, alt: str, draw: Callable[[], Axes]) -> Markup:
    """Return the plot that `draw` makes, under its title."""
    svg = io.BytesIO()
    # The page is white, and has one colour for each arm, whatever style the user's own plots have.
    with matplotlib.style.context(["default", _STYLE]), canvas.detached(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        draw().figure.savefig(svg, format="svg", metadata=_NO_METADATA)  # type: ignore[union-attr]
    return render("parts", "image", title=title, alt=alt, data=base64.b64encode(svg.getvalue()).decode())


def _draw(plot: Callable[..., Any], table: pd.DataFrame, args: tuple[Any, ...], options: dict[str, Any]) -> Axes:
    if getattr(plot, "__module__", "").startswith("abkit.plot"):  # it knows how tall it must be
        drawn: Axes = plot(table, *args, **options)
        return drawn
    ax = canvas.axes(None, 3)
    plot(table, *args, ax=ax, **options)
    return ax


def _by_treatment(plot: Callable[..., Any], table: pd.DataFrame) -> dict[tuple[str, str], pd.DataFrame]:
    """Return the rows of each figure, by its baseline and its treatment."""
    parts = {}
    if set(ARMS) <= set(table):
        parts = dict(list(table.groupby(ARMS, sort=False)))
    elif plot is charts.by_step and {"role", "task"} <= set(table):  # its lines have one colour for all treatments
        baseline = table[table["role"] == "baseline"]
        for arm, runs in table[table["role"] == "treatment"].groupby("cond", sort=False):
            both = pd.concat([baseline, runs])
            parts[both["cond"].iloc[0], arm] = both[both.groupby("task")["cond"].transform("nunique") == 2]
    return parts or {("", ""): table}


def _bars(by_arm: pd.DataFrame, column: str = "cost_per_success") -> _Finding | str:
    canvas.require(by_arm, [column], "found.by_arm")
    known = by_arm.dropna(subset=column)
    name, show = charts.bar_measure(column)
    alt = "; ".join(f"{arm}: {show(value)}" for arm, value in zip(known["cond"], known[column], strict=True))
    baseline, others = (known[known["role"] == role] for role in ("baseline", "treatment"))
    if baseline.empty or others.empty:
        no_ratio = "There is no ratio: it takes a known cost and a success in each arm."
        return {"success_rate": NO_GRADES, "cost_per_success": no_ratio}.get(column, _not_in_both(name))
    first, lowest = baseline.iloc[0], others.iloc[others[column].argmin()]
    if column == "success_rate":
        return _Finding(_success_title(first, others), alt)
    subject = "A success costs" if column == "cost_per_success" else f"{name}:"
    title = (
        f"{subject} {show(lowest[column])} with {lowest['cond']}, against {show(first[column])} with {first['cond']}"
    )
    return _Finding(title, alt)


def _success_title(baseline: pd.Series, others: pd.DataFrame) -> str:
    proven = {"higher": others["cond"][others["success_low"] > 0], "lower": others["cond"][others["success_high"] < 0]}
    findings = [f"{listing(list(arms))}: success is {word}" for word, arms in proven.items() if len(arms)]
    if findings or len(others) > 1:
        return "; ".join(findings) or "No difference in success is proven"
    before, after = percent(baseline["success_rate"]), percent(others["success_rate"].iloc[0])
    if before == after:
        return f"Both arms succeeded in {before} of their runs"
    return f"Success went from {before} to {after}, but for new tasks no difference is proven"


def _forest(table: pd.DataFrame) -> _Finding | str:
    if table.empty:
        return _NO_ROWS
    title = f"The change is below zero in {(table['estimate'] < 1).sum()} of {count(len(table), 'row')}"
    return _Finding(title, intervals.describe(table))


def _tasks(by_task: pd.DataFrame) -> _Finding | str:
    """Return each task's change, the typical task's, and how much any one task matters."""
    if by_task.empty:
        return _NO_ROWS
    metric = metric_of(by_task["metric"].iloc[0])
    is_run_once = (by_task[["baseline_runs", "treatment_runs"]] == 1).all(axis=None)
    has_ratios = (by_task[["baseline", "treatment"]] > 0).all(axis=None)  # a dot cannot show a rise from nothing
    if is_run_once and has_ratios and len(by_task) > _MOST_RUN_ONCE:
        return _tasks_run_once(by_task, metric)

    note = folded = Markup()
    drawn = by_task
    if len(by_task) > _MOST_TASKS:
        is_drawn = by_task["share"].rank(method="first", ascending=False) <= _COSTLIEST
        drawn, note = by_task[is_drawn], nothing(f"These are the {_COSTLIEST} costliest tasks.")
        rows = [
            [task.task, change(task.estimate), task.note or f"{change(task.low)} to {change(task.high)}"]
            for task in by_task[~is_drawn].itertuples()
        ]
        folded = _folded(f"Show the other {len(rows)}.", ["Task", "Change", "Could be"], rows)
    if len(ratios := by_task["estimate"].dropna()):
        typical = change(float(np.exp(np.log(ratios).mean())))
        note += paragraph(f"The typical task changes by {typical}. {_reach(by_task)}")
    unit = "success" if by_task["baseline_successes"].notna().all() else "run"
    title = f"{metric.name} per {unit}: {_lower_on(by_task)}"
    return _Finding(title, intervals.describe(drawn), note, folded, partial(intervals.forest, drawn))


def _tasks_run_once(by_task: pd.DataFrame, metric: Metric) -> _Finding:
    """Return each task as a dot, by which arms passed it. It compares runs: a failed one has no cost per success."""
    before, after = by_task["baseline"], by_task["treatment"]
    every = by_task.assign(
        estimate=after / before,
        weight=before + after,  # by the baseline's alone, the largest dots would be its unlucky runs
        outcome=[_outcome(task) for task in by_task.itertuples()],
    ).sort_values("estimate", kind="stable")
    passes_first = every.sort_values(["treatment_successes", "baseline_successes"], ascending=False)
    by_outcome = passes_first.groupby("outcome", sort=False)
    groups = {f"{outcome}: {count(len(group), 'task')}": group for outcome, group in by_outcome}
    alt = "; ".join(
        f"{name}, from {change(group['estimate'].min())} to {change(group['estimate'].max())}"
        for name, group in groups.items()
    )
    note = paragraph(
        "Each dot is a task, and a larger one weighs more. With one run in each arm, no task proves anything alone. "
        + _reach(by_task)
    )
    rows = [
        [task.task, metric.show(task.baseline), metric.show(task.treatment), change(task.estimate), task.outcome]
        for task in every.itertuples()
    ]
    folded = _folded(f"Show all {len(rows)} tasks.", ["Task", *every[ARMS].iloc[0], "Change", "Outcome"], rows)
    title = f"{metric.name} per run: {_lower_on(every)}"
    return _Finding(title, alt, note, folded, partial(intervals.single_runs, groups))


def _outcome(task: Any) -> str:
    before, after = task.baseline_successes, task.treatment_successes
    if pd.isna(before) or pd.isna(after):
        return "Not graded"
    if before == after:
        return "Both passed" if before else "Neither passed"
    return f"Only {canvas.short(task.baseline_arm if before else task.treatment_arm)} passed"


def _lower_on(by_task: pd.DataFrame) -> str:
    ratios = by_task["estimate"].dropna()
    if ratios.empty:
        return "no task has a ratio"
    finding = f"lower with {by_task['treatment_arm'].iloc[0]} on {(ratios < 1).sum()} of {count(len(ratios), 'task')}"
    if len(ratios) < len(by_task):
        finding += " that can be compared"
    return f"{finding}, and the same on {ties}" if (ties := (ratios == 1).sum()) else finding


def _reach(by_task: pd.DataFrame) -> str:
    without = by_task.dropna(subset="ratio_without").sort_values("ratio_without")
    if without.empty or not math.isclose(by_task["share"].sum(), 1):  # some tasks alone do not show the reach
        return ""
    lowest, highest = without.iloc[0], without.iloc[-1]
    return (
        f"With any one task left out, the overall change runs from {change(lowest.ratio_without)} "
        f"(without {lowest.task}) to {change(highest.ratio_without)} (without {highest.task})."
    )


def _folded(summary: str, header: list[str], rows: list[list[str]]) -> Markup:
    if len(rows) > _LIST_LIMIT:
        return Markup()
    return render("parts", "folded", summary=summary, body=html.table(header, rows))


def _distributions(runs: pd.DataFrame, column: str = COST.column) -> _Finding | str:
    canvas.require(runs, [column], "results.runs")
    metric, known = metric_of(column), charts.measured_runs(runs, column)
    by_arm = {arm: canvas.numbers(known[known["cond"] == arm], column) for arm in canvas.arm_colours(known)}
    if len(by_arm) < (1 if runs["cond"].nunique() == 1 else 2):
        return _not_in_both(metric.name)
    first, *others = by_arm
    named = [first, *sorted(others, key=lambda arm: by_arm[arm].median())[:1]]
    medians = ", ".join(f"{metric.show(by_arm[arm].median())} with {arm}" for arm in named)
    title = f"The median run: {medians}" if metric is COST else f"{metric.name}. The median run: {medians}"
    ranges = "; ".join(f"{arm}: {metric.show(own.min())} to {metric.show(own.max())}" for arm, own in by_arm.items())
    rows = [[arm, len(own), *map(metric.show, quartiles(own))] for arm, own in by_arm.items()]
    note = html.table(["Arm", "Runs", "Lower quartile", "Median", "Upper quartile"], rows)
    return _Finding(title, f"One mark for each run. {ranges}.", note)


def _not_in_both(measure: str) -> str:
    return f"{measure} is not recorded in both arms."


def _differences(by_pair: pd.DataFrame, unit: str = COST.column) -> _Finding | str:
    if not _is_graded(by_pair):
        return NO_GRADES
    metric, values = metric_of(unit), charts.successful_differences(by_pair)
    median, bounds, p = _paired(values, metric)
    if p == "n/a":
        return f"Both runs succeeded in only {count(len(values), 'pair')}, which is too few to describe."
    treatment = by_pair["treatment_arm"].iloc[0]
    return _Finding(
        title=f"{metric.name}: with {treatment}, the median of {count(len(values), 'pair')} differs by {median}",
        alt=f"A histogram of differences, from {metric.show(values.min())} to {metric.show(values.max())}.",
        note=paragraph(f"Its 95% interval is {bounds} (p {p if p.startswith('<') else f'= {p}'})."),
    )


def _listed_differences(parts: dict[tuple[str, str], pd.DataFrame], unit: str = COST.column) -> Markup:
    """Return one table for several treatments, which says more than a histogram of each."""
    if not any(map(_is_graded, parts.values())):
        return nothing(NO_GRADES)
    rows = []
    for (_, treatment), by_pair in parts.items():
        values = charts.successful_differences(by_pair)
        rows.append([treatment, f"{(values < 0).sum()}/{len(values)}", *_paired(values, metric_of(unit))])
    return html.table(["Arm", "Lower in", "Median difference", "95% interval", "p"], rows)


def _is_graded(by_pair: pd.DataFrame) -> bool:
    return bool(by_pair.filter(regex="_ok$").notna().all(axis=None))


def _paired(differences: pd.Series, metric: Metric) -> tuple[str, str, str]:
    """Return the median difference, its interval and its p-value, in words."""
    found = paired(differences.to_numpy())
    bounds = "n/a" if found.low is None else f"{metric.show(found.low)} to {metric.show(found.high)}"
    p = "n/a" if found.p is None else "< 0.001" if found.p < 0.001 else f"{found.p:.2g}"
    return metric.show(found.median), bounds, p


def _waterfall(split: pd.DataFrame) -> _Finding | str:
    if split.empty:
        return NO_TRANSCRIPTS
    first = split.iloc[0]
    subject = "A success" if first["per"] == "success" else "The mean run"
    if not math.isclose(split["change"].sum(), first["total_change"]):
        subject = f"What these parts cost per {first['per']}"
    title = (
        f"{subject} goes from {dollars(split['baseline'].sum())} "
        f"with {first['baseline_arm']} to {dollars(split['treatment'].sum())} with {first['treatment_arm']}"
    )
    return _Finding(title, "; ".join(f"{row.part}: {dollars(row.change, signed=True)}" for row in split.itertuples()))


def _steps(runs: pd.DataFrame, column: str = "context") -> _Finding | str:
    canvas.require(runs, [column], "found.runs")
    metric, arms = metric_of(column), list(runs["cond"].unique())
    means = along_conversations(runs, column).groupby(["prompt", "cond"])[column].mean().unstack()
    means = means.reindex(columns=arms).dropna().map(metric.show)
    if means.empty:
        return "No conversation of several prompts has this measure."
    subjects = {"context": ("the mean context reaches", " tokens"), COST.column: ("the mean run costs", "")}
    subject, unit = subjects.get(column, (f"the mean of {metric.name.lower()} is", ""))
    words = {
        prompt: " and ".join([f"{row.iloc[0]}{unit} with {arms[0]}", *(f"{row[arm]} with {arm}" for arm in arms[1:])])
        for prompt, row in means.iterrows()
    }
    title = f"At prompt {max(words)} of a conversation, {subject} {words[max(words)]}"
    alt = "; ".join(f"Prompt {prompt}: {said}" for prompt, said in words.items())
    if column != "context":  # the note is said once, below the plot that shows what compacting does
        return _Finding(title, alt)
    note = "Thick lines are means, and each thin one is a conversation."
    if (compactions := runs.groupby("cond", sort=False)["compactions"].sum()).any():
        times = " and ".join(f"{count(number, 'time')} with {arm}" for arm, number in compactions.items())
        note += f" The context was compacted {times}, and that is in the cost of the runs marked."
    return _Finding(title, alt, nothing(note))


def _shares(table: pd.DataFrame, column: str = "share") -> _Finding | str:
    """Return the first rows under a title that names the largest, with a line for the rest if they come to a cent."""
    canvas.require(table, [column], "history.parts")
    names = canvas.row_names(table)
    superlative = "Where the money went. The largest part" if "part" in table else f"The costliest {names.name}"
    if table.empty:
        return f"{superlative}: the logs have none."
    if column != "share":
        alt = "; ".join(f"{name}: {percent(value)}" for name, value in zip(names, table[column], strict=True))
        return _Finding(f"The largest {column} is {percent(table[column].max())}", alt)
    shown = len(table) if len(table) == MOST_ROWS + 1 else MOST_ROWS  # one more bar takes no more room than that line
    rows = list(zip(names, table["share"], strict=True))[:shown]
    name, share = max(rows, key=lambda row: (row[0] != "other", row[1]))
    rest_usd = table["usd"].iloc[shown:].sum()
    rest = nothing(f"The other {len(table) - shown} come to {to_the_cent(rest_usd)}.")
    return _Finding(
        title=f"{superlative}: {name}, at {percent(share)} of the bill",
        alt=describe_shares(table[:shown]),
        note=rest if rest_usd >= 0.01 else Markup(),
        draw=partial(charts.shares, table[:shown]),
    )


def describe_shares(table: pd.DataFrame) -> str:
    """Return the alt text of a plot of shares."""
    rows = zip(canvas.row_names(table), table["share"], table["usd"], strict=True)
    return "; ".join(f"{name}: {percent(share)}, {to_the_cent(usd)}" for name, share, usd in rows)


# For each plot, the columns from which its finding can be told, and the function that tells it. The first to fit wins.
_FINDINGS: list[tuple[Callable[..., Axes], list[str], Callable[..., _Finding | str]]] = [
    (charts.bars, ["cond", "role", "success_low", "success_high"], _bars),
    (intervals.forest, [*BY_TASK, *ARMS, "metric"], _tasks),
    (intervals.forest, INTERVAL, _forest),
    (charts.distributions, ["cond"], _distributions),
    (charts.differences, ["difference", *ARMS], _differences),
    (charts.waterfall, ["part", "baseline", "treatment", "change", "per", "total_change", *ARMS], _waterfall),
    (charts.by_step, ["cond", "conversation", "step", "compactions"], _steps),
    (charts.shares, ["share", "usd"], _shares),
]
