"""Find the header and the records in the text of a table."""

import csv
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from abkit.errors import AbkitError
from abkit.formats.table import columns
from abkit.formats.table.columns import REQUIRED

Row = dict[str, Any]


def required_in(header: list[str]) -> int:
    return len(set(REQUIRED) & set(header))


def likeliest_header(text: str) -> tuple[str, list[str], int]:
    candidates = [
        (delimiter, columns.plain_names(line[:10_000].split(delimiter)), number)
        for number, line in enumerate(text.split("\n", 30)[:30], 1)
        for delimiter in ",;\t|"
    ]
    return max(candidates, key=lambda found: required_in(found[1]))


def find_header(text: str, path: Path) -> tuple[str, list[str], int]:
    """The delimiter, the column names and their line, which may follow a title or Excel's `sep=;`."""
    delimiter, header, line = likeliest_header(text)
    if missing := [name for name in REQUIRED if name not in header]:
        raise AbkitError(
            f"{path}, line {line}: no column named {', '.join(missing)}. "
            f"A results file is a table whose header names at least {', '.join(REQUIRED)}."
        )
    if twice := [name for name, times in Counter(header).items() if name and times > 1]:
        raise AbkitError(f"{path}, line {line}: the column {twice[0]} is there twice. Keep one.")
    return delimiter, header, line


def read_records(text: str, path: Path, delimiter: str, header: list[str], start: int) -> Iterator[tuple[int, Row]]:
    lines = text.split("\n")
    preamble = set(lines[: start - 1])
    reader = csv.reader(
        (line + "\n" for line in lines[start:]), delimiter=delimiter, skipinitialspace=delimiter != "\t"
    )
    width = max(index for index, name in enumerate(header) if name) + 1
    line = start + 1
    try:
        for fields in reader:
            if any(field.count("\n") and field.count(delimiter) >= width - 1 for field in fields):
                raise csv.Error("a quoted cell swallows whole rows")
            fields = [field.strip() for field in fields]
            is_note = lines[line - 1] in preamble or (lines[line - 1].startswith(("#", "```")) and not any(fields[1:]))
            if any(fields) and not is_note and columns.plain_names(fields[:width]) != header[:width]:
                if len(fields) < width or any(fields[len(header) :]):
                    raise AbkitError(
                        f"{path}, line {line}: the header has {width} cells, and this line {len(fields)}. "
                        "Complete or remove "
                        f"the line, and put any value that holds {delimiter!r} in quotes."
                    )
                yield line, {name: field for name, field in zip(header, fields, strict=False) if name}
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise AbkitError(
            f"{path}, line {line}: not valid CSV ({error}). Look for a quote that is never closed."
        ) from None
