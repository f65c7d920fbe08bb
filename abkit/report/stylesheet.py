"""Read the one stylesheet that sections in a notebook and the exported page share."""

from functools import cache
from pathlib import Path

TEMPLATES = Path(__file__).parent / "templates"


@cache
def stylesheet() -> str:
    """Return the CSS. The exported page removes each section's copy by its text, so both must take it from here."""
    return (TEMPLATES / "style.css").read_text(encoding="utf-8").strip()
