"""Compare each treatment with the baseline: choose the look that counts, apply the rule, and gather the result."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pandas as pd

from abkit.analysis import advice, cautions
from abkit.analysis.comparison import Comparison, arm_summaries, task_effects
from abkit.analysis.evidence import Evidence
from abkit.analysis.judge import Judge, Progress, is_planned, kinds_in_scope, progress, undecided_treatments
from abkit.display import listing
from abkit.errors import AbkitError
from abkit.experiment.config import Decision
from abkit.experiment.frozen_plan import Plan
from abkit.experiment.schema import nearest, validate
from abkit.experiment.table import tidy
from abkit.stats import estimate
from abkit.stats.estimate import alpha_per_treatment
from abkit.stats.verdict_rule import Ruling, proven_drop

# Record on a table of runs where it came from, so that its experiment's plan can decide.
#
# The plan itself goes in `attrs`, which pandas drops at a merge, a concat or `to_csv`. So a plain column also gives
# each
# arm's role, which is enough to know the baseline and to withhold the verdict of an unfinished experiment.


ROLE = "abkit_role"
BASELINE, TREATMENT = "baseline", "treatment"  # of a source that orders its arms, but has no plan
PLANNED_BASELINE, FINISHED, UNFINISHED = "planned baseline", "finished treatment", "unfinished treatment"


@dataclass(frozen=True)
class Origin:
    """What a table's `attrs` say of where it came from."""

    name: str
    plan: Plan | None
    arms: list[str]  # in their declared order, the baseline first; empty if there is none
    thresholds: dict[str, float]  # those in experiment.toml
    rows: int  # when it was loaded
    warnings: list[str]


def with_origin(
    runs: pd.DataFrame, source: str, plan: Plan | None, config: dict[str, Any], warnings: list[str]
) -> pd.DataFrame:
    """Return the runs with their source, plan, thresholds and warnings in `attrs`, and their arm's role in a column."""
    if plan:
        runs[ROLE] = runs["cond"].map(_planned_roles(runs, plan))
    elif config.get("arms") and ROLE not in runs:
        baseline, *treatments = config["arms"]
        runs[ROLE] = runs["cond"].map({baseline: BASELINE} | dict.fromkeys(treatments, TREATMENT))
    runs.attrs = config | {"source": source, "rows": len(runs), "warnings": warnings}
    if plan:
        runs.attrs["plan"] = plan.model_dump_json()
    return runs


def read_origin(runs: pd.DataFrame) -> Origin:
    """Return what `with_origin` recorded, with empty values for a table that was not loaded by abkit."""
    attrs = runs.attrs
    plan = Plan.model_validate_json(attrs["plan"]) if "plan" in attrs else None
    return Origin(
        name=attrs.get("source", "The runs"),
        plan=plan,
        arms=list(plan.arms if plan else attrs.get("arms", ())),
        thresholds=attrs.get("decision", {}),
        rows=attrs.get("rows", 0),
        warnings=list(attrs.get("warnings", ())),
    )


def marked_baselines(runs: pd.DataFrame) -> list[str]:
    """Return the arm that was loaded as the baseline, or nothing if no arm or several were."""
    arms = list(runs.loc[_has_role(runs, [BASELINE, PLANNED_BASELINE]), "cond"].unique())
    return arms if len(arms) == 1 else []


def is_unfinished(runs: pd.DataFrame) -> bool:
    """Return whether any of the runs was loaded before its experiment had reached the look that decides."""
    return bool(_has_role(runs, [UNFINISHED]).any())


def had_plan(runs: pd.DataFrame) -> bool:
    """Return whether any of the runs was loaded with a plan, or has the columns that `abkit collect` writes."""
    was_collected = runs["position"].notna() & runs["first_read"].notna()
    return bool((was_collected | _has_role(runs, [PLANNED_BASELINE, FINISHED, UNFINISHED])).any())


def _has_role(runs: pd.DataFrame, roles: Sequence[str]) -> pd.Series:
    is_role = [str(name).startswith(ROLE) for name in runs.columns]  # a merge gives the column a suffix
    if not any(is_role):
        return pd.Series(False, index=runs.index)
    return runs.loc[:, is_role].isin(roles).any(axis=1)


def _planned_roles(runs: pd.DataFrame, plan: Plan) -> dict[str, str]:
    arms = list(plan.arms)
    undecided = undecided_treatments(runs, plan)
    roles = dict.fromkeys(arms[:1], PLANNED_BASELINE)
    for treatment in arms[1:]:
        roles[treatment] = UNFINISHED if treatment in undecided else FINISHED
    return roles


# Choose which arm is the baseline when the user has not named it.


