"""Find what makes two arms' runs unfit for any verdict, such as a tool that never acted, or a mix of models."""

from typing import NamedTuple

from abkit.analysis.evidence import Evidence
from abkit.claude.prices import plain_model
from abkit.display import count, listing
from abkit.stats.verdict_rule import Reason

_UNITS_GAP = 30  # between the 20 times that a cheaper model can give, and the 100 of cents against dollars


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
    plan = evidence.plan
    is_meant_to_do_nothing = plan and (plan.arms[treatment].placebo or treatment == next(iter(plan.arms)))
    if not never_acted or is_meant_to_do_nothing:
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


def _contaminated(evidence: Evidence) -> Fault | None:
    baseline = evidence.arms[0]
    acted = int((evidence.baseline_runs["acted"] == 1).sum())
    # The user may compare one of the plan's treatments with another, and then it is meant to act.
    is_planned_treatment = evidence.plan and baseline != next(iter(evidence.plan.arms))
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
            odd_runs, verb = runs.loc[odd.index], "has" if len(odd) == 1 else "have"
            names = [f"{run.task} repetition {run.rep} of {run.cond}" for run in odd_runs.itertuples()]
            return Fault(
                "mixed_versions",
                f"The runs mix {what} {listing(sorted(set(values)))}, which can move cost by itself. "
                f"{evidence.per_arm(odd_runs)} of {len(runs)} {verb} {listing(sorted(set(odd)))}: {listing(names, 4)}.",
                "Pin one, and collect again. If only the table is wrong, correct those rows.",
            )
    return None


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
    runs = evidence.shared
    cost = runs["cost_usd"].where(~evidence.unknown & (runs["ok"] == 1))  # failing at once is cheap in any unit
    before, after = (cost.where(runs["cond"] == arm).groupby(runs["task"]).mean() for arm in evidence.arms)
    gaps = (after / before).dropna()
    gap = float(gaps.median()) if len(gaps) else 1.0
    cheap, dear = evidence.arms if gap > 1 else evidence.arms[::-1]
    times = max(gap, 1 / gap)
    if times <= _UNITS_GAP:
        return None
    return Fault(
        "mixed_units",
        f"A typical run of {dear} costs {times:,.0f} times as much as one of {cheap}, "
        "which looks like a difference of units, such as cents against dollars.",
        "Check the units: `cost_usd` must be dollars per run in both arms.",
    )


def _declares_two_models(evidence: Evidence) -> bool:
    if evidence.plan:
        return len({evidence.plan.arms[arm].model for arm in evidence.arms}) > 1
    return len(set(evidence.runs.get("declared_model", ()))) > 1
