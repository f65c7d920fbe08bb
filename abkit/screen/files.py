"""Find the logs in a folder, and say whose they are and of which project."""

import json
import os
import random
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import count
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any

from abkit.claude.records import CHARS_PER_TOKEN, SCRIPTED_ID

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


# Write a small made-up history, to show what the screen does. Its message ids mark it as scripted.


_START = datetime(2026, 3, 2, 9, tzinfo=UTC)
_PROMPT_TOKENS = 22_000
# A tool, its input, and the usual length of its result.
_CALLS: list[tuple[str, dict[str, str], int]] = [
    ("Read", {"file_path": "src/orders.py"}, 9000),
    ("Grep", {"pattern": "refund"}, 2000),
    ("Edit", {"file_path": "src/orders.py", "new_string": "x" * 1500}, 200),
    ("Bash", {"command": "pytest -q"}, 2500),
    ("Bash", {"command": "git diff"}, 2000),
]
_IN_THE_PROMPT = [
    {"type": "instructions", "files": [{"path": "CLAUDE.md", "content": "x" * 16_000}]},
    {"type": "mcp_instructions_delta", "addedNames": ["tickets"], "addedBlocks": ["x" * 5000]},
]


def write_made_up(folder: Path, days: int = 26, sessions_a_day: int = 4) -> None:
    """Write the logs of some weeks of work on two projects."""
    chance = random.Random(0)
    for day in range(days):
        for session in range(sessions_a_day if day % 7 < 5 else 0):
            name, project = f"{day}-{session}", chance.choice(["/made-up/shop", "/made-up/shop", "/made-up/admin"])
            lines = _session(name, chance, _START + timedelta(days=day, hours=2 * session))
            linked = (
                line
                | {"uuid": f"{name}-{index}", "parentUuid": f"{name}-{index - 1}" if index else None, "cwd": project}
                for index, line in zip(count(), lines)
            )
            log = folder / "projects" / slug(project) / f"{name}.jsonl"
            log.parent.mkdir(parents=True, exist_ok=True)
            log.write_text("".join(json.dumps(line) + "\n" for line in linked))


def _session(name: str, chance: random.Random, at: datetime) -> Iterator[dict[str, Any]]:
    yield from ({"type": "attachment", "attachment": attachment} for attachment in _IN_THE_PROMPT)
    yield {"type": "user", "message": {"content": "Mend the refund of a split order."}}
    cached, new = 0, _PROMPT_TOKENS
    for turn in range(chance.randint(10, 70)):
        tool, tool_input, usual_chars = chance.choice(_CALLS)
        call_id, prose = f"{name}-call-{turn}", "x" * chance.randint(0, 250)
        content = [
            {"type": "text", "text": prose},
            {"type": "tool_use", "id": call_id, "name": tool, "input": tool_input},
        ]
        output = (len(prose) + len(json.dumps(tool_input))) // CHARS_PER_TOKEN
        if turn % 2:
            content.append({"type": "thinking", "thinking": ""})
            output += chance.randint(100, 700)
        usage = {"cache_read_input_tokens": cached, "cache_creation_input_tokens": new, "output_tokens": output}
        message = {"id": f"{SCRIPTED_ID}{name}-{turn}", "model": "claude-opus-5-5", "stop_reason": "tool_use"}
        yield {
            "type": "assistant",
            "timestamp": at.isoformat(),
            "message": message | {"content": content, "usage": usage},
        }

        result = "x" * int(usual_chars * chance.uniform(0.2, 1.8))
        block = {"type": "tool_result", "tool_use_id": call_id, "content": result}
        yield {"type": "user", "message": {"content": [block]}}
        cached, new = cached + new, output + len(result) // CHARS_PER_TOKEN
        at += timedelta(seconds=20)
        if chance.random() < 0.03:  # a pause that outlasts the cache
            at += timedelta(minutes=15)
            cached, new = 0, cached + new
