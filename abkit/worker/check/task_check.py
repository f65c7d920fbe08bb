"""Prove that a task can tell a fix from no fix: in the real workspace and sandbox, with no agent."""

import re
import shutil
import sys
from pathlib import Path

from tqdm import tqdm

from abkit.errors import AbkitError
from abkit.formats.digest import digest
from abkit.worker import shell
from abkit.worker.files import tree
from abkit.worker.files.workspace import Start
from abkit.worker.lane import Lane
from abkit.worker.process.launcher import Exit

REPEATS = 3
_MISSING = re.compile(r"No module named|not found$|Could not open input file|Missing script|No rule to make", re.M)


def trial(lane: Lane, start: Start, solved: bool) -> Exit:
    """Verify as it would end after an agent that did nothing, or that wrote the solution."""
    lane.prepare(start)
    if solved:
        tree.overlay(lane.workspace.path, start.fix)
    lane.workspace.put_back(start)
    return lane.verify(start)


def _fault(lane: Lane, start: Start, repeats: int) -> str:
    """What is wrong with the task, with the fix; empty if it is sound."""
    untouched = [trial(lane, start, solved=False) for _ in range(repeats)]
    if all(done.passed for done in untouched):
        return (
            "verify passes at the start, once the protected files are put back, so doing nothing would count as a "
            "success. Add a test that is red until the work is done. For a refactoring, also check the new structure: "
            "`verify: pytest && ! grep -rq old_name src`. If `protect` covers the fix itself, narrow it."
        )
    solved = [trial(lane, start, solved=True) for _ in range(repeats if start.solution else 0)]
    if any(len({done.passed for done in trials}) > 1 for trials in (untouched, solved)):
        return f"verify gave different answers in {repeats} tries on the same files. Remove the flaky test from it."
    if solved and not solved[0].passed:
        walled = (
            " If it must write outside the workspace, list the place in sandbox.writable." if lane.rig.sandboxed else ""
        )
        ended = "times out" if solved[0].ended else "fails"
        return f"verify {ended} even with the solution. Check `setup`, `verify` and `copy`.{walled}\n{solved[0].tail}"
    if not solved and untouched[0].code in (126, 127):
        path = lane.rig.env.get("PATH")
        program = next(iter(shell.programs(start.verify, lane.rig.env)), "")
        if untouched[0].code == 126 or not shutil.which(
            lane.workspace.path / program if "/" in program else program, path=path
        ):
            return (
                "verify cannot be run, so no run could succeed. Commit the script, "
                f"or install it in `setup`.\n{untouched[0].tail}"
            )
    if not solved and _MISSING.search(untouched[0].log):
        doubt = "verify may fail only because something is not installed, and there is no solution to prove otherwise"
        print(f"WARNING: {start.task.path}: {doubt}.\n{untouched[0].tail}", file=sys.stderr)
    return ""


def _proof(lane: Lane, start: Start) -> Path:
    """A task's proof is remembered for as long as its workspace is."""
    rig = lane.rig
    terms = digest(rig.sandboxed, rig.config.reset, rig.config.verify_timeout_s, rig.config.agent.env)
    return lane.workspace.saved(start) / f"sound-{terms}"


def _prove(lane: Lane, start: Start, repeats: int) -> str:
    if found := _fault(lane, start, repeats):
        tree.remove(lane.workspace.saved(start))  # the cause may lie in what `setup` built
        return f"{start.task.path}: {found}"
    _proof(lane, start).touch()
    return ""


def require_sound(lane: Lane) -> None:
    """Try each task once."""
    lane.workspace.keep_only(lane.rig.starts.values())
    unproven = [start for start in lane.rig.starts.values() if not _proof(lane, start).exists()]
    progress = tqdm(unproven, desc="Proving the tasks", unit="task", leave=False, disable=None if unproven else True)
    if faults := [found for start in progress if (found := _prove(lane, start, repeats=1))]:
        raise AbkitError("\n".join(faults))


def require_separate(lanes: list[Lane]) -> None:
    """With every lane set up, a fix must still pass in each. A global install would serve only the last."""
    rig = lanes[0].rig
    start = next((start for start in rig.starts.values() if start.solution), None)
    if len(lanes) < 2 or not rig.config.setup:
        return
    if start is None:
        print("WARNING: no task has a solution, so nothing proves that `setup` keeps the lanes apart.", file=sys.stderr)
        return
    for lane in lanes:
        lane.workspace.restore(start)
    for lane in lanes:
        if not (done := trial(lane, start, solved=True)).passed:
            for each in lanes:
                each.workspace.keep_only([])
            raise AbkitError(
                f"{rig.experiment.file}: once all lanes are set up, the solution of {start.task.name} fails in lane "
                f"{lane.number}. Make `setup` install inside the workspace, or use one job.\n{done.tail}"
            )


def check_tasks(lane: Lane) -> None:
    """Prove every task from a new set-up, several times over, and say so as it goes."""
    unsound = 0
    for start in lane.rig.starts.values():
        tree.remove(lane.workspace.saved(start))
        found = _prove(lane, start, REPEATS)
        unsound += bool(found)
        green = "passes with the solution" if start.solution else "has no solution to try"
        print(
            f"FAIL {found}" if found else f"ok   {start.task.name}: fails at the start, {green}",
            flush=True,
        )
    if unsound:
        raise AbkitError(f"{unsound} of {len(lane.rig.starts)} tasks are unsound. Mend or remove them.")
