"""Prove that a task can tell a fix from no fix: in the real workspace and sandbox, with no agent."""

import re
import shutil
from pathlib import Path

from abkit import shell
from abkit.display import duration
from abkit.errors import AbkitError
from abkit.progress import Caution, say
from abkit.worker.command import Exit
from abkit.worker.git import git
from abkit.worker.lane import Lane, side_by_side
from abkit.worker.proof import proof_from, solved_earlier, store_proof, stored_proof, trial
from abkit.worker.starts import Start

_REPEATS = 3  # of each trial, for a task that may be flaky
_NOT_EXECUTABLE, _NOT_FOUND = 126, 127  # the shell's exit codes
_MISSING = re.compile(r"No module named|not found$|Could not open input file|Missing script|No rule to make", re.M)
# Signs that a task may be flaky: in what verify says, and in the lines that the solution adds to the tests.
# A task that is flaky with no such sign can be proven, if its one trial goes well.
_UNSTEADY_LOG = re.compile(
    r"\b[1-9]\d* (flaky|reruns?|retried)\b|\bRERUN\b|\(retry x\d|timed out|connection (refused|reset)|already in use"
    r"|ECONNRE|EADDRINUSE",
    re.I,
)
_UNSTEADY_TEST = re.compile(
    r"^\+.*(\b(random|rand|threading)[.(:]|[sS]leep\(|setTimeout\(|\b(now|Now|today|perf_counter|monotonic)\(|flaky)",
    re.M,
)


def require_sound(lanes: list[Lane]) -> None:
    """Try each task that is not yet proven, and raise an error that names the unsound ones."""
    first = lanes[0]
    if misplaced := _misplaced_steps(first):
        raise AbkitError("\n".join(misplaced.values()))
    # A task's starts follow each other, so that they are likely to share one set-up.
    starts = sorted(first.starts.all, key=lambda start: start.task.name)
    unproven = [start for start in starts if stored_proof(first, start) is None]
    if faults := _faults(lanes, unproven):
        raise AbkitError("\n".join(faults.values()))


def check_tasks(lanes: list[Lane]) -> None:
    """Prove each task that is not yet proven, and print the result for every task."""
    starts = list(lanes[0].starts.by_task.values())
    unproven = [start for start in starts if stored_proof(lanes[0], start) is None]
    for lane in lanes:
        lane.forget_all()
    if len(unproven) < len(starts):
        say(f"{len(starts) - len(unproven)} of {len(starts)} tasks are proven already, and have not changed since.")
    faults = _misplaced_steps(lanes[0])
    faults |= _faults(lanes, [start for start in unproven if start.key not in faults])
    for start in starts:
        if start.key in faults:
            print(f"FAIL {faults[start.key]}")
        else:
            solved = "passes with the solution" if start.solution else "has no solution to try"
            print(f"ok   {start.task.name}: fails at the start, {solved}")
    if faults:
        raise AbkitError(f"{len(faults)} of {len(starts)} tasks are unsound. Mend or remove them.")


def require_separate(lanes: list[Lane]) -> None:
    """Raise an error unless a fix passes in each lane once all are set up. A global install serves only the last."""
    experiment = lanes[0].experiment
    if len(lanes) < 2 or not experiment.config.setup:
        return
    start = next((start for start in lanes[0].starts.by_task.values() if start.solution), None)
    if start is None:
        say(Caution("no task has a solution, so nothing proves that `setup` keeps the lanes apart."))
        return
    side_by_side(lanes, lambda _, lane: lane.workspace.restore(start), lanes, "Setting up the lanes")
    for lane in lanes:
        verified = trial(lane, start, solved=True)
        if not verified.passed:
            for each in lanes:
                each.workspace.discard_all()
            raise AbkitError(
                f"{experiment.file}: once all lanes are set up, the solution of {start.task.name} fails in lane "
                f"{lane.number}. Make `setup` install inside the workspace, or use one job.\n{verified.tail}"
            )


def _misplaced_steps(lane: Lane) -> dict[str, str]:
    """Return what is wrong with each step's place in its conversation, by its start's key. No proof covers that."""
    faults = {}
    for start in lane.starts.by_task.values():
        task, holds = start.task, start.repository.history_holds
        earlier = [lane.starts.by_task[each.name] for each in lane.experiment.steps_before(task)]
        if not earlier and not task.front.commit and (task.front.step or 0) > 1:
            faults[start.key] = (
                f"{task.path}: step {task.front.step} has no `commit`, so it goes on from the agent's work, but no "
                f"step of {task.conversation!r} comes before it. Restore that step, or correct `conversation`. If "
                "this is the first prompt, give it `step: 1`."
            )
        elif telling := next((each for each in earlier if holds(each.commit, start.solution)), None):
            faults[start.key] = (
                f"{task.path}: its solution is already in the start of an earlier step, {telling.task.path.name}, "
                "where the agent could read it. Number the steps oldest first, or move one to another conversation."
            )
    return faults


def _faults(lanes: list[Lane], starts: list[Start]) -> dict[str, str]:
    """Prove these tasks side by side, and return what is wrong with the unsound ones, by their start's key."""
    if not starts:
        return {}
    faults = side_by_side(lanes, _prove, starts, "Proving the tasks")
    if len(lanes) > 1:  # they may have been in each other's way, as with one port, so what failed is tried alone
        faults = [fault and _prove(lanes[0], start, in_doubt=True) for start, fault in zip(starts, faults, strict=True)]
    return {start.key: fault for start, fault in zip(starts, faults, strict=True) if fault}


