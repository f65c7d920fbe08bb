"""What every command that runs the agent does first: lock the experiment, mend after a crash, and check for free."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from abkit.consent import Spend, agrees
from abkit.errors import INTERRUPTED, AbkitError, Stopped
from abkit.formats.experiment import read_experiment
from abkit.formats.frozen_plan import Plan, PlannedArm, read_plan
from abkit.formats.ledger import RUN
from abkit.harness import fingerprint, recovery
from abkit.harness.store import Books
from abkit.worker.check.arm_check import Check, check_arms
from abkit.worker.check.task_check import check_tasks, require_sound
from abkit.worker.lane import Lane
from abkit.worker.process import sandbox
from abkit.worker.process.launcher import Halted
from abkit.worker.rig import Rig, open_rig


def say(*lines: object) -> None:
    for line in lines:
        print(line, file=sys.stderr, flush=True)


class Session:
    def __init__(self, rig: Rig, replanning: bool) -> None:
        self.rig, self.folder = rig, rig.experiment.folder
        self.books = Books(self.folder, rig.config.budget_usd)
        self.plan: Plan | None = read_plan(self.folder)
        recovery.settle_open_attempts(self.books)
        if self.plan:
            recovery.book_forgotten_runs(self.books, self.plan)
        say(*self.books.rebuild_tables())
        if self.plan and not self.has_begun and (replanning or self.plan.effect is None):
            self.plan = None  # nothing rests on it
        rig.held_to = self.plan

    @property
    def has_begun(self) -> bool:
        """Whether any measured run has been paid for."""
        return bool(self.books.rows[RUN]) or any(attempt.purpose == RUN for attempt in self.books.ungraded())

    def require_unchanged(self, on_this_machine: bool) -> None:
        """The design always counts. The machine's CLI and tools count only if more is to be run."""
        frozen = self.plan.fingerprint if self.plan else {}
        now = fingerprint.design(self.rig) | (fingerprint.setups(self.rig) if on_this_machine else {})
        if not frozen or not (changed := fingerprint.changes(frozen, now, whole=on_this_machine)):
            return
        fix = "Undo that to resume, or copy experiment.toml to a new folder to start afresh."
        if not self.has_begun:
            fix = "Nothing is measured yet: undo that, or run `abkit plan` again."
        more = f"; and {len(changed) - 8} more" if len(changed) > 8 else ""
        raise AbkitError(
            f"{self.rig.experiment.file}: since the plan was frozen, {'; '.join(changed[:8])}{more}. {fix}"
        )

    def mend(self) -> None:
        """Grade what a crash left ungraded, before anything else touches a workspace that may hold its work."""
        if any(attempt.purpose == RUN for attempt in self.books.ungraded()):
            self.require_unchanged(on_this_machine=False)
        arms = self.plan.arms if self.plan else {self.rig.experiment.baseline: PlannedArm()}
        recovery.grade_finished_runs(self.rig, self.books, arms)

    def agrees_to_pay(self, purpose: str, spend: Spend) -> bool:
        """Show any finished runs that were lost, and ask. Only on a yes do they make way to be run again."""
        lost = [attempt for attempt in self.books.ungraded() if attempt.purpose == purpose]
        if lost:
            say(recovery.describe_loss(lost))
        if not agrees(spend):
            return False
        self.books.void(lost, "its files are gone")
        return True

    def check(self, show: Callable[[object], None] = say) -> Check:
        lane = Lane(self.rig)
        found = check_arms(lane)
        show(found)
        for warning in self.rig.unknown_variables():
            show(f"WARNING: {warning}")
        found.require_passed(self.rig)
        require_sound(lane)
        return found


@contextmanager
def open_session(place: str | Path, replanning: bool = False) -> Iterator[Session]:
    try:
        with open_rig(read_experiment(place)) as rig:
            session = Session(rig, replanning)
            session.mend()
            try:
                yield session
            finally:
                session.books.remove_spent_snapshots()
    except (KeyboardInterrupt, Halted):
        raise Stopped(INTERRUPTED) from None


def check(place: str | Path) -> None:
    """`abkit check`: the arms, the tasks, and whether the results on disk still describe what is installed."""
    with open_session(place) as session:
        rig = session.rig
        if session.plan and session.has_begun:
            now = fingerprint.design(rig) | fingerprint.setups(rig)
            for change in fingerprint.changes(session.plan.fingerprint, now, whole=False):
                print(f"STALE: since these results were measured, {change}. They may no longer hold: measure again.")
        session.check(print)
        print(f"Tasks: all {len(rig.starts)} fail at the start, and pass with their solution where they have one.")
        print(f"Sandbox: {'on' if rig.sandboxed else 'off, so the agent runs with your rights'}. Who pays: {rig.payer}")
        if not rig.sandboxed and sandbox.problem():
            print(sandbox.problem())
        print("The check passed, and nothing was spent.")


def prove_tasks(place: str | Path) -> None:
    with open_session(place) as session:
        check_tasks(Lane(session.rig))
