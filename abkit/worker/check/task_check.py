"""Prove that a task can tell a fix from no fix: in the real workspace and sandbox, with no agent."""

import re
import shutil
import time
from pathlib import Path

import msgspec

from abkit.display import duration
from abkit.errors import AbkitError
from abkit.formats.digest import digest
from abkit.formats.text import write_bytes
from abkit.progress import Caution, say, with_bar
from abkit.worker import shell
from abkit.worker.files import tree
from abkit.worker.files.starts import Start
from abkit.worker.lane import Lane
from abkit.worker.process.command import Exit
from abkit.worker.proof import Proof, proof_from
from abkit.worker.waiting import with_notices

REPEATS = 3
_NOT_EXECUTABLE, _NOT_FOUND = 126, 127  # the shell's exit codes
_MISSING = re.compile(r"No module named|not found$|Could not open input file|Missing script|No rule to make", re.M)


def trial(lane: Lane, start: Start, solved: bool) -> Exit:
    """Run verify as it would run after an agent that did nothing, or that wrote the solution."""
    verified, _ = timed_trial(lane, start, solved, lane.experiment.config.verify_timeout_s)
    return verified


def timed_trial(lane: Lane, start: Start, solved: bool, limit_s: float) -> tuple[Exit, float]:
    """Run a trial in which verify has this time limit, and also return the seconds that verify took."""
    lane.prepare(start)
    if solved:
        tree.overlay(lane.workspace.path, start.fix)
    lane.workspace.put_back(start)
    when, started = "with the solution" if solved else "at the start", time.monotonic()
    with with_notices(f"{start.task.name}: verify {when}", limit_s):
        return lane.verify(start, limit_s), time.monotonic() - started


def require_sound(lane: Lane) -> None:
    """Try once each task that is not yet proven, and raise an error that names the unsound ones."""
    starts = lane.starts.all
    lane.workspace.keep_only(starts)
    unproven = [start for start in starts if not _proof_file(lane, start).exists()]
    if not unproven:
        return
    faults = [_prove(lane, start, repeats=1) for start in with_bar(unproven, "Proving the tasks")]
    if any(faults):
        raise AbkitError("\n".join(filter(None, faults)))


def check_tasks(lane: Lane) -> None:
    """Prove every task from a new set-up, several times over, and print each result."""
    starts, unsound = lane.starts.by_task.values(), 0
    lane.workspace.keep_only(starts)  # what the installers made of the old set-up goes too
    for number, start in enumerate(starts, 1):
        say(f"[{number}/{len(starts)}] {start.task.name}")
        tree.remove(lane.workspace.saved(start))
        if fault := _prove(lane, start, REPEATS):
            unsound += 1
            print(f"FAIL {fault}", flush=True)
        else:
            solved = "passes with the solution" if start.solution else "has no solution to try"
            print(f"ok   {start.task.name}: fails at the start, {solved}", flush=True)
    if unsound:
        raise AbkitError(f"{unsound} of {len(starts)} tasks are unsound. Mend or remove them.")


def require_separate(lanes: list[Lane]) -> None:
    """Raise an error unless a fix passes in each lane once all are set up. A global install serves only the last."""
    experiment = lanes[0].experiment
    if len(lanes) < 2 or not experiment.config.setup:
        return
    start = next((start for start in lanes[0].starts.by_task.values() if start.solution), None)
    if start is None:
        say(Caution("no task has a solution, so nothing proves that `setup` keeps the lanes apart."))
        return
    for lane in lanes:
        lane.workspace.restore(start)
    for lane in lanes:
        verified = trial(lane, start, solved=True)
        if not verified.passed:
            for each in lanes:
                each.workspace.keep_only([])
            raise AbkitError(
                f"{experiment.file}: once all lanes are set up, the solution of {start.task.name} fails in lane "
                f"{lane.number}. Make `setup` install inside the workspace, or use one job.\n{verified.tail}"
            )


def proof_of(lane: Lane, start: Start) -> Proof:
    """Return a task's proof. If no lane has it any more, this tries the task again, which clears the workspace."""
    in_lane = _proof_file(lane, start).relative_to(lane.folder)
    for file in lane.folder.parent.glob(f"*/{in_lane}"):
        return msgspec.json.decode(file.read_bytes(), type=Proof)
    solved = [trial(lane, start, solved=True)] if start.solution else []
    return _keep_proof(lane, start, trial(lane, start, solved=False), solved)


def _keep_proof(lane: Lane, start: Start, untouched: Exit, solved: list[Exit]) -> Proof:
    proof = proof_from(start, untouched.log, [each.log for each in solved])
    if not untouched.passed and all(each.passed for each in solved):
        write_bytes(_proof_file(lane, start), msgspec.json.encode(proof))
    return proof


def _proof_file(lane: Lane, start: Start) -> Path:
    """Return the file that holds a sound task's proof. It lasts as long as the task's saved start."""
    config = lane.experiment.config
    terms = digest(
        lane.machine.sandboxed, config.sandbox.readable, config.reset, config.verify_timeout_s, config.agent.env
    )
    if lane.experiment.brings_tools:  # verify then has another home folder
        terms += "-own-home"
    return lane.workspace.saved(start) / f"proof-{terms}.json"


def _prove(lane: Lane, start: Start, repeats: int) -> str | None:
    """Keep a sound task's proof, or return what is wrong with it."""
    if fault := _find_fault(lane, start, repeats):
        tree.remove(lane.workspace.saved(start))  # the cause may lie in what `setup` built
        after = f", once arms.{start.installed_for}.install has run" if start.installed_for else ""
        return f"{start.task.path}{after}: {fault}"
    return None


def _find_fault(lane: Lane, start: Start, repeats: int) -> str | None:
    untouched = _trials(lane, start, repeats, solved=False)
    if all(verified.passed for verified in untouched):
        return (
            "verify passes at the start, once the protected files are put back, so doing nothing would count as a "
            "success. Add a test that is red until the work is done. For a refactoring, also check the new structure: "
            "`verify: pytest && ! grep -rq old_name src`. If `protect` covers the fix itself, narrow it."
        )
    if untouched[-1].was_cut_short:
        limit = duration(lane.experiment.config.verify_timeout_s)
        delay = f"verify hangs at the start, so each run that does not solve the task will wait {limit} for it"
        say(Caution(f"{start.task.path}: {delay}. Lower `verify_timeout_s`, or remove the task.\n{untouched[-1].tail}"))
    solved = _trials(lane, start, repeats, solved=True) if start.solution else []
    if _disagree(untouched) or _disagree(solved):
        return f"verify gave different answers in {repeats} tries on the same files. Remove the flaky test from it."
    _keep_proof(lane, start, untouched[0], solved)
    if solved:
        return _fault_with_solution(lane, solved[0])
    return _fault_without_solution(lane, start, untouched[0])


def _trials(lane: Lane, start: Start, repeats: int, solved: bool) -> list[Exit]:
    """Run the same trial several times, but do not wait a second time for one that hangs."""
    trials = []
    for _ in range(repeats):
        trials.append(trial(lane, start, solved))
        if trials[-1].was_cut_short:
            break
    return trials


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
