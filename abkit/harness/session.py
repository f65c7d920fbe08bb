"""What every command on an experiment does first: take its lock, and mend what a crash or an edit has left."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from abkit.claude.prices import price_of
from abkit.errors import INTERRUPTED, AbkitError, Stopped
from abkit.formats import frozen_plan
from abkit.formats.experiment import Experiment, read_experiment
from abkit.formats.frozen_plan import Plan, PlannedArm, read_plan
from abkit.formats.ledger import RUN
from abkit.harness import recovery
from abkit.harness.budget import Budget, worst_case
from abkit.harness.freezing import fingerprint
from abkit.harness.freezing.design import Design
from abkit.harness.private_files import keep_out_of_git
from abkit.harness.store import Store
from abkit.progress import say
from abkit.worker import folders
from abkit.worker.ending import Halted
from abkit.worker.files.git import top_level
from abkit.worker.local import open_lanes
from abkit.worker.protocol import Check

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
                now |= fingerprint.of_installed(self.design.installed, self.plan.tasks)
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
        recovery.adopt_forgotten_runs(store, experiment, plan)
        say(*store.rebuild_tables())
        if plan and not _has_begun(store) and (replanning or plan.effect is None):
            plan = None  # nothing rests on it
        with open_lanes(experiment, fingerprint.pinned_commit(plan, experiment)) as site:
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
        recovery.settle_open_attempts(design, store)
        say(*store.rebuild_tables())
    if store.ungraded(RUN):
        session.require_unchanged(with_installation=False)
    arms = session.plan.arms if session.plan else {session.experiment.baseline: PlannedArm()}
    recovery.grade_finished_runs(design, store, arms)
    recovery.release_stored_jobs(store, design.site)
