"""Find the logs in a folder, and say whose they are and of which project."""

import os
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath

ENDINGS = (".jsonl", ".jsonl.record")
_SLUG = r"(?:-|[A-Za-z]--)[^/]*"
_IN_PROJECT = re.compile(rf"(.*?)/(?:projects/[^/]+|{_SLUG})/(?:[^/]+/subagents/.*|[^/]+)")


def logs_in(place: Path) -> list[Path]:
    """Return the logs in a config folder, or in any other folder, at any depth. A file is its own log."""
    if not place.is_dir():
        return [place]
    root = place / "projects" if (place / "projects").is_dir() else place
    return sorted(Path(folder, name) for folder, _, names in os.walk(root) for name in names if name.endswith(ENDINGS))


def is_sidechain(log: Path) -> bool:
    """Return whether a log is a sub-agent's. Its parent's log may hold poorer copies of its requests."""
    return log.name.startswith("agent-")


def is_session(log: Path) -> bool:
    """Return whether a log is a session's own, whose age decides when Claude Code deletes the session."""
    return log.suffix == ".jsonl" and not is_sidechain(log)


def history_of(log: Path, places: Sequence[Path]) -> str:
    """Return the folder of one person's logs: the one that holds this log's project, or else the place it was in."""
    if found := _IN_PROJECT.fullmatch(log.as_posix()):
        return found[1]
    return next((place for place in places if place in log.parents), log.parent).as_posix()


@lru_cache(maxsize=1024)
def lineage(folder: str) -> tuple[str, ...]:
    """Return the slugs of a folder from any system and of each folder above it, the innermost first."""
    is_windows = bool(re.match(r"[A-Za-z]:|\\\\", folder))
    path: PurePath = PureWindowsPath(folder.lower()) if is_windows else PurePosixPath(folder)
    return tuple(slug(str(each)) for each in (path, *path.parents)) if folder else ()


def slug(folder: str | Path) -> str:
    """Return the name under which Claude Code files the history of a working folder."""
    return re.sub(r"[^a-zA-Z0-9]", "-", str(folder))


def project_of(log: Path, working_folder: str) -> str:
    """Return the slug of a log's project: the folder that it is filed in, or else the one that it worked in."""
    filed_in = re.findall(rf"/projects/({_SLUG})/", log.as_posix())
    return filed_in[-1] if filed_in else slug(working_folder)
