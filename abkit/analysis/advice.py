"""Put a verdict in words: why it was given, which arm to use, and what would settle an open question."""

import math
import shlex
from bisect import bisect_left

import numpy as np

from abkit.analysis.comparison import Advice, Comparison, must_turn_off
from abkit.analysis.evidence import Evidence
from abkit.display import change, count, dollars, listing, percent, points, span
from abkit.stats.estimate import MIN_PAIRS, MIN_TASKS, Interval
from abkit.stats.forecast import GOOD_CHANCE, chance_with_more
from abkit.stats.sequential import EXTENSION_SHARE, extension_level
from abkit.stats.verdict_rule import LEAVE_OFF, OPEN, pairs_to_keep

_MORE_TASKS = (6, 12, 18, 24, 36, 48, 72, 100, 150, 200, 300, 500)
_NOT_NO_EFFECT = "That is not the same as no effect."
_FOLLOW_UPS_UNTESTED = "No step went on from the agent's own work, so clearing before a follow-up is untested."

ONLY_A_SUBSET = Advice(
    "These are only some of the experiment's runs, and its plan gives a verdict on all of them or none.",
    detail="For an exploratory verdict on these alone, drop the plan first with `runs.attrs.clear()`.",
)


def explain(comparison: Comparison) -> Advice:
    """Return the advice for a verdict on evidence that has no fault."""
    reason, stay = comparison.reason, f"Stay on {comparison.baseline} meanwhile."
    if reason == "saves":
        return _keep(comparison)
    if reason == "saves_in_scope":
        return _use_in_scope(comparison)
    if reason in LEAVE_OFF:
        return _leave_off(comparison)
    if reason in OPEN:
        return _still_open(comparison)._replace(use=stay).adding(_to_settle(comparison))
    if reason == "lost_runs":
        return _lost_runs(comparison)._replace(use=stay)
    if reason == "missing_costs":
        runs = count(comparison.evidence.unknown.sum(), "run")
        why = f"The answer changes with the cost of {runs}, which is unknown."
        return Advice(why, stay, "Fill in those costs, or repeat those runs.")
    if reason == "baseline_fails":
        return Advice(
            f"No run of the baseline, {comparison.baseline}, succeeded, so it has no cost per successful task.",
            detail="Check the tasks and their verify command with `abkit tasks check`.",
        )
    return _too_few_runs(comparison)


def unfinished(evidence: Evidence) -> Advice:
    """Return the advice for runs that have not reached a look that decides."""
    if evidence.plan is None:
        return Advice(
            "These runs were loaded from an experiment that was unfinished, and early figures mislead.",
            detail="Run `abkit collect` to finish it, then load it again. A verdict comes only at a planned look.",
        )
    planned = 2 * evidence.plan.target
    return Advice(
        f"The experiment is unfinished, with {len(evidence.recorded)} of {planned} runs, and early figures mislead.",
        detail="Run `abkit collect` again to finish it. A verdict comes only at a planned look.",
    )


def for_all(ranked: list[Comparison]) -> str:
    """Return the one thing to do about several treatments, which come with the best first."""
    best = ranked[0]
    if turn_off := [each.treatment for each in ranked if must_turn_off(each.dates)]:
        return f"Turn {listing(turn_off)} off, and go back to {best.baseline}."
    if len(kept := [each.treatment for each in ranked if each.verdict == "keep"]) > 1:
        turn_on = f"Use {best.treatment} only to {best.limit}" if best.limit else f"Turn {best.treatment} on"
        how = f" with `abkit rollout --treatment {shlex.quote(best.treatment)}`" if best.evidence.plan else ""
        command = f"`abkit init --tool {shlex.quote('+'.join(kept))}`"
        together = f"with {command}" if best.evidence.plan else f"in one arm, as {command} does for presets"
        alone = f"{turn_on}{how}, and no other: it saved most. Savings do not add up, so test them together {together}."
        return f"{alone} {best.advice.detail}".strip()
    if best.verdict == "keep" or best.scope:
        return best.next_step
    undecided = next((each for each in ranked if each.verdict == "unknown"), None)
    if undecided is None:
        return f"Stay on {best.baseline}."
    return f"Stay on {best.baseline} meanwhile, and decide on {undecided.treatment} first. {undecided.advice.detail}"


