"""Run a pilot of the baseline, and keep its runs for as long as they fit the design."""

from dataclasses import replace

from abkit.display import count, percent
from abkit.errors import AbkitError
from abkit.experiment.config import Experiment
from abkit.experiment.ledger import PILOT, WARM_UP, Key
from abkit.experiment.schema import nearest
from abkit.harness.budget import Budget, OutOfBudget
from abkit.harness.order import pairs_left, runs_in, shuffled_conversations
from abkit.harness.quote import agrees_to_pay, quote
from abkit.harness.runner import Runner
from abkit.harness.session import Session
from abkit.progress import Spend, say
from abkit.worker.protocol import Check

SAMPLE = 8  # tasks, or as many more as end a conversation
SHARE = 0.15  # of the budget: the most that a pilot takes, unless the user names its tasks
_REPLACED = "the design changed"


def choose_conversations(experiment: Experiment, wanted: str) -> list[list[str]]:
    """Return the whole conversations to pilot, a longest first, since it shows how far cost and context can grow.

    They hold the tasks that are named, with commas between, or a sample of so many, or of the usual number.
    """
    conversations = shuffled_conversations(experiment.tasks)
    steps_of = {task: steps for steps in conversations for task in steps}
    longest = max(conversations, key=len)
    is_number = wanted.isdecimal() and wanted not in steps_of and int(wanted) > 0
    names = [name.strip() for name in wanted.split(",") if name.strip()]
    if is_number or not names:
        names = list(dict.fromkeys([*longest, *steps_of]))[: int(wanted) if is_number else SAMPLE]
    elif unknown := [name for name in names if name not in steps_of]:
        raise AbkitError(f"There is no task named {unknown[0]!r} to pilot. {nearest(unknown[0], list(steps_of))}")
    chosen = [steps_of[name] for name in names]
    first = max([*chosen, longest], key=len)
    return list({steps[0]: steps for steps in [first, *chosen]}.values())


def complete_pilot(session: Session, check: Check, wanted: str, reps: int, spend: Spend) -> bool:
    """Run what is missing of the pilot, and return False if the user declines to pay for that."""
    store, baseline = session.store, session.experiment.baseline
    _reinstate_fitting_runs(session)
    chosen, fitting = choose_conversations(session.experiment, wanted), fitting_runs(session)
    conversations = {task.name: task.conversation for task in session.experiment.tasks}
    order = [(task, rep) for rep in range(1, reps + 1) for steps in chosen for task in steps]
    pairs = pairs_left(order, conversations, [baseline], fitting)
    if pairs and not wanted:
        session = replace(session, budget=_own_budget(session, fitting))
        if session.worst_case(baseline, check) > session.budget.left_usd:
            if _has_run(session, chosen[0]):
                return True
            raise AbkitError(
                f"{session.experiment.file}: a pilot may take {percent(SHARE)} of the budget, and its next run could "
                "pass that. Raise budget_usd, lower agent.max_budget_usd, or choose its tasks with --pilot-tasks."
            )
    if not pairs:
        return True
    outdated = store.rows[PILOT].keys() & {(run.task, pair.rep, baseline) for pair in pairs for run in pair.runs}
    say("The pilot runs the baseline alone, and never enters the verdict.", *quote(session, check, pairs))
    if outdated:
        say(f"This replaces {count(len(outdated), 'pilot run')} whose prompt, model, effort or rules have changed.")
    if not agrees_to_pay(session, PILOT, pairs, spend):
        return False
    for attempt in store.attempts():
        if attempt.purpose == PILOT and attempt.key in outdated and not attempt.void:
            store.void(attempt, _REPLACED)
    pairs = pairs_left(order, conversations, [baseline], store.rows[PILOT])  # with any that were found to be lost
    try:
        Runner(session, check, session.design.site.start_workers(1), PILOT).run(pairs, runs_in(pairs))
    except OutOfBudget:
        if wanted:
            raise
        if not _has_run(session, chosen[0]):  # the forecast would miss the later steps, which cost most
            raise AbkitError(
                f"{session.experiment.file}: a pilot may take {percent(SHARE)} of the budget, which is too little for "
                "one whole conversation. Raise budget_usd, or finish it with --pilot-tasks 1. Its runs so far are kept."
            ) from None
        say(f"The pilot ends here, since another run could take it past {percent(SHARE)} of the budget.")
    return True


def _has_run(session: Session, steps: list[str]) -> bool:
    """Return whether the pilot has a whole conversation that is as long as this one."""
    seen = {task for task, _, _ in fitting_runs(session)}
    conversations = session.experiment.conversations.values()
    return any(len(each) >= len(steps) and all(task.name in seen for task in each) for each in conversations)


def _own_budget(session: Session, fitting: set[Key]) -> Budget:
    """Return the budget of a pilot that has these runs so far. Those of an earlier design are not its own."""
    store = session.store
    others = [each for each in store.attempts() if each.purpose != WARM_UP and each.key not in fitting and each.row]
    limit_usd = SHARE * session.budget.limit_usd + sum(each.cost_usd or 0 for each in others)
    return Budget(min(limit_usd, session.budget.limit_usd), store.spent_usd)


def fitting_runs(session: Session) -> set[Key]:
    """Return the pilot runs that were made with today's prompts, model, effort and rules.

    A run that does not say fits too, unless its task is now a step of a conversation.
    """
    hashes = session.design.pilot_hashes
    alone = {task.name for task in session.experiment.tasks if not task.front.conversation}
    return {
        key
        for key, row in session.store.rows[PILOT].items()
        if (row["design"] == hashes.get(row["task"]) if row.get("design") else row["task"] in alone)
    }


def _reinstate_fitting_runs(session: Session) -> None:
    """Bring back the runs that made way for a new pilot which never came, if the design is as it was."""
    store, hashes = session.store, session.design.pilot_hashes
    waiting = {attempt.key for attempt in store.ungraded(PILOT)}
    for attempt in store.attempts():
        fits_again = attempt.void == _REPLACED and attempt.row and attempt.row.get("design") == hashes.get(attempt.task)
        if fits_again and attempt.key not in store.rows[PILOT] and attempt.key not in waiting:
            store.reinstate(attempt)
