"""Write a small made-up history, to show what the screen does. Its message ids mark it as scripted."""

import json
import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path
from typing import Any

from abkit.claude.history.files import slug
from abkit.claude.transcript import CHARS_PER_TOKEN, SCRIPTED_ID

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
