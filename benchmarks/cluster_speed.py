"""Wall time of `abkit collect --cluster` for 48 runs of 30 s, with the real CLI, on one worker and on eight."""

import time

from abkit.claude.stand_in import Reply
from benchmarks.machine import scratch
from benchmarks.table import table, target
from tests.cluster.processes import Cluster
from tests.support import FIX, Project, abkit, agent, is_task


def seconds(workers):
    slow = agent("ls", "cat calc.py", FIX, "bin/verify", delay_s=6)

    def model(conversation):
        return slow(conversation) if is_task(conversation) else Reply("OK", delay_s=1)

    with scratch(model) as (root, stand_in), Cluster(root, stand_in.env) as cluster:
        project = Project(root)
        for name in "bcd":
            project.task(name)
        project.set(reps=6, budget_usd=200)
        cluster.start_workers(*(f"worker-{number}" for number in range(workers)))
        began = time.perf_counter()
        abkit("collect", project.folder, "--yes", "--cluster", cluster.address, check=True)
        assert [row["ok"] for row in project.rows] == [True] * 48
        return time.perf_counter() - began


def main():
    eight, one = seconds(8), seconds(1)
    table(["Workers", "Seconds"], [1, f"{one:.0f}"], [8, f"{eight:.0f}"])
    target(f"8 workers at least 6 times faster: {one / eight:.2f}", one / eight >= 6)
