"""Plan an experiment: take its noise from a pilot or from earlier runs, show the price of an answer, and freeze it."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import pandas as pd

from abkit.analysis.cost_split import Account
from abkit.analysis.evidence import Evidence, measured
from abkit.analysis.power import Outlook, ceiling, chosen_option, right_chance
from abkit.analysis.sizing import SMALLEST_EFFECT, known_effect, noise_of, outlook, seconds_per_run
from abkit.analysis.source import Place, Source, read_source
from abkit.analysis.verdict import choose_baseline
from abkit.display import change, count, percent
from abkit.errors import AbkitError
from abkit.experiment.config import Experiment
from abkit.experiment.frozen_plan import pairs_left, runs_in, shuffled_conversations, write_plan
from abkit.experiment.ledger import PILOT, WARM_UP, Key, read_ledger
from abkit.experiment.schema import nearest
from abkit.experiment.table import tidy
from abkit.harness.budget import Budget, OutOfBudget
from abkit.harness.free_check import known_context, passed_check, require_able_to_act
from abkit.harness.quote import agrees_to_pay, quote
from abkit.harness.recovery import MAX_PILOT_REPS, open_session
from abkit.harness.runner import Runner
from abkit.harness.session import Session
from abkit.progress import Caution, Columns, Spend, agrees, in_notebook, say
from abkit.worker.protocol import Check

LEAST_CHANCE = 0.5  # a size that would more likely than not fail to answer is never chosen for the user
SAMPLE = 8  # tasks, or as many more as end a conversation
SHARE = 0.15  # of the budget: the most that a pilot takes, unless the user names its tasks
_REPLACED = "the design changed"


class Team(Protocol):
    """What is known of the team's own spend."""

    def expected_saving(self, arm: str) -> float | None:
        """Return the saving that its history suggests for an arm that is named after a preset."""

    def beside(
        self, forecast: Outlook, runs: pd.DataFrame, accounts: Mapping[Key, Account], conversations: Sequence[str]
    ) -> Outlook:
        """Return a forecast with what its effect is worth to the team, given the baseline's runs."""


def plan(
    experiment: str | Path,
    *,
    effect: float | None = None,
    source: Place | Sequence[Place] | None = None,
    pilot_tasks: str = "",
    pilot_reps: int = 2,
    spend: Spend = False,
    team: Team | None = None,
) -> Outlook | None:
    """Forecast each verdict's chance, and freeze the plan if the user agrees. Returns None with no runs to go by."""
    if effect is not None and not SMALLEST_EFFECT <= abs(effect) < 1:
        raise AbkitError(f"effect is {effect}. Give the saving that you care about as a fraction, such as 0.2 for 20%.")
    if not 2 <= pilot_reps <= MAX_PILOT_REPS:
        raise AbkitError(
            f"pilot_reps is {pilot_reps}. Noise shows only between repetitions: give 2 to {MAX_PILOT_REPS}."
        )
    with open_session(experiment, replanning=True) as session:
        check = None
        require_able_to_act(session, None)
        if not source and not session.has_begun:
            check = passed_check(session)
            if not _complete_pilot(session, check, str(pilot_tasks), pilot_reps, spend):
                return None
        earlier = read_source(source) if source else _own_runs(session)
        require_able_to_act(session, context := known_context(session, earlier))
        forecast = _forecast(session, earlier, effect, team)
        if other_model := _other_model(session, earlier):
            forecast = replace(forecast, warnings=[*forecast.warnings, other_model])
        # A notebook draws the forecast that is returned, which is too late for a function that asks.
        if not in_notebook() or callable(spend):
            say(Columns(repr(forecast)))
        if not _offer_to_freeze(session, forecast, spend):
            return forecast
        pairs = forecast.tasks * forecast.reps
        frozen = session.freeze(check or passed_check(session), forecast.reps, pairs, forecast.effect)
        if not other_model:
            frozen = frozen.model_copy(update={"run_usd": chosen_option(forecast).most_usd / pairs / len(frozen.arms)})
        write_plan(session.store.folder, frozen.model_copy(update={"context": context}))
        say(f"Frozen in plan.json. Next: {_how_to_collect(Path(experiment))}")
        return replace(forecast, frozen=True)


def _complete_pilot(session: Session, check: Check, wanted: str, reps: int, spend: Spend) -> bool:
    """Run what is missing of the pilot, and return False if the user declines to pay for that."""
    store, baseline = session.store, session.experiment.baseline
    _reinstate_fitting_runs(session)
    chosen, fitting = choose_conversations(session.experiment, wanted), session.fitting_pilot_runs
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
        Runner(session, check, PILOT, session.site.start_workers(1)).run(pairs, runs_in(pairs))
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


def _has_run(session: Session, steps: list[str]) -> bool:
    """Return whether the pilot has a whole conversation that is as long as this one."""
    seen = {task for task, _, _ in session.fitting_pilot_runs}
    conversations = session.experiment.conversations.values()
    return any(len(each) >= len(steps) and all(task.name in seen for task in each) for each in conversations)


def _own_budget(session: Session, fitting: set[Key]) -> Budget:
    """Return the budget of a pilot that has these runs so far. Those of an earlier design are not its own."""
    store = session.store
    others = [each for each in store.attempts() if each.purpose != WARM_UP and each.key not in fitting and each.row]
    limit_usd = SHARE * session.budget.limit_usd + sum(each.cost_usd or 0 for each in others)
    return Budget(min(limit_usd, session.budget.limit_usd), store.spent_usd)


