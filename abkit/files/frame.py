"""Check and type a DataFrame of runs, wherever it came from."""

from typing import Any

import numpy as np
import pandas as pd

from abkit.analysis.words import listing
from abkit.errors import AbkitError
from abkit.files import cells
from abkit.files.results import COUNTS, MORE_COUNTS, REQUIRED, TRUTHS

_TEXTS = ("kind", "outcome", "model", "cli_version", "flags")


def tidy(runs: pd.DataFrame) -> pd.DataFrame:
    """Any table of runs with every known column present and typed: text, or numbers with NaN for unknown."""
    if not isinstance(runs, pd.DataFrame):
        raise AbkitError(f"The runs must be a DataFrame, not {type(runs).__name__}. Read a source with abkit.load.")
    if missing := [name for name in REQUIRED if name not in runs]:
        raise AbkitError(f"The runs have no column named {listing(missing)}. They need {', '.join(REQUIRED)}.")
    if runs[["task", "cond"]].isna().any(axis=None):
        raise AbkitError("Some runs have no task or cond. Read the file with abkit.load, which keeps names as text.")
    runs = runs.reset_index(drop=True)
    typed: dict[str, Any] = {name: runs[name].astype(str) for name in ("task", "cond")}
    typed |= {name: runs[name].astype(object).fillna("").astype(str) if name in runs else "" for name in _TEXTS}
    for name in ("cost_usd", *COUNTS, *MORE_COUNTS, *TRUTHS):
        typed[name] = _numbers(runs[name]) if name in runs else np.nan
    runs = runs.assign(**typed)
    if "rep" not in runs or runs["rep"].isna().all():
        return runs.assign(rep=runs.groupby(["task", "cond"]).cumcount() + 1)
    if runs["rep"].isna().any():
        raise AbkitError("Some runs have no rep, though others have one. Fill it in, or drop the column.")
    runs["rep"] = _numbers(runs["rep"]).round().astype(int)
    if runs.duplicated(["task", "rep", "cond"]).any():
        runs = runs.drop_duplicates()
        if len(clash := runs[runs.duplicated(["task", "rep", "cond"], keep=False)]):
            first = clash.iloc[0]
            raise AbkitError(f"Task {first.task!r}, repetition {first.rep}, arm {first.cond!r} has two different rows.")
    return runs


def _numbers(column: pd.Series) -> pd.Series:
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
