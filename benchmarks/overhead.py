"""The harness's own time for each run on a repository of 5,000 files, against `git worktree add` and `remove`."""

import contextlib
import io
import json
import time
from statistics import median
from unittest import mock

import abkit
from abkit.worker.local import LocalLanes
from abkit.worker.protocol import ArmCheck, Check
from benchmarks.machine import scratch
from benchmarks.table import table, target
from tests.support import Project, assistant, commit, git, result, write_files

REPS = 6


def skip_probes(lanes):
    """The instant agent below sends no request, so only the tasks can be proven."""
    return Check({arm: ArmCheck(acts_by="setup", tokens=1) for arm in "AB"}, lanes.machine.payer)


def main():
    with scratch() as (root, _):
        project = Project(root, {f"src/p{n // 50}/m{n}.py": f"VALUE = {n}\n" * 150 for n in range(5000)})
        project.task("later", commit=commit(project.repo, {"src/p0/m0.py": "changed"}))
        events = "\n".join(map(json.dumps, [assistant(), result(total_cost_usd=0.01)]))
        agent = (
            "#!/bin/sh\n[ $1 = --version ] && exec echo 1.0\necho x >> src/p1/m50.py; touch done\ncat "
            f"<<'END'\n{events}\nEND\n"
        )
        write_files(root, {"bin/agent": agent})
        project.set(reps=REPS, verify="test -e done", agent={"command": str(root / "bin/agent")})
        with mock.patch.object(LocalLanes, "check_arms", skip_probes), contextlib.redirect_stderr(io.StringIO()):
            abkit.collect(project.folder, spend=True)
        starts = [attempt.started for attempt in project.attempts if attempt.purpose == "run"][2:-1]
        own = (starts[-1] - starts[0]) / (len(starts) - 1)

        times = []
        for _ in range(9):
            began = time.perf_counter()
            git(project.repo, "worktree", "add", "-q", "--detach", root / "tree")
            git(project.repo, "worktree", "remove", "--force", root / "tree")
            times.append(time.perf_counter() - began)
    table(
        ["For each run", "Seconds"],
        ["abkit, all but the agent's and verify's work", f"{own:.2f}"],
        ["git worktree", f"{median(times):.2f}"],
    )
    target(f"at most 1.5 times git's: {own / median(times):.2f}", own <= 1.5 * median(times))
