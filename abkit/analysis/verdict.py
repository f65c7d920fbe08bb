"""From a table of runs to a verdict on each treatment. `compare_all` tells the story, and its five steps follow it.

1. Choose the arms: a baseline, and the treatments to set against it.
2. Find the look that counts. A look is a number of pairs after which the plan allows a verdict, and the first one that
   steps 3 and 4 find decisive counts. Runs that have reached none get no verdict, and runs beyond it are left out.
3. Test the evidence for faults (`faults.py`).
4. Apply the rule (`stats/verdict_rule.py`), and see that its answer survives unknown costs and lost runs.
5. Put it in words (`advice.py`), with what weakens it (`cautions.py`).
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from abkit.analysis import advice, cautions
from abkit.analysis.comparison import Advice, Comparison, task_effects
from abkit.analysis.evidence import Evidence
from abkit.analysis.faults import first_fault
from abkit.display import listing
from abkit.errors import AbkitError
from abkit.experiment.config import Decision
from abkit.experiment.frozen_plan import Plan
from abkit.experiment.schema import nearest, validate
from abkit.experiment.table import tidy
from abkit.stats import estimate
from abkit.stats.estimate import alpha_per_treatment
from abkit.stats.sequential import Interim, Look, is_settled_on_these_tasks, schedule, stopping_look
from abkit.stats.verdict_rule import OPEN, Ruling, proven_drop, rule

# A loaded table has its plan in `attrs`, which pandas drops at a merge, a concat or `to_csv`. So a plain column also
# gives each arm's role, which is enough to know the baseline and to withhold the verdict of an unfinished experiment.
ROLE = "abkit_role"
BASELINE, TREATMENT = "baseline", "treatment"  # of a source that orders its arms, but has no plan
PLANNED_BASELINE, FINISHED, UNFINISHED = "planned baseline", "finished treatment", "unfinished treatment"

# The surest names come first: of the arms `control` and `off`, `off` may well be the change under test.
_BASELINE_NAMES = (
    {"baseline", "control"},
    {"base", "before", "ctrl", "default", "original", "plain", "reference", "stock", "untreated", "vanilla"},
    {"current", "disabled", "false", "no", "none", "off", "old", "without"},
    {"a"},
)
_TREATMENT_NAMES = {"after", "candidate", "enabled", "new", "on", "tool", "treated", "treatment", "true", "with", "yes"}
_SAVINGS = ("saves", "success_unproven", "saves_on_these_tasks")  # from the strongest claim to the weakest

Thresholds = dict[str, float | None]  # fields of Decision; None leaves one as it is


class Baseline(NamedTuple):
    """The arm to compare with, and whether it was only guessed from the arms' names."""

    arm: str
    is_guess: bool


class _Progress(NamedTuple):
    """The runs to report on, and the level to judge them at."""

    evidence: Evidence  # up to the look that decides, or all of it if that is still to come
    alpha: float  # of the look that decides, or else of the next one
    is_finished: bool


def compare_all(
    runs: pd.DataFrame, baseline: str | None, treatment: str | None, thresholds: Thresholds
) -> list[Comparison]:
    """Return a comparison for the named treatment, or else for each one, adjusted for their number."""
    runs = tidy(runs)
    # Every selection of rows would copy the attrs, and each column in turn unless they are first joined by a copy.
    origin, runs.attrs = runs.attrs, {}
    runs = runs.copy()
    name, plan = origin.get("source", "The runs"), _plan_in(origin)
    wanted = _wanted_decision(origin, plan, thresholds)

    declared = list(plan.arms if plan else origin.get("arms", ()))
    arms = list(dict.fromkeys([*declared, *runs["cond"].unique()]))
    if len(arms) < 2:
        raise AbkitError(f"{name}: cond names {listing(arms) or 'no arm'}. Add the runs of a second arm.")
    if plan and len(foreign := runs[~_is_planned(runs, plan)]):
        run = foreign.iloc[0]
        raise AbkitError(
            f"{name}: plan.json has no task {run['task']!r}, repetition {run['rep']}, arm {run['cond']!r}. "
            "Remove such rows, or restore the plan."
        )
    chosen, treatments = _choose_arms(arms, baseline, treatment, declared or _marked_baselines(runs))  # 1

    notes = list(origin.get("warnings", ()))
    if len(treatments) == 1 and len(arms) > 2 and not plan:
        notes.insert(0, cautions.one_of_several(len(arms) - 1))
    found = []
    for arm in treatments:
        sides = (chosen.arm, arm)
        reached = _progress(Evidence(runs[runs["cond"].isin(sides)], sides, plan), len(treatments))  # 2
        if reached.is_finished:
            comparison = _judged(reached, wanted)  # 3 to 5
        else:
            comparison = _held_back(reached, wanted, is_subset=len(runs) < origin.get("rows", 0))
        found.append(_with_caveats(comparison, chosen, notes))
    return found


