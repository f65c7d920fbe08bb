"""The planned chance of the right verdict against the one realised, from a pilot of 8 tasks × 2."""

import numpy as np
import pandas as pd

from abkit.analysis.power import right_chance
from abkit.analysis.sizing import noise_of
from abkit.experiment.config import Decision
from abkit.experiment.table import tidy
from abkit.harness.planning import SAMPLE
from abkit.stats.estimate import BASELINE
from abkit.stats.forecast import chances
from abkit.stats.verdict_rule import rule
from benchmarks.table import table, target
from benchmarks.worlds import STUDIES, draw, in_parallel, is_right, pick, world

TEAMS, DRAWS = 30, 1000
RATIOS, SIZES = (0.8, 0.7, 1.18), (36, 72)


def piloted_noise(tasks, random):
    """Return the noise that two baseline runs of each task show."""
    pilot = draw(tasks, 2, random)
    runs = pd.DataFrame({"task": pilot.task, "rep": pilot.rep, "cond": "A"})
    runs = runs.assign(cost_usd=pilot.cost[BASELINE], ok=pilot.ok[BASELINE])
    return noise_of(tidy(runs), [[str(task)] for task in range(len(tasks))])


def realised_chance(tasks, count, ratio, random):
    """Return the share of experiments, each on new tasks that are run once, that give the right verdict."""
    rulings = [rule(draw(pick(tasks, count, random), 1, random, ratio), None, Decision()) for _ in range(DRAWS)]
    return np.mean([is_right(ruling, ratio) for ruling in rulings])


def cell(name, ratio):
    """Return the planned chance less the realised one, in points, for each team and size."""
    random, saving, tasks = np.random.default_rng(5), 1 - ratio, world(name, success="same")
    realised = {count: realised_chance(tasks, count, ratio, random) for count in SIZES}
    errors = []
    for _ in range(TEAMS):
        noise = piloted_noise(pick(tasks, SAMPLE, random), random)
        for count in SIZES:
            errors.append(right_chance(chances(noise, count, 1, saving, Decision()), saving) - realised[count])
    return 100 * np.array(errors)


def main():
    """Print the errors, and check the target."""
    errors = in_parallel(cell, [(name, ratio) for name in STUDIES for ratio in RATIOS])
    rows = []
    for ratio in RATIOS:
        shown = [f"{abs(errors[name, ratio]).mean():.1f} ({errors[name, ratio].mean():+.1f})" for name in STUDIES]
        rows.append([f"{ratio - 1:+.0%}", *shown])
    table(["Mean absolute error in points (bias)", *STUDIES], *rows)
    overall = np.abs(list(errors.values())).mean()
    target(f"mean absolute error at most 15 points: {overall:.1f}", overall <= 15)