# The surest names come first: of the arms `control` and `off`, `off` may well be the change under test.
_BASELINE_NAMES = (
    {"baseline", "control"},
    {"base", "before", "ctrl", "default", "original", "plain", "reference", "stock", "untreated", "vanilla"},
    {"current", "disabled", "false", "no", "none", "off", "old", "without"},
    {"a"},
)
_TREATMENT_NAMES = {"after", "candidate", "enabled", "new", "on", "tool", "treated", "treatment", "true", "with", "yes"}


class Baseline(NamedTuple):
    """The arm to compare with, and whether it was only guessed from the arms' names."""

    arm: str
    is_guess: bool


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


Thresholds = dict[str, float | None]  # fields of Decision; None leaves one as it is


def compare(
    runs: pd.DataFrame, baseline: str | None = None, treatment: str | None = None, **thresholds: float | None
) -> Comparison:
    """Return the comparison of one treatment with the baseline. If there are several, one must be named."""
    found = compare_all(runs, baseline, treatment, thresholds)
    if len(found) > 1:
        names = ", ".join(comparison.treatment for comparison in found)
        raise AbkitError(f"There are {len(found)} treatments. Name one: {names}.")
    return found[0]


def compare_on_tasks(
    runs: pd.DataFrame, tasks: list[str], baseline: str | None, treatment: str | None, thresholds: Thresholds
) -> Comparison:
    """Return the figures for some tasks only. They give no verdict, since any tool looks good on some tasks."""
    known = list(runs["task"].unique())
    if unknown := [task for task in tasks if task not in known]:
        raise AbkitError(f"There is no task named {unknown[0]!r}. {nearest(unknown[0], known)}")
    if not tasks:
        raise AbkitError("tasks is empty. Name at least one task, or leave it out to compare them all.")
    source = read_origin(runs)
    chosen = runs[runs["task"].isin(tasks)].copy()
    chosen.attrs = {"source": source.name, "arms": source.arms, "warnings": source.warnings}
    given = {name: value for name, value in thresholds.items() if value is not None}
    found = compare(chosen, baseline, treatment, **(_wanted_decision(source, {}).model_dump() | given))
    # It is the choice of tasks that makes it exploratory, and that is said in place of the missing plan.
    statement, fix = cautions.PLAN_IS_MISSING
    return replace(
        found,
        verdict="unknown",
        reason="chosen_tasks",
        scope=[],
        next_step=cautions.CHOSEN_TASKS.fix,
        why=f"{cautions.CHOSEN_TASKS.statement} {found.why.replace(f'{statement} ', '')}",
        warnings=[warning for warning in found.warnings if warning != fix],
        caveats=[cautions.CHOSEN_TASKS.statement, *(caveat for caveat in found.caveats if caveat != statement)],
    )


def compare_all(
    runs: pd.DataFrame, baseline: str | None, treatment: str | None, thresholds: Thresholds
) -> list[Comparison]:
    """Return a comparison for the named treatment, or else for each one, adjusted for their number."""
    runs = tidy(runs)
    source = read_origin(runs)
    # Every selection of rows would copy the attrs, and each column in turn unless they are first joined by a copy.
    runs.attrs = {}
    runs = runs.copy()

    wanted = _wanted_decision(source, thresholds)
    arms = list(dict.fromkeys([*source.arms, *runs["cond"].unique()]))
    if len(arms) < 2:
        raise AbkitError(f"{source.name}: cond names {listing(arms) or 'no arm'}. Add the runs of a second arm.")
    if source.plan:
        _require_planned(runs, source.plan, source.name)
    chosen, treatments = _sides(arms, baseline, treatment, source.arms or marked_baselines(runs))

    notes = list(source.warnings)
    is_one_of_several = len(treatments) == 1 and len(arms) > 2
    if is_one_of_several and not source.plan:
        notes.insert(0, cautions.one_of_several(len(arms) - 1))
    is_subset = len(runs) < source.rows

    found = []
    for arm in treatments:
        sides = (chosen.arm, arm)
        evidence = Evidence(runs[runs["cond"].isin(sides)], sides, source.plan)
        reached = _progress(evidence, len(treatments))
        comparison = _judged(reached, wanted) if reached.is_finished else _held_back(reached, wanted, is_subset)
        comparison = replace(comparison, warnings=[*comparison.warnings, *notes])
        found.append(_with_caveats(comparison, chosen))
    return found


def _wanted_decision(source: Origin, thresholds: Thresholds) -> Decision:
    """Return the thresholds that the user asks for now: the plan's, then experiment.toml's, then those given."""
    planned = source.plan.decision.model_dump() if source.plan else {}
    given = {name: value for name, value in thresholds.items() if value is not None}
    return validate(Decision, planned | source.thresholds | given, "the thresholds", "")


def _require_planned(runs: pd.DataFrame, plan: Plan, source_name: str) -> None:
    foreign = runs[~is_planned(runs, plan)]
    if len(foreign):
        run = foreign.iloc[0]
        raise AbkitError(
            f"{source_name}: plan.json has no task {run['task']!r}, repetition {run['rep']}, arm {run['cond']!r}. "
            "Remove such rows, or restore the plan."
        )


