"""Check and type a DataFrame of runs, wherever it came from."""

from typing import Any

import numpy as np
import pandas as pd

from abkit.display import listing
from abkit.errors import AbkitError
from abkit.formats.table import cells, columns, extra_rows
from abkit.formats.table.columns import COUNTS, MORE_COUNTS, REQUIRED, TRUTHS

_TEXTS = ("kind", "outcome", "model", "cli_version", "flags")
_KEY = ["task", "rep", "cond"]


def tidy(runs: pd.DataFrame) -> pd.DataFrame:
    """Return any table of runs with every known column present and typed: text, or numbers with NaN for unknown.

    Rows and columns are tidied as those of a file are, and each change is added to `attrs["warnings"]`.
    """
    if not isinstance(runs, pd.DataFrame):
        raise AbkitError(f"The runs must be a DataFrame, not {type(runs).__name__}. Read a source with abkit.load.")
    runs = _with_plain_names(runs).reset_index(drop=True)
    if missing := [name for name in REQUIRED if name not in runs]:
        raise AbkitError(f"The runs have no column named {listing(missing)}. They need {', '.join(REQUIRED)}.")
    runs = _with_own_columns_renamed(_without_summaries(runs))
    if runs[["task", "cond"]].isna().any(axis=None):
        raise AbkitError("Some runs have no task or cond. Read the file with abkit.load, which keeps names as text.")
    runs = _typed(runs)
    if "rep" in runs and runs["rep"].notna().any():
        return _without_repeats(runs)
    runs = _without_copies(runs)
    return runs.assign(rep=runs.groupby(["task", "cond"]).cumcount() + 1)


def _typed(runs: pd.DataFrame) -> pd.DataFrame:
    typed: dict[str, Any] = {name: runs[name].astype(str) for name in ("task", "cond")}
    for name in _TEXTS:
        typed[name] = runs[name].astype(object).fillna("").astype(str) if name in runs else ""
    for name in ("cost_usd", *COUNTS, *MORE_COUNTS, *TRUTHS):
        typed[name] = _numbers(runs[name]) if name in runs else np.nan
    return runs.assign(**typed)


def _without_repeats(runs: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each task, repetition and arm, in a table that has a `rep`."""
    if runs["rep"].isna().any():
        raise AbkitError("Some runs have no rep, though others have one. Fill it in, or drop the column.")
    runs["rep"] = _numbers(runs["rep"]).round().astype(int)
    if not runs.duplicated(_KEY).any():
        return runs
    runs = runs.drop_duplicates()
    clashes = runs[runs.duplicated(_KEY, keep=False)]
    if not clashes.empty:
        first = clashes.iloc[0]
        raise AbkitError(f"Task {first.task!r}, repetition {first.rep}, arm {first.cond!r} has two different rows.")
    return runs


def _with_plain_names(runs: pd.DataFrame) -> pd.DataFrame:
    known = {*columns.COLUMNS, *columns.OPTIONAL_NUMBERS, *_TEXTS}
    plain = zip(runs.columns, columns.plain_names([str(name) for name in runs.columns]), strict=True)
    runs = runs.rename(columns={name: new for name, new in plain if new in known and new not in runs})
    if twice := [name for name in runs.columns[runs.columns.duplicated()] if name in known]:
        raise AbkitError(f"The runs have the column {twice[0]} twice. Keep one.")
    return runs


def _without_summaries(runs: pd.DataFrame) -> pd.DataFrame:
    if not any(extra_rows.has_summary_word(str(task)) for task in runs["task"].unique()):
        return runs
    rows = _as_text(runs).to_dict("records")
    places = extra_rows.summaries(rows)
    if not places:
        return runs
    warning = extra_rows.summaries_warning([rows[place]["task"] for place in places])
    return _with_warning(runs.drop(index=places).reset_index(drop=True), warning)


def _with_own_columns_renamed(runs: pd.DataFrame) -> pd.DataFrame:
    for name in columns.OPTIONAL_NUMBERS:
        may_be_text = name in runs and not pd.api.types.is_numeric_dtype(runs[name])
        if may_be_text and columns.holds_own_text(name, _as_text(runs[[name]])[name]):
            new_name = columns.own_name(name, runs.columns)
            runs = _with_warning(runs.rename(columns={name: new_name}), columns.renamed_warning(name, new_name))
    return runs


def _without_copies(runs: pd.DataFrame) -> pd.DataFrame:
    numbers = runs[["cost_usd", "duration_ms", "output"]].fillna(0)
    kept = extra_rows.without_copies(_as_text(runs).assign(**numbers).to_dict("records"))
    if len(kept) == len(runs):
        return runs
    return _with_warning(runs.iloc[kept].reset_index(drop=True), extra_rows.copies_warning(len(runs) - len(kept)))


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    return table.astype(object).where(table.notna(), "").map(lambda value: str(value).strip())


def _with_warning(runs: pd.DataFrame, warning: str) -> pd.DataFrame:
    runs.attrs = runs.attrs | {"warnings": [*runs.attrs.get("warnings", ()), warning]}
    return runs


def _numbers(column: pd.Series) -> pd.Series:
    """Return a column of counts, costs or truth values as floats."""
    try:
        if column.name in TRUTHS:
            truths = {value: cells.truth(str(value).strip()) for value in column.dropna().unique()}
            return column.astype(object).map(truths).astype(float)
        numbers = pd.to_numeric(column).astype(float)
        if (numbers < 0).any() or np.isinf(numbers).any():
            raise ValueError("Use numbers of 0 or more")
        return numbers
    except (ValueError, TypeError) as error:
        raise AbkitError(f"The column {column.name} has a value that cannot be read. {error}.") from None
