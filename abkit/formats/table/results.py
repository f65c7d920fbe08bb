"""Read and write results.csv, and name the files that each run leaves beside it."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from abkit.errors import AbkitError
from abkit.formats.table import cells, columns, extra_rows
from abkit.formats.table.columns import COLUMNS as COLUMNS
from abkit.formats.table.columns import COUNTS as COUNTS
from abkit.formats.table.columns import MORE_COUNTS, REQUIRED
from abkit.formats.table.columns import TRUTHS as TRUTHS
from abkit.formats.table.delimited import find_header, likeliest_header, read_records, required_in
from abkit.formats.text import MB, read_text, write_text

NAME = "results.csv"
SIZE_LIMIT = 50 * MB

_FORMULA = re.compile(r"'*[=+\-@\t]")

Row = dict[str, Any]


def transcript_path(folder: Path, task: str, rep: int, arm: str) -> Path:
    return folder / "raw" / f"{task}-{rep}-{arm}.jsonl".replace("/", "_")


def artifact_path(folder: Path, task: str, rep: int, arm: str, suffix: str) -> Path:
    """A run's `diff`, or its `verify.log`."""
    return folder / "runs" / f"{task}-{rep}-{arm}.{suffix}".replace("/", "_")


def read_results(path: Path) -> tuple[list[Row], list[str]]:
    """Return the runs of a CSV file or an Excel workbook, and a warning for each thing that had to be tidied."""
    is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
    text = _sheet_of_runs(path) if is_workbook else read_text(path, SIZE_LIMIT)
    if not text.strip():
        raise AbkitError(f"{path}: the file is empty. It needs a header and one row per run.")
    delimiter, header, start = find_header(text, path)
    records = list(read_records(text, path, delimiter, header, start))
    warnings = []
    if summaries := extra_rows.summaries([record for _, record in records]):
        warnings.append(extra_rows.summaries_warning([records[place][1]["task"] for place in summaries]))
        for place in reversed(summaries):
            del records[place]
    warnings += _rename_own_columns([record for _, record in records], header)
    mark = cells.decimal_mark((record["cost_usd"] for _, record in records), delimiter)
    rows = [(line, _typed(record, mark, f"{path}, line {line}")) for line, record in records]
    _refuse_lookalikes(rows, path)
    numbered = any(row.get("rep") is not None for _, row in rows)
    kept = _without_repeats(rows, path) if numbered else _numbered_in_order([row for _, row in rows])
    if len(kept) < len(rows):
        warnings.append(extra_rows.copies_warning(len(rows) - len(kept)))
    return kept, warnings


def write_results(path: Path, rows: Sequence[Row]) -> None:
    names = list(dict.fromkeys([*COLUMNS, *(name for row in rows for name in row)]))
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerows([names, *([_cell(name, row.get(name)) for name in names] for row in rows)])
    write_text(path, out.getvalue())


def _cell(name: str, value: Any) -> Any:
    if isinstance(value, bool):
        return int(value) if name == "ok" else str(value).lower()
    if isinstance(value, float):
        return int(value) if value.is_integer() else round(value, 9)
    # A leading apostrophe keeps a spreadsheet from running the text as a formula.
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _sheet_of_runs(path: Path) -> str:
    """Return the workbook's one sheet of runs as CSV. If it has none, return the sheet that comes nearest."""
    from abkit.formats.table.workbook import read_sheets  # not at the top, because it imports pandas

    sheets = read_sheets(path, SIZE_LIMIT)
    found = {name: required_in(likeliest_header(text)[1]) for name, text in sheets.items()}
    complete = [name for name in sheets if found[name] == len(REQUIRED)]
    if len(complete) > 1:
        raise AbkitError(
            f"{path}: the sheets {', '.join(map(repr, complete))} all hold runs. "
            "Put all the runs on one sheet and remove the others, or save one as CSV."
        )
    return sheets[max(sheets, key=lambda name: found[name])] if sheets else ""


def _rename_own_columns(records: list[Row], header: list[str]) -> list[str]:
    """Rename each column of text that has the name of an optional column of numbers, and return the warnings."""
    warnings = []
    for name in header:
        if name in columns.OPTIONAL_NUMBERS and columns.holds_own_text(name, (record[name] for record in records)):
            new_name = columns.own_name(name, header)
            for record in records:
                record[new_name] = record.pop(name)
            warnings.append(columns.renamed_warning(name, new_name))
    return warnings


def _typed(record: Row, mark: str, place: str) -> Row:
    row: Row = {}
    for name, cell in record.items():
        try:
            if name == "cost_usd":
                row[name] = cells.amount(cell, mark)
            elif name in TRUTHS:
                row[name] = cells.truth(cell)
            elif name == "rep" or name in COUNTS or name in MORE_COUNTS:
                row[name] = cells.count(cell)
            else:
                row[name] = cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
            if name in ("task", "cond") and not cell:
                raise ValueError("Fill it in, or remove the line if it is a total or a note")
            if name == "rep" and row[name] is not None:
                if not row[name].is_integer():
                    raise ValueError("Write a whole number")
                row[name] = int(row[name])
        except ValueError as rule:
            raise AbkitError(f"{place}: {name} is {cell!r:.60}. {rule}.") from None
    return row


def _refuse_lookalikes(rows: list[tuple[int, Row]], path: Path) -> None:
    """A name retyped in another case would quietly become a new arm or task."""
    first: dict[tuple[str, str], tuple[int, str]] = {}
    for line, row in rows:
        for column in ("task", "cond"):
            plain = unicodedata.normalize("NFKC", row[column]).casefold().rstrip(".")
            other_line, other = first.setdefault((column, plain), (line, row[column]))
            if other != row[column]:
                raise AbkitError(
                    f"{path}, lines {other_line} and {line}: {column} is spelt {other!r} and {row[column]!r}. "
                    "Spell it one way."
                )


def _without_repeats(rows: list[tuple[int, Row]], path: Path) -> list[Row]:
    first: dict[tuple[str, int, str], tuple[int, Row]] = {}
    for line, row in rows:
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
    kept = [rows[place] for place in extra_rows.without_copies(rows)]
    seen: Counter[tuple[str, str]] = Counter()
    for row in kept:
        seen[row["task"], row["cond"]] += 1
        row["rep"] = seen[row["task"], row["cond"]]
    return kept
