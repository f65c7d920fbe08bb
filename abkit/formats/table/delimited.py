"""Find the header and the records in the text of a table, whatever its delimiter."""

import csv
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from abkit.errors import AbkitError
from abkit.formats.table.columns import REQUIRED, plain_names

_DELIMITERS = ",;\t|"
_LINES_SEARCHED = 30  # for the header
_LONGEST_HEADER = 10_000  # characters


@dataclass(frozen=True)
class Header:
    """The line that names the columns."""

    delimiter: str
    names: list[str]  # as abkit spells them; empty for a column with no name
    line: int

    @property
    def missing(self) -> list[str]:
        """The required columns that it lacks."""
        return [name for name in REQUIRED if name not in self.names]


class Record(NamedTuple):
    """One row's text by the names of its columns, and the line on which it starts."""

    line: int
    cells: dict[str, str]


def likeliest_header(text: str) -> Header:
    """Return the early line that names the most required columns. It may follow a title, or Excel's `sep=;`."""
    early_lines = text.split("\n", _LINES_SEARCHED)[:_LINES_SEARCHED]
    candidates = []
    for number, line in enumerate(early_lines, 1):
        for delimiter in _DELIMITERS:
            names = plain_names(line[:_LONGEST_HEADER].split(delimiter))
            candidates.append(Header(delimiter, names, number))
    return min(candidates, key=lambda header: len(header.missing))


def find_header(text: str, path: Path) -> Header:
    """Return the table's header, which must name each required column, and no column twice."""
    header = likeliest_header(text)
    if header.missing:
        raise AbkitError(
            f"{path}, line {header.line}: no column named {', '.join(header.missing)}. "
            f"A results file is a table whose header names at least {', '.join(REQUIRED)}."
        )
    if twice := [name for name, times in Counter(header.names).items() if name and times > 1]:
        raise AbkitError(f"{path}, line {header.line}: the column {twice[0]} is there twice. Keep one.")
    return header


def read_records(text: str, header: Header, path: Path) -> list[Record]:
    """Return the rows below the header, without blank lines, notes, and any repeat of the title or the header."""
    lines = text.split("\n")
    title_lines = set(lines[: header.line - 1])
    width = max(index for index, name in enumerate(header.names) if name) + 1
    body = (line + "\n" for line in lines[header.line :])
    reader = csv.reader(body, delimiter=header.delimiter, skipinitialspace=header.delimiter != "\t")
    records = []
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
                records.append(Record(number, _named_cells(fields, header, width, f"{path}, line {number}")))
            number = header.line + reader.line_num + 1
    except csv.Error as error:
        raise AbkitError(
            f"{path}, line {number}: not valid CSV ({error}). Look for a quote that is never closed."
        ) from None
    return records


def _named_cells(fields: list[str], header: Header, width: int, place: str) -> dict[str, str]:
    """Return a row's cells by name. `width` counts the columns up to the last that has a name."""
    if len(fields) < width or any(fields[len(header.names) :]):
        raise AbkitError(
            f"{place}: the header has {width} cells, and this line {len(fields)}. "
            f"Complete or remove the line, and put any value that holds {header.delimiter!r} in quotes."
        )
    return {name: field for name, field in zip(header.names, fields, strict=False) if name}
