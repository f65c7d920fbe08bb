"""Render the templates. Every value is escaped, so that users' text stays text."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from abkit import display
from abkit.plot.colours import COLOURS
from abkit.report.stylesheet import TEMPLATES, stylesheet
from abkit.stats.estimate import Interval

_TICKS = (0.5, 2, 0.8, 1.25, 0.1, 0.25, 4, 10, 1.5, 0.9, 1.1, 0.7, 0.6, 0.95, 1.05, 0.98, 1.02)  # the roundest first


@dataclass(frozen=True)
class Html:
    """A piece of the report, which a notebook shows."""

    body: str

    def _repr_html_(self) -> str:
        # The class keeps JupyterLab from reading two dollar amounts as a formula.
        return f'<style>{stylesheet()}</style><div class="abkit tex2jax_ignore mathjax_ignore">{self.body}</div>'

    def __repr__(self) -> str:
        return "<a section of the report>"


class Axis:
    """A log scale of ratios around no change, with places in percent of the width."""

    def __init__(self, intervals: list[Interval]) -> None:
        estimates = [i.estimate for i in intervals if i.estimate]
        bounds = [min(max(b, 0.2), 5) for i in intervals for b in (i.low, i.high) if b]
        logs = [math.log(ratio) for ratio in (0.95, 1.05, *estimates, *bounds)]
        pad = 0.08 * (max(logs) - min(logs))
        self.low, self.high = min(logs) - pad, max(logs) + pad
        self.ticks = [1.0]
        for tick in _TICKS:
            if 6 < self.at(tick) < 94 and all(abs(self.at(tick) - self.at(other)) > 15 for other in self.ticks):
                self.ticks.append(tick)

    def at(self, ratio: float) -> float:
        return round(min(max(100 * (math.log(ratio) - self.low) / (self.high - self.low), 0), 100), 2)


def _printable(value: Any) -> Any:
    is_plain_text = type(value) is str  # Markup is a subclass, and has been through here already
    return display.printable(value) if is_plain_text else value


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        finalize=_printable,
    )
    names = ("change", "count", "dollars", "listing", "percent", "points", "span")
    environment.filters |= {name: getattr(display, name) for name in names}
    environment.globals |= {"Axis": Axis, "COLOURS": COLOURS}
    return environment


def render(template: str, macro: str, **values: Any) -> Markup:
    """Return what a macro of a template gives for these values."""
    return Markup(getattr(_environment().get_template(f"{template}.html").module, macro)(**values))