def _prove(lane: Lane, start: Start, in_doubt: bool = False) -> str | None:
    """Store a sound task's proof, or return what is wrong with it."""
    at_start = trial(lane, start, solved=False)
    with_solution = trial(lane, start, solved=True) if start.solution and not at_start.passed else None
    if fault := judge(lane, start, at_start, with_solution, in_doubt):
        lane.forget_install(start)  # the cause may lie in what `setup` or an installer built
        after = f", once arms.{start.installed_for}.install has run" if start.installed_for else ""
        return f"{start.task.path}{after}: {fault}"
    return None


def judge(lane: Lane, start: Start, at_start: Exit, with_solution: Exit | None, in_doubt: bool = False) -> str | None:
    """Store a sound task's proof, or return what is wrong with it, given one trial of each kind.

    The trials are repeated if the task is in doubt, shows a sign of being flaky, or gave a wrong answer.
    """
    untouched, solved = [at_start], [with_solution] if with_solution else []
    in_doubt = in_doubt or _may_be_flaky(start, [*untouched, *solved])
    # With no solution, nothing else shows that the failure at the start was not by chance.
    _repeat(lane, start, untouched, _REPEATS if in_doubt or at_start.passed else 1 if solved else 2, solved=False)
    if with_solution and not at_start.passed:
        _repeat(lane, start, solved, _REPEATS if in_doubt or not with_solution.passed else 1, solved=True)

    if _disagree(untouched) or _disagree(solved):
        return "verify gave different answers on the same files. Remove the flaky test from it."
    if at_start.passed:
        return (
            "verify passes at the start, once the protected files are put back, so doing nothing would count as a "
            "success. Add a test that is red until the work is done. For a refactoring, also check the new structure: "
            "`verify: pytest && ! grep -rq old_name src`. If `protect` covers the fix itself, narrow it."
        )
    if untouched[-1].was_cut_short:
        limit = duration(lane.experiment.config.verify_timeout_s)
        delay = f"verify hangs at the start, so each run that does not solve the task will wait {limit} for it"
        say(Caution(f"{start.task.path}: {delay}. Lower `verify_timeout_s`, or remove the task.\n{untouched[-1].tail}"))
    fault = _fault_with_solution(lane, solved[0]) if solved else _fault_without_solution(lane, start, at_start)
    fault = fault or solved_earlier(lane, start)
    if not fault:
        store_proof(lane, start, proof_from(start, at_start.log, [each.log for each in solved]))
    return fault


def _may_be_flaky(start: Start, trials: list[Exit]) -> bool:
    if any(_UNSTEADY_LOG.search(verified.log) for verified in trials):
        return True
    if not start.tests:
        return False
    patch = git(start.repository.objects, "diff-tree", "-p", start.commit, str(start.solution), "--", *start.tests)
    return bool(_UNSTEADY_TEST.search(patch.decode(errors="replace")))


def _repeat(lane: Lane, start: Start, trials: list[Exit], times: int, solved: bool) -> None:
    """Add trials until there are this many or they disagree. One that hangs is not waited for again."""
    while len(trials) < times and not (trials[-1].was_cut_short or _disagree(trials)):
        trials.append(trial(lane, start, solved))


def _disagree(trials: list[Exit]) -> bool:
    return len({verified.passed for verified in trials}) > 1


def _fault_with_solution(lane: Lane, verified: Exit) -> str | None:
    if verified.passed:
        return None
    how = "times out" if verified.was_cut_short else "fails"
    advice = "Check `setup`, `verify` and `copy`."
    if lane.machine.sandboxed:
        advice += " If it must write outside the workspace, list the place in sandbox.writable."
        advice += " If it needs a credential file, list that in sandbox.readable."
    if lane.experiment.brings_tools:
        advice += " If it needs a folder of your home, name that in a variable of agent.env."
    return f"verify {how} even with the solution. {advice}\n{verified.tail}"


def _fault_without_solution(lane: Lane, start: Start, verified: Exit) -> str | None:
    if verified.code == _NOT_EXECUTABLE or (verified.code == _NOT_FOUND and not _has_program(lane, start)):
        return (
            "verify cannot be run, so no run could succeed. "
            f"Commit the script, or install it in `setup`.\n{verified.tail}"
        )
    for path in lane.machine.credentials.hidden if lane.machine.sandboxed else ():
        if path.parent == Path.home().resolve() and re.search(rf"(~|/home)/{re.escape(path.name)}\b", verified.log):
            return (
                f"verify seems to need ~/{path.name}, which the sandbox hides, so no run could succeed. "
                f"List it in sandbox.readable.\n{verified.tail}"
            )
    if _MISSING.search(verified.log):
        doubt = "verify may fail only because something is not installed, and there is no solution to prove otherwise"
        say(Caution(f"{start.task.path}: {doubt}.\n{verified.tail}"))
    return None


def _has_program(lane: Lane, start: Start) -> bool:
    """Return whether the program that verify starts with exists."""
    program = next(iter(shell.programs(start.verify, lane.env)), "")
    return bool(shutil.which(lane.workspace.path / program if "/" in program else program, path=lane.env.get("PATH")))
