"""The planned chance of the right verdict against the one realised, from 5 repetitions of the same tasks."""

import numpy as np
import pandas as pd

from abkit.analysis.noise import noise_of
from abkit.analysis.power import right_chance
from abkit.formats.experiment import Decision
from abkit.formats.table.frame import tidy
from abkit.stats.estimate import BASELINE
from abkit.stats.forecast import chances
from abkit.stats.verdict_rule import rule
from benchmarks.table import table, target
from benchmarks.worlds import SETS, draw, in_parallel, is_right, pick

TEAMS, DRAWS = 30, 300
RATIOS, SIZES = (0.9, 0.8, 1.18), (6, 12)


def piloted_noise(tasks, random):
    """Return the noise that five baseline runs of each task show."""
    pilot = draw(tasks, 5, random)
    runs = pd.DataFrame({"task": pilot.task, "rep": pilot.rep, "cond": "A"})
    runs = runs.assign(cost_usd=pilot.cost[BASELINE], ok=pilot.ok[BASELINE])
    return noise_of(tidy(runs), [str(task) for task in range(len(tasks))])


def realised_chance(tasks, reps, ratio, random):
    """Return the share of such experiments that give the right verdict."""
    rulings = [rule(draw(tasks, reps, random, ratio), np.arange(len(tasks)), Decision()) for _ in range(DRAWS)]
    return np.mean([is_right(ruling, ratio) for ruling in rulings])


def cell(name, ratio):
    """Return the planned chance less the realised one, in points, for each team and size."""
    random, saving = np.random.default_rng(5), 1 - ratio
    errors = []
    for _ in range(TEAMS):
        tasks = pick(name, random)
        noise = piloted_noise(tasks, random)
        for reps in SIZES:
            planned = right_chance(chances(noise, reps, saving, Decision()), saving)
            errors.append(planned - realised_chance(tasks, reps, ratio, random))
    return 100 * np.array(errors)


def main():
    """Print the errors, and check the target."""
    errors = in_parallel(cell, [(name, ratio) for name in SETS for ratio in RATIOS])
    rows = []
    for ratio in RATIOS:
        shown = [f"{abs(errors[name, ratio]).mean():.1f} ({errors[name, ratio].mean():+.1f})" for name in SETS]
        rows.append([f"{ratio - 1:+.0%}", *shown])
    table(["Mean absolute error in points (bias)", *SETS], *rows)
    overall = np.abs(list(errors.values())).mean()
    target(f"mean absolute error at most 15 points: {overall:.1f}", overall <= 15)
