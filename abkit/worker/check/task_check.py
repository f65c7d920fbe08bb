"""Prove that a task can tell a fix from no fix: in the real workspace and sandbox, with no agent."""

import contextlib
import os
import re
import shutil
import time
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import msgspec

from abkit import shell
from abkit.display import duration
from abkit.errors import AbkitError
from abkit.experiment.text import MB, digest, write_bytes
from abkit.progress import Caution, say, with_notices
from abkit.worker import tree
from abkit.worker.command import Exit
from abkit.worker.git import git
from abkit.worker.lane import Lane, side_by_side
from abkit.worker.machine import Machine
from abkit.worker.proof import Proof, proof_from
from abkit.worker.starts import Start
from abkit.worker.workspace import TRUSTED_S

REPEATS = 3  # of each trial, for a task that may be flaky
_NOT_EXECUTABLE, _NOT_FOUND = 126, 127  # the shell's exit codes
_MISSING = re.compile(r"No module named|not found$|Could not open input file|Missing script|No rule to make", re.M)
# Signs that a task may be flaky: in what verify says, and in the lines that the solution adds to the tests.
_UNSTEADY_LOG = re.compile(
    r"\b[1-9]\d* (flaky|reruns?|retried)\b|\bRERUN\b|\(retry x\d|timed out|connection (refused|reset)|already in use"
    r"|ECONNRE|EADDRINUSE",
    re.I,
)
_UNSTEADY_TEST = re.compile(
    r"^\+.*(\b(random|rand|threading)[.(:]|[sS]leep\(|setTimeout\(|\b(now|Now|today|perf_counter|monotonic)\(|flaky)",
    re.M,
)


def trial(lane: Lane, start: Start, solved: bool) -> Exit:
    """Run verify as it would run after an agent that did nothing, or that wrote the solution."""
    verified, _ = timed_trial(lane, start, solved, lane.experiment.config.verify_timeout_s)
    return verified


def timed_trial(lane: Lane, start: Start, solved: bool, limit_s: float) -> tuple[Exit, float]:
    """Run a trial in which verify has this time limit, and also return the seconds that verify took."""
    when = "with the solution" if solved else "at the start"
    return _verify_with(lane, start, start.fix if solved else {}, when, limit_s)


def _verify_with(
    lane: Lane, start: Start, work: dict[str, tree.Blob | None], when: str, limit_s: float
) -> tuple[Exit, float]:
    lane.prepare(start)
    tree.overlay(lane.workspace.path, work)
    lane.workspace.put_back(start)
    started = time.monotonic()
    with with_notices(f"{start.task.name}: verify {when}", limit_s):
        return lane.verify(start, limit_s), time.monotonic() - started


def require_sound(lanes: list[Lane]) -> None:
    """Try each task that is not yet proven, and raise an error that names the unsound ones."""
    first = lanes[0]
    if misplaced := _misplaced_steps(first):
        raise AbkitError("\n".join(misplaced.values()))
    # A task's starts follow each other, so that they are likely to share one set-up.
    starts = sorted(first.starts.all, key=lambda start: start.task.name)
    unproven = [start for start in starts if _stored_proof(first, start) is None]
    if faults := _faults(lanes, unproven):
        raise AbkitError("\n".join(faults.values()))


def check_tasks(lanes: list[Lane]) -> None:
    """Prove each task that is not yet proven, and print the result for every task."""
    starts = list(lanes[0].starts.by_task.values())
    unproven = [start for start in starts if _stored_proof(lanes[0], start) is None]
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


def proof_of(lane: Lane, start: Start) -> Proof:
    """Return a task's proof. If it is no longer stored, this tries the task again, which clears the workspace."""
    if (stored := _stored_proof(lane, start)) is not None:
        return stored
    solved = [trial(lane, start, solved=True)] if start.solution else []
    untouched = trial(lane, start, solved=False)
    proof = proof_from(start, untouched.log, [each.log for each in solved])
    if not untouched.passed and all(each.passed for each in solved) and not _solved_earlier(lane, start):
        _store(lane, start, proof)
    return proof


