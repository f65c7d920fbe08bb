"""Name the columns of a table of runs, and tell them from the user's own."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from abkit.formats.table import cells

Row = dict[str, Any]  # one run, by the names of its columns

COUNTS = ("input", "output", "cache_read", "cache_create", "turns", "tools", "duration_ms")
COLUMNS = ("task", "rep", "cond", "cost_usd", *COUNTS, "is_error", "ok")
REQUIRED = ("task", "cond", "cost_usd", "ok")
MORE_COUNTS = ("position", "commands", "filtered", "reruns", "first_read", "claimed_input", "claimed_saved", "recalls")
TRUTHS = ("is_error", "ok", "acted", "cost_estimated")
OPTIONAL_NUMBERS = tuple(name for name in (*COUNTS, *MORE_COUNTS, *TRUTHS) if name not in REQUIRED)


def plain_names(header: Sequence[str]) -> list[str]:
    """Return the names as abkit spells them: `Cost USD` is `cost_usd`, and `arm` stands for a missing `cond`."""
    names = [re.sub(r"[\s-]+", "_", name.strip().strip('"').lower()) for name in header]
    if "cond" in names:
        return names
    return ["cond" if name == "arm" else name for name in names]


def holds_own_text(name: str, column: Iterable[str]) -> bool:
    """Return whether most of an optional column is words, so that it only shares its name with one of abkit's."""
    read = cells.truth if name in TRUTHS else cells.count
    filled = [cell for cell in column if not cells.is_empty(cell)]
    unreadable = set()
    for cell in set(filled):
        try:
            read(cell)
        except ValueError:
            unreadable.add(cell)
    return sum(cell in unreadable for cell in filled) > len(filled) / 2


def own_name(name: str, taken: Iterable[object]) -> str:
    """Return a free name for the user's column of text."""
    taken = set(taken)
    new_name = f"{name}_text"
    while new_name in taken:
        new_name += "_"
    return new_name


def renamed_warning(name: str, new_name: str) -> str:
    """Return the warning that a column of text was given another name."""
    return f"The column {name} holds text, so it is kept as {new_name} and plays no part in the comparison."
