"""Name the columns of a table of runs, and tell them from the user's own."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from abkit.display import listing
from abkit.errors import AbkitError
from abkit.formats.table import cells

Row = dict[str, Any]  # one run, by the names of its columns

TOKENS = ("input", "output", "cache_read", "cache_create")
COUNTS = (*TOKENS, "turns", "tools", "duration_ms")
COLUMNS = ("task", "rep", "cond", "cost_usd", *COUNTS, "is_error", "ok")
REQUIRED = ("task", "cond", "cost_usd", "ok")
CLAIMS = ("claimed_input", "claimed_saved", "recalls")
MORE_COUNTS = ("step", "position", "context", "compactions", "commands", "filtered", "reruns", "first_read", *CLAIMS)
TRUTHS = ("is_error", "ok", "acted", "cost_estimated")
OPTIONAL_NUMBERS = tuple(name for name in (*COUNTS, *MORE_COUNTS, *TRUTHS) if name not in REQUIRED)
_LONGEST_NAME = 100  # of a conversation; a longer cell with spaces holds what was said in it
# What other tools call the required columns, the likeliest first. A guess is only ever offered, and never applied.
_OTHER_NAMES = {
    "task": "task instance problem case issue id name",
    "cond": "arm cond variant treatment group config setup agent tool",
    "cost_usd": "cost usd dollar spend price",
    "ok": "resolved success solved pass correct reward ok",
}


def plain_names(header: Sequence[str]) -> list[str]:
    """Return the names as abkit spells them: `Cost USD` is `cost_usd`, and `arm` stands for a missing `cond`."""
    names = [re.sub(r"[\s-]+", "_", name.strip().strip('"').lower()) for name in header]
    if "cond" in names:
        return names
    return ["cond" if name == "arm" else name for name in names]


def missing(header: Sequence[str]) -> dict[str, str | None]:
    """Return each required column that the header lacks, with the column that looks as if it is meant, if any does."""
    plain = plain_names(header)
    spare = {name: own for name, own in zip(plain, header, strict=True) if name not in COLUMNS}
    found = {}
    for required in REQUIRED:
        if required not in plain:
            words = _OTHER_NAMES[required].split()
            guess = next((name for word in words for name in spare if f"_{word}" in f"_{name}"), None)
            found[required] = spare.pop(guess) if guess else None
    return found


def require(header: Sequence[str], place: str) -> None:
    """Raise an error, which says how to rename the columns, unless the header has all the required ones."""
    if lacking := missing(header):
        renames = {own or f"YOUR_{name.upper()}_COLUMN": name for name, own in lacking.items()}
        raise AbkitError(
            f"{place}: no column named {', '.join(lacking)}. "
            f"Found: {listing([f'{name:.40}' for name in header if name], 30) or 'no column'}. "
            f"A table of runs needs task, cond (the arm), cost_usd and ok. Rename your own, in the file or in pandas:\n"
            f"    runs = runs.rename(columns={json.dumps(renames, ensure_ascii=False)})"
        )


def holds_own_text(name: str, column: Iterable[str]) -> bool:
    """Return whether most of an optional column is words, so that it only shares its name with one of abkit's."""
    filled = [cell for cell in column if not cells.is_empty(cell)]
    if name == "conversation":
        return sum(len(cell) > _LONGEST_NAME and " " in cell for cell in filled) > len(filled) / 2
    read = cells.truth if name in TRUTHS else cells.count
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
