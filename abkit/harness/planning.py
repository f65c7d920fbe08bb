"""Plan an experiment: take its noise from a pilot or from earlier runs, show the price of an answer, and freeze it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from abkit.analysis.describe import measured
from abkit.analysis.evidence import Evidence
from abkit.analysis.forecast import noise_of
from abkit.analysis.outlook import Outlook, ceiling, outlook
from abkit.analysis.words import count
from abkit.errors import AbkitError
from abkit.files.frame import tidy
from abkit.files.plan import write_plan
from abkit.files.schema import nearest
from abkit.harness import freeze
from abkit.harness.books import PILOT
from abkit.harness.check import Check
from abkit.harness.collection import agrees
from abkit.harness.offer import offer
from abkit.harness.order import pairs_left
from abkit.harness.runner import Runner
from abkit.harness.session import Session, open_session, say
from abkit.source import Place, Source, read_source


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
        own = session.books.home(PILOT) if session.books.rows[PILOT] else session.folder
        found = _outlook(session, read_source(source or own), effect)
        say(found)
        if session.has_begun:
            say("Collection has begun, so the frozen plan stays. To extend it, raise `reps` in experiment.toml.")
            return found
        say(
            f"To freeze: {count(found.reps, 'repetition')} (`reps` in experiment.toml overrides that), "
            "and the thresholds."
        )
        if agrees(spend):
            write_plan(session.folder, freeze.freeze(session.rig, check or session.check(), found.reps, effect))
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
    designs = {task: freeze.pilot_design(session.rig, task) for task in session.rig.starts}
    session.books.discard_pilots(lambda row: row.get("design") != designs.get(row["task"]))
    if pairs := list(pairs_left(tasks, [session.rig.experiment.baseline], reps, session.books.rows[PILOT])):
        runner = Runner(session.rig, session.books, check)
        say("The pilot runs the baseline alone, and never enters the verdict.", offer(runner, pairs))
        if not agrees(spend):
            return False
        runner.run(PILOT, pairs, len(pairs))
    return True


def _outlook(session: Session, source: Source, effect: float) -> Outlook:
    rig, runs = session.rig, tidy(source.runs)
    arms = list(runs["cond"].unique())
    usual = [*(source.plan.arms if source.plan else ()), rig.experiment.baseline, "baseline", "control"]
    arm = next((name for name in usual if name in arms), arms[0] if arms else "")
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
