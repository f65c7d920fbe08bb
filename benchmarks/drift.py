"""How often the effect is said to have moved between two dates: 1,000 pairs of experiments a cell."""

import numpy as np

from abkit.experiment.config import Decision
from abkit.stats.estimate import ALPHA, level, shift
from abkit.stats.forecast import first_pairs, simulate_looks
from abkit.stats.sequential import looks_for, with_levels
from benchmarks.table import table, target
from benchmarks.worlds import STUDIES, draw, in_parallel, pick, world

DRAWS = 1000
DESIGNS = {"8 × 6": (8, 6, False), "48 × 1": (48, 1, False), "48 × 1, stopping early": (48, 1, True)}
EFFECTS = {"None at either date": (1, 1), "−20% at both": (0.8, 0.8), "−30%, then none": (0.7, 1)}


def measured(tasks, design, ratio, random):
    """Return the sample of one date, and the look at which it stopped."""
    count, reps, stop_early = DESIGNS[design]
    sample, looks = draw(tasks, reps, random, ratio), looks_for(count * reps, stop_early, Decision())
    return sample, simulate_looks(sample, None, Decision(), with_levels(looks, count * reps))[1]


def cell(name, design, effects):
    random, moved = np.random.default_rng(7), []
    for _ in range(DRAWS):
        tasks = pick(world(name), DESIGNS[design][0], random)
        samples, looks = zip(*(measured(tasks, design, ratio, random) for ratio in EFFECTS[effects]), strict=True)
        in_both = [first_pairs(sample, min(look.pairs for look in looks)) for sample in samples]
        interval = shift(*in_both).interval(level(*(look.alpha for look in looks), planned=ALPHA))
        moved.append(interval.above(1) or interval.below(1))
    return 100 * np.mean(moved)


def main():
    rows = [(design, effects) for design in DESIGNS for effects in EFFECTS]
    rates = in_parallel(cell, [(name, *row) for name in STUDIES for row in rows])
    table(
        ["Design", "True effect", *STUDIES],
        *([*row, *(f"{rates[name, *row]:.1f}" for name in STUDIES)] for row in rows),
    )
    unmoved = [rate for (_, _, effects), rate in rates.items() if len(set(EFFECTS[effects])) == 1]
    claim = f"with no real change it is said at most 7% of the time: {min(unmoved):.1f} to {max(unmoved):.1f}"
    target(claim, round(max(unmoved)) <= 7)
