"""Read and write results.csv, and name the files that each run leaves beside it."""

import csv
import io
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from abkit.errors import AbkitError
from abkit.formats.table.columns import COLUMNS, TRUTHS, Row
from abkit.formats.table.delimited import likeliest_header, read_cells
from abkit.formats.table.frame import Where, checked
from abkit.formats.table.workbook import read_sheets
from abkit.formats.text import MB, read_text, write_text

NAME = "results.csv"
SIZE_LIMIT = 50 * MB

# Text that a spreadsheet would run as a formula. It is stored behind an apostrophe, which is removed on reading.
_FORMULA = re.compile(r"'*[=+\-@\t]")
_JSON = re.compile(r'\s*(\[\s*[\[{\]]|\{\s*["}])')  # a table's title may start with a bracket too
_NOT_SPACE = re.compile(r"\S")


def transcript_path(folder: Path, task: str, rep: int, arm: str) -> Path:
    """Return the path of a run's transcript, given the folder of results.csv."""
    return folder / "raw" / f"{task}-{rep}-{arm}.jsonl".replace("/", "_")


def artifact_path(folder: Path, task: str, rep: int, arm: str, suffix: str) -> Path:
    """Return the path of a run's `diff` or `verify.log`, given the folder of results.csv."""
    return folder / "runs" / f"{task}-{rep}-{arm}.{suffix}".replace("/", "_")


def read_results(path: Path) -> tuple[list[Row], list[str]]:
    """Return the runs of a CSV, JSON or Excel file, and a warning for each thing that had to be tidied."""
    is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
    text = _sheet_of_runs(path) if is_workbook else read_text(path, SIZE_LIMIT)
    if not text.strip():
        raise AbkitError(f"{path}: the file is empty. It needs a header and one row per run.")
    if _JSON.match(text):
        runs, warnings = checked(_json_cells(text, path), Where(str(path), "run"))
    else:
        table, delimiter = read_cells(text, path)
        table = table.map(lambda cell: cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell)
        runs, warnings = checked(table, Where(str(path), "line"), "," if delimiter == ";" else ".")
    runs = runs.astype({name: "boolean" for name in TRUTHS if name in runs}).astype(object)
    return runs.where(runs.notna(), None).to_dict("records"), warnings


class Written(NamedTuple):
    """A results file as abkit left it."""

    names: list[str]
    size: int
    modified_ns: int


def write_results(path: Path, rows: Sequence[Row]) -> Written:
    """Write the runs as CSV: the standard columns first, then all the others that any row has."""
    names = list(dict.fromkeys([*COLUMNS, *(name for row in rows for name in row)]))
    write_text(path, _as_csv([names, *([_cell(name, row.get(name)) for name in names] for row in rows)]))
    return _state(path, names)


def append_result(path: Path, row: Row, written: Written) -> Written | None:
    """Add a run to the file. Returns None, and adds nothing, if the file has changed since or lacks a column."""
    if not (path.exists() and _state(path, written.names) == written and row.keys() <= set(written.names)):
        return None
    with path.open("ab") as file:
        file.write(_as_csv([[_cell(name, row.get(name)) for name in written.names]]).encode(errors="backslashreplace"))
    return _state(path, written.names)


def _state(path: Path, names: list[str]) -> Written:
    info = path.stat()
    return Written(names, info.st_size, info.st_mtime_ns)


def _as_csv(lines: list[list[Any]]) -> str:
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows(lines)
    return out.getvalue()


def _cell(name: str, value: Any) -> Any:
    if isinstance(value, bool):
        return int(value) if name == "ok" else str(value).lower()
    if isinstance(value, float):
        return int(value) if value.is_integer() else round(value, 9)
    if isinstance(value, str) and _FORMULA.match(value):
        return f"'{value}"
    return value


def _sheet_of_runs(path: Path) -> str:
    """Return the workbook's one sheet of runs as CSV. If it has none, return the sheet that comes nearest."""
    sheets = read_sheets(path, SIZE_LIMIT)
    if not sheets:
        return ""
    missing = {name: likeliest_header(text).missing for name, text in sheets.items()}
    complete = [name for name in sheets if not missing[name]]
    if len(complete) > 1:
        raise AbkitError(
            f"{path}: the sheets {', '.join(map(repr, complete))} all hold runs. "
            "Put all the runs on one sheet and remove the others, or save one as CSV."
        )
    return sheets[min(sheets, key=lambda name: len(missing[name]))]


def _json_cells(text: str, path: Path) -> pd.DataFrame:
    """Return the runs in a list of objects, in one object a line, or in an object of columns, numbered from 1."""
    decoder, values, end = json.JSONDecoder(), [], 0
    try:
        while start := _NOT_SPACE.search(text, end):
            value, end = decoder.raw_decode(text, start.start())
            values.append(value)
        runs = values[0] if len(values) == 1 else values
        if isinstance(runs, dict):  # such as {"model": "...", "runs": [...]}
            lists = [each for each in runs.values() if isinstance(each, list) and each and isinstance(each[0], dict)]
            runs = lists[0] if len(lists) == 1 else runs
        table = pd.DataFrame(runs, dtype=object)
    except json.JSONDecodeError as error:
        raise AbkitError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}). Correct that line.") from None
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise AbkitError(f"{path}: this JSON is not a table. Write a list with one object for each run.") from None
    return table.set_axis(range(1, len(table) + 1))
