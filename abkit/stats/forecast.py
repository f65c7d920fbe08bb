"""Forecast the chance of each verdict, by running the real rule and looks on simulated experiments."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from statistics import fmean

import numpy as np
from scipy.special import chdtri

from abkit.experiment.config import Decision
from abkit.stats.estimate import Array, Sample, alpha_per_treatment
from abkit.stats.sequential import Interim, Look, looks_for, stopping_look, with_levels
from abkit.stats.verdict_rule import Ruling, rule

DRAWS = 200
GOOD_CHANCE = 0.8
UNEVENNESS = 0.22  # the standard deviation of a tool's log effect between conversations; real tools had 0.09 to 0.31
MAX_NOISE_DF = 12  # heavy tails make more runs worth less than a normal model says


@dataclass(frozen=True)
class Noise:
    """What baseline runs tell about each task, in the plan's order."""

    cost: Array
    sd: Array  # of log cost
    success: Array
    seconds: float | None  # of a mean run, with its set-up and verify
    df: int  # the degrees of freedom behind `sd`
    steps: Array  # how many of the tasks each conversation has
    follow_ups: tuple[int, ...] = ()  # the tasks that go on from the agent's work

    def steps_for(self, tasks: int) -> Array:
        """Return the lengths of the first conversations that hold this many tasks. Further ones repeat these."""
        steps = np.resize(self.steps, tasks)
        return steps[: np.searchsorted(steps.cumsum(), tasks) + 1]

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
    """Return the chances for a tool that saves this share overall, unevenly, and leaves success alone.

    `tasks` must end a conversation.
    """
    random, pairs = np.random.default_rng(0), tasks * reps
    steps = noise.steps_for(tasks)
    due = looks_for(pairs, stop_early, decision, treatments, np.tile(steps, reps).cumsum().tolist())
    looks = with_levels(due, pairs, alpha_per_treatment(treatments))
    ends = [simulate_looks(_draw(noise, steps, reps, saving, random), None, decision, looks) for _ in range(DRAWS)]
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
        return Interim(seen, rule(seen, None if kind is None else kind[: len(seen.conversation)], decision, look.alpha))

    stop = stopping_look(looks, looks[-1].pairs, decision, interim_at)
    return interim_at(stop).ruling, stop


def first_pairs(sample: Sample, pairs: int) -> Sample:
    """Return the first pairs of a sample in a plan's order: every task once, before any is repeated."""
    return sample.where(np.lexsort((sample.task, sample.rep))[:pairs])


def chance_with_more(sample: Sample, conversations: int, decision: Decision, alpha: float) -> float:
    """Return the chance of a decisive verdict once this many conversations, each like one of these, have run once."""
    random, paired = np.random.default_rng(0), np.flatnonzero(sample.ran.all(axis=0))
    paired = paired[np.argsort(sample.repetition[paired], kind="stable")]
    repetitions, starts, lengths = np.unique(sample.repetition[paired], return_index=True, return_counts=True)
    weights = 1 / np.bincount(sample.repeated[repetitions])[sample.repeated[repetitions]]
    draws, decided = DRAWS // 4, 0
    for _ in range(draws):
        drawn = random.choice(len(repetitions), conversations, p=weights / weights.sum())
        added = paired[_spans(starts[drawn], lengths[drawn])]
        columns = np.r_[np.arange(len(sample.task)), added]
        extended = Sample(
            np.r_[sample.task, len(sample.conversation) + np.arange(len(added))],
            sample.rep[columns],
            sample.cost[:, columns],
            sample.ok[:, columns],
            sample.ran[:, columns],
            np.r_[sample.conversation, len(sample.steps) + np.repeat(np.arange(conversations), lengths[drawn])],
            (
                *sample.follow_ups,
                *len(sample.conversation) + np.flatnonzero(np.isin(sample.task[added], sample.follow_ups)),
            ),
        )
        decided += rule(extended, None, decision, alpha).decisive
    return decided / draws


def _spans(starts: Array, lengths: Array) -> Array:
    """Return so many numbers in a row from each start, as one array."""
    return np.arange(lengths.sum()) + np.repeat(starts - (lengths.cumsum() - lengths), lengths)


def _draw(noise: Noise, steps: Array, reps: int, saving: float, random: np.random.Generator) -> Sample:
    """Return one experiment on conversations of these lengths, with log-normal costs and one effect for each.

    Each takes after a known conversation of its length.
    """
    tasks, conversation = steps.sum(), np.repeat(np.arange(len(steps)), steps)
    task, rep = np.repeat(np.arange(tasks), reps), np.tile(np.arange(1, reps + 1), tasks)
    known = random.permutation(len(noise.steps))
    known[np.argsort(noise.steps, kind="stable")] = known[np.argsort(noise.steps[known], kind="stable")]
    starts = noise.steps.cumsum() - noise.steps
    like = _spans(starts[np.resize(known, len(steps))], steps)[task]
    effect = (1 - saving) * random.lognormal(-(UNEVENNESS**2) / 2, UNEVENNESS, len(steps))[conversation]
    mean, sd = np.vstack([noise.cost[like], noise.cost[like] * effect[task]]), noise.sd[like]
    cost = mean * np.exp(sd * random.standard_normal(mean.shape) - sd**2 / 2)
    ok = (random.random(mean.shape) < noise.success[like]).astype(float)
    follow_ups = tuple(np.flatnonzero(np.isin(like[::reps], noise.follow_ups)).tolist())
    return Sample(task, rep, cost, ok, np.ones(mean.shape), conversation, follow_ups)
