"""What every command on an experiment does first: take its lock, and mend what a crash or an edit has left."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from itertools import product
from pathlib import Path

from abkit.claude.prices import price_of
from abkit.claude.stream import parse
from abkit.errors import INTERRUPTED, AbkitError, Stopped
from abkit.experiment import frozen_plan, results
from abkit.experiment.config import Arm, Experiment, read_experiment
from abkit.experiment.frozen_plan import Plan, PlannedArm, read_plan
from abkit.experiment.ledger import PILOT, RUN, VERIFY_LOG, WARM_UP, Attempt, Key, read_grade
from abkit.experiment.text import read_text, write_text
from abkit.harness import recording
from abkit.harness.budget import Budget, worst_case
from abkit.harness.design import Design, of_installed, pinned_commit
from abkit.harness.recording import record_run
from abkit.harness.store import Store, job_of
from abkit.progress import say
from abkit.worker import folders
from abkit.worker.command import Halted
from abkit.worker.git import top_level
from abkit.worker.local import open_lanes
from abkit.worker.protocol import Check, Finished, Site, Worker

# Settle what a crash left open. An agent that had finished is graded from its whole work, never run again unasked.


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
    logs = set(home.glob(f"runs/*.{VERIFY_LOG}"))
    for key in keys:
        if key in known or results.artifact_path(home, *key, VERIFY_LOG) not in logs:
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
        void = recording.find_void(run, ended, arm, checked_version="")
        return store.settle(
            attempt, run, recording.outcome_of(run, ended, arm), attempt.void or (void.reason if void else "")
        )
    if not attempt.place and read_grade(store.artifact_path(attempt, VERIFY_LOG)):
        return store.settle(
            attempt, run, "limit"
        )  # it was graded, so it had run out of time; this ledger is an old one
    return store.settle(attempt, run, run.outcome, void=attempt.void or recording.STOPPED)


def grade_finished_runs(design: Design, store: Store, arms: Mapping[str, PlannedArm]) -> None:
    """Grade each finished run whose work is still whole. The others stay ungraded."""
    ungraded = [*store.ungraded(RUN), *store.ungraded(PILOT)]
    waiting = [attempt for attempt in ungraded if _can_be_graded(attempt, design, store, arms)]
    for number in sorted({attempt.lane for attempt in waiting}):
        attempts = {job_of(attempt): attempt for attempt in waiting if attempt.lane == number}
        for job, graded in design.site.worker(number).regrade(list(attempts)):
            record_run(design, store, arms, attempts[job], graded)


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


# Have git ignore an experiment's transcripts, diffs and logs. They hold code, and any secret that went unnoticed.


_FOLDERS = ("raw", "runs", "void", "pilot/raw", "pilot/runs")
_WHY = "# Transcripts, diffs and logs stay on this machine. The verdict and a resume do not need them."


def keep_out_of_git(experiment: Experiment) -> None:
    """Add the folders to the experiment's .gitignore, unless it names them, with or without a `!`."""
    if experiment.folder == experiment.repo:  # that file would be the project's, and a change to the tasks
        for name in _FOLDERS:
            write_text(experiment.folder / name / ".gitignore", "*\n")
        return
    file = experiment.folder / ".gitignore"
    lines = read_text(file).splitlines() if file.exists() else []
    if missing := [f"/{name}/" for name in _FOLDERS if {f"/{name}/", f"!/{name}/"}.isdisjoint(lines)]:
        write_text(file, "\n".join([*lines, _WHY, *missing, ""]))


MOST_CHANGES_SHOWN = 8


@dataclass(frozen=True)
class Session:
    """One command's hold on an experiment."""

    design: Design
    store: Store
    budget: Budget
    plan: Plan | None  # the frozen plan, if anything rests on it
    is_on_cluster: bool = False

    @property
    def experiment(self) -> Experiment:
        return self.design.experiment

    @property
    def has_begun(self) -> bool:
        """Whether any measured run has been paid for."""
        return _has_begun(self.store)

    def worst_case(self, arm: str, check: Check) -> float:
        """Return the most that one run of an arm can cost."""
        context = self.store.largest_context
        price = price_of(self.experiment.model_of(arm), self.store.prices, context)
        config, compacts = self.experiment.config, self.experiment.config.arms[arm].between == "/compact"
        return worst_case(config, price, check.arms[arm].tokens, context, self.store.dearest_usd, compacts)

    def require_unchanged(self, with_installation: bool) -> None:
        """Raise an error if the design departs from the plan. What is installed matters only if more is to be run."""
        if not (self.plan and self.plan.fingerprint):
            return
        now = self.design.fingerprint(with_installation)
        if self.has_begun:  # a task that was written since takes nothing from its runs, and may extend them
            if with_installation:
                now |= of_installed(self.design.installed, self.plan.tasks)
            now = frozen_plan.without_added_tasks(self.plan, now)
        changes = frozen_plan.changes(self.plan.fingerprint, now, whole=with_installation)
        if not changes:
            return
        if len(changes) > MOST_CHANGES_SHOWN:
            changes[MOST_CHANGES_SHOWN:] = [f"and {len(changes) - MOST_CHANGES_SHOWN} more"]
        fix = "Nothing is measured yet: undo that, or run `abkit plan` again."
        if self.has_begun:
            fix = "Undo that to resume, or copy experiment.toml to a new folder to start afresh."
        raise AbkitError(f"{self.experiment.file}: since the plan was frozen, {'; '.join(changes)}. {fix}")


@contextmanager
def open_session(place: str | Path, replanning: bool = False) -> Iterator[Session]:
    """Yield a session on the experiment in this folder, with every finished run graded and stored."""
    experiment = read_experiment(place)
    with exclusive_use(experiment.folder):
        store, plan = Store(experiment.folder), read_plan(experiment.folder)
        if store.attempts() and top_level(experiment.folder):  # it may have no run left to pay for
            keep_out_of_git(experiment)
        adopt_forgotten_runs(store, experiment, plan)
        say(*store.rebuild_tables())
        if plan and not _has_begun(store) and (replanning or plan.effect is None):
            plan = None  # nothing rests on it
        with open_lanes(experiment, pinned_commit(plan, experiment)) as site:
            session = Session(
                Design(experiment, site), store, Budget(experiment.config.budget_usd, store.spent_usd), plan
            )
            _recover(session)
            try:
                yield session
            finally:
                session.budget.say_if_overrun()


@contextmanager
def exclusive_use(folder: Path) -> Iterator[None]:
    """Lock an experiment's folder, and turn an interrupt or a failing disk into a stop that can be resumed."""
    try:
        with folders.locked(folder, 2, "another abkit command is working on this experiment"):
            yield
    except (KeyboardInterrupt, Halted):
        raise Stopped(INTERRUPTED) from None
    except OSError as error:
        place = error.filename or folder
        raise Stopped(f"{place}: {error.strerror}. Put that right and run the command again: it resumes.") from None


def _has_begun(store: Store) -> bool:
    return bool(store.rows[RUN] or store.ungraded(RUN))


def _recover(session: Session) -> None:
    """Grade what a crash left ungraded, before anything else touches a workspace that may hold its work."""
    design, store = session.design, session.store
    if not all(attempt.outcome for attempt in store.attempts()):
        settle_open_attempts(design, store)
        say(*store.rebuild_tables())
    if store.ungraded(RUN):
        session.require_unchanged(with_installation=False)
    arms = session.plan.arms if session.plan else {session.experiment.baseline: PlannedArm()}
    grade_finished_runs(design, store, arms)
    release_stored_jobs(store, design.site)
