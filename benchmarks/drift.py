"""How often the effect is said to have moved between two dates: 2,000 pairs of experiments a cell."""

import numpy as np

from abkit.formats.experiment import Decision
from abkit.stats.drift import level, shift
from abkit.stats.forecast import simulate_looks
from abkit.stats.level import ALPHA
from abkit.stats.sequential import looks_for, with_levels
from benchmarks.table import table, target
from benchmarks.worlds import SETS, draw, in_parallel, pick

DRAWS = 2000
DESIGNS = {"8 × 6": (6, False), "8 × 12, stopping early": (12, True)}
EFFECTS = {"None at either date": (1, 1), "−20% at both": (0.8, 0.8), "−30%, then none": (0.7, 1)}


def measured(tasks, design, ratio, random):
    """Return the log ratio of one date at the look where it stopped, and that look's level."""
    reps, stop_early = DESIGNS[design]
    sample, looks = draw(tasks, reps, random, ratio), looks_for(reps, len(tasks), stop_early)
    _, look = simulate_looks(sample, np.arange(len(tasks)), Decision(), with_levels(looks, reps))
    return sample.where(sample.rep <= look.rep).deciding, look.alpha


def cell(name, design, effects):
    random, moved = np.random.default_rng(7), []
    for _ in range(DRAWS):
        tasks = pick(name, random)
        ratios, alphas = zip(*(measured(tasks, design, ratio, random) for ratio in EFFECTS[effects]), strict=True)
        interval = shift(*ratios).interval(level(*alphas, planned=ALPHA))
        moved.append(interval.above(1) or interval.below(1))
    return 100 * np.mean(moved)


def main():
    rows = [(design, effects) for design in DESIGNS for effects in EFFECTS]
    rates = in_parallel(cell, [(name, *row) for name in SETS for row in rows])
    table(["Design", "True effect", *SETS], *([*row, *(f"{rates[name, *row]:.1f}" for name in SETS)] for row in rows))
    unmoved = [rate for (_, _, effects), rate in rates.items() if len(set(EFFECTS[effects])) == 1]
    claim = f"with no real change it is said 3 to 7% of the time: {min(unmoved):.1f} to {max(unmoved):.1f}"
    target(claim, round(min(unmoved)) >= 3 and round(max(unmoved)) <= 7)
