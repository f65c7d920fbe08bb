"""Turn a paid attempt into its row: keep the diff, put protected files back, verify, record.

Every step can be taken again, so a crash after the agent has finished costs nothing.
"""

import json
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from abkit.files.ledger import Attempt
from abkit.files.plan import PlannedArm
from abkit.files.text import write_text
from abkit.files.transcript import Transcript, parse
from abkit.harness.books import PILOT, WARM_UP, Books
from abkit.harness.freeze import pilot_design
from abkit.harness.lane import Lane
from abkit.harness.repository import git
from abkit.source import observed

STOPPED, DISK_FILLED = "collection stopped", "the disk filled"
SPLIT_S = 600  # a longer pause between the runs of a pair, beyond the wait for a cold cache, is marked


def met_full_disk(transcript: Path) -> bool:
    """Whether the agent's own commands failed for lack of space, so that finishing proves nothing."""
    return transcript.exists() and bool(re.search(rb"No space left|ENOSPC", transcript.read_bytes()))


def claim_workspace(lane: Lane, attempt: Attempt) -> None:
    _note(lane, {"attempt": [attempt.id, attempt.started]})


def _keep_diff(lane: Lane, books: Books, attempt: Attempt) -> None:
    if not (path := books.artifact(attempt, "diff")).exists():
        write_text(path, lane.rig.scrubber.text(lane.workspace.diff(lane.rig.starts[attempt.task])))


def grade(lane: Lane, books: Books, attempt: Attempt, arms: dict[str, PlannedArm], recovered: bool = False) -> None:
    start, notes = lane.rig.starts[attempt.task], _notes(lane)
    run = parse(books.transcript(attempt))
    _keep_diff(lane, books, attempt)
    if "protected" not in notes:
        notes |= {"claims": lane.claims(attempt.arm), "protected": lane.workspace.put_back(start)}
        _note(lane, notes)
    verified = lane.verify(start)
    if recovered and not verified.passed and lane.rig.config.reset:  # what it provides may not have survived the crash
        with lane.workspace.set_aside():
            lane.prepare(start)
        verified = lane.verify(start)
    lane.need_space()  # a full disk fails any verify
    put_back = "".join(f"Put back before verify: {name}\n" for name in notes["protected"][:100])
    ending = "Timed out" if verified.ended else f"Exit {verified.code}"
    write_text(
        books.artifact(attempt, "verify.log"),
        lane.rig.scrubber.text(f"{put_back}$ {start.verify}\n{verified.log}\n{ending}\n"),
    )

    key = (attempt.purpose, attempt.task, attempt.rep)
    before = [
        a.ended or 0 for a in books.history() if (a.purpose, a.task, a.rep) == key and not a.void and a.id < attempt.id
    ]
    pause = attempt.started - max(before, default=attempt.started)
    flags = {
        "protected": notes["protected"],
        "verify_timeout": verified.ended,
        "split": pause > SPLIT_S + lane.rig.config.cache.pause_s and len(arms) > 1,
    }
    row: dict[str, Any] = {"task": attempt.task, "rep": attempt.rep, "cond": attempt.arm, "ok": verified.passed}
    row |= {"kind": start.task.front.kind, "outcome": None, "acted": _acted(run, attempt.arm, arms, lane)}
    row |= observed(run) | {"outcome": attempt.outcome, "position": attempt.position} | notes["claims"]
    row["flags"] = " ".join([*row["flags"].split(), *(flag for flag, raised in flags.items() if raised)])
    row["started"] = datetime.fromtimestamp(attempt.started, UTC).isoformat(timespec="seconds")
    row["duration_ms"] = run.duration_ms or round(1000 * ((attempt.ended or attempt.started) - attempt.started))
    if attempt.purpose == PILOT:
        row["design"] = pilot_design(lane.rig, attempt.task)
    books.record(attempt.purpose, row)


def recover(lanes: dict[int, Lane], books: Books, arms: dict[str, PlannedArm]) -> None:
    """Settle what a crash left open. An agent that had finished is graded, never run again."""
    held = sorted(books.unfinished(), key=lambda attempt: not _holds(lanes[attempt.lane], attempt))
    for attempt in held:
        lane, path = lanes[attempt.lane], books.transcript(attempt)
        run = parse(path) if path.exists() else Transcript()
        outcome = attempt.outcome or run.outcome
        if attempt.purpose == WARM_UP:
            books.settle(attempt, run, outcome)
        elif not attempt.outcome and outcome not in ("completed", "limit"):
            books.settle(attempt, run, outcome, run.cause or STOPPED)
        elif not attempt.outcome and met_full_disk(path):
            books.settle(attempt, run, outcome, DISK_FILLED)
        elif (
            path.exists()
            and attempt.task in lane.rig.starts
            and attempt.arm in arms
            and _has_work(lane, books, attempt)
        ):
            grade(lane, books, books.settle(attempt, run, outcome), arms, recovered=True)
        else:
            books.settle(attempt, run, outcome, "its files are gone")


def _has_work(lane: Lane, books: Books, attempt: Attempt) -> bool:
    """Whether the workspace holds the attempt's work, or can be brought to from its diff."""
    start, diff = lane.rig.starts[attempt.task], books.artifact(attempt, "diff")
    if _holds(lane, attempt) and (lane.workspace.saved(start) / "ready").exists():
        return True
    if not diff.exists():
        return False
    lane.prepare(start)
    git(lane.workspace.path, "apply", "--allow-empty", "--whitespace=nowarn", diff, check=False)
    return lane.workspace.diff(start) == diff.read_bytes().decode()


def _holds(lane: Lane, attempt: Attempt) -> bool:
    return _notes(lane).get("attempt") == [attempt.id, attempt.started]


def _acted(run: Transcript, arm: str, arms: dict[str, PlannedArm], lane: Lane) -> bool | None:
    hooked = any(hook.acted for hook in run.hooks)
    if arm == lane.rig.experiment.baseline:  # hooks of its own are not the treatment's
        setup = lane.rig.setups[arm]
        return None if hooked and (setup.settings or setup.plugins) else hooked
    return {"hook": hooked, "setup": True, "unseen": None, "nothing": False}[arms[arm].acts_by]


def _notes(lane: Lane) -> dict[str, Any]:
    path = lane.workspace.notes
    return json.loads(path.read_text()) if path.exists() else {}


def _note(lane: Lane, notes: dict[str, Any]) -> None:
    write_text(lane.workspace.notes, json.dumps(notes))
