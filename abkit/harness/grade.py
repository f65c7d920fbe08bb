"""Turn a paid attempt into its row: keep the diff, put protected files back, verify, record."""

import json
import re
from pathlib import Path
from typing import Any

from abkit.analysis.loading.observed import graded_row, treatment_acted
from abkit.claude.transcript import Transcript
from abkit.formats import verify_log
from abkit.formats.frozen_plan import PlannedArm
from abkit.formats.ledger import Attempt
from abkit.formats.text import write_text
from abkit.harness.store import Books
from abkit.worker.lane import Lane
from abkit.worker.process.launcher import Exit

STOPPED, DISK_FILLED = "collection stopped", "the disk filled"
SPLIT_S = 600  # a longer pause between the runs of a pair, beyond the wait for a cold cache, is marked


def met_full_disk(transcript: Path) -> bool:
    """Return whether the agent's own commands failed for lack of space, so that finishing proves nothing."""
    return transcript.exists() and bool(re.search(rb"No space left|ENOSPC", transcript.read_bytes()))


def claim_workspace(lane: Lane, attempt: Attempt, notes: dict[str, Any] | None = None) -> None:
    """Note whose work the lane's workspace is about to hold."""
    write_text(lane.workspace.notes, json.dumps({**(notes or {}), "attempt": [attempt.id, attempt.started]}))


def notes_on(lane: Lane, attempt: Attempt) -> dict[str, Any]:
    """Return the lane's notes on this attempt. There are none unless its workspace holds the attempt's work."""
    path = lane.workspace.notes
    notes = json.loads(path.read_text()) if path.exists() else {}
    return notes if notes.get("attempt") == [attempt.id, attempt.started] else {}


def grade(lane: Lane, books: Books, attempt: Attempt, arms: dict[str, PlannedArm]) -> None:
    """Verify the work that an agent has just left in the lane, and record its row."""
    record(lane, books, attempt, arms, verify(lane, books, attempt))


def verify(lane: Lane, books: Books, attempt: Attempt) -> Exit:
    """Keep the diff of the work in the lane, put the protected files back, and run verify."""
    start, notes = lane.rig.starts[attempt.task], notes_on(lane, attempt)
    if not (diff := books.artifact(attempt, "diff")).exists():
        write_text(diff, lane.rig.scrubber.text(lane.workspace.diff(start)))
    if "claims" not in notes:
        notes["claims"] = lane.claims(attempt.arm)
    notes["protected"] = sorted({*notes.get("protected", ()), *lane.workspace.put_back(start)})
    write_text(lane.workspace.notes, json.dumps(notes))
    verified = lane.verify(start)
    lane.need_space()  # a full disk fails any verify
    return verified


def record(lane: Lane, books: Books, attempt: Attempt, arms: dict[str, PlannedArm], verified: Exit) -> None:
    """Store the verify log and the row of a verified attempt."""
    start, notes, run = lane.rig.starts[attempt.task], notes_on(lane, attempt), books.read(attempt)
    log = verify_log.log_text(notes["protected"], start.verify, verified.log, None if verified.ended else verified.code)
    write_text(books.artifact(attempt, verify_log.SUFFIX), lane.rig.scrubber.text(log))

    flags = verify_log.Grade(verified.passed, bool(verified.ended), bool(notes["protected"])).flags
    if len(arms) > 1 and _pause_before(attempt, books) > SPLIT_S + lane.rig.config.cache.pause_s:
        flags.append("split")
    acted = _acted(run, attempt.arm, arms, lane)
    row = graded_row(attempt, run, ok=verified.passed, kind=start.task.front.kind, acted=acted, flags=flags)
    books.record(attempt, row | notes["claims"])


def _pause_before(attempt: Attempt, books: Books) -> float:
    """Return the seconds since the pair's previous run ended, or 0 for its first run."""
    pair = (attempt.purpose, attempt.task, attempt.rep)
    earlier = [a for a in books.history() if (a.purpose, a.task, a.rep) == pair and not a.void and a.id < attempt.id]
    return attempt.started - max((other.ended or 0 for other in earlier), default=attempt.started)


def _acted(run: Transcript, arm: str, arms: dict[str, PlannedArm], lane: Lane) -> bool | None:
    if arm != lane.rig.experiment.baseline:
        return treatment_acted(run, arms[arm])
    setup = lane.rig.setups[arm]
    if run.hook_acted and (setup.settings or setup.plugins):
        return None  # the baseline's own hooks are not the treatment's
    return run.hook_acted
