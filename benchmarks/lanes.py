"""Wall time of `abkit collect` for 16 runs, with a stand-in that takes 6 s over each of a run's five replies."""

import time

from abkit.claude.stand_in import Reply
from benchmarks.machine import scratch
from benchmarks.table import table, target
from tests.support import FIX, Project, abkit, agent, is_task


def seconds(jobs):
    slow = agent("ls", "cat calc.py", FIX, "bin/verify", delay_s=6)
    with scratch(lambda conversation: slow(conversation) if is_task(conversation) else Reply("OK", delay_s=1)) as (
        root,
        _,
    ):
        project = Project(root)
        for name in "bcd":
            project.task(name)
        project.set(reps=2)
        began = time.perf_counter()
        abkit("collect", project.folder, "--yes", "--jobs", jobs, check=True)
        assert [row["ok"] for row in project.rows] == [True] * 16
        return time.perf_counter() - began


def main():
    one, four = seconds(1), seconds(4)
    table(["Lanes", "Seconds"], [1, f"{one:.0f}"], [4, f"{four:.0f}"])
    target(f"4 lanes at least 3.3 times faster: {one / four:.2f}", one / four >= 3.3)
