"""A scripted agent re-runs a set share of cut commands, through the real CLI and the example's hook."""

import random
import shutil

import numpy as np

from abkit.analysis.costs.break_even import families, pairs_of
from abkit.analysis.loading.source import read_source
from abkit.loopback.server import Reply, bash
from benchmarks.machine import scratch
from benchmarks.table import table, target
from tests.support import EXAMPLE, FIX, Project, abkit, is_task

RATES = (0.0, 0.25, 0.5, 0.75)
FILES = {f"part{number}.txt": "a line of ordinary output\n" * 50 for number in range(20)}


def rerunning(rate):
    def model(conversation):
        if not is_task(conversation):
            return Reply("OK")
        again = random.Random(conversation.prompt).sample(list(FILES), round(rate * len(FILES)))
        results, steps = conversation.results, []
        for name in FILES:
            steps.append(f"cat {name}")
            if name in again and len(results) >= len(steps) and "lines cut" in results[len(steps) - 1].text:
                steps.append(f"FULL=1 cat {name}")
        return Reply(calls=[bash([*steps, FIX][len(results)])]) if len(results) <= len(steps) else Reply("Done.")

    return model


def measure(rate):
    with scratch(rerunning(rate)) as (root, _):
        project = Project(root, FILES)
        project.task("sum")
        shutil.copy(EXAMPLE / "trim.py", project.folder)
        project.treat((EXAMPLE / "trim-hook.json").read_text())
        project.set(reps=2, agent={"max_turns": 60})
        abkit("collect", project.folder, "--yes", check=True)
        source = read_source(project.folder)
        overall = families(pairs_of(source.runs, ("A", "B"), source.accounts))[0]
        spend = source.runs.groupby("cond").cost_usd.sum()
        return overall.rerun_rate.estimate, overall.break_even, spend["B"] / spend["A"] - 1


def main():
    seen, break_even, changes = np.array([measure(rate) for rate in RATES]).T
    columns = zip(RATES, seen, break_even, changes, strict=True)
    table(
        ["Rate set", "Rate measured", "Break-even estimated", "Change in cost"],
        *([f"{x:.0%}" for x in row] for row in columns),
    )
    crossing = np.interp(0, changes, RATES)
    target(
        f"the rate is measured within 5 points: {100 * abs(seen - RATES).max():.1f}", abs(seen - RATES).max() <= 0.05
    )
    off = abs(break_even - crossing).max()
    target(
        f"the break-even is within 10 points of the real crossing, {crossing:.0%}: {100 * off:.1f}",
        off <= 0.1 and changes[0] < 0 < changes[-1],
    )
