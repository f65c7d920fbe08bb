"""Collect an experiment: look by look, until every treatment has its verdict."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import pandas as pd

from abkit.analysis.verdict import final_rulings, undecided_treatments
from abkit.display import count, dollars
from abkit.errors import AbkitError
from abkit.experiment import results
from abkit.experiment.frozen_plan import Extension, Pair, Plan, pairs_left, runs_in, shuffled, write_plan
from abkit.experiment.ledger import RUN
from abkit.harness.budget import OutOfBudget
from abkit.harness.fingerprint import of_installed
from abkit.harness.free_check import known_context, passed_check, require_able_to_act
from abkit.harness.quote import agrees_to_pay, cautions, quote
from abkit.harness.recovery import open_session
from abkit.harness.runner import Runner
from abkit.harness.session import Session
from abkit.progress import Spend, say
from abkit.stats.estimate import ALPHA, MIN_PAIRS
from abkit.stats.sequential import schedule
from abkit.stats.verdict_rule import OPEN, pairs_to_keep
from abkit.worker.protocol import Check, require_jobs

USUAL_PAIRS, MOST_USUAL_REPS = 36, 6  # with no plan and no `reps`, few tasks are repeated to make up the pairs
_WANT_TASKS = (*OPEN, "too_few_runs", "lost_runs", "missing_costs")


class RunsPairs(Protocol):
    """What runs the pairs of one look: on this machine's lanes, or on a cluster."""

    def run(self, pairs: list[Pair], runs_left: int) -> None: ...


def collect(experiment: str | Path, spend: Spend = False, jobs: int = 1) -> None:
    """Check the experiment for free and show its price. Then, only if `spend` is or returns True, run or resume it."""
    require_jobs(jobs)
    with open_session(experiment) as session:
        if jobs > 1:
            require_warm_regime(session)
        site = session.site
        collect_with(session, spend, lambda check: Runner(session, check, RUN, site.start_workers(jobs)), jobs)


def require_warm_regime(session: Session) -> None:
    """Refuse to run side by side if each run is to find a cold cache."""
    if session.experiment.config.cache.regime == "cold":
        raise AbkitError(
            f"{session.experiment.file}: lanes would warm each other's cache. Use one job with a cold regime."
        )


def collect_with(session: Session, spend: Spend, make_runner: Callable[[Check], RunsPairs], jobs: int = 1) -> None:
    """Collect at the session's site, with the runner that is made once the check has passed."""
    store, plan = session.store, _plan_in_force(session)
    # The machine that froze a plan need not be like the workers, whose versions are held to it as they are admitted.
    takes_workers_word = session.is_on_cluster and not session.has_begun
    if plan:
        is_complete = not _pairs_left(session, plan)
        session.require_unchanged(with_installation=not (is_complete or takes_workers_word))
        if is_complete:
            runs = count(len(store.rows[RUN]), "run")
            say(f"Collection is complete: {runs}, {dollars(store.spent_usd())} spent in all.")
            if session.is_on_cluster:
                session.site.clear()
            return
    require_able_to_act(session, known_context(session))
    check = passed_check(session, jobs=jobs)
    if plan is None:
        config, tasks = session.experiment.config, len(session.experiment.names)
        reps = config.reps or min(math.ceil(USUAL_PAIRS / tasks), MOST_USUAL_REPS)
        plan = session.freeze(check, reps, reps * tasks)
    elif takes_workers_word:
        frozen = session.freeze(check, plan.reps, plan.target, plan.effect)
        plan = frozen.model_copy(
            update={
                "decision": plan.decision,
                "frozen_at": plan.frozen_at,
                "run_usd": plan.run_usd,
                "context": plan.context,
            }
        )
    _show_price(session, check, plan)
    if agrees_to_pay(session, RUN, _pairs_left(session, plan), spend):
        _run_looks(session, make_runner(check), plan)


def _plan_in_force(session: Session) -> Plan | None:
    """Return the frozen plan, with any tasks or repetitions added since, or None if there is nothing to hold to yet."""
    plan, experiment = session.plan, session.experiment
    if plan is None and session.has_begun:
        raise AbkitError(
            f"{experiment.folder / results.NAME}: these runs have no plan.json. Restore it, or collect in a new folder."
        )
    if plan is None or (plan.effect is None and not session.has_begun):  # its only run may just have been voided
        return None
    reps = experiment.config.reps
    if not session.has_begun:
        return session.resized(plan, reps, reps * len(plan.tasks)) if reps else plan
    if reps and reps < plan.most_reps:
        raise AbkitError(
            f"{experiment.file}: reps is {reps}, but the plan froze {plan.most_reps}, and stopping by choice would "
            "bias the verdict. Set it back. To spend less, lower budget_usd."
        )
    return _extended(session, plan, reps)


