"""Write and read a run's verify log: the files that were put back, the command, its output and how it ended."""

import re
from dataclasses import dataclass
from pathlib import Path

SUFFIX = "verify.log"
_PUT_BACK = "Put back before verify: "
_TIMED_OUT = "Timed out"
_MOST_NAMES = 100


@dataclass(frozen=True)
class Grade:
    """The result of verifying a run."""

    passed: bool
    timed_out: bool
    changed_protected_files: bool

    @property
    def flags(self) -> list[str]:
        """The words for the column `flags` of results.csv."""
        raised = {"protected": self.changed_protected_files, "verify_timeout": self.timed_out}
        return [flag for flag, is_raised in raised.items() if is_raised]


def log_text(put_back: list[str], command: str, output: str, exit_code: int | None) -> str:
    """Return a log. An exit code of None means that verify timed out."""
    names = "".join(f"{_PUT_BACK}{name}\n" for name in put_back[:_MOST_NAMES])
    ending = _TIMED_OUT if exit_code is None else f"Exit {exit_code}"
    return f"{names}$ {command}\n{output}\n{ending}\n"


def read_grade(path: Path) -> Grade | None:
    """Return the grade that a log records, or None if there is no whole log."""
    if not path.is_file():
        return None
    log = path.read_bytes().rstrip()
    ending = log.rpartition(b"\n")[2].decode(errors="replace")
    if ending != _TIMED_OUT and not re.fullmatch(r"Exit -?\d+", ending):
        return None
    return Grade(
        passed=ending == "Exit 0",
        timed_out=ending == _TIMED_OUT,
        changed_protected_files=log.startswith(_PUT_BACK.encode()),
    )
