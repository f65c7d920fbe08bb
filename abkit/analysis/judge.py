"""Apply the rule to evidence that may have faults or gaps."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from abkit.analysis.evidence import Evidence, Losses
from abkit.claude.prices import plain_model
from abkit.display import count, listing
from abkit.experiment.config import Decision
from abkit.experiment.frozen_plan import Plan
from abkit.experiment.table import tidy
from abkit.stats.sequential import Interim, Look, is_settled_on_these_tasks, schedule, stopping_look
from abkit.stats.verdict_rule import OPEN, Reason, Ruling, rule

# Find what makes two arms' runs unfit for any verdict.


UNITS_GAP = 30  # between the 20 times that a cheaper model can give, and the 100 of cents against dollars


class Fault(NamedTuple):
    """Why no verdict can rest on the runs, and what to do about it."""

    reason: Reason
    cause: str
    fix: str


def first_fault(evidence: Evidence) -> Fault | None:
    """Return the first fault that the evidence has, or None if it is sound."""
    of_the_design = (_no_shared_task, _ungraded, _not_applied, _contaminated, _mixed_versions)
    for check in (*of_the_design, _hidden_costs, _no_known_cost, _mixed_units):
        if fault := check(evidence):
            return fault
    return None


def _no_shared_task(evidence: Evidence) -> Fault | None:
    runs = evidence.recorded
    if evidence.tasks or evidence.plan:
        return None
    baseline, treatment = (sorted(set(runs.loc[runs["cond"] == arm, "task"])) for arm in evidence.arms)
    if not baseline or not treatment or set(baseline) & set(treatment):
        return None
    return Fault(
        "too_few_runs",
        f"The arms share no task name, so no run has a pair: {evidence.arms[0]} has {listing(baseline, 3)}, "
        f"and {evidence.arms[1]} has {listing(treatment, 3)}.",
        "Give each task the same name in both arms, or run both arms on the same tasks.",
    )


def _ungraded(evidence: Evidence) -> Fault | None:
    if evidence.is_graded:
        return None
    ungraded = int(evidence.shared["ok"].isna().sum())
    return Fault(
        "ungraded", f"Success was not recorded for {count(ungraded, 'run')}.", "Fill in `ok` with 1 or 0 for every run."
    )


def _not_applied(evidence: Evidence) -> Fault | None:
    treatment, acted = evidence.arms[1], evidence.treatment_runs["acted"]
    never_acted = len(acted) > 0 and (acted == 0).all()
    if not never_acted or _is_planned_to_do_nothing(evidence, treatment):
        return None
    if "unused" in evidence.flags:
        return Fault(
            "not_applied",
            f"The agent did not use the tool in any run of {treatment}, so these runs cannot say what it saves.",
            "Stay on the baseline. To try again, use tasks that need the tool, or instructions that ask for it.",
        )
    return Fault(
        "not_applied",
        f"The tool did not act in any run of {treatment}, so the baseline was compared with itself.",
        "Run `abkit check`, and use tasks whose commands the tool acts on.",
    )


def _is_planned_to_do_nothing(evidence: Evidence, arm: str) -> bool:
    if evidence.plan is None or arm not in evidence.plan.arms:
        return False
    return evidence.plan.arms[arm].placebo or arm == _planned_baseline(evidence)


def _planned_baseline(evidence: Evidence) -> str | None:
    return next(iter(evidence.plan.arms), None) if evidence.plan else None


def _contaminated(evidence: Evidence) -> Fault | None:
    baseline = evidence.arms[0]
    acted = int((evidence.baseline_runs["acted"] == 1).sum())
    # The user may compare one of the plan's treatments with another, and then it is meant to act.
    is_planned_treatment = _planned_baseline(evidence) not in (None, baseline)
    if not acted or is_planned_treatment:
        return None
    return Fault(
        "contaminated",
        f"A hook acted in {count(acted, 'run')} of the baseline, {baseline}.",
        "Remove the tool from the baseline (`abkit check` finds it), and collect again.",
    )


def _mixed_versions(evidence: Evidence) -> Fault | None:
    runs = evidence.runs
    models = runs["model"].map({model: plain_model(model) for model in runs["model"].unique()})
    for what, values in (("Claude Code versions", runs["cli_version"]), ("models", models)):
        values = values[values != ""]
        if values.nunique() < 2:
            continue
        may_differ_by_arm = what == "models" and _declares_two_models(evidence)
        groups = values.groupby(runs["cond"] if may_differ_by_arm else lambda _: 0)
        odd = values[values != groups.transform(lambda group: group.value_counts().idxmax())]
        if len(odd):
            return Fault(
                "mixed_versions",
                f"The runs mix {what} {listing(sorted(set(values)))}, which can move cost by itself. "
                f"{_odd_runs(evidence, odd)}",
                "Pin one, and collect again. If only the table is wrong, correct those rows.",
            )
    return None


def _odd_runs(evidence: Evidence, odd: pd.Series) -> str:
    """Return a sentence that names the runs which have these unusual values."""
    runs = evidence.runs.loc[odd.index]
    names = [f"{run.task} repetition {run.rep} of {run.cond}" for run in runs.itertuples()]
    verb = "has" if len(runs) == 1 else "have"
    return f"{evidence.per_arm(runs)} of {len(evidence.runs)} {verb} {listing(sorted(set(odd)))}: {listing(names, 4)}."


def _declares_two_models(evidence: Evidence) -> bool:
    if evidence.plan:
        return len({evidence.plan.arms[arm].model for arm in evidence.arms}) > 1
    return len(set(evidence.runs.get("declared_model", ()))) > 1


def _hidden_costs(evidence: Evidence) -> Fault | None:
    for arm in evidence.arms:
        if evidence.plan and (found := evidence.plan.arms[arm].caveats):
            return Fault(
                "missing_costs",
                f"The cost of {arm} is not known: in the free check, its tool {', and '.join(found)}.",
                "Turn that part of the tool off, and measure again.",
            )
    return None


def _no_known_cost(evidence: Evidence) -> Fault | None:
    with_cost = set(evidence.shared["cond"][~evidence.unknown].unique())
    without_cost = [arm for arm in evidence.arms if arm not in with_cost]
    if not evidence.tasks or not without_cost:
        return None
    return Fault(
        "missing_costs",
        f"No run of {listing(without_cost)} has a known cost.",
        "Fill in `cost_usd` from the transcripts.",
    )


def _mixed_units(evidence: Evidence) -> Fault | None:
    if _declares_two_models(evidence):
        return None
    baseline, treatment = evidence.arms
    gap = _cost_gap(evidence)
    if gap > UNITS_GAP:
        dear, cheap, times = treatment, baseline, gap
    elif gap < 1 / UNITS_GAP:
        dear, cheap, times = baseline, treatment, 1 / gap
    else:
        return None
    return Fault(
        "mixed_units",
        f"A typical run of {dear} costs {times:,.0f} times as much as one of {cheap}, "
        "which looks like a difference of units, such as cents against dollars.",
        "Check the units: `cost_usd` must be dollars per run in both arms.",
    )


def _cost_gap(evidence: Evidence) -> float:
    """Return the median task's ratio of costs per run, treatment over baseline, or 1 if no task has one.

    Only successes count, since failing at once is cheap in any unit.
    """
    runs = evidence.shared
    cost = runs["cost_usd"].where(~evidence.unknown & (runs["ok"] == 1))
    baseline, treatment = (cost.where(runs["cond"] == arm).groupby(runs["task"]).mean() for arm in evidence.arms)
    gaps = (treatment / baseline).dropna()
    return float(gaps.median()) if len(gaps) else 1.0


_SAVINGS = ("saves", "success_unproven", "saves_on_these_tasks")  # from the strongest claim to the weakest


@dataclass(frozen=True)
class Judge:
    """Gives rulings on one body of evidence, whose faults and losses it finds once."""

    evidence: Evidence

    @cached_property
    def fault(self) -> Fault | None:
        """What makes the evidence unfit for any verdict, if anything does."""
        return first_fault(self.evidence)

    @cached_property
    def losses(self) -> Losses:
        """The runs that an arm has lost, or has extra."""
        return Losses(self.evidence)

    def ruling(self, decision: Decision, alpha: float) -> Ruling:
        """Return the rule's answer if the evidence is sound and the answer survives what is missing from it."""
        evidence = self.evidence
        if self.fault:
            return Ruling(self.fault.reason)
        if not evidence.tasks:
            return Ruling("too_few_runs")
        ruling, *at_extremes = _rulings(evidence, decision, alpha)
        if any((other.verdict, other.scope) != (ruling.verdict, ruling.scope) for other in at_extremes) or (
            ruling.reason == "saves_on_these_tasks" and any(other.reason not in _SAVINGS for other in at_extremes)
        ):
            return Ruling("missing_costs")
        if not self._survives_losses(ruling, decision, alpha) or (ruling.reason == "saves" and evidence.is_partial):
            return Ruling("lost_runs")
        return ruling

    def _survives_losses(self, ruling: Ruling, decision: Decision, alpha: float) -> bool:
        """Return whether all that the ruling claims still holds with the lost runs counted against it."""
        claims_nothing = ruling.reason in ("too_few_runs", "baseline_fails", "too_wide")
        if claims_nothing or not self.losses.exist:
            return True
        baseline, treatment = self.evidence.arms
        worst = self.losses.against(baseline if ruling.leaves_off else treatment)
        if not worst.tasks:
            return False
        at_worst = _rulings(worst, decision, alpha)
        if ruling.leaves_off:
            return all(other.leaves_off for other in at_worst)
        if ruling.reason == "saves_in_scope":
            scope = set(kinds_in_scope(ruling, self.evidence))
            return all(other.reason == "saves" or scope <= set(kinds_in_scope(other, worst)) for other in at_worst)
        return all(other.reason in _SAVINGS[: _SAVINGS.index(ruling.reason) + 1] for other in at_worst)


def kinds_in_scope(ruling: Ruling, evidence: Evidence) -> list[str]:
    """Return the names of the kinds in the ruling's scope."""
    return [evidence.kinds.names[number] for number in ruling.scope]


def _rulings(evidence: Evidence, decision: Decision, alpha: float) -> list[Ruling]:
    """Return the ruling with unknown costs at a typical value, and then at each extreme."""
    samples = [evidence.sample, *evidence.extremes]
    kinds = None if evidence.is_partial else evidence.kinds.of_task  # a kind would take in tasks that were never tried
    return [rule(sample, kinds, decision, alpha) for sample in samples]


# Find how far an experiment has come: which look decides for each treatment, and whether it has been reached.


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