def _reinstate_fitting_runs(session: Session) -> None:
    """Bring back the runs that made way for a new pilot which never came, if the design is as it was."""
    store, hashes = session.store, session.pilot_hashes
    waiting = {attempt.key for attempt in store.ungraded(PILOT)}
    for attempt in store.attempts():
        fits_again = attempt.void == _REPLACED and attempt.row and attempt.row.get("design") == hashes.get(attempt.task)
        if fits_again and attempt.key not in store.rows[PILOT] and attempt.key not in waiting:
            store.reinstate(attempt)


def _own_runs(session: Session) -> Source:
    """Return the pilot's runs that fit the design, or else the measured runs."""
    fitting = session.fitting_pilot_runs
    if not fitting:
        return read_source(session.store.folder)
    source = read_source(session.store.home(PILOT))
    fits = [key in fitting for key in source.runs[["task", "rep", "cond"]].itertuples(index=False)]
    accounts = {key: account for key, account in source.accounts.items() if key in fitting}
    return replace(source, runs=source.runs[fits], accounts=accounts)


def _forecast(session: Session, source: Source, effect: float | None, team: Team | None) -> Outlook:
    tasks, runs = session.experiment.names, tidy(source.runs)
    declared = [*(source.plan.arms if source.plan else ()), session.experiment.baseline]
    arm = choose_baseline(list(runs["cond"].unique()), declared).arm if len(runs) else ""
    runs = Evidence(runs[runs["cond"] == arm], (arm, arm)).runs
    if measured(runs, "cost_usd").empty:
        raise AbkitError(
            f"{source.places[0]}: no run has a known cost, so there is no noise to plan from. Run a pilot."
        )
    is_own = source.places[0] == session.store.home(PILOT)
    attempts = session.store.attempts() if is_own else read_ledger(source.folder).values() if source.folder else ()
    in_order = shuffled_conversations(session.experiment.tasks)
    noise = noise_of(runs, in_order, seconds_per_run(attempts), session.experiment.follow_ups)
    accounts = [(task, account) for (task, _, its_arm), account in source.accounts.items() if its_arm == arm]
    most_saved = ceiling([account for _, account in accounts])
    basis = _basis(runs, arm, tasks, has_repeats=bool(noise.df))
    if effect is None:
        effect, origin = known_effect(
            session.experiment, source.runs, session.store.prices, team.expected_saving if team else None
        )
        basis += f" The effect is taken to be {change(1 - effect)}, {origin}."
    forecast = outlook(noise, session.experiment.config, effect, session.budget.left_usd, most_saved, basis)
    conversations = [task.conversation for task in session.experiment.tasks]
    if team:
        forecast = team.beside(forecast, runs[runs["task"].isin(tasks)], source.accounts, conversations)

    best = runs.groupby("task")["ok"].max()
    if never_passed := [task for task, ok in best.items() if ok == 0 and task in tasks]:
        warning = f"The baseline never passed {', '.join(never_passed)}. Check those prompts."
        return replace(forecast, warnings=[*forecast.warnings, warning])
    return forecast


def _how_to_collect(experiment: Path) -> str:
    """Return the next step, in the way that the user took this one."""
    if in_notebook():
        return "the collect notebook."
    kit = Path.cwd()
    if "MAKELEVEL" in os.environ and experiment.parent == Path("data") and (kit / "Makefile").exists():
        # After `make -C`, the user stands in some other folder, and may have no `abkit` on the PATH.
        return shlex.join(["make", "-C", str(kit), "collect", f"EXPERIMENT={experiment.name}"])
    return shlex.join(["abkit", "collect", str(experiment)])


def _offer_to_freeze(session: Session, forecast: Outlook, spend: Spend) -> bool:
    """Return whether the chosen size may be frozen, and the user agrees to it."""
    if session.has_begun:
        say("Collection has begun, so the frozen plan stays. To extend it, add tasks once it has ended.")
        return False
    chance = right_chance(chosen_option(forecast).chances, forecast.effect)
    if chance < LEAST_CHANCE and not session.experiment.config.reps:
        refusal = (
            f"{session.experiment.file}: nothing was frozen, because the chance of the right verdict is only "
            f"{percent(chance)}. The forecast says what would raise it. To go on all the same, set `reps` in this file."
        )
        if spend is False:
            say(Caution(refusal) if in_notebook() else refusal)
            return False
        if in_notebook() and not callable(spend):  # no forecast is returned for the notebook to draw
            say(Columns(repr(forecast)))
        raise AbkitError(refusal)
    size = chosen_option(forecast).name
    say(f"To freeze: {size} (`reps` in experiment.toml runs every task that often), and the thresholds.")
    return agrees(spend)


def _other_model(session: Session, source: Source) -> str:
    """Return a warning if the runs were planned with another model than the baseline has now."""
    if source.plan is None:
        return ""
    before, now = next(iter(source.plan.arms.values())).model, session.experiment.model_of(session.experiment.baseline)
    if not before or before == now:
        return ""
    return (
        f"These dollars are those of {before}. The experiment uses {now}, which has another price and may act "
        "otherwise. For a sound forecast, plan from a pilot."
    )


def _basis(runs: pd.DataFrame, arm: str, tasks: list[str], has_repeats: bool) -> str:
    """Return the sentences that say what the forecast rests on."""
    covered = len(set(tasks) & set(runs["task"]))
    basis = f"From {count(len(runs), 'run')} of arm {arm}, which cover {covered} of these {count(len(tasks), 'task')}."
    if not has_repeats:
        basis += " No task was run twice, so the noise is a typical one."
    if runs["flags"].str.contains("scripted").any():
        basis += " The model was scripted."
    return basis
