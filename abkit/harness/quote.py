"""Tell the user what they are about to pay, who pays, and what the money cannot buy. Then ask."""

import time
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

from abkit.display import count, dollars, duration, listing
from abkit.errors import AbkitError, Stopped
from abkit.experiment.config import Experiment
from abkit.experiment.frozen_plan import Pair, Plan
from abkit.experiment.ledger import RUN, STAYED_AWAY, Attempt
from abkit.harness.budget import OutOfBudget
from abkit.harness.session import Session, keep_out_of_git
from abkit.harness.store import job_of
from abkit.progress import Caution, Labelled, Message, Spend, agrees, say
from abkit.stats.estimate import MIN_TASKS, alpha_per_treatment
from abkit.stats.verdict_rule import pairs_to_keep
from abkit.worker.protocol import Check

TYPICAL_RUN_USD = 0.5  # a coding task in published experiments


def quote(session: Session, check: Check, pairs: list[Pair]) -> list[str | Message]:
    """Return the price of these pairs, in lines. Raises an error if not even the first fits in the budget."""
    config, store, left = session.experiment.config, session.store, session.budget.left_usd
    worst = {arm: session.worst_case(arm, check) for arm in config.arms}
    next_pair = sum(worst[run.arm] for run in pairs[0].runs if run.task == pairs[0].runs[0].task)
    if next_pair > left:
        raise _too_dear(session, next_pair)
    tasks = [run.task for pair in pairs for run in pair.runs]
    expected, basis = _expected_spend(session, tasks)
    most = sum(worst[run.arm] for pair in pairs for run in pair.runs)
    worst_case = dollars(most)
    if most > left:
        worst_case = f"{dollars(left)} (the limit; the runs' own caps add up to {dollars(most)})"
    lines: list[str | Message] = [
        Labelled("To run", f"{count(len(tasks), 'run')} on {count(len(set(tasks)), 'task')}."),
        Labelled("Expected spend", f"{dollars(expected)}, {basis}."),
        Labelled("Worst case", f"{worst_case}."),
        Labelled("Budget", f"{dollars(config.budget_usd)}, of which {dollars(store.spent_usd())} is spent."),
        Labelled("Who pays", str(check.payer)),
    ]
    if config.cache.pause_s:
        starts = sum(len({run.arm for run in pair.runs}) for pair in pairs)
        lines.append(f"A cold cache means {duration(config.cache.pause_s * starts)} of waiting.")
    if expected + next_pair > left:
        lines.append(Caution("the budget is likely to run out first."))
    if not session.installation.sandboxed:
        lines.append(
            Caution(
                "there is no sandbox. The agent runs with your rights: it can read the tasks' answers and change "
                f"any file of yours. {check.sandbox_problem}".strip()
            )
        )
    return lines


def cautions(experiment: Experiment, plan: Plan) -> Iterator[Caution]:
    """Yield a warning for each way in which this design cannot give the answer that the user expects."""
    config, pairs = experiment.config, sum(task not in plan.continuing for task, _ in plan.order[: plan.target])
    needed = pairs_to_keep(config.decision.success_margin, alpha_per_treatment(len(config.arms) - 1))
    if pairs < needed:
        has = f"{pairs} that are no follow-ups" if plan.continuing else pairs
        yield Caution(f"keep needs {needed} pairs even when every run passes, and this plan has {has}. Add tasks.")
    elif len(set(map(plan.conversation_of, plan.tasks))) < MIN_TASKS:
        unit = "conversations" if plan.conversations else "tasks"
        yield Caution(f"keep needs {MIN_TASKS} {unit}, since a saving must hold for new ones. Add {unit}.")
    elif config.stop_early and len(plan.looks) == 1 and not plan.extensions:
        yield Caution(f"stop_early has no effect on {pairs} pairs: it takes nearly that many to keep a tool.")
    if config.decision.max_cost_rise:
        yield Caution(
            "max_cost_rise accepts a tool with no proven saving. At 0.1 it keeps a placebo 18 to 41% of the time."
        )