def _keep(comparison: Comparison) -> Advice:
    cost, (before, after) = comparison.deciding_ratio, comparison.success_rates
    per_run = (cost.estimate or 1) * after / before
    worst_drop = -(comparison.success_delta.low or 0)
    if per_run > before / after:
        success = f"mostly because more runs succeeded: the cost of a run {_direction(per_run)}"
    elif worst_drop > 0:
        success = f"and any drop in success is under {math.ceil(100 * worst_drop)} points"
    else:
        success = "and success rose"

    if comparison.limit:
        use = f"{comparison.limit.capitalize()}. {_FOLLOW_UPS_UNTESTED} `abkit rollout` says how."
    elif comparison.evidence.plan:
        use = f"Turn {comparison.treatment} on: `abkit rollout` prints the patch that gives it to everyone."
    else:
        use = f"Turn {comparison.treatment} on."
    return Advice(
        f"Cost per successful task {_moved(cost)}, {success}.{_if_unproven(cost)}",
        f"{use} Measure again when the model, the CLI or the tool changes.",
    )


def _use_in_scope(comparison: Comparison) -> Advice:
    kinds, cost = listing(comparison.scope, most=len(comparison.scope)), comparison.ratio_in_scope
    why = f"On tasks of the kind {kinds}, cost per successful task {_moved(cost)}.{_if_unproven(cost)}"
    if overall := comparison.deciding_ratio.estimate:
        why += f" Over all tasks the change is {change(overall)}."
    use = comparison.limit.capitalize() or f"Use {comparison.treatment}"
    return Advice(
        why,
        f"{use} only for that kind of work: {kinds}. This scope was chosen from the data, "
        "which flatters it, so confirm it with `abkit followup`.",
    )


def _leave_off(comparison: Comparison) -> Advice:
    use = f"Leave {comparison.treatment} off, and stay on {comparison.baseline}."
    if comparison.reason == "success_drops":
        success = comparison.success_delta
        drop = points(success.estimate).lstrip("−")
        why = f"Success dropped by {drop} points ({points(success.low)} to {points(success.high)})."
        return Advice(why, use, "A saving does not make up for work left undone.")
    if comparison.reason == "costs_more":
        finding = f"{comparison.treatment} costs more{' on these tasks' if comparison.rests_on_these_tasks else ''}"
    else:
        finding = f"any saving is under the {percent(comparison.decision.min_saving)} that would be worth it"
    return Advice(f"Cost per successful task {_moved(comparison.deciding_ratio)}: {finding}.", use)


def _still_open(comparison: Comparison) -> Advice:
    cost, evidence = comparison.deciding_ratio, comparison.evidence
    if comparison.reason == "success_unproven":
        worst_drop = points(comparison.success_delta.low).lstrip("−")
        doubt = f"a drop in success of up to {worst_drop} points is not ruled out"
        return Advice(f"Cost per successful task {_moved(cost)}, but {doubt}.")
    if comparison.reason == "saves_on_these_tasks":
        reach = f"the change could be anywhere from {span(cost)}" if cost.low else "so few say nothing"
        return Advice(
            f"On the tasks that were run, cost per successful task {_direction(comparison.cost_ratio.estimate or 1)}. "
            f"But a tool's effect differs by task, and for new tasks like these {reach}."
        )
    if cost.low is None or cost.high is None:
        cause = "the runs have too few successes, or no variation"
        if len(evidence.sample.steps) < MIN_TASKS:
            cause = f"that takes {MIN_TASKS} {evidence.unit}s"
        return Advice(f"The change in cost has no interval: {cause}. {_NOT_NO_EFFECT}")
    bill = 100 * (comparison.arms[comparison.baseline].cost_per_success or 0)
    best, worst = dollars(bill * (cost.low - 1), signed=True), dollars(bill * (cost.high - 1), signed=True)
    return Advice(
        f"The change in cost per successful task could be anywhere from {span(cost)}. {_NOT_NO_EFFECT}",
        detail=f"Per 100 successful tasks, {comparison.treatment} could change the bill by anything "
        f"from {best} to {worst}.",
    )


