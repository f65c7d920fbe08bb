"""Plan an experiment: take its noise from a pilot or from earlier runs, show the price of an answer, and freeze it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from abkit.analysis.baseline import choose_baseline
from abkit.analysis.describe import measured
from abkit.analysis.evidence import Evidence
from abkit.analysis.loading.source import Place, Source, read_source
from abkit.analysis.power import Outlook, ceiling, outlook
from abkit.consent import agrees
from abkit.display import count, percent
from abkit.errors import AbkitError
from abkit.formats.frozen_plan import write_plan
from abkit.formats.ledger import PILOT, Key
from abkit.formats.schema import nearest
from abkit.formats.table.frame import tidy
from abkit.harness import fingerprint
from abkit.harness.order import pairs_left
from abkit.harness.quote import offer
from abkit.harness.runner import Runner
from abkit.harness.session import Session, open_session, say
from abkit.stats.forecast import noise_of
from abkit.worker.check.arm_check import Check

LEAST_CHANCE = 0.5  # a size that would more likely than not fail to answer is never chosen for the user


def plan(
    experiment: str | Path,
    *,
    effect: float = 0.2,
    source: Place | Sequence[Place] | None = None,
    pilot_tasks: str = "",
    pilot_reps: int = 2,
    spend: bool | Callable[[], bool] = False,
) -> Outlook | None:
    """Forecast the chance of each verdict if the tool saves `effect`, from a pilot or from the runs in `source`.

    `pilot_tasks` is a number of tasks, or their names with commas between; all by default. The pilot is run, and the
    plan frozen, only if `spend` is or returns True. Without runs to go by, the result is None.
    """
    if not 0.01 <= abs(effect) < 1:
        raise AbkitError(f"effect is {effect}. Give the saving that you care about as a fraction, such as 0.2 for 20%.")
    if not 2 <= pilot_reps <= 20:
        raise AbkitError(f"pilot_reps is {pilot_reps}. Noise shows only between repetitions: give 2 to 20.")
    with open_session(experiment, replanning=True) as session:
        check = None
        if not source and not session.has_begun:
            check = session.check()
            if not _pilot(session, check, _chosen(session, str(pilot_tasks)), pilot_reps, spend):
                return None
        found = _outlook(session, read_source(source) if source else _own_runs(session), effect)
        say(found)
        if session.has_begun:
            say("Collection has begun, so the frozen plan stays. To extend it, raise `reps` in experiment.toml.")
            return found
        if "reps" not in session.rig.config.model_fields_set and _chance(found) < LEAST_CHANCE:
            refusal = (
                f"{session.rig.experiment.file}: nothing was frozen, because the chance of the right verdict is only "
                f"{percent(_chance(found))}. Raise budget_usd, add tasks, or plan for a larger effect. "
                "To go on all the same, set `reps` in this file."
            )
            if spend is False:
                say(refusal)
                return found
            raise AbkitError(refusal)
        say(
            f"To freeze: {count(found.reps, 'repetition')} (`reps` in experiment.toml overrides that), "
            "and the thresholds."
        )
        if agrees(spend):
            write_plan(session.folder, fingerprint.freeze(session.rig, check or session.check(), found.reps, effect))
            say(f"Frozen in plan.json. Next: abkit collect {experiment}")
            return replace(found, frozen=True)
        return found


def _chosen(session: Session, wanted: str) -> list[str]:
    tasks = list(session.rig.starts)
    if wanted.isdecimal() and wanted not in tasks and int(wanted):
        number = min(int(wanted), len(tasks))
        return [tasks[index * len(tasks) // number] for index in range(number)]
    names = [name.strip() for name in wanted.split(",") if name.strip()]
    if unknown := [name for name in names if name not in tasks]:
        raise AbkitError(f"There is no task named {unknown[0]!r} to pilot. {nearest(unknown[0], tasks)}")
    return list(dict.fromkeys(names)) or tasks


def _pilot(session: Session, check: Check, tasks: list[str], reps: int, spend: bool | Callable[[], bool]) -> bool:
    """Run what is missing of it. False if the user declines."""
    stale = _stale_pilots(session)
    done = session.books.rows[PILOT].keys() - stale
    if pairs := list(pairs_left(tasks, [session.rig.experiment.baseline], reps, done)):
        runner = Runner(session.rig, session.books, check)
        repeated = stale & {(pair.task, pair.rep, session.rig.experiment.baseline) for pair in pairs}
        say("The pilot runs the baseline alone, and never enters the verdict.", offer(runner, pairs))
        if repeated:
            say(f"This replaces {count(len(repeated), 'pilot run')} whose prompt, model, effort or rules have changed.")
        if not session.agrees_to_pay(PILOT, spend):
            return False
        session.books.discard_pilots(repeated)
        runner.run(PILOT, pairs, len(pairs))
    return True


def _stale_pilots(session: Session) -> set[Key]:
    """Return the pilot runs that were made with another prompt, model, effort or rules than today's."""
    designs = {task: fingerprint.pilot_design(session.rig, task) for task in session.rig.starts}
    return {
        key
        for key, row in session.books.rows[PILOT].items()
        if row["task"] not in designs or row.get("design") not in (None, "", designs[row["task"]])
    }


def _own_runs(session: Session) -> Source:
    """Return the pilot's runs that still fit the design, or else the measured runs."""
    current = session.books.rows[PILOT].keys() - _stale_pilots(session)
    if not current:
        return read_source(session.folder)
    pilot = read_source(session.books.home(PILOT))
    is_current = [key in current for key in pilot.runs[["task", "rep", "cond"]].itertuples(index=False)]
    accounts = {key: account for key, account in pilot.accounts.items() if key in current}
    return replace(pilot, runs=pilot.runs[is_current], accounts=accounts)


def _chance(found: Outlook) -> float:
    """Return the chance of the right verdict at the chosen size."""
    chances = next(option.chances for option in found.options if option.reps == found.reps)
    return chances.keep if found.effect > 0 else chances.leave_off


def _outlook(session: Session, source: Source, effect: float) -> Outlook:
    rig, runs = session.rig, tidy(source.runs)
    arms = list(runs["cond"].unique())
    declared = [*(source.plan.arms if source.plan else ()), rig.experiment.baseline]
    arm = choose_baseline(arms, declared).arm if arms else ""
    runs = Evidence(runs[runs["cond"] == arm], (arm, arm)).runs
    if measured(runs, "cost_usd").empty:
        raise AbkitError(
            f"{source.places[0]}: no run has a known cost, so there is no noise to plan from. Run a pilot."
        )
    tasks = list(rig.starts)
    noise, covered = noise_of(runs, tasks), len(set(tasks) & set(runs["task"]))
    basis = f"From {count(len(runs), 'run')} of arm {arm}, which cover {covered} of these {count(len(tasks), 'task')}."
    basis += "" if noise.df else " No task was run twice, so the noise is a typical one."
    basis += " The model was scripted." if runs["flags"].str.contains("scripted").any() else ""
    top = ceiling([account for key, account in source.accounts.items() if key[2] == arm])
    found = outlook(noise, rig.config, effect, session.books.budget_usd - session.books.spent, top, basis)
    if covered and (
        never := [task for task, ok in runs.groupby("task")["ok"].max().items() if ok == 0 and task in tasks]
    ):
        return replace(
            found, warnings=[*found.warnings, f"The baseline never passed {', '.join(never)}. Check those prompts."]
        )
    return found
