"""The planned chance of the right verdict against the one realised, from 5 repetitions of the same tasks."""

import numpy as np
import pandas as pd

from abkit.formats.experiment import Decision
from abkit.formats.table.frame import tidy
from abkit.stats.forecast import chances, noise_of
from abkit.stats.verdict_rule import rule
from benchmarks.table import table, target
from benchmarks.worlds import SETS, draw, in_parallel, is_right, pick

TEAMS, DRAWS = 30, 300
RATIOS, SIZES = (0.9, 0.8, 1.18), (6, 12)


def cell(name, ratio):
    random, errors = np.random.default_rng(5), []
    for _ in range(TEAMS):
        tasks = pick(name, random)
        pilot = draw(tasks, 5, random)
        runs = tidy(
            pd.DataFrame(
                {"task": pilot.task, "rep": pilot.rep, "cond": "A", "cost_usd": pilot.cost[0], "ok": pilot.ok[0]}
            )
        )
        noise = noise_of(runs, [str(task) for task in range(8)])
        for reps in SIZES:
            planned = chances(noise, reps, 1 - ratio, Decision())
            rulings = (rule(draw(tasks, reps, random, ratio), np.arange(8), Decision()) for _ in range(DRAWS))
            errors.append(
                (planned.keep if ratio < 1 else planned.leave_off) - np.mean([is_right(r, ratio) for r in rulings])
            )
    return 100 * np.array(errors)


def main():
    errors = in_parallel(cell, [(name, ratio) for name in SETS for ratio in RATIOS])
    rows = (
        [
            f"{ratio - 1:+.0%}",
            *(f"{abs(errors[name, ratio]).mean():.1f} ({errors[name, ratio].mean():+.1f})" for name in SETS),
        ]
        for ratio in RATIOS
    )
    table(["Mean absolute error in points (bias)", *SETS], *rows)
    overall = np.abs(list(errors.values())).mean()
    target(f"mean absolute error at most 15 points: {overall:.1f}", overall <= 15)