def _to_settle(comparison: Comparison) -> str:
    """Return a sentence with the price of an extension that would probably decide, if new tasks are like these."""
    sample, plan = comparison.evidence.sample, comparison.evidence.plan
    alpha = extension_level(plan) if plan else EXTENSION_SHARE * comparison.alpha
    length = float(sample.steps.mean())

    def would_decide(tasks: int) -> bool:
        return chance_with_more(sample, math.ceil(tasks / length), comparison.decision, alpha) >= GOOD_CHANCE

    place = bisect_left(_MORE_TASKS, True, key=would_decide)
    if place == len(_MORE_TASKS):
        return f"If new tasks are like these, even {_MORE_TASKS[-1]} more would be unlikely to settle it."
    conversations = math.ceil(_MORE_TASKS[place] / length)
    tasks, pair_usd = round(conversations * length), float(np.mean(sample.mean_costs.sum(axis=0)))
    grouped = f" in {count(conversations, 'conversation')}" if conversations < tasks else ""
    said = f"If new tasks are like these, about {count(tasks, 'more task')}{grouped} would settle it"
    if plan is None:
        return f"{said}, for {dollars(tasks * pair_usd)}."
    left = plan.order[comparison.evidence.recorded_pairs :]  # an extension runs these too
    to_mine = tasks - sum(rep == 1 for _, rep in left)
    if plan.budget_stop:
        pairs, step = plan.target - plan.budget_stop, "Raise budget_usd and collect again"
    elif to_mine <= 0 and plan.target < len(plan.order):
        pairs, step = len(left), f"Set `reps = {plan.most_reps}` and collect again"
    else:
        to_mine = max(to_mine, 1)
        command = f"abkit tasks mine --limit {to_mine} --prompts {round(length)}"
        pairs, step = len(left) + to_mine, f"Add {to_mine} with `{command}`, and collect again"
    return f"{said}. {step}, which runs {count(pairs, 'pair')} for about {dollars(pairs * pair_usd)}."


def _lost_runs(comparison: Comparison) -> Advice:
    losses, runs_of = comparison.evidence.losses, comparison.evidence.per_arm
    if comparison.evidence.is_partial:
        unmatched = comparison.evidence.unmatched
        return Advice(
            f"{comparison.treatment} has no run of {listing(list(unmatched.index))}: {percent(unmatched.sum())} of "
            "the baseline's spend. What it saves on the other tasks may not hold there.",
            detail=f"Run {comparison.treatment} on those tasks too.",
        )
    if len(losses.doubted):
        return Advice(
            f"The answer depends on {runs_of(losses.doubted)} whose grade is in doubt: "
            "the agent may have bent the check or fetched the solution, or the API may have failed behind a proxy.",
            detail="Read those runs' diffs and verify logs. Then mend or drop those tasks, and measure again.",
        )
    if len(losses.retried):
        return Advice(
            f"Calls to the API failed mostly in one arm, so its set-up may be the cause. The answer does not hold if "
            f"those tries count as failures: {runs_of(losses.retried)}.",
            detail="Find the cause in the transcripts under void/, and measure again.",
        )
    why = ["The answer depends on runs that one arm lacks, and they may be missing because of how they ended."]
    if len(losses.lost):
        why.append(f"Lost: {runs_of(losses.lost)}.")
    if len(losses.extra):
        why.append(f"Repeated in one arm only: {runs_of(losses.extra)}.")
    return Advice(
        " ".join(why), detail="Add the missing runs, failures included, with what they cost, or run them again."
    )


def _too_few_runs(comparison: Comparison) -> Advice:
    evidence = comparison.evidence
    pairs = evidence.sample.pairs if comparison.tasks else 0
    if pairs >= MIN_PAIRS:
        rename = "" if evidence.plan else " If the column conversation means something else, rename it."
        return Advice(
            f"There are only {evidence.size}. "
            f"Tasks that share a context count as one, and a verdict needs {MIN_TASKS}.",
            detail=f"Collect more conversations.{rename}",
        )
    needed = pairs_to_keep(comparison.decision.success_margin, comparison.alpha)
    return Advice(
        f"There {'is' if pairs == 1 else 'are'} only {count(pairs, 'complete pair')}, and a verdict needs {MIN_PAIRS}.",
        detail=f"Collect more: to keep a tool takes at least {needed} pairs, best each on a task of its own.",
    )


def _moved(cost: Interval) -> str:
    """Return a ratio in words, such as "fell 20% (−25% to −15%)"."""
    return f"{_direction(cost.estimate or 1)} ({span(cost)})"


def _direction(ratio: float) -> str:
    size, direction = percent(abs(ratio - 1)), "fell" if ratio < 1 else "rose"
    return "came out the same" if size == percent(0) else f"{direction} {size}"


def _if_unproven(cost: Interval) -> str:
    return "" if cost.below(1) else " No saving is proven, but any rise is within what you accept."
