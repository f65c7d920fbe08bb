"""Find how far an experiment has come: which look decides for each treatment, and whether it has been reached."""

import math
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from abkit.analysis.evidence import Evidence
from abkit.analysis.judge import Judge
from abkit.formats.frozen_plan import Plan
from abkit.formats.table.frame import tidy
from abkit.stats.sequential import Interim, Look, is_settled_on_these_tasks, schedule, stopping_look
from abkit.stats.verdict_rule import OPEN, Ruling


class Progress(NamedTuple):
    """The runs to report on, and the level to judge them at."""

    evidence: Evidence  # up to the look that decides, or all of it if that is still to come
    alpha: float  # of the look that decides, or else of the next one
    is_finished: bool


def undecided_treatments(runs: pd.DataFrame, plan: Plan) -> list[str]:
    """Return the plan's treatments that have not yet reached a look that decides, in the plan's order.

    `runs` is any table with the columns of results.csv, or an empty one. Rows that the plan does not have are ignored.
    """
    if runs.empty:
        return list(plan.arms)[1:]
    last_look = schedule(plan)[-1]
    return [
        evidence.arms[1]
        for evidence in _by_treatment(runs, plan)
        # With every run done, there is no need to apply the rule.
        if not _is_reached(last_look, _places(evidence.recorded, plan)) and not progress(evidence, plan).is_finished
    ]


def final_rulings(runs: pd.DataFrame, plan: Plan) -> dict[str, tuple[Look, Ruling]]:
    """Return the look that decided and its ruling, for each treatment that has reached one."""
    found = {}
    for evidence in [] if runs.empty else _by_treatment(runs, plan):
        reached = progress(evidence, plan)
        if reached.is_finished:
            look = Look(reached.evidence.recorded_pairs, reached.alpha)
            found[evidence.arms[1]] = look, Judge(reached.evidence).ruling(plan.decision, reached.alpha)
    return found


def _by_treatment(runs: pd.DataFrame, plan: Plan) -> list[Evidence]:
    """Return each treatment's planned runs, with the baseline's."""
    baseline, *treatments = plan.arms
    runs = tidy(runs)
    planned = runs[is_planned(runs, plan)]
    return [Evidence(planned[planned["cond"].isin([baseline, arm])], (baseline, arm), plan) for arm in treatments]


def is_planned(runs: pd.DataFrame, plan: Plan) -> pd.Series:
    """Return whether the plan has each run's arm, task and repetition."""
    return runs["cond"].isin(list(plan.arms)) & (_places(runs, plan) < plan.target)


def progress(evidence: Evidence, plan: Plan) -> Progress:
    """Return how far two arms have come through the plan's looks. All their runs must be planned ones."""
    places = _places(evidence.recorded, plan)

    def up_to(look: Look) -> Evidence:
        return replace(evidence, recorded=evidence.recorded[places < look.pairs])

    def interim_at(look: Look) -> Interim | None:
        if not _is_reached(look, places):
            return None
        seen = up_to(look)
        if not seen.tasks:
            return None
        ruling = Judge(seen).ruling(plan.decision, look.alpha)
        may_be_last = plan.stops_on_these_tasks and ruling.reason in (*OPEN, "saves_in_scope")
        return Interim(
            seen.sample, ruling, may_be_last and is_settled_on_these_tasks(seen.sample, plan.decision, look.alpha)
        )

    decided = plan.decided.get(evidence.arms[1])
    looks = [Look(*decided)] if decided else schedule(plan)
    stop = stopping_look(looks, plan.looks[-1], plan.decision, interim_at)
    if _is_reached(stop, places):
        return Progress(up_to(stop), stop.alpha, is_finished=True)
    next_look = next(look for look in looks if not _is_reached(look, places))
    return Progress(evidence, next_look.alpha, is_finished=False)


def _places(runs: pd.DataFrame, plan: Plan) -> pd.Series:
    """Return the place of each run's pair in the plan's order, from 0. It is infinite for one that is not in it."""
    places = {pair: place for place, pair in enumerate(plan.order)}
    pairs = zip(runs["task"].tolist(), runs["rep"].tolist(), strict=True)
    return pd.Series([places.get(pair, math.inf) for pair in pairs], runs.index, float)


def _is_reached(look: Look, places: pd.Series) -> bool:
    return int((places < look.pairs).sum()) >= 2 * look.pairs
