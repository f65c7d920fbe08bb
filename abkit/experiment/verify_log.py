"""Write and read a run's verify log: the files that were put back, the command, its output and how it ended."""

import re
from dataclasses import dataclass
from pathlib import Path

VERIFY_LOG = "verify.log"
_PUT_BACK = "Put back before verify: "
_TIMED_OUT = "Timed out"
_FELL_SHORT = "Not a success: "
_IN_DOUBT = "In doubt: "
_MOST_NAMES = 100
_ENDING = re.compile(rf"^({_TIMED_OUT}|Exit -?\d+)(\n{_FELL_SHORT}.*)?(\n{_IN_DOUBT}.*)?\Z", re.M)


@dataclass(frozen=True)
class Grade:
    """The result of verifying a run."""

    passed: bool
    timed_out: bool
    changed_protected_files: bool
    is_in_doubt: bool = False

    @property
    def flags(self) -> list[str]:
        """The words for the column `flags` of results.csv."""
        raised = {
            "protected": self.changed_protected_files,
            "verify_timeout": self.timed_out,
            "doubt": self.is_in_doubt,
        }
        return [flag for flag, is_raised in raised.items() if is_raised]


def log_text(
    put_back: list[str], command: str, output: str, exit_code: int | None, shortfall: str = "", doubt: str = ""
) -> str:
    """Return a log. An exit code of None means that verify timed out. A `shortfall` fails the run whatever the code."""
    names = "".join(f"{_PUT_BACK}{name}\n" for name in put_back[:_MOST_NAMES])
    ending = _TIMED_OUT if exit_code is None else f"Exit {exit_code}"
    remarks = "".join(f"{label}{text}\n" for label, text in ((_FELL_SHORT, shortfall), (_IN_DOUBT, doubt)) if text)
    return f"{names}$ {command}\n{output}\n{ending}\n{remarks}"


def grade_in(log: str) -> Grade | None:
    """Return the grade that a log records, or None if the log is not whole."""
    found = _ENDING.search(log.rstrip())
    if not found:
        return None
    ending, shortfall, doubt = found.groups()
    return Grade(ending == "Exit 0" and not shortfall, ending == _TIMED_OUT, log.startswith(_PUT_BACK), bool(doubt))


def read_grade(path: Path) -> Grade | None:
    """Return the grade in a stored log, or None if there is no whole log."""
    return grade_in(path.read_text("utf-8", errors="replace")) if path.is_file() else None
