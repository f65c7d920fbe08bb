"""What a verdict costs under each design, against a fixed 8 × 12, on the same 500 experiments a cell."""

from dataclasses import replace
from unittest import mock

import numpy as np

from abkit.formats.experiment import Decision
from abkit.stats import sequential as looks_module
from abkit.stats.forecast import simulate_looks
from abkit.stats.sequential import levels, looks_for
from abkit.stats.verdict_rule import ALPHA
from benchmarks.table import table, target
from benchmarks.worlds import SETS, draw, in_parallel, is_right, pick

DRAWS = 500
RATIOS = (0.6, 0.8, 1.18, 1.4)
TASKS, LOOKS = np.arange(8), tuple(looks_for(12, 8, stop_early=True))
SHIPPED = "… and stop for futility (abkit)"


def stopping(sample, looks=LOOKS, **spending):
    ruling, look = simulate_looks(
        sample, TASKS, Decision(), list(zip(looks, levels(looks, looks[-1], **spending), strict=True))
    )
    return ruling, sample.cost[:, sample.rep <= look].sum()


def without_futility(sample, **spending):
    with mock.patch.object(looks_module, "FUTILE_FROM", 2):
        return stopping(sample, **spending)


def with_allocation(sample, tasks, random):
    """Repetitions in proportion to noise / sqrt(cost), as five pilot runs of each task show them, at no charge."""
    pilot = np.array([random.choice(runs[:, 0], 5) for runs in tasks])
    cost, variance = pilot.mean(axis=1), np.log(pilot).var(axis=1, ddof=1)
    worth = np.sqrt((2 * variance + variance.mean()) * cost) + 1e-9
    weight = np.clip(np.round(worth / np.median(worth)), 1, 3)
    rounds = max(4, 2 * round(6 * cost.sum() / (weight @ cost)))
    return stopping(replace(sample, rep=np.ceil(sample.rep / weight[sample.task])), tuple(range(2, rounds + 1, 2)))


def cell(name, ratio):
    random, found = np.random.default_rng(3), {}
    for _ in range(DRAWS):
        tasks = pick(name, random)
        sample = draw(tasks, 36, random, ratio)
        designs = {
            "Fixed 8 × 12": stopping(sample, (12,)),
            "Planned looks, α·t²": without_futility(sample, power=2),
            "Planned looks, α·t^0.75": without_futility(sample),
            SHIPPED: stopping(sample),
            "… and more runs of noisy tasks": with_allocation(sample, tasks, random),
        }
        for design, (ruling, usd) in designs.items():
            found.setdefault(design, []).append(
                (usd / designs["Fixed 8 × 12"][1], is_right(ruling, ratio), ruling.verdict == "keep")
            )
    return {design: np.mean(each, axis=0) for design, each in found.items()}


def five_arms(name, draws=2000):
    """How often any of four placebos, which share the baseline's runs, is kept."""
    random, kept = np.random.default_rng(4), 0
    for _ in range(draws):
        tasks = pick(name, random)
        samples = [draw(tasks, 12, random) for _ in range(4)]
        for sample in samples:
            sample.cost[0], sample.ok[0] = samples[0].cost[0], samples[0].ok[0]
        kept += any(stopping(sample, alpha=ALPHA / 4)[0].verdict == "keep" for sample in samples)
    return kept / draws


def main():
    cells = in_parallel(cell, [(name, ratio) for name in SETS for ratio in (*RATIOS, 0.9, 1)])

    def mean(design, names=SETS, ratios=RATIOS):
        return np.mean([cells[name, ratio][design] for name in names for ratio in ratios], axis=0)

    rows = [
        [
            design,
            *("{:.2f}, {:.1%}".format(*mean(design, names)) for names in (SETS, *([name] for name in SETS))),
            *("{:.2f}, {:.1%}".format(*mean(design, ratios=[ratio])) for ratio in (0.9, 1)),
        ]
        for design in cells[SETS[0], 1]
    ]
    table(["Spend, right verdicts", "Mean", *SETS, "A 10% saving", "A placebo"], *rows)
    (spend, right, _), fixed = mean(SHIPPED), mean("Fixed 8 × 12")[1]
    target(f"spend at most 0.6 of the fixed design's: {spend:.2f}", spend <= 0.6)
    target(f"at most 5 points fewer right verdicts: {100 * (fixed - right):.1f}", fixed - right <= 0.05)
    alone, any_of_four = (
        max(cells[name, 1][SHIPPED][2] for name in SETS),
        max(in_parallel(five_arms, [(name,) for name in SETS]).values()),
    )
    target(
        f"a placebo is kept at most 5%: {alone:.1%} with early stopping, {any_of_four:.1%} with five arms too",
        max(alone, any_of_four) <= 0.05,
    )
