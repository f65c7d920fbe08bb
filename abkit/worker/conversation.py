"""Carry a conversation from one step to the next: the agent's context, and its work.

Each step is an ordinary start of Claude Code, which resumes the session's log that the step before left. That log goes
to the harness without its secrets, so that any lane can go on from it. The lane also keeps it as it was, since a
context that differs in one word is no longer in the cache.
"""

import json
import re
import uuid
from pathlib import Path

from abkit.worker.files import tree
from abkit.worker.protocol import Handover

CODE_HAS_MOVED = "The workspace has moved to another commit, so the files may differ from what you last saw or wrote."
_SCRUBBED_LANE = re.compile(rb"/abkit/lane-\d+\b")


class SessionLog:
    """The session's log of the run that a lane is about to make."""

    def __init__(self, lane: Path, earlier: Handover | None) -> None:
        self.folder, self.id, self.is_resumed = tree.empty(lane / "session"), str(uuid.uuid4()), False
        if not (earlier and earlier.context):
            return
        exact = exact_log(lane, earlier.booking)
        log = exact.read_bytes() if exact.exists() else _in_lane(earlier.context, lane)
        # Without the running total, Claude Code reports the cost of the next step alone.
        lines = [line for line in log.splitlines(keepends=True) if _field(line, "type") != "cost-state"]
        self.id = next(filter(None, (_field(line, "sessionId") for line in reversed(lines))), self.id)
        self.path.write_bytes(b"".join(lines))
        self.is_resumed = True

    @property
    def path(self) -> Path:
        """The log that is resumed. Claude Code adds to it in place, since it has the session's name."""
        return self.folder / f"{Path(self.id).name}.jsonl"


def exact_log(lane: Path, booking: str) -> Path:
    """Return where a lane keeps a job's log, secrets and all."""
    return lane / f"{booking}.session"


def remove_exact_logs(lane: Path, but_of: str) -> None:
    """Remove the logs that a lane has kept, but for one booking's."""
    for log in set(lane.glob("*.session")) - {exact_log(lane, but_of)}:
        log.unlink()


def _in_lane(scrubbed: bytes, lane: Path) -> bytes:
    """Return a log whose paths lead to this lane's workspace, wherever it was written."""
    return _SCRUBBED_LANE.sub(lambda _: json.dumps(str(lane))[1:-1].encode(), scrubbed)


def _field(line: bytes, name: str) -> str:
    try:
        return str(json.loads(line).get(name, ""))
    except (ValueError, AttributeError):  # torn by a kill
        return ""
