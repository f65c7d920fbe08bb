"""Find how far an experiment has come: which look decides for each treatment, and whether it has been reached."""

from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from abkit.analysis.evidence import Evidence
from abkit.analysis.judge import Judge
from abkit.formats.frozen_plan import Plan
from abkit.formats.table.frame import tidy
from abkit.stats.sequential import Interim, Look, schedule, stopping_look


class Progress(NamedTuple):
    """The runs to report on, and the level to judge them at."""

    evidence: Evidence  # up to the look that decides, or all of it if that is still to come
    alpha: float  # of the look that decides, or else of the next one
    is_finished: bool


def undecided_treatments(runs: pd.DataFrame, plan: Plan) -> list[str]:
    """Return the plan's treatments that have not yet reached a look that decides, in the plan's order.

    `runs` is any table with the columns of results.csv, or an empty one. Rows that the plan does not have are ignored.
    """
    arms = list(plan.arms)
    if runs.empty:
        return arms[1:]
    runs = tidy(runs)
    planned = runs[is_planned(runs, plan)]
    last_look = schedule(plan)[-1]
    undecided = []
    for treatment in arms[1:]:
        sides = (arms[0], treatment)
        evidence = Evidence(planned[planned["cond"].isin(sides)], sides, plan)
        # With every run done, there is no need to apply the rule.
        if not _is_reached(last_look, evidence, plan) and not progress(evidence, plan).is_finished:
            undecided.append(treatment)
    return undecided


def is_planned(runs: pd.DataFrame, plan: Plan) -> pd.Series:
    """Return whether the plan has each run's arm, task and repetition."""
    has_arm = runs["cond"].isin(list(plan.arms))
    has_task = runs["task"].isin(list(plan.tasks))
    return has_arm & has_task & runs["rep"].between(1, plan.target)


def progress(evidence: Evidence, plan: Plan) -> Progress:
    """Return how far two arms have come through the plan's looks. All their runs must be planned ones."""

    def interim_at(look: Look) -> Interim | None:
        if not _is_reached(look, evidence, plan):
            return None
        seen = _up_to(look, evidence)
        if not seen.tasks:
            return None
        return Interim(seen.sample, Judge(seen).ruling(plan.decision, look.alpha))

    looks = schedule(plan)
    stop = stopping_look(looks, plan.reps, plan.decision, interim_at)
    if _is_reached(stop, evidence, plan):
        return Progress(_up_to(stop, evidence), stop.alpha, is_finished=True)
    next_look = next(look for look in looks if not _is_reached(look, evidence, plan))
    return Progress(evidence, next_look.alpha, is_finished=False)


def _is_reached(look: Look, evidence: Evidence, plan: Plan) -> bool:
    done = int((evidence.recorded["rep"] <= look.rep).sum())
    return done >= 2 * len(plan.tasks) * look.rep


def _up_to(look: Look, evidence: Evidence) -> Evidence:
    runs = evidence.recorded
    return replace(evidence, recorded=runs[runs["rep"] <= look.rep])
