"""Forecast the chance of each verdict, and its price, by running the real rule on simulated experiments."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import chdtri

from abkit.analysis.describe import measured
from abkit.formats.experiment import Decision
from abkit.stats.estimate import Array, Sample
from abkit.stats.sequential import levels, looks_for, stops
from abkit.stats.verdict_rule import ALPHA, LEAVE_OFF, Ruling, rule

DRAWS = 200
TYPICAL_NOISE = 0.3  # the standard deviation of log cost within a task, in published experiments
TYPICAL_UNEVENNESS = 0.25  # and of a tool's log effect between tasks
PRIOR_RUNS = 1  # how many runs' weight the other tasks have in one task's noise
SUCCESS_PRIOR_RUNS = 0.25  # failures cluster by task, so a task's own record counts for most


@dataclass(frozen=True)
class Noise:
    """What baseline runs tell about each task."""

    cost: Array
    sd: Array  # of log cost
    success: Array
    seconds: float | None  # of a mean run
    df: int

    def scaled(self, quantile: float) -> "Noise":
        """As it would be if the true noise lay at this quantile of what the runs allow."""
        df = min(max(self.df, 1), 12)  # heavy tails make more runs worth less than a normal model says
        return Noise(self.cost, self.sd * math.sqrt(df / chdtri(df, quantile)), self.success, self.seconds, self.df)

    @property
    def reps_worth_having(self) -> float:
        """Beyond this many repetitions, uneven effects between tasks blur the answer more than noise does."""
        weights = self.cost**2 / (self.cost**2).sum()
        return float(2 * weights @ self.sd**2 / TYPICAL_UNEVENNESS**2)


@dataclass(frozen=True)
class Chances:
    keep: float
    restrict: float  # to a scope
    leave_off: float
    unknown: float
    reps: float  # run on average, with early stopping


def noise_of(runs: pd.DataFrame, tasks: list[str]) -> Noise:
    """Tasks that have no runs take after those that do, in turn."""
    known = measured(runs, "cost_usd")
    by_task = known.assign(log=np.log(known["cost_usd"]), ok=known["ok"].fillna(1)).groupby("task")
    seen = by_task.agg(cost=("cost_usd", "mean"), var=("log", "var"), n=("log", "size"), ok=("ok", "sum")).fillna(0)
    if any(task in seen.index for task in tasks):
        seen = seen[seen.index.isin(tasks)]
    df = int((seen["n"] - 1).sum())
    pooled = float(((seen["n"] - 1) * seen["var"]).sum() / df) if df else TYPICAL_NOISE**2
    overall = seen["ok"].sum() / seen["n"].sum()
    spare = np.random.default_rng(0).permutation(len(seen))
    rows = seen.iloc[[seen.index.get_loc(t) if t in seen.index else spare[i % len(seen)] for i, t in enumerate(tasks)]]
    seconds = known["duration_ms"].mean() / 1000
    return Noise(
        rows["cost"].to_numpy(),
        np.sqrt(((rows["n"] - 1) * rows["var"] + PRIOR_RUNS * pooled) / (rows["n"] - 1 + PRIOR_RUNS)).to_numpy() + 1e-6,
        ((rows["ok"] + SUCCESS_PRIOR_RUNS * overall) / (rows["n"] + SUCCESS_PRIOR_RUNS)).to_numpy(),
        None if math.isnan(seconds) else float(seconds),
        df,
    )


def simulate_looks(
    sample: Sample, group: Array, decision: Decision, looks: list[tuple[int, float]]
) -> tuple[Ruling, int]:
    """The ruling at the look where collection would stop, and that look."""
    for look, alpha in looks:
        seen = sample.where(sample.rep <= look)
        if stops(ruling := rule(seen, group, decision, alpha), seen, decision, look / looks[-1][0]):
            break
    return ruling, look


def chances(
    noise: Noise, reps: int, saving: float, decision: Decision, *, stop_early: bool = False, treatments: int = 1
) -> Chances:
    """For a tool that saves this share of the cost on every task and leaves success alone."""
    random, tasks = np.random.default_rng(0), len(noise.cost)
    task, rep = np.repeat(np.arange(tasks), reps), np.tile(np.arange(1, reps + 1), tasks)
    planned = tuple(looks_for(reps, tasks, stop_early))
    looks = list(zip(planned, levels(planned, reps, ALPHA / treatments), strict=True))
    mean, sd = np.outer([1, 1 - saving], noise.cost[task]), noise.sd[task]
    tally: Counter[str] = Counter()
    for _ in range(DRAWS):
        cost = mean * np.exp(sd * random.standard_normal(mean.shape) - sd**2 / 2)
        ok = (random.random(mean.shape) < noise.success[task]).astype(float)
        ruling, look = simulate_looks(
            Sample(task, rep, cost, ok, np.ones(mean.shape)), np.arange(tasks), decision, looks
        )
        tally.update({"leave_off" if ruling.reason in LEAVE_OFF else ruling.verdict: 1, "reps": look})
    return Chances(*(tally[name] / DRAWS for name in ("keep", "restrict", "leave_off", "unknown", "reps")))