def compare(
    runs: pd.DataFrame, baseline: str | None = None, treatment: str | None = None, **thresholds: float | None
) -> Comparison:
    """Return the comparison of one treatment with the baseline. If there are several, one must be named."""
    found = compare_all(runs, baseline, treatment, thresholds)
    if len(found) > 1:
        names = ", ".join(comparison.treatment for comparison in found)
        raise AbkitError(f"There are {len(found)} treatments. Name one: {names}.")
    return found[0]


def compare_on_tasks(runs: pd.DataFrame, tasks: list[str], whole: Comparison, thresholds: Thresholds) -> Comparison:
    """Return a comparison's figures for some tasks only. They give no verdict, since any tool looks good on some."""
    known = list(runs["task"].unique())
    if unknown := [task for task in tasks if task not in known]:
        raise AbkitError(f"There is no task named {unknown[0]!r}. {nearest(unknown[0], known)}")
    if not tasks:
        raise AbkitError("tasks is empty. Name at least one task, or leave it out to compare them all.")
    plan = whole.evidence.plan
    chosen = runs[runs["task"].isin(tasks)].copy()
    chosen.attrs = {name: runs.attrs[name] for name in ("source", "warnings")}
    chosen.attrs["arms"] = list(plan.arms if plan else runs.attrs.get("arms", ()))
    found = compare(
        chosen, whole.baseline, whole.treatment, **_wanted_decision(runs.attrs, plan, thresholds).model_dump()
    )
    return replace(
        found,
        verdict="unknown",
        reason="chosen_tasks",
        scope=[],
        advice=Advice(found.advice.why, detail=cautions.CHOSEN_TASKS.fix),
        # It is the choice of tasks that makes it exploratory, and that is said in place of the missing plan.
        caveats=[cautions.CHOSEN_TASKS.statement],
        warnings=[warning for warning in found.warnings if warning != cautions.PLAN_IS_MISSING.fix],
    )


def _plan_in(origin: Mapping[Any, Any]) -> Plan | None:
    return Plan.model_validate_json(origin["plan"]) if "plan" in origin else None


def _wanted_decision(origin: Mapping[Any, Any], plan: Plan | None, thresholds: Thresholds) -> Decision:
    """Return the thresholds that the user asks for now: the plan's, then experiment.toml's, then those given."""
    planned = plan.decision.model_dump() if plan else {}
    given = {name: value for name, value in thresholds.items() if value is not None}
    return validate(Decision, planned | origin.get("decision", {}) | given, "the thresholds", "")


# 1. Choose the arms.


def _choose_arms(
    arms: list[str], baseline: str | None, treatment: str | None, declared: list[str]
) -> tuple[Baseline, list[str]]:
    """Return the baseline and the treatments. An arm may have been named by a number."""
    baseline, treatment = (None if name is None else str(name) for name in (baseline, treatment))
    for name in (baseline, treatment):
        if name is not None and name not in arms:
            raise AbkitError(f"There is no arm named {name!r}. {nearest(name, arms)}")
    if baseline is not None and baseline == treatment:
        raise AbkitError(f"{baseline!r} is both the baseline and the treatment. Name two different arms.")
    chosen = choose_baseline([arm for arm in arms if arm != treatment], declared if baseline is None else [baseline])
    return chosen, [arm for arm in arms if arm != chosen.arm and treatment in (None, arm)]


def choose_baseline(arms: Sequence[str], declared: Sequence[str] = ()) -> Baseline:
    """Return the baseline among one or more arms, and whether it is a guess.

    The first `declared` name that is an arm decides. Failing that, the arms' own names do.
    """
    for name in declared:
        if name in arms:
            return Baseline(name, is_guess=False)
    for names in _BASELINE_NAMES:
        known = [arm for arm in arms if arm.lower() in names]
        if known:
            return Baseline(known[0], is_guess=len(known) > 1)
    possible = [arm for arm in arms if arm.lower() not in _TREATMENT_NAMES] or list(arms)
    return Baseline(min(possible, key=_rank), is_guess=len(possible) > 1)


def _rank(arm: str) -> int:
    """Return a lower number for a likelier baseline. One word is only a hint: `no-comments` could be a tool."""
    words = set(re.split(r"[\W_]+", arm.lower()))
    for rank, names in enumerate(_BASELINE_NAMES):
        if words & names:
            return rank
    if words & _TREATMENT_NAMES:
        return len(_BASELINE_NAMES) + 1
    return len(_BASELINE_NAMES)


