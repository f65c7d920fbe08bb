"""Draw the plots, as images narrow enough to read on a phone."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter, PercentFormatter

from abkit.display import printable
from abkit.plot.colours import COLOURS

Format = Callable[[float], str]
MOST_DOTS = 150
_STYLE = {
    "font.size": 11,
    "font.family": "sans-serif",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#888",
    "text.parse_math": False,
    "svg.fonttype": "none",  # the reader's fonts draw any script
    "svg.hashsalt": "abkit",
}


class Picture(NamedTuple):
    """A plot, with its title and its alt text."""

    title: str
    alt: str
    svg_base64: str


def _figure(title: str, alt: str, height: float, draw: Callable[[Axes], None]) -> Picture:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure(figsize=(5.4, height), layout="constrained")
        draw(figure.subplots())
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return Picture(title, alt, base64.b64encode(svg.getvalue()).decode())


def _label(arm: str) -> str:
    return printable(arm if len(arm) <= 16 else f"{arm[:15]}…")


def distributions(
    sides: Sequence[pd.DataFrame], arms: Sequence[str], metric: str, unit: str, shown: Format, title: str
) -> Picture:
    """Draw a box from quartile to quartile for each arm, under one mark for each run."""

    def draw(axes: Axes) -> None:
        random, values = np.random.default_rng(0), pd.concat([side[metric] for side in sides])
        for row, (runs, colour) in enumerate(zip(sides, COLOURS, strict=True)):
            q1, median, q3 = runs[metric].quantile([0.25, 0.5, 0.75])
            axes.barh(row, q3 - q1, 0.7, left=q1, color=colour, alpha=0.16)
            axes.vlines(median, row - 0.35, row + 0.35, color="#111", linewidth=2, zorder=3)
            dots = runs.sample(min(len(runs), 2 * MOST_DOTS), random_state=0)
            heights, failed = row + random.uniform(-0.28, 0.28, len(dots)), (dots["ok"] == 0).to_numpy()
            axes.plot(
                dots[metric][~failed], heights[~failed], "o", color=colour, markersize=4, alpha=0.6, markeredgewidth=0
            )
            axes.plot(dots[metric][failed], heights[failed], "x", color=colour, markersize=6)
        is_log = values.min() > 0 and values.max() > 30 * values.min()
        if is_log:
            axes.set_xscale("log")
            axes.xaxis.set_minor_formatter(NullFormatter())
        else:
            axes.set_xlim(left=0)
            axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: shown(value)))
        axes.set_yticks([0, 1], [_label(arm) for arm in arms])
        axes.set(ylim=(1.5, -0.5), xlabel=f"{unit}{' (log scale)' if is_log else ''}; × marks a failed run")

    spans = [
        f"{arm}: {shown(runs[metric].min())} to {shown(runs[metric].max())}"
        for arm, runs in zip(arms, sides, strict=True)
    ]
    return _figure(title, f"{title}. One dot for each run. {'; '.join(spans)}.", 2.2, draw)


def differences(values: pd.Series, arms: Sequence[str], unit: str, shown: Format, title: str) -> Picture:
    """Draw a histogram whose bars never straddle zero, each in the colour of the arm that was lower."""

    def draw(axes: Axes) -> None:
        reach = float(values.abs().quantile(0.98)) or float(values.abs().max()) or 1.0
        clipped, edges = values.clip(-reach, reach), np.linspace(-reach, reach, 21)
        for part, colour in ((clipped[clipped > 0], COLOURS[0]), (clipped[clipped < 0], COLOURS[1])):
            axes.hist(part.to_numpy(), edges.tolist(), color=colour, edgecolor="white", alpha=0.85)
        axes.axvline(0, color="#111", linewidth=1)
        axes.set_title(f"← {_label(arms[1])} lower", loc="left", color=COLOURS[1], fontsize=10)
        axes.set_title(f"{_label(arms[0])} lower →", loc="right", color=COLOURS[0], fontsize=10)
        axes.xaxis.set_major_locator(MaxNLocator(4, symmetric=True))
        axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: shown(value)))
        axes.set(
            xlim=(-1.1 * reach, 1.1 * reach),
            ylabel="Pairs",
            xlabel=f"{unit}: {_label(arms[1])} minus {_label(arms[0])}",
        )

    return _figure(
        title, f"{title}. A histogram of differences, from {shown(values.min())} to {shown(values.max())}.", 2.4, draw
    )


def chance_curve(usd: list[float], reps: list[int], chances: Sequence[list[float]], aim: str, title: str) -> Picture:
    """Draw the chance of the right verdict against the spend. `chances` is the likely, the low and the high ones."""

    def draw(axes: Axes) -> None:
        likely, low, high = chances
        axes.fill_between(usd, low, high, color=COLOURS[0], alpha=0.16, linewidth=0)
        axes.plot(usd, likely, "o-", color=COLOURS[0])
        for point in zip(usd, likely, reps, strict=True):
            axes.annotate(str(point[2]), point[:2], xytext=(4, -14), textcoords="offset points")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.set(
            ylim=(-0.08, 1.03), ylabel=f"Chance of {aim}", xlabel="Expected spend in dollars; labels are repetitions"
        )

    return _figure(
        title, f"{title}. The chance of {aim} against the spend, with a band for what the pilot cannot know.", 3, draw
    )
