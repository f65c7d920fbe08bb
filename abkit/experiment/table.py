"""Check and type a table of runs. Files and DataFrames both come through here, so the same rows get the same answer."""

import json
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from statistics import median
from typing import Any

import numpy as np
import pandas as pd

from abkit.display import listing
from abkit.errors import AbkitError
from abkit.experiment.cells import (
    AMOUNT_RULE,
    COUNT_RULE,
    LARGEST,
    TRUTH_RULE,
    amount,
    count,
    decimal_mark_of,
    is_empty,
    truth,
)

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
_SUMMARY_WORD = re.compile(
    r"\b((grand |sub-?|overall )?(totals?|sums?|averages?|avg|means?|medians?)|overall|all( tasks| runs)?"
    r"|min(imum)?|max(imum)?|count|std ?dev|gesamt(ergebnis)?|summe|mittelwert|durchschnitt|somme|moyenne|promedio"
    r"|totale|totaal|итого|среднее)\b",
    re.I,
)
_DISTINCT_ROWS_BEYOND_CHANCE = 10  # so many different runs do not all happen an even number of times
_TEXTS = ("kind", "conversation", "outcome", "model", "cli_version", "flags")
_NUMBERS = ("cost_usd", "void_usd", *COUNTS, *MORE_COUNTS, *TRUTHS)
_KEY = ["task", "rep", "cond"]
_KNOWN = {*_KEY, *_NUMBERS, *_TEXTS, "started", "worker", "declared_model"}
_NEVER_ALL_ZERO = (TOKENS, ("turns",), ("duration_ms",))  # in a run that cost something


@dataclass(frozen=True)
class Where:
    """What an error calls a table and its rows, whose numbers are the table's index."""

    name: str
    row: str = "row"

    def error(self, problem: str, *rows: object) -> AbkitError:
        """Return the error for a problem in one row or two."""
        noun = self.row if len(rows) == 1 else f"{self.row}s"
        return AbkitError(f"{self.name}, {noun} {' and '.join(map(str, rows))}: {problem}")


def tidy(runs: pd.DataFrame) -> pd.DataFrame:
    """Return any table of runs with every known column present and typed: text, or numbers with NaN for unknown.

    Each change to its rows and columns is added to `attrs["warnings"]`.
    """
    if not isinstance(runs, pd.DataFrame):
        raise AbkitError(f"The runs must be a DataFrame, not {type(runs).__name__}. Read a source with abkit.load.")
    attrs, runs = runs.attrs, runs.reset_index(drop=True)
    runs.attrs = {}  # pandas would copy them at every step
    runs, warnings = checked(runs, Where(attrs.get("source", "The runs")))
    filled = {name: _text(runs[name]) if name in runs else "" for name in _TEXTS}
    runs = runs.assign(**filled, **{name: np.nan for name in _NUMBERS if name not in runs}).reset_index(drop=True)
    is_paid = runs["cost_usd"].to_numpy() > 0
    for group in map(list, _NEVER_ALL_ZERO):
        counts = runs[group].to_numpy()
        # Zeros are what a script writes for a number that it could not get.
        if (is_blank := is_paid & (counts == 0).all(axis=1)).any():
            runs.loc[is_blank, group] = np.nan
    runs.attrs = attrs | {"warnings": [*attrs.get("warnings", ()), *warnings]} if warnings else attrs
    return runs


def checked(table: pd.DataFrame, where: Where, decimal_mark: str = ".") -> tuple[pd.DataFrame, list[str]]:
    """Return one row for each run, with a `rep` and with its numbers read, and a warning for each thing tidied.

    A cell may be text or a number. `decimal_mark` holds where no cost shows its own.
    """
    table = _with_plain_names(table, where)
    table = table.assign(task=_text(table["task"]), cond=_text(table["cond"]))
    table, warnings = _without_summaries(table)
    for name in (*OPTIONAL_NUMBERS, "conversation"):
        if name in table and not _is_numeric(table[name]) and _holds_own_text(name, _text(table[name])):
            new_name = f"{name}_text"
            while new_name in table:
                new_name += "_"
            table = table.rename(columns={name: new_name})
            warnings.append(
                f"The column {name} holds text, so it is kept as {new_name} and plays no part in the comparison."
            )
    for name in ("task", "cond"):
        _require_names(table[name], where)
    numbers = {name: _numbers(table[name], where, decimal_mark) for name in ("rep", *_NUMBERS) if name in table}
    table = table.assign(**numbers)
    if "rep" in table and table["rep"].notna().any():
        runs = _without_repeats(table, where)
    else:
        runs = table.iloc[_without_copies(table.astype(object).fillna("").to_dict("records"))]
        runs = runs.assign(rep=runs.groupby(["task", "cond"]).cumcount() + 1)
    if dropped := len(table) - len(runs):
        warnings.append("1 repeated row was dropped." if dropped == 1 else f"{dropped} repeated rows were dropped.")
    return runs, warnings


