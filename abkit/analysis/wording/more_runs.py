"""Say how many more tasks, and dollars, would turn "we don't know" into an answer."""

import math
from bisect import bisect_left

import numpy as np

from abkit.analysis.comparison import Comparison
from abkit.display import count, dollars
from abkit.stats.forecast import GOOD_CHANCE, chance_with_more
from abkit.stats.sequential import EXTENSION_SHARE, extension_level

_MORE_TASKS = (6, 12, 18, 24, 36, 48, 72, 100, 150, 200, 300, 500)


def to_settle(comparison: Comparison) -> str:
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
