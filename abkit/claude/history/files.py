"""Find the logs in a folder, and name their projects."""

import os
import re
from pathlib import Path

_ENDINGS = (".jsonl", ".jsonl.record")


def logs_in(place: Path) -> list[Path]:
    """Return the logs in a config folder, or in any other folder, at any depth. A file is its own log."""
    if not place.is_dir():
        return [place]
    root = place / "projects" if (place / "projects").is_dir() else place
    return sorted(Path(folder, name) for folder, _, names in os.walk(root) for name in names if name.endswith(_ENDINGS))


def is_sidechain(log: Path) -> bool:
    """Return whether a log is a sub-agent's. Its parent's log may hold poorer copies of its requests."""
    return log.name.startswith("agent-")


def slug(folder: str | Path) -> str:
    """Return the name under which Claude Code files the history of a working folder."""
    return re.sub(r"[^a-zA-Z0-9]", "-", str(folder))


def project_of(log: Path, working_folder: str) -> str:
    """Return the slug of a log's project: the folder that it is filed in, or else the one that it worked in."""
    filed_in = re.findall(r"/projects/((?:-|[A-Za-z]--)[^/]*)/", log.as_posix())
    return filed_in[-1] if filed_in else slug(working_folder)