def conversation_names(runs: pd.DataFrame) -> pd.Series:
    """Return the conversation of each run in a tidy table: empty for none, and the same for 1 and 1.0."""
    names = runs["conversation"]
    return names.mask(names.map(is_empty).astype(bool), "").str.replace(r"^(\d+)\.0$", r"\1", regex=True)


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


def _with_plain_names(table: pd.DataFrame, where: Where) -> pd.DataFrame:
    given = [str(name) for name in table.columns]
    require(given, where.name)
    plain = zip(table.columns, plain_names(given), strict=True)
    table = table.set_axis([new if new in _KNOWN else name for name, new in plain], axis=1)
    if twice := [name for name in table.columns[table.columns.duplicated()] if name in _KNOWN]:
        raise AbkitError(f"{where.name}: the column {twice[0]} is there twice. Keep one.")
    # This is pandas' name for a column with none, such as a saved index. It would make a copy of a row differ.
    nameless = [name for name in table.columns if str(name).startswith("Unnamed: ")]
    return table.drop(columns=nameless) if nameless else table


def _holds_own_text(name: str, column: Iterable[str]) -> bool:
    """Return whether most of an optional column is words, so that it only shares its name with one of abkit's."""
    filled = [cell for cell in column if not is_empty(cell)]
    if name == "conversation":
        return sum(len(cell) > _LONGEST_NAME and " " in cell for cell in filled) > len(filled) / 2
    read = truth if name in TRUTHS else count
    unreadable = set()
    for cell in set(filled):
        try:
            read(cell)
        except ValueError:
            unreadable.add(cell)
    return sum(cell in unreadable for cell in filled) > len(filled) / 2


def _text(column: pd.Series) -> pd.Series:
    """Return a column as text with no space around it, which is empty for a missing value."""
    return column.astype(str).fillna("").str.strip()


def _is_numeric(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column)


def _require_names(column: pd.Series, where: Where) -> None:
    """Refuse a missing name, and one that is spelt in two ways, since either would become a new arm or task."""
    first: dict[str, tuple[object, str]] = {}
    for row, name in column.drop_duplicates().items():
        if not name:
            raise where.error(f"{column.name} is ''. Fill it in, or remove the row if it is a total or a note.", row)
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        other_row, other = first.setdefault(plain, (row, name))
        if other != name:
            raise where.error(f"{column.name} is spelt {other!r} and {name!r}. Spell it one way.", other_row, row)


def _numbers(column: pd.Series, where: Where, decimal_mark: str) -> pd.Series:
    """Return a column of costs, counts or truth values as floats, with NaN for an empty cell."""
    is_truth = column.name in TRUTHS
    rule = TRUTH_RULE if is_truth else COUNT_RULE
    read: Callable[[str], float | None] = truth if is_truth else count
    if column.name in ("cost_usd", "void_usd"):
        texts = () if _is_numeric(column) else (cell for cell in column if isinstance(cell, str))
        rule, read = AMOUNT_RULE, partial(amount, mark=decimal_mark_of(texts, decimal_mark))

    def refused(row: object, rule: object) -> AbkitError:
        return where.error(f"{column.name} is {str(column[row])!r:.60}. {rule}.", row)

    def number(row: object, cell: object) -> object:
        try:
            return cell if isinstance(cell, Real) else read(str(cell).strip())
        except ValueError as broken:
            raise refused(row, broken) from None

    if _is_numeric(column):
        values = column.to_numpy(float, na_value=np.nan)
    else:
        values = np.array([number(*item) for item in column.astype(object).fillna("").items()], float)
    is_wrong = (values < 0) | (values > (1 if is_truth else LARGEST))
    if is_truth or column.name == "rep":
        is_wrong |= np.trunc(values) < values
    if is_wrong.any():
        raise refused(column.index[is_wrong.argmax()], rule)
    return pd.Series(values, column.index)


