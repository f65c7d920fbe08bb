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
GOOD_CHANCE = 0.8
UNEVENNESS = 0.22  # the standard deviation of a tool's log effect between tasks; four real tools had 0.09 to 0.31
MAX_NOISE_DF = 12  # heavy tails make more runs worth less than a normal model says


@dataclass(frozen=True)
class Noise:
    """What baseline runs tell about each task."""

    cost: Array
    sd: Array  # of log cost
    success: Array
    seconds: float | None  # of a mean run, with its set-up and verify
    df: int  # the degrees of freedom behind `sd`

    def scaled(self, quantile: float) -> "Noise":
        """Return the noise as it would be if the truth lay at this quantile of what the runs allow."""
        df = min(max(self.df, 1), MAX_NOISE_DF)
        return replace(self, sd=self.sd * math.sqrt(df / chdtri(df, quantile)))


@dataclass(frozen=True)
class Chances:
    """The chance of each verdict, and the repetitions that would be run."""

    keep: float
    restrict: float  # to a scope
    leave_off: float
    unknown: float
    reps: float  # of a task: on average, with early stopping


def chances(
    noise: Noise,
    tasks: int,
    reps: int,
    saving: float,
    decision: Decision,
    *,
    stop_early: bool = False,
    treatments: int = 1,
) -> Chances:
    """Return the chances for a tool that saves this share overall, unevenly by task, and leaves success alone."""
    random, pairs = np.random.default_rng(0), tasks * reps
    looks = with_levels(looks_for(pairs, stop_early, decision, treatments), pairs, alpha_per_treatment(treatments))
    ends = [simulate_looks(_draw(noise, tasks, reps, saving, random), None, decision, looks) for _ in range(DRAWS)]
    return Chances(
        keep=fmean(ruling.verdict == "keep" for ruling, _ in ends),
        restrict=0,  # a scope needs kinds that differ, which nothing is known of yet
        leave_off=fmean(ruling.leaves_off for ruling, _ in ends),
        unknown=fmean(ruling.verdict == "unknown" for ruling, _ in ends),
        reps=fmean(look.pairs for _, look in ends) / tasks,
    )


def simulate_looks(
    sample: Sample, kind: Array | None, decision: Decision, looks: Sequence[Look]
) -> tuple[Ruling, Look]:
    """Return the ruling at the look where collecting this sample would have stopped, and that look."""

    @cache
    def interim_at(look: Look) -> Interim:
        seen = first_pairs(sample, look.pairs)
        return Interim(seen, rule(seen, None if kind is None else kind[: len(seen.columns)], decision, look.alpha))

    stop = stopping_look(looks, looks[-1].pairs, decision, interim_at)
    return interim_at(stop).ruling, stop


def first_pairs(sample: Sample, pairs: int) -> Sample:
    """Return the first pairs of a sample in a plan's order: every task once, before any is repeated."""
    return sample.where(np.lexsort((sample.task, sample.rep))[:pairs])


def chance_with_more_tasks(sample: Sample, tasks: int, decision: Decision, alpha: float) -> float:
    """Return the chance of a decisive verdict once this many tasks, each like one of the sample's, have run once."""
    random, whole = np.random.default_rng(0), np.flatnonzero(sample.ran.all(axis=0))
    weights = 1 / np.bincount(sample.task[whole])[sample.task[whole]]
    task = np.r_[sample.task, len(sample.columns) + np.arange(tasks)]
    draws, decided = DRAWS // 4, 0
    for _ in range(draws):
        columns = np.r_[np.arange(len(sample.task)), random.choice(whole, tasks, p=weights / weights.sum())]
        extended = Sample(
            task, sample.rep[columns], sample.cost[:, columns], sample.ok[:, columns], sample.ran[:, columns]
        )
        decided += rule(extended, None, decision, alpha).decisive
    return decided / draws


def _draw(noise: Noise, tasks: int, reps: int, saving: float, random: np.random.Generator) -> Sample:
    """Return one experiment with log-normal costs and effects. Tasks beyond the known ones take after those."""
    task, rep = np.repeat(np.arange(tasks), reps), np.tile(np.arange(1, reps + 1), tasks)
    like = np.resize(random.permutation(len(noise.cost)), tasks)[task]
    effect = (1 - saving) * random.lognormal(-(UNEVENNESS**2) / 2, UNEVENNESS, tasks)
    mean, sd = np.vstack([noise.cost[like], noise.cost[like] * effect[task]]), noise.sd[like]
    cost = mean * np.exp(sd * random.standard_normal(mean.shape) - sd**2 / 2)
    ok = (random.random(mean.shape) < noise.success[like]).astype(float)
    return Sample(task, rep, cost, ok, np.ones(mean.shape))
