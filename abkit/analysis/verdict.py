"""Compare each treatment with the baseline: choose the look that counts, apply the rule, and gather the result."""

from dataclasses import replace

import pandas as pd

from abkit.analysis.baseline import Baseline, choose_baseline
from abkit.analysis.comparison import Comparison, arm_summaries, task_effects
from abkit.analysis.evidence import Evidence
from abkit.analysis.judge import Judge, kinds_in_scope
from abkit.analysis.loading import origin
from abkit.analysis.progress import Progress, is_planned, progress
from abkit.analysis.wording import advice, cautions
from abkit.display import listing
from abkit.errors import AbkitError
from abkit.formats.experiment import Decision
from abkit.formats.frozen_plan import Plan
from abkit.formats.schema import nearest, validate
from abkit.formats.table.frame import tidy
from abkit.stats import estimate
from abkit.stats.level import alpha_per_treatment
from abkit.stats.verdict_rule import Ruling, proven_drop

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
    source = origin.read_origin(runs)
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
    source = origin.read_origin(runs)
    # Every selection of rows would copy the attrs, and each column in turn unless they are first joined by a copy.
    runs.attrs = {}
    runs = runs.copy()

    wanted = _wanted_decision(source, thresholds)
    arms = list(dict.fromkeys([*source.arms, *runs["cond"].unique()]))
    if len(arms) < 2:
        raise AbkitError(f"{source.name}: cond names {listing(arms) or 'no arm'}. Add the runs of a second arm.")
    if source.plan:
        _require_planned(runs, source.plan, source.name)
    chosen, treatments = _sides(arms, baseline, treatment, source.arms or origin.marked_baselines(runs))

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


def _wanted_decision(source: origin.Origin, thresholds: Thresholds) -> Decision:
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
    is_finished = not origin.is_unfinished(evidence.recorded)
    return Progress(evidence, alpha_per_treatment(treatments), is_finished)


def _held_back(reached: Progress, wanted: Decision, is_subset: bool) -> Comparison:
    """Return the comparison of runs that have not reached a look that decides. It shows no effect."""
    evidence = reached.evidence
    if is_subset and not origin.is_unfinished(evidence.recorded):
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
    if is_judged_without_plan and origin.had_plan(evidence.recorded):
        caveats.append(cautions.PLAN_IS_MISSING)
    statements = [caveat.statement for caveat in caveats]
    return replace(
        comparison,
        why=" ".join([*statements, comparison.why]),
        warnings=[*comparison.warnings, *(caveat.fix for caveat in caveats)],
        caveats=statements,
    )