def _sides(
    arms: list[str], baseline: str | None, treatment: str | None, declared: list[str]
) -> tuple[Baseline, list[str]]:
    """Return the baseline and the treatments."""
    baseline, treatment = _existing_arm(baseline, arms), _existing_arm(treatment, arms)
    if baseline is None:
        chosen = choose_baseline([arm for arm in arms if arm != treatment], declared)
    elif baseline == treatment:
        raise AbkitError(f"{baseline!r} is both the baseline and the treatment. Name two different arms.")
    else:
        chosen = Baseline(baseline, is_guess=False)
    if treatment is not None:
        return chosen, [treatment]
    return chosen, [arm for arm in arms if arm != chosen.arm]


def _existing_arm(given: object, arms: list[str]) -> str | None:
    """Return the name of the arm that was given, perhaps as a number, or None if none was."""
    if given is None:
        return None
    name = str(given)
    if name not in arms:
        raise AbkitError(f"There is no arm named {name!r}. {nearest(name, arms)}")
    return name


def _progress(evidence: Evidence, treatments: int) -> Progress:
    if evidence.plan:
        return progress(evidence, evidence.plan)
    is_finished = not is_unfinished(evidence.recorded)
    return Progress(evidence, alpha_per_treatment(treatments), is_finished)


def _held_back(reached: Progress, wanted: Decision, is_subset: bool) -> Comparison:
    """Return the comparison of runs that have not reached a look that decides. It shows no effect."""
    evidence = reached.evidence
    if is_subset and not is_unfinished(evidence.recorded):
        why, next_step = advice.ONLY_A_SUBSET
    else:
        why, next_step = advice.unfinished(evidence)
    warnings = [*cautions.scripted(evidence), *cautions.about_runs(evidence)]
    comparison = _outline(Ruling("unfinished"), reached, _decision_in_force(evidence, wanted))
    return replace(comparison, why=why, next_step=next_step, warnings=warnings)


def _judged(reached: Progress, wanted: Decision) -> Comparison:
    """Return the comparison of runs that have reached the look that decides."""
    evidence, alpha = reached.evidence, reached.alpha
    judge = Judge(evidence)
    decision = _decision_in_force(evidence, wanted)
    ruling = judge.ruling(decision, alpha)
    comparison = _outline(ruling, reached, decision)
    if evidence.tasks and evidence.is_graded:
        comparison = _with_effects(comparison, alpha)

    why, next_step = advice.explain(comparison, judge)
    warnings = [*cautions.scripted(evidence), *cautions.about_plan(comparison, alpha)]
    if wanted != decision:
        warnings.append(cautions.other_thresholds(decision, wanted, judge.ruling(wanted, alpha)))
    warnings += cautions.about_result(comparison)
    warnings += cautions.about_runs(evidence, judge.losses)
    return replace(comparison, why=why, next_step=next_step, warnings=warnings)


def _decision_in_force(evidence: Evidence, wanted: Decision) -> Decision:
    return evidence.plan.decision if evidence.plan else wanted


def _outline(ruling: Ruling, reached: Progress, decision: Decision) -> Comparison:
    """Return a comparison with the verdict and each arm's totals, but no effects and no wording yet."""
    evidence = reached.evidence
    return Comparison(
        verdict=ruling.verdict,
        reason=ruling.reason,
        scope=kinds_in_scope(ruling, evidence),
        baseline=evidence.arms[0],
        treatment=evidence.arms[1],
        confidence=1 - reached.alpha,
        arms=arm_summaries(evidence),
        evidence=evidence,
        decision=decision,
    )


def _with_effects(comparison: Comparison, alpha: float) -> Comparison:
    sample = comparison.evidence.sample
    return replace(
        comparison,
        cost_ratio=sample.these_tasks.interval(alpha),
        cost_ratio_new_tasks=sample.new_tasks.interval(alpha),
        success_delta=proven_drop(sample, alpha) or estimate.success_delta(sample, alpha),
        tasks=task_effects(comparison.evidence.tasks, sample, alpha),
    )


def _with_caveats(comparison: Comparison, baseline: Baseline) -> Comparison:
    """Return the comparison with a guessed baseline or a missing plan said first, and its fix among the warnings."""
    evidence = comparison.evidence
    caveats = []
    if baseline.is_guess:
        caveats.append(cautions.guessed_baseline(baseline.arm))
    is_judged_without_plan = evidence.plan is None and comparison.reason != "unfinished"
    if is_judged_without_plan and had_plan(evidence.recorded):
        caveats.append(cautions.PLAN_IS_MISSING)
    statements = [caveat.statement for caveat in caveats]
    return replace(
        comparison,
        why=" ".join([*statements, comparison.why]),
        warnings=[*comparison.warnings, *(caveat.fix for caveat in caveats)],
        caveats=statements,
    )