def agrees_to_pay(session: Session, purpose: str, pairs: list[Pair], spend: Spend) -> bool:
    """Show any finished runs that were lost, and ask. Only on a yes do they make way to be run again."""
    store = session.store
    lost = [attempt for attempt in store.ungraded(purpose) if not (attempt.place and session.is_on_cluster)]
    if away := [attempt for attempt in lost if attempt.place]:
        _mention_cluster(session, away)
    lost += _stranded(session, purpose, pairs)
    if lost:
        is_news = not all(attempt.loss_was_shown for attempt in lost)
        say(_loss(lost))
        store.note_loss_shown(lost)
        if is_news and spend is True:  # that yes was given before the loss was known
            raise Stopped("Nothing was spent. To pay for that work again, run the same command once more.")
    if not agrees(spend):
        return False
    keep_out_of_git(session.experiment)
    for attempt in lost:
        store.void(attempt, STAYED_AWAY if attempt in away else "its files are gone")
        if not attempt.place:
            session.site.worker(attempt.lane).forget(job_of(attempt))
    return True


def _stranded(session: Session, purpose: str, pairs: list[Pair]) -> list[Attempt]:
    """Return the finished steps of each conversation that cannot go on, since what the last of them left is gone."""
    store, stranded = session.store, []
    awaited = {attempt.key for attempt in store.away()} if session.is_on_cluster else set()
    for pair in pairs:
        for arm, next_step in {run.arm: run.task for run in reversed(pair.runs)}.items():
            done = store.steps_done(purpose, pair, arm)
            done = [each for each in done if each.task not in {run.task for run in pair.runs if run.arm == arm}]
            if not done or (next_step, pair.rep, arm) in awaited:
                continue
            left = store.handover(done[-1])
            # A pilot's commit is not frozen, and work that was done on another cannot be laid on it.
            if not left or (left.commit and left.commit != session.site.inputs().starts[next_step]):
                stranded += done
    return stranded


def _mention_cluster(session: Session, away: list[Attempt]) -> None:
    """Say that a cluster may have some runs, and stop if their grace period is not over."""
    workers = listing(sorted({attempt.worker for attempt in away}))
    said = f"{count(len(away), 'run')} may be waiting on {workers}. To fetch that work, collect with --cluster."
    last_seen = max(attempt.lost_at or attempt.ended or 0 for attempt in away)
    if (left_s := last_seen + session.experiment.config.cluster.grace_s - time.time()) > 0:
        raise Stopped(f"{said} To pay for it again here, wait {duration(left_s)}.")
    say(Caution(said))


def _loss(lost: list[Attempt]) -> Caution:
    runs = [f"{run.task} repetition {run.rep} of {run.arm} ({dollars(run.cost_usd)})" for run in lost]
    return Caution(
        f"the files of {count(len(lost), 'finished run')} are gone or incomplete: {listing(runs)}. "
        "That work cannot be graded or continued, so going on pays for it again."
    )


def _too_dear(session: Session, next_pair: float) -> AbkitError:
    # Once runs are measured, their cap is frozen.
    fix = "Raise budget_usd." if session.store.rows[RUN] else "Raise budget_usd, or lower agent.max_budget_usd."
    message = (
        f"{session.experiment.file}: {dollars(session.budget.left_usd)} of the budget is left, and the next pair "
        f"could cost {dollars(next_pair)}. {fix}"
    )
    return OutOfBudget(message) if session.store.spent_usd() else AbkitError(message)


def _expected_spend(session: Session, tasks: list[str]) -> tuple[float, str]:
    """Return the likely cost of one run for each entry of `tasks`, and what that rests on."""
    costs: dict[str, list[float]] = defaultdict(list)
    for rows in session.store.rows.values():
        for row in rows.values():
            if row["cost_usd"]:
                costs[row["task"]].append(row["cost_usd"])
    if not costs and session.plan and session.plan.run_usd:
        return session.plan.run_usd * len(tasks), "as the plan forecast from earlier runs"
    if not costs:
        guess = min(TYPICAL_RUN_USD, session.experiment.config.agent.max_budget_usd)
        return guess * len(tasks), f"a guess at {dollars(guess)} a run, as there are no runs to go by"
    means = {task: fmean(each) for task, each in costs.items()}
    overall = fmean(means.values())
    return sum(means.get(task, overall) for task in tasks), "going by the runs so far"
