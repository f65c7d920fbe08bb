"""Figures that describe the runs, for any metric. They never decide."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from abkit.stats.estimate import Array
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


def measured(runs: pd.DataFrame, metric: str) -> pd.DataFrame:
    """The runs in which the metric is known. A cost of 0 is not."""
    return runs[(runs[metric] > 0) & (runs["cost_estimated"] != 1) if metric == "cost_usd" else runs[metric].notna()]


def quartiles(values: pd.Series) -> list[float | None]:
    return [None if np.isnan(value) else float(value) for value in values.quantile([0.25, 0.5, 0.75])]


def by_pair(runs: pd.DataFrame, arms: tuple[str, str], column: str) -> pd.DataFrame:
    """One row for each complete pair, with the columns `baseline` and `treatment`."""
    sides = [runs[runs["cond"] == arm].set_index(["task", "rep"])[column] for arm in arms]
    return pd.concat(sides, axis=1, keys=["baseline", "treatment"], join="inner").sort_index()


def differences(runs: pd.DataFrame, arms: tuple[str, str], metric: str = "cost_usd") -> pd.Series:
    pairs = by_pair(measured(runs[runs["ok"] == 1], metric), arms, metric)
    return pairs["treatment"] - pairs["baseline"]


def paired(values: Array) -> Paired:
    """The median, with a percentile bootstrap interval and a sign-permutation p-value, both seeded."""
    n = len(values)
    if n < MIN_PAIRS:
        return Paired(n)
    random, median = np.random.default_rng(0), float(np.median(values))
    resampled = [np.median(random.choice(values, (_BATCH, n)), axis=1) for _ in range(BOOTSTRAP_DRAWS // _BATCH)]
    flipped = [
        np.median(random.choice([-1, 1], (_BATCH, n)) * values, axis=1) for _ in range(PERMUTATION_DRAWS // _BATCH)
    ]
    low, high = np.quantile(resampled, [0.025, 0.975])
    as_extreme = int((np.abs(flipped) >= abs(median) * (1 - 1e-9)).sum())
    return Paired(n, median, float(low), float(high), (as_extreme + 1) / (PERMUTATION_DRAWS + 1))


def order_effect(runs: pd.DataFrame, arms: tuple[str, str]) -> float | None:
    """The typical cost of going second against first. Both orders weigh the same, so the arms' effect cancels."""
    known = measured(runs[runs["position"].notna()], "cost_usd")
    cost, position = by_pair(known, arms, "cost_usd"), by_pair(known, arms, "position")
    means = np.log(cost["treatment"] / cost["baseline"]).groupby(position["treatment"] > position["baseline"]).mean()
    return float(np.exp((means[True] - means[False]) / 2)) if len(means) == 2 else None
