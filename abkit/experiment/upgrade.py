"""Read an experiment that is stored in an older format as if it were stored today.

Most keys need nothing here: one that a file lacks takes its default. tests/released/ has data of each format. The
screen's summaries belong to that feature, so screen/summary.py ends with what their older form needs.
"""

from pathlib import Path
from typing import Any

# The starts of the fingerprint's keys that not every stored plan has.
ENV_VALUES, SET_UP_FILE = "a value in the env of ", "the set-up's file "


def plan_in_pairs(stored: dict[str, Any]) -> dict[str, Any]:
    """Return a plan of format 1, which counts in repetitions of all tasks, in format 2."""
    try:
        tasks = len(stored["tasks"])
        extensions = [{"tasks": tasks, "reps": reps, "pairs": tasks * reps} for reps in stored.get("extensions", ())]
        return stored | {
            "format": 2,
            "frozen_tasks": tasks,
            "stops_on_these_tasks": True,
            "looks": [tasks * reps for reps in stored["looks"]],
            "extensions": extensions,
            "budget_stop": tasks * (stored.get("budget_stop") or 0) or None,
        }
    except (KeyError, TypeError):
        raise ValueError("its tasks or looks are damaged. Restore the file as abkit wrote it") from None


def comparable_keys(keys: list[str], *fingerprints: dict[str, str]) -> list[str]:
    """Return the keys without those of a kind that one of the fingerprints did not record at all."""
    for kind in (ENV_VALUES, SET_UP_FILE):
        if not all(any(key.startswith(kind) for key in each) for each in fingerprints):
            keys = [key for key in keys if not key.startswith(kind)]
    return keys


def move_install_record(saved_start: Path, target: Path) -> None:
    """Move an installer's record out of a saved start, so that the very install that a plan froze is still used."""
    if (inside := saved_start / "installed.json").exists():
        target.parent.mkdir(exist_ok=True)
        inside.rename(target)
