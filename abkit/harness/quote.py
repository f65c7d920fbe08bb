"""Tell the user what they are about to pay, who pays, and what the money cannot buy."""

from collections.abc import Iterator
from statistics import fmean

from abkit.analysis.advice import pairs_to_keep
from abkit.display import count, dollars, duration
from abkit.errors import AbkitError
from abkit.formats.ledger import RUN
from abkit.harness.order import Pair
from abkit.harness.runner import Runner
from abkit.harness.store import Books, OutOfBudget
from abkit.worker.process import sandbox

TYPICAL_RUN_USD = 0.5  # a coding task in published experiments


def offer(runner: Runner, pairs: list[Pair]) -> str:
    rig, books = runner.rig, runner.books
    runs = [(pair.task, arm) for pair in pairs for _, arm in pair.todo]
    worst, left = {arm: runner.worst_case(arm) for arm in rig.config.arms}, books.budget_usd - books.spent
    if (next_pair := sum(worst[arm] for _, arm in pairs[0].todo)) > left:
        raise (OutOfBudget if books.spent else AbkitError)(
            f"{rig.experiment.file}: {dollars(left)} of the budget is left, and the next pair could cost "
            f"{dollars(next_pair)}. Raise budget_usd{'' if books.rows[RUN] else ', or lower agent.max_budget_usd'}."
        )
    expected, basis = _expected(books, [task for task, _ in runs], rig.config.agent.max_budget_usd)
    most = sum(worst[arm] for _, arm in runs)
    lines = [
        f"To run: {count(len(runs), 'run')} on {count(len({task for task, _ in runs}), 'task')}.",
        f"Expected spend: {dollars(expected)}, {basis}.",
        f"Worst case: {dollars(min(most, left))}"
        + (f" (the budget; the runs' own caps add up to {dollars(most)})." if most > left else "."),
        f"Budget: {dollars(books.budget_usd)}, of which {dollars(books.spent)} is spent.",
        f"Who pays: {rig.payer}",
    ]
    if pause := rig.config.cache.pause_s:
        lines.append(f"A cold cache means {duration(pause * len(runs))} of waiting.")
    if expected + next_pair > left:
        lines.append("WARNING: the budget is likely to run out first.")
    if not rig.sandboxed:
        lines.append(
            "WARNING: there is no sandbox. The agent runs with your rights: it can read the tasks' answers and change "
            f"any file of yours. {sandbox.problem()}".strip()
        )
    return "\n".join(lines)


def cautions(runner: Runner, reps: int) -> Iterator[str]:
    config = runner.rig.config
    needed = pairs_to_keep(config.decision.success_margin, 0.05 / (len(config.arms) - 1))
    if (pairs := reps * len(runner.rig.starts)) < needed:
        yield (
            f"WARNING: keep needs {needed} pairs even when every run passes, and this plan has {pairs}. "
            "Add tasks or repetitions."
        )
    if config.decision.max_cost_rise:
        yield (
            "WARNING: max_cost_rise accepts a tool with no proven saving. "
            "At 0.1 it keeps a placebo 18 to 41% of the time."
        )
    if reps % 2:
        yield "WARNING: with an odd number of repetitions, one arm goes first more often on each task."


def _expected(books: Books, tasks: list[str], cap: float) -> tuple[float, str]:
    seen: dict[str, list[float]] = {}
    for row in (row for rows in books.rows.values() for row in rows.values() if row["cost_usd"]):
        seen.setdefault(row["task"], []).append(row["cost_usd"])
    if not seen:
        guess = min(TYPICAL_RUN_USD, cap)
        return guess * len(tasks), f"a guess at {dollars(guess)} a run, as there are no runs to go by"
    means = {task: fmean(costs) for task, costs in seen.items()}
    overall = fmean(means.values())
    return sum(means.get(task, overall) for task in tasks), "going by the runs so far"
