"""Name and find an experiment's dated copies, which lie beside it as NAME-2027-03-01, NAME-2027-03-01-2 and so on."""

import re
from datetime import date
from itertools import count
from pathlib import Path

from abkit.formats import ledger

_SUFFIX = re.compile(r"-(\d{4}-\d\d-\d\d)(?:-(\d+))?$")


def is_copy(folder: Path) -> bool:
    """Return whether a folder has the name of a dated copy."""
    return bool(_SUFFIX.search(folder.name))


def todays_copy(earlier: Path) -> Path:
    """Return the first of today's names on which nothing has been spent."""
    today = f"{_series(earlier)}-{date.today()}"
    folders = (earlier.with_name(today if number == 1 else f"{today}-{number}") for number in count(1))
    return next(folder for folder in folders if folder != earlier and not _is_paid_for(folder))


def later_copy(folder: Path) -> Path | None:
    """Return the latest copy on which money was spent, if it is later than this folder."""
    paid = [other for other in folder.parent.iterdir() if _series(other) == _series(folder) and _is_paid_for(other)]
    latest = max([folder, *paid], key=_order)
    return None if latest == folder else latest


def _series(folder: Path) -> str:
    return _SUFFIX.sub("", folder.name)


def _order(folder: Path) -> tuple[str, int]:
    found = _SUFFIX.search(folder.name)
    return (found[1], int(found[2] or 1)) if found else ("", 0)


def _is_paid_for(folder: Path) -> bool:
    return (folder / ledger.NAME).exists()
