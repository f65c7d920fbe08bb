"""Forecast the chance of each verdict, by running the real rule and looks on simulated experiments."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from statistics import fmean

import numpy as np
from scipy.special import chdtri

from abkit.formats.experiment import Decision
from abkit.stats.estimate import Array, Sample
from abkit.stats.level import alpha_per_treatment
from abkit.stats.sequential import Interim, Look, looks_for, stopping_look, with_levels
from abkit.stats.verdict_rule import Ruling, rule

DRAWS = 200
TYPICAL_UNEVENNESS = 0.25  # the assumed standard deviation of a tool's log effect between tasks
MAX_NOISE_DF = 12  # heavy tails make more runs worth less than a normal model says


@dataclass(frozen=True)
class Noise:
    """What baseline runs tell about each task."""

    cost: Array
    sd: Array  # of log cost
    success: Array
    seconds: float | None  # of a mean run
    df: int  # the degrees of freedom behind `sd`

    def scaled(self, quantile: float) -> "Noise":
        """Return the noise as it would be if the truth lay at this quantile of what the runs allow."""
        df = min(max(self.df, 1), MAX_NOISE_DF)
        return replace(self, sd=self.sd * math.sqrt(df / chdtri(df, quantile)))

    @property
    def reps_worth_having(self) -> float:
        """The repetitions beyond which uneven effects between tasks blur the answer more than noise does."""
        weights = self.cost**2 / (self.cost**2).sum()
        return float(2 * weights @ self.sd**2 / TYPICAL_UNEVENNESS**2)


@dataclass(frozen=True)
class Chances:
    """The chance of each verdict, and the repetitions that would be run."""

    keep: float
    restrict: float  # to a scope
    leave_off: float
    unknown: float
    reps: float  # on average, with early stopping


def chances(
    noise: Noise, reps: int, saving: float, decision: Decision, *, stop_early: bool = False, treatments: int = 1
) -> Chances:
    """Return the chances for a tool that saves this share of the cost on every task, and leaves success alone."""
    random = np.random.default_rng(0)
    tasks = len(noise.cost)
    looks = with_levels(looks_for(reps, tasks, stop_early), reps, alpha_per_treatment(treatments))
    rulings, reps_run = [], []
    for _ in range(DRAWS):
        ruling, look = simulate_looks(_draw(noise, reps, saving, random), np.arange(tasks), decision, looks)
        rulings.append(ruling)
        reps_run.append(look.rep)
    return Chances(
        keep=fmean(ruling.verdict == "keep" for ruling in rulings),
        restrict=fmean(ruling.reason == "saves_in_scope" for ruling in rulings),
        leave_off=fmean(ruling.leaves_off for ruling in rulings),
        unknown=fmean(ruling.verdict == "unknown" for ruling in rulings),
        reps=fmean(reps_run),
    )


def simulate_looks(sample: Sample, group: Array, decision: Decision, looks: Sequence[Look]) -> tuple[Ruling, Look]:
    """Return the ruling at the look where collecting this sample would have stopped, and that look."""

    @cache
    def interim_at(look: Look) -> Interim:
        seen = sample.where(sample.rep <= look.rep)
        return Interim(seen, rule(seen, group, decision, look.alpha))

    stop = stopping_look(looks, looks[-1].rep, decision, interim_at)
    return interim_at(stop).ruling, stop


def _draw(noise: Noise, reps: int, saving: float, random: np.random.Generator) -> Sample:
    """Return one experiment with log-normal costs."""
    tasks = len(noise.cost)
    task = np.repeat(np.arange(tasks), reps)
    rep = np.tile(np.arange(1, reps + 1), tasks)
    mean = np.outer([1, 1 - saving], noise.cost[task])
    sd = noise.sd[task]
    cost = mean * np.exp(sd * random.standard_normal(mean.shape) - sd**2 / 2)
    ok = (random.random(mean.shape) < noise.success[task]).astype(float)
    return Sample(task, rep, cost, ok, np.ones(mean.shape))
