"""Run a pilot of the baseline, and keep its runs for as long as they fit the design."""

from abkit.consent import Spend
from abkit.display import count
from abkit.errors import AbkitError
from abkit.formats.ledger import PILOT, Key
from abkit.formats.schema import nearest
from abkit.harness.order import pairs_left
from abkit.harness.quote import agrees_to_pay, quote
from abkit.harness.runner import Runner
from abkit.harness.session import Session
from abkit.progress import say
from abkit.worker.protocol import Check

_REPLACED = "the design changed"


def choose_tasks(tasks: list[str], wanted: str) -> list[str]:
    """Return the tasks to pilot: so many, evenly spread; or those named, with commas between; or else all."""
    is_number = wanted.isdecimal() and wanted not in tasks and int(wanted) > 0
    if is_number:
        number = min(int(wanted), len(tasks))
        return [tasks[index * len(tasks) // number] for index in range(number)]
    names = [name.strip() for name in wanted.split(",") if name.strip()]
    if unknown := [name for name in names if name not in tasks]:
        raise AbkitError(f"There is no task named {unknown[0]!r} to pilot. {nearest(unknown[0], tasks)}")
    return list(dict.fromkeys(names)) or tasks


def complete_pilot(session: Session, check: Check, tasks: list[str], reps: int, spend: Spend) -> bool:
    """Run what is missing of the pilot, and return False if the user declines to pay for that."""
    store, baseline = session.store, session.experiment.baseline
    _reinstate_fitting_runs(session)
    pairs = pairs_left(tasks, [baseline], reps, fitting_runs(session))
    if not pairs:
        return True
    outdated = store.rows[PILOT].keys() & {(pair.task, pair.rep, baseline) for pair in pairs}
    say("The pilot runs the baseline alone, and never enters the verdict.", *quote(session, check, pairs))
    if outdated:
        say(f"This replaces {count(len(outdated), 'pilot run')} whose prompt, model, effort or rules have changed.")
    if not agrees_to_pay(session, PILOT, spend):
        return False
    for attempt in store.attempts():
        if attempt.purpose == PILOT and attempt.key in outdated and not attempt.void:
            store.void(attempt, _REPLACED)
    Runner(session, check, session.design.site.start_workers(1), PILOT).run(pairs, len(pairs))
    return True


def fitting_runs(session: Session) -> set[Key]:
    """Return the pilot runs that were made with today's prompt, model, effort and rules, or that do not say."""
    hashes = session.design.pilot_hashes
    return {
        key
        for key, row in session.store.rows[PILOT].items()
        if row["task"] in hashes and row.get("design") in (None, "", hashes[row["task"]])
    }


def _reinstate_fitting_runs(session: Session) -> None:
    """Bring back the runs that made way for a new pilot which never came, if the design is as it was."""
    store, hashes = session.store, session.design.pilot_hashes
    waiting = {attempt.key for attempt in store.ungraded(PILOT)}
    for attempt in store.attempts():
        fits_again = attempt.void == _REPLACED and attempt.row and attempt.row.get("design") == hashes.get(attempt.task)
        if fits_again and attempt.key not in store.rows[PILOT] and attempt.key not in waiting:
            store.reinstate(attempt)
