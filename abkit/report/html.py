"""Render the templates. Every value is escaped, so that users' text stays text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from abkit import display

TEMPLATES = Path(__file__).parent / "templates"
MOST_UNFOLDED = 3  # with more treatments, what is said of each goes in a drop-down
_SIGNED_NUMBER = re.compile(r"[−+]\$?\d[\d.,]*\d%?|[−+]\$?\d%?")


@cache
def stylesheet() -> str:
    """Return the CSS. The exported page removes each section's copy by its text, so both must take it from here."""
    return (TEMPLATES / "style.css").read_text(encoding="utf-8").strip()


@dataclass(frozen=True)
class Html:
    """A piece of the report, which a notebook shows."""

    body: str

    def _repr_html_(self) -> str:
        # The class keeps JupyterLab from reading two dollar amounts as a formula.
        return f'<style>{stylesheet()}</style><div class="abkit tex2jax_ignore mathjax_ignore">{self.body}</div>'

    def __repr__(self) -> str:
        return "<a section of the report>"


def render(template: str, macro: str, **values: Any) -> Markup:
    """Return what a macro of a template gives for these values."""
    return Markup(getattr(_environment().get_template(f"{template}.html").module, macro)(**values))


def paragraph(text: str) -> Markup:
    return render("parts", "paragraph", text=text)


def nothing(why: str) -> Markup:
    """Return the one line of a section that has no data."""
    return render("parts", "nothing", why=why)


def table(header: Sequence[object], rows: Sequence[Sequence[object]]) -> Markup:
    return render("parts", "table", rows=[header, *rows])


def each(bodies: dict[tuple[str, str], Markup]) -> Markup:
    """Return what is said of each comparison, given by its baseline and treatment. What all share is said once."""
    if len(set(bodies.values())) == 1:
        return next(iter(bodies.values()))
    titled = [(f"{treatment} against {baseline}", body) for (baseline, treatment), body in bodies.items()]
    return render("parts", "each", bodies=titled, folded=len(bodies) > MOST_UNFOLDED)


def _prose(text: object) -> Markup:
    """Return text in which `backticks` mark code, and no number is parted from its sign."""
    parts = []
    for index, part in enumerate(display.printable(str(text)).split("`")):
        is_code = index % 2 == 1
        safe = str(escape(part))
        parts.append(f"<code>{safe}</code>" if is_code else _SIGNED_NUMBER.sub(r'<span class="n">\g<0></span>', safe))
    return Markup("".join(parts))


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
    names = ("change", "count", "dollars", "in_sentence", "listing", "percent", "points", "span", "to_the_cent")
    environment.filters |= {name: getattr(display, name) for name in names} | {"prose": _prose}
    return environment
