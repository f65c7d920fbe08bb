"""Give a cost to a run whose own is unknown: a typical one, or the lowest or highest that is plausible."""

from typing import Literal

import numpy as np
import pandas as pd

from abkit.analysis.describe import is_measured, measured

Statistic = Literal["mean", "min", "max"]


def typical_costs(runs: pd.DataFrame) -> pd.Series:
    """Return for each run the mean known cost of its task in its arm, or else of its task, or else of its arm."""
    own = _known_by(runs, ["task", "cond"], "mean")
    return own.fillna(_known_by(runs, ["task"], "mean")).fillna(_known_by(runs, ["cond"], "mean"))


def extreme_costs(runs: pd.DataFrame, likely: pd.Series, extreme: Literal["min", "max"]) -> pd.Series:
    """Return for each run the lowest or highest cost that is plausible, given the known ones and its `likely` one."""
    further = np.fmin if extreme == "min" else np.fmax
    of_task = _known_by(runs, ["task"], extreme)
    # With no known run of the task in this arm, the other arm's runs alone would assume that the tool does nothing.
    has_own = _known_by(runs, ["task", "cond"], extreme).notna()
    known = of_task.where(has_own, further(of_task, _known_by(runs, ["cond"], extreme)))
    # If only failures lack a cost, and failures cost more, even the dearest known run can be too low.
    return further(known, likely)


def likely_costs(runs: pd.DataFrame, going_by: pd.DataFrame) -> pd.Series:
    """Return for each run the mean cost of its task in its arm among `going_by`, adjusted for whether it failed.

    Where that arm has no known cost for the task, the other arm's is used.
    """
    known = measured(going_by, "cost_usd")
    premium = _failure_premium(known)
    as_success = known["cost_usd"] / np.where(known["ok"] == 0, premium, 1)
    by_task_and_arm = as_success.groupby([known["task"], known["cond"]]).mean()
    own = runs[["task", "cond"]].join(by_task_and_arm.rename("mean"), on=["task", "cond"])["mean"]
    of_task = runs["task"].map(as_success.groupby(known["task"]).mean())
    return own.fillna(of_task) * np.where(runs["ok"] == 0, premium, 1)


def _known_by(runs: pd.DataFrame, keys: list[str], statistic: Statistic) -> pd.Series:
    """Return for each run a statistic of the known costs of the runs that share these columns with it."""
    known = runs["cost_usd"].where(is_measured(runs, "cost_usd"))
    return known.groupby([runs[key] for key in keys]).transform(statistic)


def _failure_premium(runs: pd.DataFrame) -> float:
    """Return how many times more a failure costs than a success of the same task and arm, and at least 1.

    If no task has both in one arm, as with one repetition, runs of the same arm are compared.
    """
    failed, passed = runs[runs["ok"] == 0], runs[runs["ok"] == 1]
    for keys in (["task", "cond"], ["cond"]):
        premiums = (failed.groupby(keys)["cost_usd"].mean() / passed.groupby(keys)["cost_usd"].mean()).dropna()
        if len(premiums):
            return max(float(np.exp(np.log(premiums).mean())), 1.0)
    return 1.0
