"""Compare two arms: choose the look that counts, apply the rule, and gather the figures."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from abkit.analysis import describe
from abkit.analysis.baseline import Baseline, choose_baseline
from abkit.analysis.comparison import ArmSummary, Comparison, TaskEffect
from abkit.analysis.evidence import Evidence
from abkit.analysis.judge import deciding_look, judge, tasks_in_scope
from abkit.analysis.loading import origin
from abkit.analysis.lost_runs import Losses
from abkit.analysis.wording import advice
from abkit.display import count, listing, percent
from abkit.errors import AbkitError
from abkit.formats.experiment import Decision
from abkit.formats.frozen_plan import Plan
from abkit.formats.schema import nearest, validate
from abkit.formats.table.frame import tidy
from abkit.stats import estimate
from abkit.stats.verdict_rule import ALPHA, Ruling

SCRIPTED = "The model was scripted: these figures say nothing of any real tool."
_SUBSET = "These are only some of the experiment's runs, and its plan gives a verdict on all of them or none."
_DROP_PLAN = "For an exploratory verdict on these alone, drop the plan first with `runs.attrs.clear()`."
_UNFINISHED = "These runs were loaded from an experiment that was unfinished, and early figures mislead."
_LOAD_AGAIN = "Run `abkit collect` to finish it, then load it again. A verdict comes only at a planned look."
_EXPLORATORY = "Exploratory: these runs come from a planned experiment, but are judged without its plan."
_FIND_PLAN = (
    "Without its plan, the experiment's looks and thresholds were not applied, and runs may be missing unseen. "
    "For its own verdict, give the folder that holds plan.json, or the table just as `abkit.load` returns it."
)


def compare(
    runs: pd.DataFrame,
    baseline: str | None = None,
    treatment: str | None = None,
    *,
    max_cost_rise: float | None = None,
    min_saving: float | None = None,
    success_margin: float | None = None,
) -> Comparison:
    """Say whether `treatment` lowers the cost per successful task against `baseline`.

    `runs` needs the columns task, cond, cost_usd and ok. Runs from `abkit.load` carry their experiment's plan,
    whose looks and thresholds then decide.
    """
    thresholds = {"max_cost_rise": max_cost_rise, "min_saving": min_saving, "success_margin": success_margin}
    found = compare_all(runs, baseline, treatment, thresholds)
    if len(found) > 1:
        raise AbkitError(f"There are {len(found)} treatments. Name one: {', '.join(c.treatment for c in found)}.")
    return found[0]


def compare_all(
    runs: pd.DataFrame, baseline: str | None, treatment: str | None, thresholds: dict[str, float | None]
) -> list[Comparison]:
    """One comparison for each treatment, adjusted for their number."""
    runs = tidy(runs)
    context, runs.attrs = runs.attrs, {}
    plan = Plan.model_validate_json(context["plan"]) if "plan" in context else None
    asked = context.get("decision", {}) | {name: value for name, value in thresholds.items() if value is not None}
    wanted = validate(Decision, (plan.decision.model_dump() if plan else {}) | asked, "the thresholds", "")
    declared = list(plan.arms if plan else context.get("arms", ()))
    arms, source = list(dict.fromkeys([*declared, *runs["cond"].unique()])), context.get("source", "The runs")
    if len(arms) < 2:
        raise AbkitError(f"{source}: cond names {listing(arms) or 'no arm'}. Add the runs of a second arm.")
    if plan:
        foreign = runs[
            ~(runs["cond"].isin(declared) & runs["task"].isin(list(plan.tasks)) & runs["rep"].between(1, plan.target))
        ]
        for run in foreign.head(1).itertuples():
            raise AbkitError(
                f"{source}: plan.json has no task {run.task!r}, repetition {run.rep}, arm {run.cond!r}. "
                "Remove such rows, or restore the plan."
            )
    chosen, treatments = _sides(arms, baseline, treatment, declared or origin.marked_baselines(runs))
    notes = []
    if len(treatments) == 1 and len(arms) > 2 and not plan:
        notes.append(
            f"This is one of {len(arms) - 1} tools tried. If it was picked for its result, "
            "go by the report on all of them."
        )
    notes += context.get("warnings", ())
    is_subset = len(runs) < context.get("rows", 0)
    found = []
    for arm in treatments:
        own = runs[runs["cond"].isin((chosen.arm, arm))]
        c = _compare(Evidence(own, (chosen.arm, arm), plan), wanted, ALPHA / len(treatments), notes)
        if c.reason == "unfinished" and is_subset and not origin.is_unfinished(own):
            c = replace(c, why=_SUBSET, next_step=_DROP_PLAN)
        found.append(_with_caveats(c, chosen))
    return found


def _with_caveats(c: Comparison, baseline: Baseline) -> Comparison:
    """Return the comparison with a guessed baseline or a missing plan said first, and its fix among the warnings."""
    caveats, fixes = [], []
    if baseline.is_guess:
        caveats.append(f"The baseline is taken to be {baseline.arm}, which is a guess.")
        fixes.append(f"{baseline.arm} was taken as the baseline. If it is not, name the baseline.")
    if not c._evidence.plan and c.reason != "unfinished" and origin.had_plan(c._evidence.recorded):
        caveats.append(_EXPLORATORY)
        fixes.append(_FIND_PLAN)
    return replace(c, why=" ".join([*caveats, c.why]), warnings=[*c.warnings, *fixes], _caveats=caveats)


def _sides(
    arms: list[str], baseline: str | None, treatment: str | None, declared: list[str]
) -> tuple[Baseline, list[str]]:
    """Return the baseline and the treatments."""
    baseline, treatment = (None if name is None else str(name) for name in (baseline, treatment))
    for name in (baseline, treatment):
        if name is not None and name not in arms:
            raise AbkitError(f"There is no arm named {name!r}. {nearest(name, arms)}")
    if baseline is None:
        chosen = choose_baseline([arm for arm in arms if arm != treatment], declared)
    elif baseline == treatment:
        raise AbkitError(f"{baseline!r} is both the baseline and the treatment. Name two different arms.")
    else:
        chosen = Baseline(baseline, is_guess=False)
    return chosen, [arm for arm in arms if arm != chosen.arm and treatment in (None, arm)]


def _compare(evidence: Evidence, wanted: Decision, alpha: float, notes: list[str]) -> Comparison:
    arms, plan = evidence.arms, evidence.plan
    if plan:
        decision = plan.decision
        evidence, alpha, finished = deciding_look(evidence, plan)
    else:
        decision, finished = wanted, not origin.is_unfinished(evidence.recorded)
    ruling = judge(evidence, decision, alpha) if finished else Ruling("unfinished")
    scope, harmed = ([evidence.groups[0][group] for group in groups] for groups in (ruling.scope, ruling.harmed))
    if scope and evidence.is_partial:
        scope = tasks_in_scope(ruling, evidence)  # a kind would take in tasks that the treatment never ran
    summaries = {arm: _summary(evidence, side) for side, arm in enumerate(arms)}
    c = Comparison(ruling.verdict, ruling.reason, scope, *arms, 1 - alpha, summaries, evidence, decision)
    warnings = [SCRIPTED] if evidence.flagged("scripted").any() else []
    if plan and not finished:
        done = f"{len(evidence.recorded)} of {2 * len(plan.tasks) * plan.target} runs"
        why = f"The experiment is unfinished, with {done}, and early figures mislead."
        next_step = "Run `abkit collect` again to finish it. A verdict comes only at a planned look."
    elif not finished:
        why, next_step = _UNFINISHED, _LOAD_AGAIN
    else:
        if evidence.tasks and evidence.shared["ok"].notna().all():
            c = _with_effects(c, evidence.sample, alpha)
        why, next_step = fault[1:] if (fault := evidence.unsound()) else advice.explain(c)
        warnings += [*_plan_warnings(evidence, c.reason, wanted, alpha), *advice.cautions(c, harmed)]
    warnings += evidence.warnings()
    if finished and c.reason != "lost_runs":
        warnings += Losses(evidence).sentences()
    return replace(c, why=why, next_step=next_step, warnings=[*warnings, *notes])


def _with_effects(c: Comparison, sample: estimate.Sample, alpha: float) -> Comparison:
    c = replace(c, success_delta=estimate.success_delta(sample, alpha))
    overall = sample.deciding.interval(alpha)
    return replace(
        c,
        cost_ratio=estimate.Interval(overall.estimate) if sample.mostly_lone else overall,
        cost_ratio_new_tasks=estimate.across_tasks(sample.means).interval(alpha),
        tasks=task_effects(c._evidence.tasks, sample, alpha),
    )


def task_effects(tasks: list[str], sample: estimate.Sample, alpha: float) -> list[TaskEffect]:
    own = estimate.ratios(sample, np.arange(len(tasks)))
    shares = sample.means[0] / (sample.means[0].sum() or 1)
    without = [math.exp(value) if math.isfinite(value) else None for value in estimate.without_each_task(sample.means)]
    return [
        TaskEffect(task, ratio.interval(alpha), float(share), rest)
        for task, ratio, share, rest in zip(tasks, own, shares, without, strict=True)
    ]


def _summary(evidence: Evidence, side: int) -> ArmSummary:
    runs = evidence.runs[evidence.runs["cond"] == evidence.arms[side]]
    graded = evidence.shared["ok"].notna().all() and runs["ok"].count() >= min(len(runs), 1)
    cost, passed = evidence.sample.means[[side, 2 + side]].sum(axis=1) if evidence.tasks else (0, 0)
    return ArmSummary(
        len(runs),
        int(runs["ok"].sum()) if graded else None,
        float(runs["cost_usd"].sum()) or None,
        float(cost / passed) if graded and cost and passed else None,
        *describe.quartiles(describe.measured(runs, "cost_usd")["cost_usd"]),
    )


def _plan_warnings(evidence: Evidence, reason: str, wanted: Decision, alpha: float) -> Iterator[str]:
    if (plan := evidence.plan) is None:
        return
    if len(plan.extensions) > 1:
        yield (
            f"Exploratory: the experiment was extended {len(plan.extensions)} times, "
            "so its error rate is not controlled."
        )
    elif plan.extensions:
        yield f"The experiment was extended after it began, so its intervals are wider ({1 - alpha:.1%})."
    if plan.budget_stop and evidence.recorded["rep"].max() == plan.budget_stop:
        yield (
            f"The budget ran out. The verdict rests on {count(plan.budget_stop, 'repetition')} of the {plan.target} "
            "planned."
        )
    elif reason == "too_wide" and (judged := evidence.recorded["rep"].max()) < plan.target:
        yield (
            f"Collection stopped after {judged} of {plan.target} repetitions, "
            "because the rest were unlikely to give an answer."
        )
    if wanted != plan.decision:
        changed = [f"{name} {percent(value)}" for name, value in wanted if value != getattr(plan.decision, name)]
        other = judge(evidence, wanted, alpha)
        yield (
            "The verdict uses the plan's frozen thresholds. "
            f"With {listing(changed)} it would be {other.verdict} ({other.reason})."
        )