def _marked_baselines(runs: pd.DataFrame) -> list[str]:
    """Return the arm that was loaded as the baseline, or nothing if no arm or several were."""
    arms = list(runs.loc[_has_role(runs, [BASELINE, PLANNED_BASELINE]), "cond"].unique())
    return arms if len(arms) == 1 else []


def _has_role(runs: pd.DataFrame, roles: Sequence[str]) -> pd.Series:
    is_role = [str(name).startswith(ROLE) for name in runs.columns]  # a merge gives the column a suffix
    if not any(is_role):
        return pd.Series(False, index=runs.index)
    return runs.loc[:, is_role].isin(roles).any(axis=1)


# 2. Find the look that counts.


def _progress(evidence: Evidence, treatments: int = 1) -> _Progress:
    """Return how far two arms have come through their plan's looks. Without a plan, all their runs are one look."""
    plan = evidence.plan
    if plan is None:
        return _Progress(
            evidence, alpha_per_treatment(treatments), not _has_role(evidence.recorded, [UNFINISHED]).any()
        )
    places = _places(evidence.recorded, plan)

    def up_to(look: Look) -> Evidence:
        return replace(evidence, recorded=evidence.recorded[places < look.pairs])

    def interim_at(look: Look) -> Interim | None:
        if not _is_reached(look, places) or not (seen := up_to(look)).tasks:
            return None
        ruling = ruling_on(seen, plan.decision, look.alpha)
        may_be_last = plan.stops_on_these_tasks and ruling.reason in (*OPEN, "saves_in_scope")
        is_last = may_be_last and is_settled_on_these_tasks(seen.sample, plan.decision, look.alpha)
        return Interim(seen.sample, ruling, is_last)

    decided = plan.decided.get(evidence.arms[1])
    looks = [Look(*decided)] if decided else schedule(plan)
    stop = stopping_look(looks, plan.looks[-1], plan.decision, interim_at)
    if _is_reached(stop, places):
        return _Progress(up_to(stop), stop.alpha, is_finished=True)
    next_look = next(look for look in looks if not _is_reached(look, places))
    return _Progress(evidence, next_look.alpha, is_finished=False)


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
        if not _is_reached(last_look, _places(evidence.recorded, plan)) and not _progress(evidence).is_finished
    ]


def final_rulings(runs: pd.DataFrame, plan: Plan) -> dict[str, tuple[Look, Ruling]]:
    """Return the look that decided and its ruling, for each treatment that has reached one."""
    found = {}
    for evidence in [] if runs.empty else _by_treatment(runs, plan):
        reached = _progress(evidence)
        if reached.is_finished:
            look = Look(reached.evidence.recorded_pairs, reached.alpha)
            found[evidence.arms[1]] = look, ruling_on(reached.evidence, plan.decision, reached.alpha)
    return found


def _by_treatment(runs: pd.DataFrame, plan: Plan) -> list[Evidence]:
    """Return each treatment's planned runs, with the baseline's."""
    baseline, *treatments = plan.arms
    runs = tidy(runs)
    planned = runs[_is_planned(runs, plan)]
    return [Evidence(planned[planned["cond"].isin([baseline, arm])], (baseline, arm), plan) for arm in treatments]


def _is_planned(runs: pd.DataFrame, plan: Plan) -> pd.Series:
    """Return whether the plan has each run's arm, task and repetition."""
    return runs["cond"].isin(list(plan.arms)) & (_places(runs, plan) < plan.target)


def _places(runs: pd.DataFrame, plan: Plan) -> pd.Series:
    """Return the place of each run's pair in the plan's order, from 0. It is infinite for one that is not in it."""
    places = {pair: place for place, pair in enumerate(plan.order)}
    pairs = zip(runs["task"].tolist(), runs["rep"].tolist(), strict=True)
    return pd.Series([places.get(pair, math.inf) for pair in pairs], runs.index, float)


def _is_reached(look: Look, places: pd.Series) -> bool:
    return int((places < look.pairs).sum()) >= 2 * look.pairs


# 3 and 4. Test the evidence, and apply the rule.


def ruling_on(evidence: Evidence, decision: Decision, alpha: float) -> Ruling:
    """Return the rule's answer if the evidence is sound and the answer survives what is missing from it."""
    if fault := first_fault(evidence):
        return Ruling(fault.reason)
    if not evidence.tasks:
        return Ruling("too_few_runs")
    ruling, *at_extremes = _rulings(evidence, decision, alpha)
    for other in at_extremes:
        loses_saving = ruling.reason == "saves_on_these_tasks" and other.reason not in _SAVINGS
        if loses_saving or (other.verdict, other.scope) != (ruling.verdict, ruling.scope):
            return Ruling("missing_costs")
    if not _survives_losses(ruling, evidence, decision, alpha) or (ruling.reason == "saves" and evidence.is_partial):
        return Ruling("lost_runs")
    return ruling


