"""Find the logs and the summaries in a folder, and say whose a log is and of which project."""

import os
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath

_ENDINGS = (".jsonl", ".jsonl.record")
_START_BYTES = 65_536
_SLUG = r"(?:-|[A-Za-z]--)[^/]*"
_IN_PROJECT = re.compile(rf"(.*?)/(?:projects/[^/]+|{_SLUG})/(?:[^/]+/subagents/.*|[^/]+)")


def logs_in(place: Path) -> list[Path]:
    """Return the logs in a config folder, or in any other folder, at any depth. A file is its own log."""
    if not place.is_dir():
        return [place]
    root = place / "projects" if (place / "projects").is_dir() else place
    return sorted(Path(folder, name) for folder, _, names in os.walk(root) for name in names if name.endswith(_ENDINGS))


def summaries_in(place: Path) -> list[Path]:
    """Return the place if it is a summary, or a folder's summaries at any depth, the empty ones too."""
    if not place.is_dir():
        return [place] if place.suffix.lower() == ".json" else []
    found = []
    for folder, subfolders, names in os.walk(place):
        holds_logs = folder != str(place) and any(name.endswith(_ENDINGS) for name in names)
        if holds_logs or "projects" in subfolders:
            subfolders.clear()  # this is Claude Code's, and its other files are none of abkit's business
        else:
            found += [Path(folder, name) for name in names if name.lower().endswith(".json") and name[0] != "."]
    return sorted(path for path in found if looks_like_summary(path) or not path.stat().st_size)


def looks_like_summary(path: Path) -> bool:
    """Return whether a file starts as a summary does, in any encoding. It may still be broken."""
    try:
        with path.open("rb") as file:
            start = file.read(_START_BYTES).replace(b"\0", b"")
    except OSError:
        return True  # reading it will say why it cannot be read
    return b'"logged_usd"' in start or b'"slices"' in start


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


def project_of(log: Path, working_folder: str) -> str:
    """Return the slug of a log's project: the folder that it is filed in, or else the one that it worked in."""
    filed_in = re.findall(rf"/projects/({_SLUG})/", log.as_posix())
    return filed_in[-1] if filed_in else slug(working_folder)


def slug(folder: str | Path) -> str:
    """Return the name under which Claude Code files the history of a working folder."""
    return re.sub(r"[^a-zA-Z0-9]", "-", str(folder))


@lru_cache(maxsize=1024)
def lineage(folder: str) -> tuple[str, ...]:
    """Return the slugs of a folder from any system and of each folder above it, the innermost first."""
    is_windows = bool(re.match(r"[A-Za-z]:|\\\\", folder))
    path: PurePath = PureWindowsPath(folder.lower()) if is_windows else PurePosixPath(folder)
    return tuple(slug(str(each)) for each in (path, *path.parents)) if folder else ()
