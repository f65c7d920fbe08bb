"""Fetch from a worker's disk what became of an attempt that was lost with a worker, the scheduler or the harness."""

import contextlib
import time
from collections.abc import Mapping
from dataclasses import replace

from abkit.formats.frozen_plan import PlannedArm
from abkit.formats.ledger import RUN, STAYED_AWAY, Attempt
from abkit.harness import grading, recovery
from abkit.harness.cluster.link import RemoteWorker
from abkit.harness.session import Session
from abkit.harness.store import Store, job_of
from abkit.progress import Caution, say
from abkit.worker.ending import Away
from abkit.worker.remote.disk import disk_of

_PATIENCE_S = 10  # for the agents of an earlier harness to stop


def fetch(session: Session, arms: Mapping[str, PlannedArm], worker: RemoteWorker, attempt: Attempt) -> bool:
    """Enter an attempt's true cost, and its row if it finished and is not void. Returns False if it still runs."""
    store, job = session.store, job_of(attempt)
    if not attempt.outcome:
        if not worker.is_over(attempt.place):
            return False
        attempt = recovery.settle_open_attempt(store, worker, attempt)
    if attempt.purpose == RUN and not attempt.void:
        if graded := dict(worker.regrade([job])).get(job):
            grading.record(session.design, store, arms, attempt, graded)
        else:
            say(Caution(f"{worker.name} no longer has the work of a run on {attempt.task}, so it is paid for again."))
            store.void(attempt, STAYED_AWAY)
    worker.forget(job)
    return True


def fetch_all(session: Session, workers: list[RemoteWorker]) -> None:
    """Fetch all that these workers have, before any run starts."""
    store, arms = session.store, session.plan.arms if session.plan else {}
    give_up_at = time.monotonic() + _PATIENCE_S
    for worker in _one_for_each_disk(workers):
        with contextlib.suppress(Away):
            for attempt in filter(lambda attempt: disk_of(attempt.place) == disk_of(worker.place), store.away()):
                has_no_successor = all(other.void for other in store.of_pair(attempt) if _is_same_run(other, attempt))
                if attempt.purpose == RUN and has_no_successor and worker.is_over(attempt.place):
                    attempt = replace(attempt, void="")  # it was given up, but has not been paid for again
                while not fetch(session, arms, worker, attempt) and time.monotonic() < give_up_at:
                    time.sleep(0.5)


def forget_stored(store: Store, workers: list[RemoteWorker]) -> None:
    """Let these workers' disks forget each attempt that has come home."""
    stored = {job.booking: job for job in map(job_of, store.attempts())}
    for attempt in store.away():
        del stored[job_of(attempt).booking]
    for worker in _one_for_each_disk(workers):
        with contextlib.suppress(Away):
            while kept := worker.kept_bookings() & stored.keys():
                for booking in kept:
                    worker.forget(stored.pop(booking))


def _one_for_each_disk(workers: list[RemoteWorker]) -> list[RemoteWorker]:
    return list({disk_of(worker.place): worker for worker in workers}.values())


def _is_same_run(one: Attempt, other: Attempt) -> bool:
    return (one.purpose, one.arm) == (other.purpose, other.arm)
