"""Prove the arms and the tasks before anything is paid for: `abkit check` and `abkit tasks check`."""

import os
from collections.abc import Callable
from pathlib import Path

from abkit.display import listing
from abkit.errors import AbkitError, Stale
from abkit.formats import dated
from abkit.formats.frozen_plan import Plan, changes
from abkit.harness.freezing.design import Design
from abkit.harness.freezing.fingerprint import newer_set_up
from abkit.harness.session import Session, open_session
from abkit.progress import Caution, Facts, Message, say
from abkit.worker.protocol import Check, require_jobs


def passed_check(session: Session, show: Callable[[Message], None] = say, jobs: int = 1) -> Check:
    """Show what each arm does, and return the check. Raises an error if an arm or a task is unsound."""
    site = session.design.site
    check = site.check_arms()
    faults = []
    for name, arm in check.arms.items():
        title = f"Arm {name} (baseline)" if name == session.experiment.baseline else f"Arm {name}"
        show(Facts(title, arm.facts))
        faults += [f"{session.experiment.file}, arm {name}: {fault}" for fault in arm.faults]
    for warning in check.warnings:
        show(Caution(warning))
    if faults:
        raise AbkitError("\n".join(["The check failed, and nothing was spent.", *faults]))
    site.require_sound_tasks(jobs)
    return check


def check(place: str | Path, fail_if_stale: bool = False) -> None:
    """Check the arms and the tasks, and say whether the stored results still describe them."""
    with open_session(place) as session:
        design, plan = session.design, session.plan if session.has_begun else None
        stale = _stale(plan, design) if plan else []
        for change in stale:
            print(f"STALE: since these results were measured, {change}. They may no longer hold: measure again.")
        found = passed_check(session, show=print)
        print(f"Tasks: all {len(design.tasks)} fail at the start, and pass with their solution where they have one.")
        sandbox = "on" if design.installation.sandboxed else "off, so the agent runs with your rights"
        print(f"Sandbox: {sandbox}. Who pays: {found.payer}")
        if found.sandbox_problem:
            print(found.sandbox_problem)
        if fail_if_stale and not plan:
            raise Stale(f"{place}: there are no results yet. Run `abkit collect {place}`.")
        if fail_if_stale and stale:
            fix = f"Run `abkit again {place}`."
            if later := dated.later_copy(session.experiment.folder):
                fix = f"There are later ones. Run `abkit check {os.path.relpath(later)} --fail-if-stale`."
            raise Stale(f"{place}: the results are stale, since {listing(stale)}. {fix}")
        print("The check passed, and nothing was spent.")


def _stale(plan: Plan, design: Design) -> list[str]:
    """Return what has changed since a plan's runs. A task that was written or removed since is no change to them."""
    frozen, now = plan.fingerprint, design.fingerprint()
    other_tasks = {key for key in frozen.keys() ^ now.keys() if key.startswith("task ")}
    frozen, now = ({key: value for key, value in each.items() if key not in other_tasks} for each in (frozen, now))
    _, files = newer_set_up(design.experiment, plan)
    return changes(frozen, now) + ([f"the project's set-up changed in {listing(files)}"] if files else [])


def prove_tasks(place: str | Path, jobs: int = 1) -> None:
    """Prove each task that has no proof yet, this many at once."""
    require_jobs(jobs)
    with open_session(place) as session:
        session.design.site.prove_tasks(jobs)
