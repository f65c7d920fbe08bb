"""Describe the runs by any metric. These figures never decide."""

import numpy as np
import pandas as pd


def is_measured(runs: pd.DataFrame, metric: str) -> pd.Series:
    """Return whether the metric is known for each run. A cost of 0 is not, nor is an estimated one."""
    if metric == "cost_usd":
        return (runs["cost_usd"] > 0) & (runs["cost_estimated"] != 1)
    return runs[metric].notna()


def measured(runs: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Return the runs in which the metric is known."""
    return runs[is_measured(runs, metric)]


def quartiles(values: pd.Series) -> list[float | None]:
    """Return the lower quartile, the median and the upper quartile, each None if there are no values."""
    return [None if np.isnan(value) else float(value) for value in values.quantile([0.25, 0.5, 0.75])]


def by_pair(runs: pd.DataFrame, arms: tuple[str, str], column: str) -> pd.DataFrame:
    """Return a column's values with one row for each complete pair, as the columns `baseline` and `treatment`."""
    sides = [runs[runs["cond"] == arm].set_index(["task", "rep"])[column] for arm in arms]
    return pd.concat(sides, axis=1, keys=["baseline", "treatment"], join="inner").sort_index()


def differences(runs: pd.DataFrame, arms: tuple[str, str], metric: str = "cost_usd") -> pd.Series:
    """Return the treatment's metric less the baseline's, for each pair in which both runs succeeded."""
    pairs = by_pair(measured(runs[runs["ok"] == 1], metric), arms, metric)
    return pairs["treatment"] - pairs["baseline"]


def order_effect(runs: pd.DataFrame, arms: tuple[str, str]) -> float | None:
    """Return the typical ratio of the cost of going second to that of going first, or None without both orders.

    Both orders weigh the same, so the arms' own effect cancels.
    """
    known = measured(runs[runs["position"].notna()], "cost_usd")
    cost, position = by_pair(known, arms, "cost_usd"), by_pair(known, arms, "position")
    treatment_went_second = position["treatment"] > position["baseline"]
    means = np.log(cost["treatment"] / cost["baseline"]).groupby(treatment_went_second).mean()
    if len(means) < 2:
        return None
    return float(np.exp((means[True] - means[False]) / 2))
