"""Read and write results.csv, and name the files that each run leaves beside it."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from abkit.errors import AbkitError
from abkit.formats.table import cells, columns, extra_rows
from abkit.formats.table.columns import COLUMNS, COUNTS, MORE_COUNTS, TRUTHS, Row
from abkit.formats.table.delimited import Record, find_header, likeliest_header, read_records
from abkit.formats.text import MB, read_text, write_text

NAME = "results.csv"
SIZE_LIMIT = 50 * MB

# Text that a spreadsheet would run as a formula. It is stored behind an apostrophe, which is removed on reading.
_FORMULA = re.compile(r"'*[=+\-@\t]")


def transcript_path(folder: Path, task: str, rep: int, arm: str) -> Path:
    """Return the path of a run's transcript, given the folder of results.csv."""
    return folder / "raw" / f"{task}-{rep}-{arm}.jsonl".replace("/", "_")


def artifact_path(folder: Path, task: str, rep: int, arm: str, suffix: str) -> Path:
    """Return the path of a run's `diff` or `verify.log`, given the folder of results.csv."""
    return folder / "runs" / f"{task}-{rep}-{arm}.{suffix}".replace("/", "_")


def read_results(path: Path) -> tuple[list[Row], list[str]]:
    """Return the runs of a CSV file or an Excel workbook, and a warning for each thing that had to be tidied."""
    is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
    text = _sheet_of_runs(path) if is_workbook else read_text(path, SIZE_LIMIT)
    if not text.strip():
        raise AbkitError(f"{path}: the file is empty. It needs a header and one row per run.")
    header = find_header(text, path)
    records, warnings = _without_summaries(read_records(text, header, path))
    warnings += _rename_own_columns(records, header.names)
    mark = cells.decimal_mark((record.cells["cost_usd"] for record in records), header.delimiter)
    rows = {record.line: _typed(record, mark, path) for record in records}
    _refuse_lookalikes(rows, path)
    has_reps = any(row.get("rep") is not None for row in rows.values())
    kept = _without_repeats(rows, path) if has_reps else _numbered_in_order(list(rows.values()))
    if len(kept) < len(rows):
        warnings.append(extra_rows.copies_warning(len(rows) - len(kept)))
    return kept, warnings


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
    from abkit.formats.table.workbook import read_sheets  # not at the top, because it imports pandas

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


def _without_summaries(records: list[Record]) -> tuple[list[Record], list[str]]:
    """Return the records that are not totals or averages, and a warning if any was left out."""
    places = extra_rows.summaries([record.cells for record in records])
    if not places:
        return records, []
    warning = extra_rows.summaries_warning([records[place].cells["task"] for place in places])
    left_out = set(places)
    return [record for place, record in enumerate(records) if place not in left_out], [warning]


def _rename_own_columns(records: list[Record], names: list[str]) -> list[str]:
    """Rename each column of text that has the name of an optional column of numbers, and return the warnings."""
    warnings = []
    for name in names:
        if name not in columns.OPTIONAL_NUMBERS:
            continue
        if columns.holds_own_text(name, [record.cells[name] for record in records]):
            new_name = columns.own_name(name, names)
            for record in records:
                record.cells[new_name] = record.cells.pop(name)
            warnings.append(columns.renamed_warning(name, new_name))
    return warnings


def _typed(record: Record, decimal_mark: str, path: Path) -> Row:
    row: Row = {}
    for name, cell in record.cells.items():
        try:
            row[name] = _value(name, cell, decimal_mark)
        except ValueError as rule:
            raise AbkitError(f"{path}, line {record.line}: {name} is {cell!r:.60}. {rule}.") from None
    return row


def _value(name: str, cell: str, decimal_mark: str) -> Any:
    """Return a cell as the type that its column holds. A ValueError says how to write it."""
    if name == "cost_usd":
        return cells.amount(cell, decimal_mark)
    if name == "rep":
        return _repetition(cell)
    if name in TRUTHS:
        return cells.truth(cell)
    if name in COUNTS or name in MORE_COUNTS:
        return cells.count(cell)
    if name in ("task", "cond") and not cell:
        raise ValueError("Fill it in, or remove the line if it is a total or a note")
    if _FORMULA.match(cell):
        return cell.removeprefix("'")
    return cell


def _repetition(cell: str) -> int | None:
    number = cells.count(cell)
    if number is None:
        return None
    if not number.is_integer():
        raise ValueError("Write a whole number")
    return int(number)


def _refuse_lookalikes(rows_by_line: dict[int, Row], path: Path) -> None:
    """Refuse a name that is spelt in two ways, since one of them would become a new arm or task."""
    first: dict[tuple[str, str], tuple[int, str]] = {}
    for line, row in rows_by_line.items():
        for column in ("task", "cond"):
            plain = unicodedata.normalize("NFKC", row[column]).casefold().rstrip(".")
            other_line, other = first.setdefault((column, plain), (line, row[column]))
            if other != row[column]:
                raise AbkitError(
                    f"{path}, lines {other_line} and {line}: {column} is spelt {other!r} and {row[column]!r}. "
                    "Spell it one way."
                )


def _without_repeats(rows_by_line: dict[int, Row], path: Path) -> list[Row]:
    """Return one row for each task, repetition and arm, in a table that has a `rep`."""
    first: dict[tuple[str, int, str], tuple[int, Row]] = {}
    for line, row in rows_by_line.items():
        if row["rep"] is None:
            raise AbkitError(f"{path}, line {line}: rep is empty, though other rows have one. Fill it in.")
        other_line, other = first.setdefault((row["task"], row["rep"], row["cond"]), (line, row))
        if other != row:
            raise AbkitError(
                f"{path}, lines {other_line} and {line}: two different results for task {row['task']!r}, repetition "
                f"{row['rep']}, arm {row['cond']!r}. Remove one, or give it another rep."
            )
    return [row for _, row in first.values()]


def _numbered_in_order(rows: list[Row]) -> list[Row]:
    """Return the rows that are not copies, each with a `rep` that follows their order."""
    kept = [rows[place] for place in extra_rows.without_copies(rows)]
    seen: Counter[tuple[str, str]] = Counter()
    for row in kept:
        seen[row["task"], row["cond"]] += 1
        row["rep"] = seen[row["task"], row["cond"]]
    return kept
