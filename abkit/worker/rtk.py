"""Give RTK its own databases for each run, and read what it claims to have saved."""

import contextlib
import json
import sqlite3
from collections.abc import Callable
from pathlib import Path

from abkit.worker.command import Exit

CONFIG = "rtk/config.toml"  # under a config folder
_DATABASE = "rtk.db"
_RECALL_DATABASE = "rtk-recall.db"


def variables(home: Path) -> dict[str, str]:
    """Return RTK's variables for a run. Every arm gets them, so that the agent cannot tell its arm from them."""
    return {
        "RTK_DB_PATH": str(home / _DATABASE),
        "RTK_RECALL_DB": str(home / _RECALL_DATABASE),
        "RTK_SUPPRESS_HOOK_WARNING": "1",
    }


def claims(home: Path, run: Callable[[str], Exit]) -> dict[str, int]:
    """Return RTK's own figures for a run, as columns of results.csv. There are none if RTK did not run.

    A figure that cannot be read is left out, since an error here would lose a paid run.
    """
    found: dict[str, int] = {}
    if not (home / _DATABASE).is_file():
        return found
    with contextlib.suppress(ValueError, KeyError, TypeError, sqlite3.Error):
        summary = json.loads(run("rtk gain --format json 2>/dev/null").log)["summary"]
        found = {"claimed_input": int(summary["total_input"]), "claimed_saved": max(int(summary["total_saved"]), 0)}
        found["recalls"] = _recalls(home / _RECALL_DATABASE)
    return found


def _recalls(database: Path) -> int:
    """Return how often the agent asked RTK for output that it had cut."""
    if not database.is_file() or database.is_symlink():
        return 0
    with contextlib.closing(sqlite3.connect(database)) as connection:
        return int(connection.execute("SELECT total(recalls) FROM recall_stats").fetchone()[0])
