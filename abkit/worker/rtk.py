"""Give RTK its own config and databases for each run, and read what it claims to have saved."""

import contextlib
import json
import sqlite3
from collections.abc import Callable
from pathlib import Path

from abkit.worker.files import tree
from abkit.worker.process.launcher import Exit

CONFIG = "rtk/config.toml"  # under a config folder


def install(config: Path, folders: list[Path]) -> None:
    """Copy an arm's config into each of the run's config folders, as RTK reads another on each system."""
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
        tree.clear_way(folder, CONFIG).write_bytes(config.read_bytes())


def variables(home: Path) -> dict[str, str]:
    """Set in every arm, so that they tell the agent nothing."""
    return {
        "RTK_DB_PATH": str(home / "rtk.db"),
        "RTK_RECALL_DB": str(home / "rtk-recall.db"),
        "RTK_SUPPRESS_HOOK_WARNING": "1",
    }


def claims(home: Path, run: Callable[[str], Exit]) -> dict[str, int]:
    """Columns for results.csv; none if RTK did not run. A claim that cannot be read must not cost a paid run."""
    found: dict[str, int] = {}
    if (home / "rtk.db").is_file():
        with contextlib.suppress(ValueError, KeyError, TypeError, sqlite3.Error):
            summary = json.loads(run("rtk gain --format json 2>/dev/null").log)["summary"]
            found = {"claimed_input": int(summary["total_input"]), "claimed_saved": max(int(summary["total_saved"]), 0)}
            recalls = home / "rtk-recall.db"
            if not recalls.is_file() or recalls.is_symlink():
                return found | {"recalls": 0}
            with contextlib.closing(sqlite3.connect(recalls)) as database:
                found["recalls"] = int(database.execute("SELECT total(recalls) FROM recall_stats").fetchone()[0])
    return found
