"""What a verdict costs under each design, against a fixed 8 × 12, on the same 500 experiments a cell."""

from dataclasses import replace
from typing import NamedTuple
from unittest import mock

import numpy as np

from abkit.formats.experiment import Decision
from abkit.stats import sequential
from abkit.stats.estimate import BASELINE
from abkit.stats.forecast import simulate_looks
from abkit.stats.level import alpha_per_treatment
from abkit.stats.sequential import looks_for, with_levels
from abkit.stats.verdict_rule import Ruling
from benchmarks.table import table, target
from benchmarks.worlds import COST, SETS, draw, in_parallel, is_right, pick

DRAWS = 500
RATIOS = (0.6, 0.8, 1.18, 1.4)
SMALL_SAVING, PLACEBO = 0.9, 1
TASKS, LOOKS = np.arange(8), tuple(looks_for(12, 8, stop_early=True))
FIXED = "Fixed 8 × 12"
SHIPPED = "… and stop for futility (abkit)"


class Outcome(NamedTuple):
    """How one experiment ended, and what it cost."""

    ruling: Ruling
    usd: float


class Score(NamedTuple):
    """A design's mean spend against the fixed design's, and its shares of right verdicts and of keeps."""

    spend: float
    right: float
    kept: float


def stopping(sample, looks=LOOKS, **spending):
    """Return the outcome of collecting the sample with these looks."""
    ruling, look = simulate_looks(sample, TASKS, Decision(), with_levels(looks, looks[-1], **spending))
    return Outcome(ruling, sample.cost[:, sample.rep <= look.rep].sum())


def without_futility(sample, **spending):
    """Return the outcome if collection stops early only on a decisive verdict."""
    with mock.patch.object(sequential, "FUTILE_FROM", 2):
        return stopping(sample, **spending)


def with_allocation(sample, tasks, random):
    """Return the outcome with repetitions in proportion to noise / sqrt(cost), as five free pilot runs show them."""
    pilot = np.array([random.choice(runs[:, COST], 5) for runs in tasks])
    cost, variance = pilot.mean(axis=1), np.log(pilot).var(axis=1, ddof=1)
    worth = np.sqrt((2 * variance + variance.mean()) * cost) + 1e-9
    weight = np.clip(np.round(worth / np.median(worth)), 1, 3)
    rounds = max(4, 2 * round(6 * cost.sum() / (weight @ cost)))
    in_rounds = replace(sample, rep=np.ceil(sample.rep / weight[sample.task]))
    return stopping(in_rounds, tuple(range(2, rounds + 1, 2)))


def cell(name, ratio):
    """Return each design's score for a tool with this ratio of costs."""
    random = np.random.default_rng(3)
    scores = {}
    for _ in range(DRAWS):
        tasks = pick(name, random)
        sample = draw(tasks, 36, random, ratio)
        outcomes = {
            FIXED: stopping(sample, (12,)),
            "Planned looks, α·t²": without_futility(sample, power=2),
            "Planned looks, α·t^0.75": without_futility(sample),
            SHIPPED: stopping(sample),
            "… and more runs of noisy tasks": with_allocation(sample, tasks, random),
        }
        for design, (ruling, usd) in outcomes.items():
            score = Score(usd / outcomes[FIXED].usd, is_right(ruling, ratio), ruling.verdict == "keep")
            scores.setdefault(design, []).append(score)
    return {design: Score(*np.mean(each, axis=0)) for design, each in scores.items()}


def five_arms(name, draws=2000):
    """Return how often any of four placebos, which share the baseline's runs, is kept."""
    random, alpha = np.random.default_rng(4), alpha_per_treatment(4)
    kept = 0
    for _ in range(draws):
        tasks = pick(name, random)
        samples = [draw(tasks, 12, random) for _ in range(4)]
        for sample in samples:
            sample.cost[BASELINE] = samples[0].cost[BASELINE]
            sample.ok[BASELINE] = samples[0].ok[BASELINE]
        if any(stopping(sample, alpha=alpha).ruling.verdict == "keep" for sample in samples):
            kept += 1
    return kept / draws


def main():
    """Print the scores, and check the targets."""
    cells = in_parallel(cell, [(name, ratio) for name in SETS for ratio in (*RATIOS, SMALL_SAVING, PLACEBO)])

    def mean(design, names=SETS, ratios=RATIOS):
        return Score(*np.mean([cells[name, ratio][design] for name in names for ratio in ratios], axis=0))

    rows = []
    for design in cells[SETS[0], PLACEBO]:
        scores = [mean(design)]
        scores += [mean(design, names=[name]) for name in SETS]
        scores += [mean(design, ratios=[ratio]) for ratio in (SMALL_SAVING, PLACEBO)]
        rows.append([design, *(f"{score.spend:.2f}, {score.right:.1%}" for score in scores)])
    table(["Spend, right verdicts", "Mean", *SETS, "A 10% saving", "A placebo"], *rows)

    shipped = mean(SHIPPED)
    fewer_right = mean(FIXED).right - shipped.right
    target(f"spend at most 0.6 of the fixed design's: {shipped.spend:.2f}", shipped.spend <= 0.6)
    target(f"at most 5 points fewer right verdicts: {100 * fewer_right:.1f}", fewer_right <= 0.05)
    alone = max(cells[name, PLACEBO][SHIPPED].kept for name in SETS)
    any_of_four = max(in_parallel(five_arms, [(name,) for name in SETS]).values())
    target(
        f"a placebo is kept at most 5%: {alone:.1%} with early stopping, {any_of_four:.1%} with five arms too",
        max(alone, any_of_four) <= 0.05,
    )
