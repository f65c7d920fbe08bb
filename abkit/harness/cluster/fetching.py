"""Fetch from a worker's disk what became of an attempt that was lost with a worker, the scheduler or the harness."""

import contextlib
import time
from collections.abc import Mapping

from abkit.errors import AbkitError
from abkit.formats.frozen_plan import PlannedArm
from abkit.formats.ledger import RUN, STAYED_AWAY, Attempt
from abkit.harness import grading, recovery
from abkit.harness.cluster.link import RemoteWorker
from abkit.harness.session import Session
from abkit.harness.store import Store, job_of
from abkit.progress import Caution, say
from abkit.worker.ending import Away
from abkit.worker.remote.disk import disk_of, lane_of

_PATIENCE_S = 10  # for the agents of an earlier harness to stop


def fetch(session: Session, arms: Mapping[str, PlannedArm], worker: RemoteWorker, attempt: Attempt) -> bool:
    """Enter an attempt's true cost, and its row if it finished and is not void. Returns False to be retried."""
    store, job = session.store, job_of(attempt)
    if not attempt.outcome:
        if not worker.is_over(attempt.place):
            return False
        attempt = recovery.settle_open_attempt(session.design, store, worker, attempt)
    if attempt.purpose == RUN and not attempt.void:
        if (regraded := worker.regrade_at(attempt.place, job)) is None:
            return False
        if graded := dict(regraded).get(job):
            grading.record(session.design, store, arms, attempt, graded)
        else:
            say(Caution(f"{worker.name} no longer has the work of a run on {attempt.task}, so it is paid for again."))
            store.void(attempt, STAYED_AWAY)
    worker.forget(job)
    return True


def fetch_all(session: Session, lanes: list[RemoteWorker]) -> None:
    """Fetch all that the disks of these lanes have, before any run starts."""
    store, arms = session.store, session.plan.arms if session.plan else {}
    by_disk, by_lane = ({part_of(lane.place): lane for lane in lanes} for part_of in (disk_of, lane_of))
    give_up_at = time.monotonic() + _PATIENCE_S
    for attempt in store.away():
        if worker := by_lane.get(lane_of(attempt.place)) or by_disk.get(disk_of(attempt.place)):
            try:
                _let_count_again(store, attempt)
                while not fetch(session, arms, worker, store.now(attempt)) and time.monotonic() < give_up_at:
                    time.sleep(0.5)
            except Away:
                continue
            except AbkitError as error:
                say(Caution(f"worker {worker.name} cannot grade its run on {attempt.task}: {error}"))


def _let_count_again(store: Store, attempt: Attempt) -> None:
    """Take back the giving up of a run, if it has not yet been paid for again."""
    tries = [other for other in store.of_pair(attempt) if (other.purpose, other.key) == (RUN, attempt.key)]
    if attempt.purpose == RUN and all(other.void for other in tries):
        store.await_again(attempt)


def forget_stored(store: Store, workers: list[RemoteWorker]) -> None:
    """Let these workers' disks forget each attempt that has come home."""
    stored = {job.booking: job for job in map(job_of, store.attempts())}
    for attempt in store.away():
        del stored[job_of(attempt).booking]
    for worker in {disk_of(worker.place): worker for worker in workers}.values():
        with contextlib.suppress(Away):
            while kept := worker.kept_bookings() & stored.keys():
                for booking in kept:
                    worker.forget(stored.pop(booking))
