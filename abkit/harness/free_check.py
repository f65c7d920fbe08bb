"""Prove the arms and the tasks before anything is paid for: `abkit check` and `abkit tasks check`."""

import os
import shlex
from collections.abc import Callable
from pathlib import Path

from abkit.analysis.source import Source
from abkit.analysis.verdict import choose_baseline
from abkit.claude.arm_setup import compaction_threshold
from abkit.display import count, listing, tasks_in
from abkit.errors import AbkitError, Stale
from abkit.experiment.config import Experiment, later_copy
from abkit.experiment.ledger import PILOT
from abkit.harness.fingerprint import stale_changes
from abkit.harness.recovery import open_session
from abkit.harness.session import Session
from abkit.progress import Caution, Facts, Message, say
from abkit.worker.protocol import Check, require_jobs


def passed_check(session: Session, show: Callable[[Message], None] = say, jobs: int = 1) -> Check:
    """Show what each arm does, and return the check. Raises an error if an arm or a task is unsound."""
    site = session.site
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


def known_context(session: Session, source: Source | None = None) -> int:
    """Return the largest request of the baseline's runs in the pilot, the plan and `source`, or 0 if none is known."""
    fitting = session.fitting_pilot_runs
    piloted = [each for each in session.store.attempts() if each.purpose == PILOT and not each.void]
    sizes = [each.context for each in piloted if each.key in fitting]
    if source and len(runs := source.runs) and "context" in runs:
        declared = [*(source.plan.arms if source.plan else ()), session.experiment.baseline]
        arm = choose_baseline(list(runs["cond"].unique()), declared).arm
        sizes += runs["context"][runs["cond"] == arm].dropna().tolist()
    return int(max([session.plan.context if session.plan else 0, *sizes]))


def require_able_to_act(session: Session, context: int | None) -> None:
    """Raise an error if a treatment would do on these tasks just what the baseline does, unless collection has begun.

    `context` is the `known_context`. With None, a threshold for compaction is left to be judged later.
    """
    if session.has_begun:
        return
    experiment, setups = session.experiment, session.setups
    (baseline, first), *treatments = experiment.config.arms.items()
    longest = max(map(len, experiment.conversations.values()))
    plan = f"`abkit plan {shlex.quote(os.path.relpath(experiment.folder))}`"
    for name, arm in treatments:
        place = f"{experiment.file}, arm {name}"
        if arm.between != first.between and longest < 2:
            raise AbkitError(
                f"{place}: `between` acts between the prompts of a conversation, and every task here stands alone. "
                f"Give tasks a `conversation` and a `step`, or {_how_to_mine(experiment, 3)}."
            )
        lower, higher = sorted(compaction_threshold(experiment, each, setups[each]) for each in (baseline, name))
        if context is None or lower == higher or context >= lower / 2:
            continue
        problem = f"{place}: its threshold for compaction matters only in a context of {lower:,.0f} tokens"
        if not context:
            raise AbkitError(
                f"{problem}, and no known run shows how far these tasks get. Run {plan}, without --from, for a pilot."
            )
        raise AbkitError(
            f"{problem}, and the baseline's known runs reached {context:,}, which is under half of that. Remove the "
            f"threshold, or {_how_to_mine(experiment, max(2 * longest, 6))}. Then run {plan}."
        )


def _how_to_mine(experiment: Experiment, prompts: int) -> str:
    """Return how to get conversations in a new folder, since mining never regroups the tasks that exist."""
    folder = experiment.tasks[0].path.parent.with_name(f"tasks-of-{prompts}")
    repo, out, limit = os.path.relpath(experiment.repo), os.path.relpath(folder), max(36, 8 * prompts)
    command = shlex.join(["abkit", "tasks", "mine", repo, f"--prompts={prompts}", f"--limit={limit}", f"--out={out}"])
    return f'run `{command}` and set `tasks = "{os.path.relpath(folder, experiment.folder)}"` in this file'


def check(place: str | Path, fail_if_stale: bool = False) -> None:
    """Check the arms and the tasks, and say whether the stored results still describe them."""
    with open_session(place) as session:
        plan = session.plan if session.has_begun else None
        stale = stale_changes(plan, session.experiment, session.fingerprint()) if plan else []
        for change in stale:
            print(f"STALE: since these results were measured, {change}. They may no longer hold: measure again.")
        require_able_to_act(session, known_context(session) or None)
        found = passed_check(session, show=print)
        tasks = len(session.experiment.names)
        print(f"Tasks: all {tasks} fail at the start, and pass with their solution where they have one.")
        if session.experiment.has_conversations:
            grouped = tasks_in(len(session.experiment.names), len(session.experiment.conversations))
            print(f"Conversations: {grouped}, with {count(len(session.experiment.follow_ups), 'follow-up')}.")
        sandbox = "on" if session.installation.sandboxed else "off, so the agent runs with your rights"
        print(f"Sandbox: {sandbox}. Who pays: {found.payer}")
        if found.sandbox_problem:
            print(found.sandbox_problem)
        if fail_if_stale and not plan:
            raise Stale(f"{place}: there are no results yet. Run `abkit collect {place}`.")
        if fail_if_stale and stale:
            fix = f"Run `abkit again {place}`."
            if later := later_copy(session.experiment.folder):
                fix = f"There are later ones. Run `abkit check {os.path.relpath(later)} --fail-if-stale`."
            raise Stale(f"{place}: the results are stale, since {listing(stale)}. {fix}")
        print("The check passed, and nothing was spent.")


def prove_tasks(place: str | Path, jobs: int = 1) -> None:
    """Prove each task that has no proof yet, this many at once."""
    require_jobs(jobs)
    with open_session(place) as session:
        session.site.prove_tasks(jobs)
