"""What a right verdict about new work costs under each design, against a fixed 8 × 6: 500 experiments a cell."""

from typing import NamedTuple

import numpy as np

from abkit.experiment.config import Decision
from abkit.stats.estimate import BASELINE, alpha_per_treatment
from abkit.stats.forecast import first_pairs, simulate_looks
from abkit.stats.sequential import looks_for, with_levels
from benchmarks.table import table, target
from benchmarks.worlds import STUDIES, draw, in_parallel, is_right, pick, world

DRAWS = 500
RATIOS = (0.6, 0.8, 1.18, 1.4)
FIXED, USUAL = (8, 6, False), (36, 1, True)
DESIGNS = (FIXED, (48, 1, False), USUAL, (48, 1, True), (100, 1, True))


class Score(NamedTuple):
    """A design's mean spend, in baseline runs, and its share of right verdicts."""

    spend: float
    right: float


def collected(sample, stop_early, treatments=1):
    """Return the ruling on a sample, and what had been spent by then."""
    pairs = len(sample.task)
    looks = with_levels(looks_for(pairs, stop_early, Decision(), treatments), pairs, alpha_per_treatment(treatments))
    ruling, look = simulate_looks(sample, None, Decision(), looks)
    return ruling, first_pairs(sample, look.pairs).cost.sum()


def cell(name, ratio, design):
    """Return a design's score for a tool with this ratio of costs."""
    random, tasks, (count, reps, stop_early) = np.random.default_rng(3), world(name), design
    run_usd = np.mean([before[:, 0].mean() for before, _ in tasks])
    ends = [collected(draw(pick(tasks, count, random), reps, random, ratio), stop_early) for _ in range(DRAWS)]
    return Score(*np.mean([(usd / run_usd, is_right(ruling, ratio)) for ruling, usd in ends], axis=0))


def five_arms(name):
    """Return how often any of four placebos, which share the baseline's runs, is kept on 100 tasks."""
    random, kept = np.random.default_rng(4), 0
    for _ in range(DRAWS):
        tasks = pick(world(name, effect="none"), 100, random)
        samples = [draw(tasks, 1, random) for _ in range(4)]
        for sample in samples:
            sample.cost[BASELINE], sample.ok[BASELINE] = samples[0].cost[BASELINE], samples[0].ok[BASELINE]
        kept += any(collected(sample, True, treatments=4)[0].verdict == "keep" for sample in samples)
    return kept / DRAWS


def main():
    """Print the scores, and check the targets."""
    cells = in_parallel(cell, [(name, ratio, design) for name in STUDIES for ratio in RATIOS for design in DESIGNS])

    def mean(design, ratios=RATIOS):
        return Score(*np.mean([cells[name, ratio, design] for name in STUDIES for ratio in ratios], axis=0))

    def per_right_verdict(design):
        return np.divide(*mean(design)) / np.divide(*mean(FIXED))

    rows = []
    for design in DESIGNS:
        name = f"{design[0]} × {design[1]}" + (", stopping early" if design[2] else "")
        right = [f"{mean(design, [ratio]).right:.0%}" for ratio in RATIOS]
        rows.append([name, *right, f"{mean(design).spend / mean(FIXED).spend:.2f}", f"{per_right_verdict(design):.2f}"])
    table(["Design", *(f"Right at {ratio - 1:+.0%}" for ratio in RATIOS), "Spend", "For a right verdict"], *rows)
    target(
        f"a right verdict costs at most 0.5 of the fixed design's: {per_right_verdict(USUAL):.2f}",
        per_right_verdict(USUAL) <= 0.5,
    )
    any_of_four = max(in_parallel(five_arms, [(name,) for name in STUDIES]).values())
    target(f"any of four placebos is kept at most 5% of the time: {any_of_four:.1%}", any_of_four <= 0.05)
