"""Put a verdict into words: why, what to do next, and what weakens it."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri

from abkit.analysis.comparison import Comparison
from abkit.analysis.lost_runs import Losses
from abkit.display import change, count, dollars, listing, percent, points, span
from abkit.formats.experiment import MAX_REPS
from abkit.stats import estimate
from abkit.stats.sequential import EXTENSION_SHARE, distance, extension_level
from abkit.stats.verdict_rule import MIN_PAIRS

POWER = 0.8
FLAT = 0.1  # a smaller change in cost


def explain(c: Comparison) -> tuple[str, str]:
    """Why, and what to do next."""
    tool, cost, success = c.treatment, c._deciding, c.success_delta
    stay, leave_off = f"Stay on {c.baseline}", f"Leave {tool} off, and stay on {c.baseline}."
    if c.reason == "too_few_runs":
        pairs = c._evidence.sample.pairs if c.tasks else 0
        return (
            f"There {'is' if pairs == 1 else 'are'} only {count(pairs, 'complete pair')}, "
            f"and a verdict needs {MIN_PAIRS}.",
            "Collect more: to keep a tool takes at least "
            f"{pairs_to_keep(c._decision.success_margin, 1 - c.confidence)} pairs.",
        )
    if c.reason == "baseline_fails":
        return (
            f"No run of the baseline, {c.baseline}, succeeded, so it has no cost per successful task.",
            "Check the tasks and their verify command with `abkit tasks check`.",
        )
    if c.reason == "missing_costs":
        return (
            f"The answer changes with the cost of {count(c._evidence.unknown.sum(), 'run')}, which is unknown.",
            f"{stay} meanwhile. Fill in those costs, or repeat those runs.",
        )
    if c.reason == "lost_runs":
        return (
            "The answer depends on runs that one arm lacks, and they may be missing because of how they ended. "
            + " ".join(Losses(c._evidence).sentences()),
            f"{stay} meanwhile. Add the missing runs, failures included, with what they cost, or run them again.",
        )
    moved = f"Cost per successful task {_moved(cost.estimate)} ({span(cost)})"
    if c.reason == "saves":
        drop = -(success.low or 0)
        held = f"any drop in success is under {math.ceil(100 * drop)} points" if drop > 0 else "success rose"
        return (
            f"{moved}, and {held}.{_unproven(cost)}",
            f"Turn {tool} on. Measure again when the model, the CLI or the tool changes.",
        )
    if c.reason == "saves_in_scope":
        return _scoped(c)
    if c.reason == "success_unproven":
        return (
            f"{moved}, but a drop in success of up to {points(success.low).lstrip('−')} points is not ruled out.",
            f"{stay} meanwhile. {_price(c, _growth_for_success(c), 'Settling success')}",
        )
    if c.reason == "success_drops":
        interval = f"{points(success.low)} to {points(success.high)}"
        return (
            f"Success dropped by {points(success.estimate).lstrip('−')} points ({interval}).",
            f"{leave_off} A saving does not make up for work left undone.",
        )
    if c.reason == "costs_more":
        return f"{moved}: {tool} costs more.", leave_off
    if c.reason == "saves_too_little":
        return f"{moved}: any saving is under the {percent(c._decision.min_saving)} that would be worth it.", leave_off
    return _too_wide(c, stay)


def _scoped(c: Comparison) -> tuple[str, str]:
    evidence = c._evidence
    (names, group), sample = evidence.groups, evidence.sample
    labels = evidence.tasks if evidence.is_partial else np.array(names)[group]
    inside = np.isin(labels, c.scope)[sample.task]
    cost, overall = sample.where(inside).deciding.interval(1 - c.confidence), c._deciding
    saving = f"On {listing(c.scope)} only, cost per successful task {_moved(cost.estimate)} ({span(cost)})."
    saving += _unproven(cost)
    use = f"Use {c.treatment} only on {listing(c.scope, len(c.scope))}."
    if evidence.is_partial:
        unmatched = listing(list(evidence.unmatched.index))
        saving += (
            f" {c.treatment} has no run of {unmatched}: {percent(evidence.unmatched.sum())} of the baseline's spend."
        )
        if inside.all():
            return saving, f"{use} For a verdict on all tasks, run it on {unmatched} too."
    elsewhere = (
        f" Over all tasks the change is {change(overall.estimate)} ({span(overall)})." if overall.estimate else ""
    )
    return (
        saving + elsewhere,
        f"{use} This scope was chosen from the data, which flatters it, so confirm it with a follow-up run.",
    )


def _unproven(cost: estimate.Interval) -> str:
    return "" if cost.below(1) else " No saving is proven, but any rise is within what you accept."


def _too_wide(c: Comparison, stay: str) -> tuple[str, str]:
    cost, base = c._deciding, c.arms[c.baseline].cost_per_success or 0
    caveat = "That is not the same as no effect."
    if cost.low is None or cost.high is None or cost.estimate is None:
        cause = "the runs have too few successes, or no variation"
        if c._evidence.sample.mostly_lone:
            cause = (
                f"with one repetition, it takes {estimate.MIN_LONE_TASKS} tasks with none above "
                f"{percent(estimate.MAX_LONE_SHARE)} of the spend"
            )
        return (
            f"The change in cost has no interval: {cause}. {caveat}",
            f"{stay} meanwhile. {_price(c, 2, 'A first interval')}",
        )
    best, worst = (100 * base * (bound - 1) for bound in (cost.low, cost.high))
    stakes = f"from {dollars(best, signed=True)} to {dollars(worst, signed=True)}"
    gap = max(distance(math.log(cost.estimate), c._decision), 0.005)
    growth = (ndtri(1 - _extension_alpha(c) / 2) + ndtri(POWER)) ** 2 * c._evidence.sample.deciding.variance / gap**2
    return (
        f"The change in cost per successful task could be anywhere from {span(cost)}. {caveat}",
        f"{stay} meanwhile: per 100 successful tasks, {c.treatment} could change the bill by anything {stakes}. "
        + _price(c, growth, "If the effect is as measured, an answer"),
    )


def _extension_alpha(c: Comparison) -> float:
    plan = c._evidence.plan
    return extension_level(plan) if plan else EXTENSION_SHARE * (1 - c.confidence)


def _growth_for_success(c: Comparison) -> float:
    sample, room = c._evidence.sample, (c.success_delta.estimate or 0) + c._decision.success_margin
    variance = estimate.success_variance(sample)
    for extra in range(1, 200):
        growth = 1 + extra / 4
        if estimate.success_margin_of_error(variance / growth, int(sample.pairs * growth), _extension_alpha(c)) < room:
            return growth
    return math.inf


def _price(c: Comparison, growth: float, goal: str) -> str:
    """The price of knowing, in whole AB-BA cycles."""
    sample, tasks = c._evidence.sample, len(c.tasks)
    if growth == math.inf:
        return "More pairs are unlikely to settle success: the drop measured is about as large as the margin."
    reps = 2 * max(math.ceil(sample.pairs * (growth - 1) / tasks / 2), 1)
    price = (
        f"{count(reps * tasks, 'more pair')} ({count(2 * reps * tasks, 'run')}, "
        f"{dollars(reps * sample.means[:2].sum())})"
    )
    return f"{goal} would take about {price}{', which is out of reach' if reps > MAX_REPS else ''}."


def pairs_to_keep(margin: float, alpha: float) -> int:
    """The fewest pairs that can show success to hold, even when every run passes."""
    return max(math.floor(ndtri(1 - alpha / 2) ** 2 * (1 / margin - 1)) + 1, MIN_PAIRS)


def cautions(c: Comparison, harmed: list[str]) -> Iterator[str]:
    if harmed and (c.verdict == "keep" or c.scope):
        yield f"{c.treatment} did worse on {listing(harmed)}. The more tasks there are, the more do so by chance."
    new, ratio = c.cost_ratio_new_tasks, c.cost_ratio.estimate
    supported = {"saves": new.below(1 + c._decision.max_cost_rise)}
    supported |= dict.fromkeys(("costs_more", "saves_too_little"), new.above(1 - c._decision.min_saving))
    if not supported.get(c.reason, True):
        reach = f"the change could be {span(new)}" if new.low else "these runs say nothing"
        yield f"The verdict holds for these tasks. For new tasks like them, {reach}."
    turning = [t for t in c.tasks if ratio and t.ratio_without and (t.ratio_without - 1) * (ratio - 1) < 0]
    if turning:
        task = max(turning, key=lambda t: abs((t.ratio_without or 1) - 1))
        yield (
            f"One task decides the direction: without {task.task} ({percent(task.share)} of the baseline's spend), "
            f"the change is {change(task.ratio_without)}."
        )
    calls = c._evidence.shared.groupby("cond")["tools"].mean().reindex([c.baseline, c.treatment]).to_numpy()
    is_flat = ratio is not None and abs(ratio - 1) < FLAT
    if is_flat and calls[1] >= 1.3 * calls[0] > 0:
        yield (
            f"Cost is flat, yet {c.treatment} makes {percent(calls[1] / calls[0] - 1)} more tool calls: "
            "a sign of re-runs."
        )


def _moved(ratio: float | None) -> str:
    return f"{'fell' if (ratio or 1) < 1 else 'rose'} {percent(abs((ratio or 1) - 1))}"
