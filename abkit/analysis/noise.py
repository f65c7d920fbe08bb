"""Estimate each task's cost, noise and success from baseline runs, to plan an experiment with."""

from collections.abc import Container, Iterable
from itertools import pairwise

import numpy as np
import pandas as pd

from abkit.analysis.describe import measured
from abkit.formats.ledger import WARM_UP, Attempt
from abkit.stats.forecast import Noise

TYPICAL_NOISE = 0.3  # the standard deviation of log cost within a task, assumed when no task was run twice
PRIOR_RUNS = 1  # how many runs' weight the other tasks have in one task's noise
SUCCESS_PRIOR_RUNS = 0.25  # failures cluster by task, so a task's own record counts for most
PAUSE = 10  # times the usual time between two runs; after more than that, collection had stopped
MIN_NOISE = 1e-6  # simulated runs with no variation would have no interval


def noise_of(
    runs: pd.DataFrame, conversations: list[list[str]], seconds: float | None = None, follow_ups: Container[str] = ()
) -> Noise:
    """Return what the runs tell about these conversations' tasks. Those with no runs take after the others, in turn."""
    tasks = [task for steps in conversations for task in steps]
    known = measured(runs, "cost_usd")
    seen = _by_task(known)
    if any(task in seen.index for task in tasks):
        seen = seen[seen.index.isin(tasks)]

    df = int((seen["runs"] - 1).sum())
    pooled_variance = float(((seen["runs"] - 1) * seen["variance"]).sum() / df) if df else TYPICAL_NOISE**2
    pooled_success = seen["passes"].sum() / seen["runs"].sum()

    rows = _one_row_for_each(conversations, seen)
    own_df = rows["runs"] - 1
    variance = (own_df * rows["variance"] + PRIOR_RUNS * pooled_variance) / (own_df + PRIOR_RUNS)
    success = (rows["passes"] + SUCCESS_PRIOR_RUNS * pooled_success) / (rows["runs"] + SUCCESS_PRIOR_RUNS)
    return Noise(
        cost=rows["cost"].to_numpy(),
        sd=np.sqrt(variance).to_numpy() + MIN_NOISE,
        success=success.to_numpy(),
        seconds=seconds,
        df=df,
        steps=np.array([len(steps) for steps in conversations]),
        follow_ups=tuple(number for number, task in enumerate(tasks) if task in follow_ups),
    )


def seconds_per_run(attempts: Iterable[Attempt]) -> float | None:
    """Return the mean time from the start of one run to the next in its lane, which takes in set-up and verify."""
    starts = sorted((attempt.lane, attempt.started) for attempt in attempts if attempt.purpose != WARM_UP)
    gaps = np.array([later - earlier for (lane, earlier), (next_lane, later) in pairwise(starts) if lane == next_lane])
    return float(gaps[gaps <= PAUSE * np.median(gaps)].mean()) if len(gaps) else None


def _by_task(runs: pd.DataFrame) -> pd.DataFrame:
    """Return each task's mean cost, variance of log cost, runs and passes. An ungraded run counts as a pass."""
    by_task = runs.assign(log=np.log(runs["cost_usd"]), ok=runs["ok"].fillna(1)).groupby("task")
    summary = by_task.agg(
        cost=("cost_usd", "mean"), variance=("log", "var"), runs=("log", "size"), passes=("ok", "sum")
    )
    return summary.fillna(0)


def _one_row_for_each(conversations: list[list[str]], seen: pd.DataFrame) -> pd.DataFrame:
    """Return each task's own row, or else that of the same step elsewhere, since later steps cost more."""
    whole = [steps for steps in conversations if all(task in seen.index for task in steps)]
    models = sorted(whole) or [[task] for task in seen.index]
    shuffled, tasks = np.random.default_rng(0).permutation(len(models)), []
    for number, steps in enumerate(conversations):
        model = models[shuffled[number % len(models)]]
        tasks += [task if task in seen.index else model[min(step, len(model) - 1)] for step, task in enumerate(steps)]
    return seen.loc[tasks]
