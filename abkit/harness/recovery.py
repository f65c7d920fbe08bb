"""Settle what a crash left open. An agent that had finished is graded from its whole work, never run again unasked."""

from collections.abc import Mapping
from datetime import datetime
from itertools import product

from abkit.claude.transcript import parse
from abkit.formats import verify_log
from abkit.formats.experiment import Arm, Experiment
from abkit.formats.frozen_plan import Plan, PlannedArm
from abkit.formats.ledger import PILOT, RUN, WARM_UP, Attempt, Key
from abkit.formats.table import results
from abkit.harness import grading, voids
from abkit.harness.freezing.design import Design
from abkit.harness.store import Store, job_of
from abkit.worker.protocol import Finished, Site, Worker

MAX_PILOT_REPS = 20


def adopt_forgotten_runs(store: Store, experiment: Experiment, plan: Plan | None) -> None:
    """Enter each run that has a transcript and a verify log, but that an older ledger does not know."""
    tasks = [task.name for task in experiment.tasks]
    _adopt(store, PILOT, list(product(tasks, range(1, MAX_PILOT_REPS + 1), [experiment.baseline])), since=0)
    if plan and plan.frozen_at:
        keys = [(task, rep, arm) for task, rep in plan.order[: plan.target] for arm in plan.arms]
        # Files from before the plan are those of an earlier experiment in this folder.
        _adopt(store, RUN, keys, since=datetime.fromisoformat(plan.frozen_at).timestamp())


def _adopt(store: Store, purpose: str, keys: list[Key], since: float) -> None:
    home = store.home(purpose)
    known = {attempt.key for attempt in store.attempts() if attempt.purpose == purpose and not attempt.void}
    logs = set(home.glob(f"runs/*.{verify_log.SUFFIX}"))
    for key in keys:
        if key in known or results.artifact_path(home, *key, verify_log.SUFFIX) not in logs:
            continue
        path = results.transcript_path(home, *key)
        run = parse(path, prices=store.prices) if path.exists() else None
        if run and run.last_request_at and run.last_request_at >= since:
            store.adopt(purpose, key, run)


def settle_open_attempts(design: Design, store: Store) -> None:
    """Enter the cost of each attempt that was cut off. On a cluster, that is its worst case until it is fetched."""
    for attempt in store.attempts():
        if attempt.outcome or attempt.lost_at:
            continue
        if attempt.place:
            store.lose(attempt)
        else:
            settle_open_attempt(design, store, design.site.worker(attempt.lane), attempt)


def settle_open_attempt(design: Design, store: Store, worker: Worker, attempt: Attempt) -> Attempt:
    """Enter the cost of an attempt that was cut off, from what a worker has kept. It is void unless it had finished."""
    if finished := worker.recall(job_of(attempt)):
        attempt = store.keep_transcript(attempt, finished)
    run = store.transcript(attempt)
    if attempt.purpose == WARM_UP:
        return store.settle(attempt, run, run.outcome)
    if run.outcome != "interrupted":  # it had ended by itself, so it is judged as if nothing had crashed
        arm, ended = design.experiment.config.arms.get(attempt.arm, Arm()), Finished(b"", 0)
        void = voids.find_void(run, ended, arm, checked_version="")
        return store.settle(
            attempt, run, voids.outcome_of(run, ended, arm), attempt.void or (void.reason if void else "")
        )
    if not attempt.place and verify_log.read_grade(store.artifact_path(attempt, verify_log.SUFFIX)):
        return store.settle(
            attempt, run, "limit"
        )  # it was graded, so it had run out of time; this ledger is an old one
    return store.settle(attempt, run, run.outcome, void=attempt.void or voids.STOPPED)


def grade_finished_runs(design: Design, store: Store, arms: Mapping[str, PlannedArm]) -> None:
    """Grade each finished run whose work is still whole. The others stay ungraded."""
    ungraded = [*store.ungraded(RUN), *store.ungraded(PILOT)]
    waiting = [attempt for attempt in ungraded if _can_be_graded(attempt, design, store, arms)]
    for number in sorted({attempt.lane for attempt in waiting}):
        attempts = {job_of(attempt): attempt for attempt in waiting if attempt.lane == number}
        for job, graded in design.site.worker(number).regrade(list(attempts)):
            grading.record(design, store, arms, attempts[job], graded)


def _can_be_graded(attempt: Attempt, design: Design, store: Store, arms: Mapping[str, PlannedArm]) -> bool:
    is_known = attempt.task in design.tasks and attempt.arm in arms
    return is_known and not attempt.place and store.transcript_path(attempt).exists()


def release_stored_jobs(store: Store, site: Site) -> None:
    """Let the workers forget whatever a crash left with them, and the store now has."""
    ungraded = {attempt.id for attempt in (*store.ungraded(RUN), *store.ungraded(PILOT))}
    for number in {attempt.lane for attempt in store.attempts() if not attempt.place}:
        worker = site.worker(number)
        kept = worker.kept_bookings()
        for attempt in store.attempts():
            if job_of(attempt).booking in kept and attempt.id not in ungraded:
                worker.forget(job_of(attempt))
