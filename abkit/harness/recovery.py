"""Settle what a crash left open. An agent that had finished is graded from its whole work, never run again unasked."""

import math
from datetime import datetime
from itertools import product

from abkit.claude.transcript import parse
from abkit.display import count, dollars, listing
from abkit.formats import verify_log
from abkit.formats.frozen_plan import Plan, PlannedArm
from abkit.formats.ledger import RUN, WARM_UP, Attempt
from abkit.formats.table import results
from abkit.harness import grade
from abkit.harness.store import Books
from abkit.worker.files import snapshot
from abkit.worker.lane import Lane
from abkit.worker.rig import Rig


def settle_open_attempts(books: Books) -> None:
    """Book the cost of each attempt that was cut off. One whose agent had not finished is void."""
    for attempt in books.history():
        if attempt.outcome:
            continue
        run, void = books.read(attempt), ""
        if attempt.purpose != WARM_UP and run.outcome not in ("completed", "limit"):
            void = run.cause or grade.STOPPED
        elif attempt.purpose != WARM_UP and grade.met_full_disk(books.transcript(attempt)):
            void = grade.DISK_FILLED
        books.settle(attempt, run, run.outcome, void)


def book_forgotten_runs(books: Books, plan: Plan) -> None:
    """Book each run of this plan that has a transcript and a verify log, but that an older ledger does not know."""
    known = {attempt.key for attempt in books.history() if attempt.purpose == RUN and not attempt.void}
    logs = set(books.folder.glob(f"runs/*.{verify_log.SUFFIX}"))
    for key in product(plan.tasks, range(1, plan.target + 1), plan.arms):
        path = results.transcript_path(books.folder, *key)
        if key in known or results.artifact_path(books.folder, *key, verify_log.SUFFIX) not in logs:
            continue
        run = parse(path, prices=books.prices) if path.exists() else None
        # Files from before the plan are those of an earlier experiment in this folder.
        if run and run.last_request_at and run.last_request_at >= datetime.fromisoformat(plan.frozen_at).timestamp():
            books.adopt(key, run)


def grade_finished_runs(rig: Rig, books: Books, arms: dict[str, PlannedArm]) -> None:
    """Grade each finished run whose work is still whole. The others stay in `books.ungraded()`."""
    waiting = [attempt for attempt in books.ungraded() if attempt.task in rig.starts and attempt.arm in arms]
    lanes = {number: Lane(rig, number) for number in {attempt.lane for attempt in waiting}}
    # All the work is made safe first, since grading one run clears its lane.
    notes = {attempt.id: grade.notes_on(lanes[attempt.lane], attempt) for attempt in waiting}
    whole = [attempt for attempt in waiting if _secure_work(lanes[attempt.lane], books, attempt)]
    for attempt in whole:
        lane, start = lanes[attempt.lane], rig.starts[attempt.task]
        # `reset` would undo what the agent did outside the workspace. But what it provides may not have survived.
        for prepare in (lane.workspace.restore, lane.prepare):
            prepare(start)
            snapshot.restore(books.snapshot(attempt), lane.workspace.path, rig.scrubber.secrets)
            grade.claim_workspace(lane, attempt, {"claims": {}} | notes[attempt.id])
            verified = grade.verify(lane, books, attempt)
            if verified.passed or not rig.config.reset:
                break
        grade.record(lane, books, attempt, arms, verified)


def _secure_work(lane: Lane, books: Books, attempt: Attempt) -> bool:
    """Return whether the attempt's work is in a snapshot, taking one if only the workspace has it."""
    start, secrets, archive = lane.rig.starts[attempt.task], lane.rig.scrubber.secrets, books.snapshot(attempt)
    if not books.transcript(attempt).exists():
        return False
    if snapshot.can_restore(archive, start.commit, secrets):
        return True
    saved = lane.workspace.saved(start)
    if not (grade.notes_on(lane, attempt) and lane.workspace.is_built(start) and lane.workspace.path.is_dir()):
        return False
    snapshot.save(saved / "files", lane.workspace.path, archive, start.commit, secrets, limit=math.inf)
    return True


def describe_loss(lost: list[Attempt]) -> str:
    """Return the warning that these finished runs will be paid for again."""
    runs = [f"{a.task} repetition {a.rep} of {a.arm} ({dollars(a.cost_usd)})" for a in lost]
    return (
        f"WARNING: the files of {count(len(lost), 'finished run')} are gone or incomplete: {listing(runs)}. "
        "That work cannot be graded, so going on pays for it again."
    )
