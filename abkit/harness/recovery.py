"""Open a session on an experiment: take its lock, and mend what a crash or an edit has left.

An agent that had finished is graded from its whole work, and is never run again unasked.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import product
from pathlib import Path

from abkit.claude.stream import parse
from abkit.experiment import results
from abkit.experiment.config import Arm, read_experiment
from abkit.experiment.frozen_plan import PlannedArm, read_plan
from abkit.experiment.ledger import PILOT, RUN, WARM_UP, Attempt, Key
from abkit.experiment.verify_log import VERIFY_LOG, read_grade
from abkit.harness.budget import Budget
from abkit.harness.fingerprint import pinned_commit
from abkit.harness.runner import STOPPED, how_it_ended, record
from abkit.harness.session import Session, exclusive_use, keep_out_of_git
from abkit.harness.store import Store, job_of
from abkit.progress import say
from abkit.worker.git import top_level
from abkit.worker.local import open_lanes
from abkit.worker.protocol import Finished, Worker

MAX_PILOT_REPS = 20


@contextmanager
def open_session(place: str | Path, replanning: bool = False) -> Iterator[Session]:
    """Yield a session on the experiment in this folder, with every finished run graded and stored."""
    experiment = read_experiment(place)
    with exclusive_use(experiment.folder):
        store, plan = Store(experiment.folder), read_plan(experiment.folder)
        if store.attempts() and top_level(experiment.folder):  # it may have no run left to pay for
            keep_out_of_git(experiment)
        _adopt(store, PILOT, product(experiment.names, range(1, MAX_PILOT_REPS + 1), [experiment.baseline]), since=0)
        if plan and plan.frozen_at:  # files from before the plan are those of an earlier experiment in this folder
            keys = ((task, rep, arm) for task, rep in plan.order[: plan.target] for arm in plan.arms)
            _adopt(store, RUN, keys, since=datetime.fromisoformat(plan.frozen_at).timestamp())
        say(*store.rebuild_tables())
        if plan and not store.has_begun and (replanning or plan.effect is None):
            plan = None  # nothing rests on it
        with open_lanes(experiment, pinned_commit(plan, experiment)) as site:
            session = Session(experiment, site, store, Budget(experiment.config.budget_usd, store.spent_usd), plan)
            _recover(session)
            try:
                yield session
            finally:
                session.budget.say_if_overrun()


def _adopt(store: Store, purpose: str, keys: Iterable[Key], since: float) -> None:
    """Enter each of these runs that has a transcript and a verify log, but that the ledger has lost."""
    home = store.home(purpose)
    known = {attempt.key for attempt in store.attempts() if attempt.purpose == purpose and not attempt.void}
    logs = set(home.glob(f"runs/*.{VERIFY_LOG}"))
    for key in keys if logs else ():
        if key in known or results.artifact_path(home, *key, VERIFY_LOG) not in logs:
            continue
        path = results.transcript_path(home, *key)
        run = parse(path, prices=store.prices) if path.exists() else None
        if run and run.last_request_at and run.last_request_at >= since:
            store.adopt(purpose, key, run)


def _recover(session: Session) -> None:
    """Grade what a crash left ungraded, before anything else touches a workspace that may hold its work."""
    store, site = session.store, session.site
    if open_attempts := [attempt for attempt in store.attempts() if not (attempt.outcome or attempt.lost_at)]:
        for attempt in open_attempts:
            if attempt.place:  # on a cluster, it costs its worst case until it is fetched
                store.lose(attempt)
            else:
                settle_open_attempt(session, site.worker(attempt.lane), attempt)
        say(*store.rebuild_tables())
    if store.ungraded(RUN):
        session.require_unchanged(with_installation=False)
    arms = session.plan.arms if session.plan else {session.experiment.baseline: PlannedArm()}
    local = [attempt for attempt in store.attempts() if not attempt.place]
    for lane in sorted({attempt.lane for attempt in local}):
        worker = site.worker(lane)
        waiting = {
            job_of(attempt): attempt
            for attempt in (*store.ungraded(RUN), *store.ungraded(PILOT))
            if (attempt.place, attempt.lane) == ("", lane)
            and attempt.task in session.experiment.names
            and attempt.arm in arms
            and store.transcript_path(attempt).exists()
        }
        for job, graded in worker.regrade(list(waiting)):
            record(session, arms, waiting[job], graded)
        ungraded, kept = {each.id for each in (*store.ungraded(RUN), *store.ungraded(PILOT))}, worker.kept_bookings()
        for attempt in local:
            if job_of(attempt).booking in kept and attempt.id not in ungraded:
                worker.forget(job_of(attempt))


def settle_open_attempt(session: Session, worker: Worker, attempt: Attempt) -> Attempt:
    """Enter the cost of an attempt that was cut off, from what a worker has kept. It is void unless it had finished."""
    store = session.store
    if finished := worker.recall(job_of(attempt)):
        attempt = store.keep_transcript(attempt, finished)
    run = store.transcript(attempt)
    if attempt.purpose == WARM_UP:
        return store.settle(attempt, run, run.outcome)
    if run.outcome != "interrupted":  # it had ended by itself, so it is judged as if nothing had crashed
        end = how_it_ended(run, Finished(b"", 0), session.experiment.config.arms.get(attempt.arm, Arm()))
        return store.settle(attempt, run, end.outcome, attempt.void or end.void)
    if not attempt.place and read_grade(store.artifact_path(attempt, VERIFY_LOG)):
        return store.settle(attempt, run, "limit")  # it was graded, so it had run out of time
    return store.settle(attempt, run, run.outcome, void=attempt.void or STOPPED)
