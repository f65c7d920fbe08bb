"""Find the header and the records in the text of a table, whatever its delimiter."""

import csv
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from abkit.errors import AbkitError
from abkit.formats.table import columns

_DELIMITERS = ",;\t|"
_LINES_SEARCHED = 30  # for the header
_LONGEST_HEADER = 10_000  # characters


@dataclass(frozen=True)
class Header:
    """The line that names the columns."""

    delimiter: str
    written: list[str]  # empty for a column with no name
    line: int

    @cached_property
    def names(self) -> list[str]:
        """The names as abkit spells them."""
        return columns.plain_names(self.written)

    @cached_property
    def missing(self) -> dict[str, str | None]:
        """The required columns that it lacks, each with the column that may be meant."""
        return columns.missing(self.written)


def likeliest_header(text: str) -> Header:
    """Return the early line that names the most required columns. It may follow a title, or Excel's `sep=;`."""
    early_lines = text.split("\n", _LINES_SEARCHED)[:_LINES_SEARCHED]
    candidates = []
    for number, line in enumerate(early_lines, 1):
        for delimiter in _DELIMITERS:
            written = [name.strip().strip('"') for name in line[:_LONGEST_HEADER].split(delimiter)]
            candidates.append(Header(delimiter, written, number))

    def unlikeliness(header: Header) -> tuple[int, int, int]:
        widest = -sum(map(bool, header.names)) if header.missing else 0
        return list(header.missing.values()).count(None), len(header.missing), widest

    return min(candidates, key=unlikeliness)


def read_cells(text: str, path: Path) -> tuple[pd.DataFrame, str]:
    """Return the table's cells as text, with each row's line as the index, and the delimiter between them."""
    header = likeliest_header(text)
    columns.require(header.written, f"{path}, line {header.line}")
    names = [name for name in header.names if name]
    if twice := [name for name, times in Counter(names).items() if times > 1]:
        raise AbkitError(f"{path}, line {header.line}: the column {twice[0]} is there twice. Keep one.")
    records = _records(text, header, path)
    return pd.DataFrame(list(records.values()), list(records), names, dtype=object), header.delimiter


def _records(text: str, header: Header, path: Path) -> dict[int, list[str]]:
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
            is_header = columns.plain_names(fields[:width]) == header.names[:width]
            if any(fields) and not is_note and not is_header:
                records[number] = _named_cells(fields, header, width, f"{path}, line {number}")
            number = header.line + reader.line_num + 1
    except csv.Error as error:
        raise AbkitError(
            f"{path}, line {number}: not valid CSV ({error}). Look for a quote that is never closed."
        ) from None
    return records


def _named_cells(fields: list[str], header: Header, width: int, place: str) -> list[str]:
    """Return a row's cells in the columns that have a name. `width` counts the columns up to the last of those."""
    if len(fields) < width or any(fields[len(header.names) :]):
        raise AbkitError(
            f"{place}: the header has {width} cells, and this line {len(fields)}. "
            f"Complete or remove the line, and put any value that holds {header.delimiter!r} in quotes."
        )
    return [field for name, field in zip(header.names, fields, strict=False) if name]
