"""What all plots share: their size, their colours, and text that is never read as a formula.

abkit's own width and colours apply only where the user's style leaves matplotlib's defaults.
"""

import contextlib
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib import rcParams, rcParamsDefault
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from abkit.display import listing, printable
from abkit.errors import AbkitError

_WIDTH = 4.8  # inches: at this width, the text can be read on a phone
# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BASELINE, TREATMENT = "#0072b2", "#d55e00"
NEUTRAL = "#7a8591"

_is_detached = ContextVar("is_detached", default=False)


class _ShownOnce(Figure):
    """A figure that a notebook does not show again at the cell's end, once `display` has shown it."""

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        if "inline" in plt.get_backend():
            plt.close(self)
        return {}  # IPython goes on to draw it as it draws any figure


@contextlib.contextmanager
def detached() -> Iterator[None]:
    """Keep new figures out of pyplot, so that a notebook does not also show those that go into a page."""
    token = _is_detached.set(True)
    try:
        yield
    finally:
        _is_detached.reset(token)


def axes(ax: Axes | None, height: float) -> Axes:
    """Return the user's Axes as they are, or new ones of this height in inches."""
    if ax is not None:
        return ax
    width = rcParams["figure.figsize"][0] if _is_styled("figure.figsize") else _WIDTH
    new_figure = Figure if _is_detached.get() else partial(plt.figure, FigureClass=_ShownOnce)
    ax = new_figure(figsize=(width, height), layout="constrained").subplots()
    sns.despine(ax=ax)
    return ax


def palette() -> tuple[str, str]:
    """Return the baseline's colour and the treatment's, which in the user's own style are its first two."""
    return (to_hex("C0"), to_hex("C1")) if _is_styled("axes.prop_cycle") else (BASELINE, TREATMENT)


def _is_styled(setting: Any) -> bool:
    return bool(rcParams[setting] != rcParamsDefault[setting])


def ink(ax: Axes, tint: str | None = None) -> str:
    """Return the colour of the Axes' own text, or a tint moved toward it, which then reads on a light or dark style."""
    text = to_rgb(ax.xaxis.label.get_color())
    return to_hex(tuple(np.average([to_rgb(tint), text], axis=0, weights=[0.7, 0.3])) if tint else text)


def arm_name(table: pd.DataFrame, role: str) -> str:
    """Return the name of the table's one "baseline" or "treatment", or that word if the table does not say."""
    names = table[f"{role}_arm"].unique() if f"{role}_arm" in table else []
    return short(names[0], 18) if len(names) == 1 else role


def require(table: pd.DataFrame, columns: Sequence[str], example: str) -> None:
    """Raise an error unless this is a table with these columns. `example` names one that is."""
    if not isinstance(table, pd.DataFrame):
        raise AbkitError(f"This plot needs a DataFrame, such as {example}, not a {type(table).__name__}.")
    if missing := [column for column in columns if column not in table]:
        raise AbkitError(f"The table has no column named {listing(missing)}. Give one such as {example}.")


def numbers(table: pd.DataFrame, column: str) -> pd.Series:
    """Return a column as numbers."""
    try:
        return table[column].astype(float)
    except (TypeError, ValueError):
        raise AbkitError(f"The column {column!r} does not hold numbers. Name one that does.") from None


def nothing(ax: Axes | None, why: str) -> Axes:
    """Return Axes that say why there is nothing to draw."""
    ax = axes(ax, 0.5)
    ax.set_axis_off()
    ax.text(0, 0.5, why, color=ink(ax, NEUTRAL), transform=ax.transAxes, va="center", parse_math=False)
    return ax


def short(name: object, most: int = 24) -> str:
    """Return a user's name for something, cut to fit."""
    text = printable(str(name))
    return text if len(text) <= most else f"{text[: most - 1]}…"


def row_names(table: pd.DataFrame) -> pd.Index | pd.Series:
    """Return what names a table's rows: its index if that has a name, or else its first column."""
    return table.index if table.index.name else table.iloc[:, 0]


def label_rows(ax: Axes, names: Sequence[object]) -> None:
    """Name the rows at 0, 1, 2 and so on, from the top."""
    labels = [textwrap.fill(short(name, 40), 20) for name in names]
    ax.set_yticks(range(len(names)), labels, parse_math=False)
    ax.set(ylim=(len(names) - 0.5, -0.5), ylabel="")
    ax.tick_params(axis="y", length=0)


def format_ticks(axis: Axis, show: Callable[[float], str]) -> None:
    """Write each tick with `show`, less the zeros that end it after the cents."""
    axis.set_major_formatter(FuncFormatter(lambda value, _: re.sub(r"(\.\d{2,}?)0+$", r"\1", show(value))))


def arm_colours(table: pd.DataFrame) -> dict[str, str]:
    """Return each arm's colour, the baseline first. Unless the table says which that is, it is the first."""
    # `role` is that of the comparison at hand, which can differ from the experiment's.
    roles = table.filter(items=["role" if "role" in table else "abkit_role"]).astype(str)
    is_baseline = roles.apply(lambda column: column.str.endswith("baseline")).any(axis=1)
    baselines = table["cond"][:1] if roles.empty else table.loc[is_baseline, "cond"]
    baseline, treatment = palette()
    colours = dict.fromkeys(baselines, baseline)
    return colours | {arm: treatment for arm in table["cond"].unique() if arm not in colours}