def _extended(session: Session, plan: Plan, reps: int | None) -> Plan:
    """Return the plan with an extension, if the user has raised `reps`, added tasks, or goes on after the budget.

    Experiments share their tasks' folder. So added tasks count only once this one has ended without an answer.
    """
    is_raised = bool(reps) and (reps != plan.most_reps or plan.target < len(plan.order))
    begun = set(map(plan.conversation_of, plan.tasks))  # a step that was added to one has no context to go on from
    new_tasks = [task for task in session.experiment.tasks if task.name not in plan.tasks]
    added = shuffled([task for task in new_tasks if task.conversation not in begun])
    if plan.budget_stop and plan.budget_stop < pairs_to_keep(plan.decision.success_margin, ALPHA):
        plan = plan.model_copy(update={"budget_stop": None})  # no keep was possible, so it has had no first chance
    if not (is_raised or added or plan.budget_stop):
        return plan
    rulings = final_rulings(pd.DataFrame(session.store.rows[RUN].values()), plan)
    has_ended = len(rulings) == len(plan.arms) - 1 and not plan.budget_stop
    if not (is_raised or (has_ended and any(ruling.reason in _WANT_TASKS for _, ruling in rulings.values()))):
        added = []
        if not plan.budget_stop:
            return plan
    decided = {arm: tuple(look) for arm, (look, ruling) in rulings.items() if ruling.decisive}
    plan = plan.model_copy(update={"decided": decided if len(decided) < len(plan.arms) - 1 else {}})
    if added:
        starts, now = session.site.inputs().starts, session.fingerprint(with_installation=False)
        tasks = plan.tasks | {task: starts[task] for task in added}
        own_keys = {
            key: value for key, value in now.items() if key.startswith(tuple(f"task {task}: " for task in added))
        }
        own_keys |= of_installed(session.installed)
        update = {"tasks": tasks, "fingerprint": plan.fingerprint | own_keys} | session.steps_among(tasks)
        plan = plan.model_copy(update=update)
    step = Extension(tasks=len(plan.tasks), reps=reps if reps and is_raised else 1, pairs=plan.target)
    extended = plan.model_copy(update={"extensions": [*plan.extensions, step], "budget_stop": None})
    if is_raised or added:
        extended.extensions[-1] = step.model_copy(update={"pairs": len(extended.order)})
    return extended


def _show_price(session: Session, check: Check, plan: Plan) -> None:
    is_extension = session.plan is not None and plan.extensions != session.plan.extensions
    try:
        say(*quote(session, check, _pairs_left(session, plan)), *cautions(session.experiment, plan))
    except OutOfBudget:
        if not is_extension:  # one that could not even start leaves the plan as it was
            _stop_at_budget(session, plan)
        raise
    if is_extension:
        say("This extends the experiment. That is recorded, and its intervals will be wider.")


def _run_looks(session: Session, runner: RunsPairs, plan: Plan) -> None:
    site, store = session.site, session.store
    write_plan(store.folder, plan)
    try:
        for look in schedule(plan):
            left, in_look = _pairs_left(session, plan), set(plan.order[: look.pairs])
            if due := [pair for pair in left if (pair.runs[0].task, pair.rep) in in_look]:
                runner.run(due, runs_in(left))
    except OutOfBudget:
        _stop_at_budget(session, plan)
        raise
    stopped_early = len(store.rows[RUN]) < plan.target * len(plan.arms)
    complete = "complete, early at a planned look" if stopped_early else "complete"
    say(f"Collection is {complete}: {dollars(store.spent_usd())} spent in all.")
    store.outbox.remove_handovers()
    site.clear()


def _pairs_left(session: Session, plan: Plan) -> list[Pair]:
    """Return the pairs still to run, of the baseline and of the treatments that have not reached a deciding look."""
    rows = session.store.rows[RUN]
    baseline, treatments = next(iter(plan.arms)), undecided_treatments(pd.DataFrame(rows.values()), plan)
    conversations = {task: plan.conversation_of(task) for task in plan.tasks}
    return pairs_left(plan.order[: plan.target], conversations, [baseline, *treatments], rows) if treatments else []


def _stop_at_budget(session: Session, plan: Plan) -> None:
    """Record a final look on the pairs before the first conversation that is not done."""
    if session.store.has_unconfirmed_costs(session.experiment.config.cluster.grace_s):
        say("Some of that spend is the worst case of lost runs. It falls if their workers come back.")
        return
    first_left = _pairs_left(session, plan)[0]
    turns = [(plan.conversation_of(task), rep) for task, rep in plan.order]
    done = turns.index((first_left.conversation, first_left.rep))
    if done >= MIN_PAIRS:
        write_plan(session.store.folder, plan.model_copy(update={"budget_stop": done}))
        say(f"The report will judge the first {count(done, 'pair')}.")
