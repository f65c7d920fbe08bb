"""Peak disk and early stopping with tasks of 20 MB that each run once, on four jobs. The treatment costs 40% less."""

import os
import random
import re
import subprocess
import sys
import time
from dataclasses import dataclass

from abkit.claude.stand_in import Reply, bash
from abkit.worker.folders import cache_folder
from benchmarks.machine import scratch
from benchmarks.table import table, target
from tests.support import FIX, Project, commit, is_task

FEW, MANY, JOBS = 20, 100, 4
TASK_MB = 20
RATIO = 0.6
WORDS = 20_000  # of the baseline's usual answer, which is nearly all that a run costs
LIBRARY = "node_modules/library"
SETUP = f"mkdir -p node_modules; test -e {LIBRARY} || head -c {TASK_MB}000000 /dev/urandom > {LIBRARY}"


@dataclass(frozen=True)
class Outcome:
    pairs: int
    change: float
    peak_mb: float
    seconds: float


def model(conversation):
    """Fix the task, and answer at a length that differs by task, and by chance."""
    if not is_task(conversation):
        return Reply("OK")
    if not conversation.results:
        return Reply(calls=[bash(FIX)])
    task, is_treated = re.search(r"\((\w+)\)", conversation.prompt)[1], "Be terse." in conversation.text
    size = random.Random(task).lognormvariate(0, 0.3) * random.Random(f"{task} {is_treated}").lognormvariate(0, 0.2)
    return Reply("word " * round(WORDS * size * (RATIO if is_treated else 1)))


def megabytes(folder):
    said = subprocess.run(["du", "-sk", folder], capture_output=True, text=True).stdout  # it fails if a file goes
    return int(said.split()[0]) * 1024 / 1e6 if said else 0


def collect(tasks):
    with scratch(model) as (root, _):
        project = Project(root, {"package-lock.json": "{}", ".gitignore": "node_modules/\n"})
        os.remove(project.tasks / "add.md")
        for number in range(tasks):
            start = commit(project.repo, {"calc.py": f"def add(a, b):\n    return a - b  # {number}\n"})
            solution = commit(project.repo, {"calc.py": "def add(a, b):\n    return a + b\n"})
            project.task(f"t{number:03}", commit=start, solution=solution)
        project.set(setup=SETUP, stop_early=True, budget_usd=1000)

        began, peak_mb = time.perf_counter(), 0
        command = [sys.executable, "-m", "abkit", "collect", project.folder, "--yes", "--jobs", str(JOBS)]
        with (root / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as collector:
            while collector.poll() is None:
                peak_mb = max(peak_mb, megabytes(cache_folder()))
                time.sleep(0.25)
        assert collector.returncode == 0, (root / "log").read_text()
        assert all(row["ok"] for row in project.rows)
        baseline, treatment = (sum(row["cost_usd"] for row in project.rows if row["cond"] == arm) for arm in "AB")
        return Outcome(len(project.rows) // 2, treatment / baseline - 1, peak_mb, time.perf_counter() - began)


def main():
    found = {tasks: collect(tasks) for tasks in (FEW, MANY)}
    table(
        ["Tasks", "Pairs run", "Change in cost", "Peak disk, MB", "Seconds"],
        *(
            [tasks, each.pairs, f"{each.change:+.0%}", f"{each.peak_mb:.0f}", f"{each.seconds:.0f}"]
            for tasks, each in found.items()
        ),
    )
    growth = found[MANY].peak_mb / found[FEW].peak_mb
    target(f"{MANY} tasks stop early: after {found[MANY].pairs} pairs", found[MANY].pairs < MANY)
    target(f"their peak disk is at most 1.5 times that of {FEW} tasks: {growth:.2f}", growth <= 1.5)