def _rulings(evidence: Evidence, decision: Decision, alpha: float) -> list[Ruling]:
    """Return the ruling with unknown costs at a typical value, and then at each extreme."""
    samples = [evidence.sample, *evidence.extremes]
    kinds = None if evidence.is_partial else evidence.kinds.of_task  # a kind would take in tasks that were never tried
    return [rule(sample, kinds, decision, alpha) for sample in samples]


def _survives_losses(ruling: Ruling, evidence: Evidence, decision: Decision, alpha: float) -> bool:
    """Return whether all that the ruling claims still holds with the lost runs counted against it."""
    claims_nothing = ruling.reason in ("too_few_runs", "baseline_fails", "too_wide")
    if claims_nothing or not evidence.losses.exist:
        return True
    baseline, treatment = evidence.arms
    worst = evidence.losses.against(baseline if ruling.leaves_off else treatment)
    if not worst.tasks:
        return False
    at_worst = _rulings(worst, decision, alpha)
    if ruling.leaves_off:
        return all(other.leaves_off for other in at_worst)
    if ruling.reason == "saves_in_scope":
        scope = set(_scope(ruling, evidence))
        return all(other.reason == "saves" or scope <= set(_scope(other, worst)) for other in at_worst)
    return all(other.reason in _SAVINGS[: _SAVINGS.index(ruling.reason) + 1] for other in at_worst)


def _scope(ruling: Ruling, evidence: Evidence) -> list[str]:
    """Return the names of the kinds in the ruling's scope."""
    return [evidence.kinds.names[number] for number in ruling.scope]


# 5. Put it in words.


def _judged(reached: _Progress, wanted: Decision) -> Comparison:
    """Return the comparison of runs that have reached the look that decides. A plan's own thresholds are in force."""
    evidence, alpha = reached.evidence, reached.alpha
    decision = evidence.plan.decision if evidence.plan else wanted
    ruling = ruling_on(evidence, decision, alpha)
    found = Comparison(ruling.verdict, ruling.reason, _scope(ruling, evidence), 1 - alpha, evidence, decision)
    if evidence.tasks and evidence.is_graded:
        sample = evidence.sample
        found = replace(
            found,
            cost_ratio=sample.these_tasks.interval(alpha),
            cost_ratio_new_tasks=sample.new_tasks.interval(alpha),
            success_delta=proven_drop(sample, alpha) or estimate.success_delta(sample, alpha),
            tasks=task_effects(evidence.tasks, sample, alpha),
        )

    fault = first_fault(evidence) if ruling.verdict == "unknown" else None
    words = Advice(fault.cause, detail=fault.fix) if fault else advice.explain(found)
    warnings = [*cautions.scripted(evidence), *cautions.about_plan(found, alpha)]
    if wanted != decision:
        warnings.append(cautions.other_thresholds(decision, wanted, ruling_on(evidence, wanted, alpha)))
    warnings += [*cautions.about_result(found), *cautions.about_runs(evidence, evidence.losses)]
    return replace(found, advice=words, warnings=warnings)


def _held_back(reached: _Progress, wanted: Decision, is_subset: bool) -> Comparison:
    """Return the comparison of runs that have not reached a look that decides. It shows no effect."""
    evidence = reached.evidence
    decision = evidence.plan.decision if evidence.plan else wanted
    is_part_of_finished = is_subset and not _has_role(evidence.recorded, [UNFINISHED]).any()
    words = advice.ONLY_A_SUBSET if is_part_of_finished else advice.unfinished(evidence)
    warnings = [*cautions.scripted(evidence), *cautions.about_runs(evidence)]
    return Comparison(
        "unknown", "unfinished", [], 1 - reached.alpha, evidence, decision, advice=words, warnings=warnings
    )


def _with_caveats(comparison: Comparison, baseline: Baseline, notes: list[str]) -> Comparison:
    """Return the comparison with a guessed baseline or a missing plan said first, and its fix among the warnings."""
    runs = comparison.evidence.recorded
    caveats = [cautions.guessed_baseline(baseline.arm)] if baseline.is_guess else []
    if comparison.evidence.plan is None and comparison.reason != "unfinished":
        was_collected = runs["position"].notna() & runs["first_read"].notna()  # only `abkit collect` writes these
        if (was_collected | _has_role(runs, [PLANNED_BASELINE, FINISHED, UNFINISHED])).any():
            caveats.append(cautions.PLAN_IS_MISSING)
    warnings = [*comparison.warnings, *notes, *(caveat.fix for caveat in caveats)]
    return replace(comparison, warnings=warnings, caveats=[caveat.statement for caveat in caveats])
