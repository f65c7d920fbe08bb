"""Check and type a table of runs. Files and DataFrames both come through here, so the same rows get the same answer."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Real

import numpy as np
import pandas as pd

from abkit.errors import AbkitError
from abkit.formats.table import cells, columns, extra_rows
from abkit.formats.table.columns import COUNTS, MORE_COUNTS, TOKENS, TRUTHS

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
    for name in (*columns.OPTIONAL_NUMBERS, "conversation"):
        if name in table and not _is_numeric(table[name]) and columns.holds_own_text(name, _text(table[name])):
            new_name = columns.own_name(name, table.columns)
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
        runs = table.iloc[extra_rows.without_copies(table.astype(object).fillna("").to_dict("records"))]
        runs = runs.assign(rep=runs.groupby(["task", "cond"]).cumcount() + 1)
    if dropped := len(table) - len(runs):
        warnings.append("1 repeated row was dropped." if dropped == 1 else f"{dropped} repeated rows were dropped.")
    return runs, warnings


def conversation_names(runs: pd.DataFrame) -> pd.Series:
    """Return the conversation of each run in a tidy table: empty for none, and the same for 1 and 1.0."""
    names = runs["conversation"]
    return names.mask(names.map(cells.is_empty).astype(bool), "").str.replace(r"^(\d+)\.0$", r"\1", regex=True)


def _with_plain_names(table: pd.DataFrame, where: Where) -> pd.DataFrame:
    given = [str(name) for name in table.columns]
    columns.require(given, where.name)
    plain = zip(table.columns, columns.plain_names(given), strict=True)
    table = table.set_axis([new if new in _KNOWN else name for name, new in plain], axis=1)
    if twice := [name for name in table.columns[table.columns.duplicated()] if name in _KNOWN]:
        raise AbkitError(f"{where.name}: the column {twice[0]} is there twice. Keep one.")
    # This is pandas' name for a column with none, such as a saved index. It would make a copy of a row differ.
    nameless = [name for name in table.columns if str(name).startswith("Unnamed: ")]
    return table.drop(columns=nameless) if nameless else table


def _text(column: pd.Series) -> pd.Series:
    """Return a column as text with no space around it, which is empty for a missing value."""
    return column.astype(str).fillna("").str.strip()


def _is_numeric(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column)


def _without_summaries(table: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    if not any(map(extra_rows.has_summary_word, table["task"].unique())):
        return table, []
    summaries = table.iloc[extra_rows.summaries(table.apply(_text).to_dict("records"))]
    if summaries.empty:
        return table, []
    names = ", ".join(map(repr, summaries["task"].unique()[:5]))
    warning = f"Left out, because they look like totals or averages: the rows of {names}. If one is a task, rename it."
    return table.drop(index=summaries.index), [warning]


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
    rule = cells.TRUTH_RULE if is_truth else cells.COUNT_RULE
    read: Callable[[str], float | None] = cells.truth if is_truth else cells.count
    if column.name in ("cost_usd", "void_usd"):
        texts = () if _is_numeric(column) else (cell for cell in column if isinstance(cell, str))
        rule, read = cells.AMOUNT_RULE, partial(cells.amount, mark=cells.decimal_mark(texts, decimal_mark))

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
    is_wrong = (values < 0) | (values > (1 if is_truth else cells.LARGEST))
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
