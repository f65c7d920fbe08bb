"""Check the re-run and break-even rates, with a scripted agent, the real CLI and the example's hook."""

import random
import shutil

import numpy as np

from abkit.analysis.backfires import families
from abkit.analysis.cost_split import pairs_of
from abkit.analysis.source import read_source
from abkit.claude.stand_in import Reply, bash
from benchmarks.machine import scratch
from benchmarks.table import table, target
from tests.support import EXAMPLE, FIX, Project, abkit, is_task

RATES = (0.0, 0.25, 0.5, 0.75)
FILES = {f"part{number}.txt": "a line of ordinary output\n" * 50 for number in range(20)}


def rerunning(rate):
    """Return a model that reads each file, reads this share of them again if they were cut, and then fixes the task."""

    def model(conversation):
        if not is_task(conversation):
            return Reply("OK")
        to_read_again = random.Random(conversation.prompt).sample(list(FILES), round(rate * len(FILES)))
        results = conversation.results
        steps = []
        for name in FILES:
            place = len(steps)
            steps.append(f"cat {name}")
            was_cut = place < len(results) and "lines cut" in results[place].text
            if was_cut and name in to_read_again:
                steps.append(f"FULL=1 cat {name}")
        steps.append(FIX)
        if len(results) >= len(steps):
            return Reply("Done.")
        return Reply(calls=[bash(steps[len(results)])])

    return model


def measure(rate):
    """Return the measured re-run rate, the estimated break-even rate and the real change in cost."""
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
    """Print the figures at each rate, and whether they meet their targets."""
    seen, break_even, changes = np.array([measure(rate) for rate in RATES]).T
    rows = [[f"{share:.0%}" for share in row] for row in zip(RATES, seen, break_even, changes, strict=True)]
    table(["Rate set", "Rate measured", "Break-even estimated", "Change in cost"], *rows)

    rate_error = abs(seen - RATES).max()
    target(f"the rate is measured within 5 points: {100 * rate_error:.1f}", rate_error <= 0.05)

    crossing = np.interp(0, changes, RATES)
    does_cross = changes[0] < 0 < changes[-1]
    break_even_error = abs(break_even - crossing).max()
    target(
        f"the break-even is within 10 points of the real crossing, {crossing:.0%}: {100 * break_even_error:.1f}",
        does_cross and break_even_error <= 0.1,
    )
