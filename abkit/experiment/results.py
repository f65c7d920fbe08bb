"""Read a table of runs from CSV, JSON or Excel, write results.csv, and name the files of each run beside it."""

import csv
import io
import json
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from abkit.errors import AbkitError
from abkit.experiment.table import COLUMNS, TRUTHS, Row, Where, checked, missing, plain_names, require
from abkit.experiment.text import MB, read_bytes, read_text, write_text

_DELIMITERS = ",;\t|"
_LINES_SEARCHED = 30  # for the header
_LONGEST_HEADER = 10_000  # characters
NAME = "results.csv"
SIZE_LIMIT = 50 * MB
# Text that a spreadsheet would run as a formula. It is stored behind an apostrophe, which is removed on reading.
_FORMULA = re.compile(r"'*[=+\-@\t]")
_JSON = re.compile(r'\s*(\[\s*[\[{\]]|\{\s*["}])')  # a table's title may start with a bracket too
_NOT_SPACE = re.compile(r"\S")


class Written(NamedTuple):
    """A results file as abkit left it."""

    names: list[str]
    size: int
    modified_ns: int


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
        table, delimiter = _read_cells(text, path)
        table = table.map(lambda cell: cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell)
        runs, warnings = checked(table, Where(str(path), "line"), "," if delimiter == ";" else ".")
    runs = runs.astype({name: "boolean" for name in TRUTHS if name in runs}).astype(object)
    return runs.where(runs.notna(), None).to_dict("records"), warnings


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


def _sheet_of_runs(path: Path) -> str:
    """Return the workbook's one sheet of runs as CSV. If it has none, return the sheet that comes nearest."""
    sheets = _read_sheets(path, SIZE_LIMIT)
    if not sheets:
        return ""
    missing = {name: _likeliest_header(text).missing for name, text in sheets.items()}
    complete = [name for name in sheets if not missing[name]]
    if len(complete) > 1:
        raise AbkitError(
            f"{path}: the sheets {', '.join(map(repr, complete))} all hold runs. "
            "Put all the runs on one sheet and remove the others, or save one as CSV."
        )
    return sheets[min(sheets, key=lambda name: len(missing[name]))]


def _read_sheets(path: Path, limit: int) -> dict[str, str]:
    """Return each sheet by its name, with one line for each of its rows. `limit` also holds for the unpacked size."""
    content = io.BytesIO(read_bytes(path, limit))
    try:
        if sum(member.file_size for member in zipfile.ZipFile(content).infolist()) > limit:
            raise AbkitError(f"{path}: unpacked, it is larger than the limit of {limit // MB} MB. Save it as CSV.")
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of styles that openpyxl does not know
            sheets = pd.read_excel(content, None, header=None, dtype=object, keep_default_na=False, engine="openpyxl")
    except AbkitError:
        raise
    except Exception as error:  # a damaged workbook can raise nearly anything
        raise AbkitError(
            f"{path}: cannot read it as a workbook ({error}). Save it again with no password, as .xlsx or CSV."
        ) from None
    return {
        name: sheet.replace(r"[\r\n]+", " ", regex=True).to_csv(header=False, index=False, lineterminator="\n")
        for name, sheet in sheets.items()
    }


@dataclass(frozen=True)
class _Header:
    """The line that names the columns."""

    delimiter: str
    written: list[str]  # empty for a column with no name
    line: int

    @cached_property
    def names(self) -> list[str]:
        """The names as abkit spells them."""
        return plain_names(self.written)

    @cached_property
    def missing(self) -> dict[str, str | None]:
        """The required columns that it lacks, each with the column that may be meant."""
        return missing(self.written)


def _likeliest_header(text: str) -> _Header:
    """Return the early line that names the most required columns. It may follow a title, or Excel's `sep=;`."""
    early_lines = text.split("\n", _LINES_SEARCHED)[:_LINES_SEARCHED]
    candidates = []
    for number, line in enumerate(early_lines, 1):
        for delimiter in _DELIMITERS:
            written = [name.strip().strip('"') for name in line[:_LONGEST_HEADER].split(delimiter)]
            candidates.append(_Header(delimiter, written, number))

    def unlikeliness(header: _Header) -> tuple[int, int, int]:
        widest = -sum(map(bool, header.names)) if header.missing else 0
        return list(header.missing.values()).count(None), len(header.missing), widest

    return min(candidates, key=unlikeliness)


def _read_cells(text: str, path: Path) -> tuple[pd.DataFrame, str]:
    """Return the table's cells as text, with each row's line as the index, and the delimiter between them."""
    header = _likeliest_header(text)
    require(header.written, f"{path}, line {header.line}")
    names = [name for name in header.names if name]
    if twice := [name for name, times in Counter(names).items() if times > 1]:
        raise AbkitError(f"{path}, line {header.line}: the column {twice[0]} is there twice. Keep one.")
    records = _records(text, header, path)
    return pd.DataFrame(list(records.values()), list(records), names, dtype=object), header.delimiter


def _records(text: str, header: _Header, path: Path) -> dict[int, list[str]]:
    """Return the rows by their lines, without blank lines, notes, and any repeat of the title or the header."""
    lines = text.split("\n")
    title_lines = set(lines[: header.line - 1])
    width = max(index for index, name in enumerate(header.names) if name) + 1
    body = (line + "\n" for line in lines[header.line :])
    reader = csv.reader(body, delimiter=header.delimiter, skipinitialspace=header.delimiter != "\t")
    records = {}
    number = header.line + 1
    try:
        for fields in reader:
            if any("\n" in field and field.count(header.delimiter) >= width - 1 for field in fields):
                raise csv.Error("a quoted cell swallows whole rows")
            fields = [field.strip() for field in fields]
            line = lines[number - 1]
            is_note = line in title_lines or (line.startswith(("#", "```")) and not any(fields[1:]))
            is_header = plain_names(fields[:width]) == header.names[:width]
            if any(fields) and not is_note and not is_header:
                records[number] = _named_cells(fields, header, width, f"{path}, line {number}")
            number = header.line + reader.line_num + 1
    except csv.Error as error:
        raise AbkitError(
            f"{path}, line {number}: not valid CSV ({error}). Look for a quote that is never closed."
        ) from None
    return records


def _named_cells(fields: list[str], header: _Header, width: int, place: str) -> list[str]:
    """Return a row's cells in the columns that have a name. `width` counts the columns up to the last of those."""
    if len(fields) < width or any(fields[len(header.names) :]):
        raise AbkitError(
            f"{place}: the header has {width} cells, and this line {len(fields)}. "
            f"Complete or remove the line, and put any value that holds {header.delimiter!r} in quotes."
        )
    return [field for name, field in zip(header.names, fields, strict=False) if name]
