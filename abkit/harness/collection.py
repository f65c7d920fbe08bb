"""Collect an experiment: look by look, until every treatment has its verdict."""

from collections.abc import Callable
from pathlib import Path

from abkit.analysis.loading.source import load
from abkit.analysis.verdict import compare_all
from abkit.display import count, dollars
from abkit.errors import AbkitError
from abkit.formats.frozen_plan import Plan, write_plan
from abkit.formats.ledger import RUN
from abkit.formats.table import results
from abkit.harness import fingerprint
from abkit.harness.order import Pair, pairs_left
from abkit.harness.quote import cautions, offer
from abkit.harness.runner import Runner
from abkit.harness.session import Session, open_session, say
from abkit.harness.store import OutOfBudget
from abkit.stats.sequential import looks_for, schedule
from abkit.stats.verdict_rule import MIN_PAIRS
from abkit.worker.check.task_check import require_separate

MAX_JOBS = 32


def collect(experiment: str | Path, *, spend: bool | Callable[[], bool] = False, jobs: int = 1) -> None:
    """Check the experiment for free and show its price. Then, only if `spend` is or returns True, run or resume it."""
    if not isinstance(jobs, int) or not 1 <= jobs <= MAX_JOBS:
        raise AbkitError(f"jobs is {jobs!r}. Give a whole number from 1 to {MAX_JOBS}.")
    with open_session(experiment) as session:
        rig, books = session.rig, session.books
        if jobs > 1 and rig.config.cache.regime == "cold":
            raise AbkitError(
                f"{rig.experiment.file}: lanes would warm each other's cache. Use one job with a cold regime."
            )
        plan = _plan_in_force(session)
        if plan and not _left(session, plan, plan.target):
            say(f"Collection is complete: {count(len(books.rows[RUN]), 'run')}, {dollars(books.spent)} spent in all.")
            return
        check = session.check()
        plan = plan or fingerprint.freeze(rig, check, rig.config.reps)
        runner = Runner(rig, books, check, jobs)
        is_extension = session.plan is not None and plan.extensions != session.plan.extensions
        try:
            say(offer(runner, _left(session, plan, plan.target)), *cautions(runner, plan.target))
            if is_extension:
                say("This extends the experiment. That is recorded, and its intervals will be wider.")
            if not session.agrees_to_pay(RUN, spend):
                return
            require_separate(runner.lanes)
            write_plan(session.folder, plan)
            is_extension = False
            for look, _ in schedule(plan):
                if pairs := _left(session, plan, look):
                    runner.run(RUN, pairs, sum(len(pair.todo) for pair in _left(session, plan, plan.target)))
        except OutOfBudget:
            if not is_extension:  # one that could not even start leaves the plan as it was
                _stop_at_budget(session, plan)
            raise
        early = len(books.rows[RUN]) < plan.target * len(plan.tasks) * len(plan.arms)
        say(
            f"Collection is complete{', early at a planned look' if early else ''}: "
            f"{dollars(books.spent)} spent in all."
        )
        rig.clear()


def _plan_in_force(session: Session) -> Plan | None:
    """The frozen plan, with any repetitions added since. None if there is nothing to hold to yet."""
    plan, config, file = session.plan, session.rig.config, session.rig.experiment.file
    if plan is None and session.has_begun:
        raise AbkitError(
            f"{session.folder / results.NAME}: these runs have no plan.json. Restore it, or collect in a new folder."
        )
    if plan is None or (plan.effect is None and not session.has_begun):  # its only run may just have been voided
        return None
    reps = config.reps if "reps" in config.model_fields_set else plan.target
    if not session.has_begun:
        plan = plan.model_copy(update={"reps": reps, "looks": looks_for(reps, len(plan.tasks), config.stop_early)})
    elif reps < plan.target:
        raise AbkitError(
            f"{file}: reps is {reps}, but the plan froze {plan.target}, and stopping by choice would bias the verdict. "
            f"Set it back. To spend less, lower budget_usd."
        )
    elif reps > plan.target or plan.budget_stop:
        plan = plan.model_copy(update={"extensions": [*plan.extensions, reps], "budget_stop": None})
    session.require_unchanged(on_this_machine=bool(_left(session, plan, plan.target)))
    return plan


def _undecided(session: Session, plan: Plan) -> list[str]:
    """The baseline, and the treatments that have not yet reached a deciding look."""
    if not session.books.rows[RUN]:
        return list(plan.arms)
    runs = load(session.folder)
    runs.attrs["plan"] = plan.model_dump_json()
    waiting = [c.treatment for c in compare_all(runs, None, None, {}) if c.reason == "unfinished"]
    return [next(iter(plan.arms)), *waiting] if waiting else []


def _left(session: Session, plan: Plan, reps: int) -> list[Pair]:
    return list(pairs_left(list(plan.tasks), _undecided(session, plan), reps, session.books.rows[RUN]))


def _stop_at_budget(session: Session, plan: Plan) -> None:
    """A final look on the whole AB-BA cycles that were done."""
    done = min(pair.rep for pair in _left(session, plan, plan.target)) - 1
    whole = done if done in (plan.reps, *plan.extensions) else done - done % 2
    if whole * len(plan.tasks) >= MIN_PAIRS:
        write_plan(session.folder, plan.model_copy(update={"budget_stop": whole}))
        say(f"The report will judge the {count(whole, 'repetition')} that every task has had.")