def _without_repeats(table: pd.DataFrame, where: Where) -> pd.DataFrame:
    """Return one row for each task, repetition and arm, in a table that has a `rep`."""
    if table["rep"].isna().any():
        raise where.error("rep is empty, though other rows have one. Fill it in.", table["rep"].isna().idxmax())
    table = table.astype({"rep": int})
    if not table.duplicated(_KEY).any():
        return table
    table = table[~table.apply(_text).duplicated()]
    clashes = table[table.duplicated(_KEY, keep=False)]
    for (task, rep, arm), rows in clashes.groupby(_KEY, sort=False):
        raise where.error(
            f"two different rows for task {task!r}, repetition {rep}, arm {arm!r}. Remove one, or give it another rep.",
            *rows.index[:2],
        )
    return table


def _without_copies(rows: Sequence[Row]) -> list[int]:
    """Return the places of the rows that are runs, in a table with no `rep`.

    Runs with round costs are often equal by chance. So an equal row is a copy only if it is too detailed for chance, or
    if the whole table is there several times.
    """
    keys = [tuple(map(str, row.values())) for row in rows]
    times = Counter(keys)
    copies = _copies_of_table(keys)
    seen: Counter[Hashable] = Counter()
    kept = []
    for place, (row, key) in enumerate(zip(rows, keys, strict=True)):
        seen[key] += 1
        times_in_one_copy = times[key] // copies
        if seen[key] == 1 or (seen[key] <= times_in_one_copy and not _is_detailed(row)):
            kept.append(place)
    return kept


def _copies_of_table(keys: Sequence[Hashable]) -> int:
    """Return how many times the whole table is there, whether appended to itself or in any order."""
    times = Counter(keys)
    copies = math.gcd(*times.values()) or 1
    first = list(keys[: len(keys) // copies])
    is_appended = len(set(first)) > 2 and first * copies == list(keys)
    return copies if is_appended or len(times) >= _DISTINCT_ROWS_BEYOND_CHANCE else 1


def _is_detailed(row: Row) -> bool:
    """Return whether another run is unlikely to equal this one."""
    cost = round(row["cost_usd"] or 0, 9)
    digits = f"{cost:.9f}".replace(".", "").strip("0")
    has_precise_cost = round(cost, 3) != cost and len(digits) >= 4
    return bool(has_precise_cost or row.get("duration_ms") or row.get("output"))


def _without_summaries(table: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    tasks = set(table["task"].unique())
    other_names = {"", *map(str.casefold, [*tasks, *table["cond"].unique()])}
    suspects = {task for task in tasks if _SUMMARY_WORD.search(task) and _without_summary_word(task) in other_names}
    if not suspects or suspects == tasks:
        return table, []
    summaries = table.iloc[_summary_rows(table.apply(_text).to_dict("records"), suspects)]
    if summaries.empty:
        return table, []
    names = ", ".join(map(repr, summaries["task"].unique()[:5]))
    warning = f"Left out, because they look like totals or averages: the rows of {names}. If one is a task, rename it."
    return table.drop(index=summaries.index), [warning]


def _summary_rows(rows: Sequence[dict[str, str]], suspects: set[str]) -> list[int]:
    """Return the places of rows that sum up others, in a table whose cells are all text.

    Each suspect is a word like Total or Average, perhaps beside the name of an arm or a task. A real task of that
    name differs: it has repetitions, or a record of how it ran, or a `rep` in a table of single runs.
    """
    runs_of = Counter((row["task"], row["cond"]) for row in rows)
    usual_runs = median(runs for (task, _), runs in runs_of.items() if task not in suspects)
    repeated = _repeated_tasks([row for row in rows if row["task"] in suspects], usual_runs)

    def is_run(row: dict[str, str]) -> bool:
        has_record = bool(row.get("outcome") or row.get("started"))
        is_numbered_single_run = usual_runs == 1 and not is_empty(row.get("rep", ""))
        return row["task"] in repeated or has_record or is_numbered_single_run

    return [place for place, row in enumerate(rows) if row["task"] in suspects and not is_run(row)]


def _repeated_tasks(rows: list[dict[str, str]], usual_runs: float) -> set[str]:
    """Return the tasks that have repetitions in some arm: rows that differ, or as many rows as other tasks have."""
    groups = defaultdict(list)
    for row in rows:
        if row["cond"]:
            groups[row["task"], row["cond"]].append(tuple(row.values()))
    return {task for (task, _), runs in groups.items() if len(set(runs)) > 1 or len(runs) >= usual_runs > 1}


def _without_summary_word(task: str) -> str:
    return _SUMMARY_WORD.sub("", task).strip(" :.()*=").casefold()
