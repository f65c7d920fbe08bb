"""Describe paired differences by their median. These figures never decide."""

from dataclasses import dataclass

import numpy as np

from abkit.stats.estimate import Array
from abkit.stats.level import ALPHA
from abkit.stats.verdict_rule import MIN_PAIRS

BOOTSTRAP_DRAWS = 10_000
PERMUTATION_DRAWS = 20_000
_BATCH = 250  # draws held in memory at once


@dataclass(frozen=True)
class Paired:
    """Treatment minus baseline, on the pairs where both runs succeeded."""

    pairs: int
    median: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None


def paired(differences: Array) -> Paired:
    """Return the median, with a percentile bootstrap interval and a sign-permutation p-value, both seeded."""
    # scipy.stats has both methods, but it gives another seeded p-value, and importing it would slow `abkit verdict`.
    if len(differences) < MIN_PAIRS:
        return Paired(len(differences))
    random = np.random.default_rng(0)
    median = float(np.median(differences))
    low, high = _bootstrap_interval(differences, random)
    return Paired(len(differences), median, low, high, _permutation_p(differences, median, random))


def _bootstrap_interval(differences: Array, random: np.random.Generator) -> tuple[float, float]:
    medians = []
    for _ in range(BOOTSTRAP_DRAWS // _BATCH):
        resampled = random.choice(differences, (_BATCH, len(differences)))
        medians.append(np.median(resampled, axis=1))
    low, high = np.quantile(medians, [ALPHA / 2, 1 - ALPHA / 2])
    return float(low), float(high)


def _permutation_p(differences: Array, median: float, random: np.random.Generator) -> float:
    medians = []
    for _ in range(PERMUTATION_DRAWS // _BATCH):
        signs = random.choice([-1, 1], (_BATCH, len(differences)))
        medians.append(np.median(signs * differences, axis=1))
    as_extreme = int((np.abs(medians) >= abs(median) * (1 - 1e-9)).sum())
    return (as_extreme + 1) / (PERMUTATION_DRAWS + 1)