def judge(lane: Lane, start: Start, at_start: Exit, with_solution: Exit | None, in_doubt: bool = False) -> str | None:
    """Store a sound task's proof, or return what is wrong with it, given one trial of each kind.

    The trials are repeated if the task is in doubt, shows a sign of being flaky, or gave a wrong answer.
    """
    untouched, solved = [at_start], [with_solution] if with_solution else []
    in_doubt = in_doubt or _may_be_flaky(start, [*untouched, *solved])
    # With no solution, nothing else shows that the failure at the start was not by chance.
    _repeat(lane, start, untouched, REPEATS if in_doubt or at_start.passed else 1 if solved else 2, solved=False)
    if with_solution and not at_start.passed:
        _repeat(lane, start, solved, REPEATS if in_doubt or not with_solution.passed else 1, solved=True)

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
    fault = fault or _solved_earlier(lane, start)
    if not fault:
        _store(lane, start, proof_from(start, at_start.log, [each.log for each in solved]))
    return fault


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


def _solved_earlier(lane: Lane, start: Start) -> str | None:
    """Return what is wrong with a step that goes on from the agent's work, if the latest solution leaves it none."""
    earlier = start.previous
    while earlier and not earlier.solution:
        earlier = earlier.previous
    if earlier is None:
        return None
    limit_s, when = lane.experiment.config.verify_timeout_s, f"after {earlier.task.name}"
    if not _verify_with(lane, start, earlier.fix, when, limit_s)[0].passed:
        return None
    return (
        f"verify already passes with the solution of {earlier.task.path.name}, which this step goes on from, so doing "
        "nothing would count as a success. Add a test that is red until this step's own work is done."
    )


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


def _stored_proof(lane: Lane, start: Start) -> Proof | None:
    with contextlib.suppress(FileNotFoundError):
        if _is_recent(file := _proof_file(lane, start)):
            return msgspec.json.decode(file.read_bytes(), type=Proof)
    return None


def _store(lane: Lane, start: Start, proof: Proof) -> None:
    """Store a proof, and remove those that are too old to be trusted."""
    file = _proof_file(lane, start)
    file.parent.mkdir(exist_ok=True, mode=0o700)
    draft = lane.folder / "proof.json"  # another lane may be storing the same proof
    write_bytes(draft, msgspec.json.encode(proof))
    draft.replace(file)
    for other in file.parent.iterdir():
        with contextlib.suppress(FileNotFoundError):
            if not _is_recent(other):
                other.unlink()


def _is_recent(file: Path) -> bool:
    return time.time() - file.stat().st_mtime < TRUSTED_S


def _proof_file(lane: Lane, start: Start) -> Path:
    """Return the file for a task's proof. Experiments share these, so its name is a hash of all that it rests on."""
    config, machine = lane.experiment.config, lane.machine
    places = [str(lane.experiment.path(path)) for path in (*config.sandbox.readable, *config.sandbox.writable)]
    confinement = (machine.sandboxed, places, lane.experiment.brings_tools, config.verify_timeout_s)
    commands = [command for command in (config.setup, config.reset, start.verify) if command]
    used = [each for command in commands for each in _used_by(command, machine)]
    terms = digest(version("abkit"), start.content, confinement, config.reset, config.agent.env, *used)
    return machine.proofs / f"{terms}.json"


def _used_by(command: str, machine: Machine) -> Iterator[Path | tuple[int, int]]:
    """Yield a command's programs, and the user's files that it names. A large one counts by its size and time."""
    env, experiment = machine.env, machine.experiment
    started = shell.programs(command, env)
    programs = [name if "/" in name else shutil.which(name, path=env.get("PATH")) for name in started]
    named = shell.read_paths(command.replace(">>", ">"), env)
    users = [path for path in named if {experiment.folder, experiment.repo} & set(path.parents)]
    for path in [*(Path(name) for name in programs if name and os.path.isabs(name)), *users]:
        if os.path.isfile(path) and os.access(path, os.R_OK):
            info = path.stat()
            yield path if info.st_size < MB else (info.st_size, info.st_mtime_ns)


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
