"""Write a dated copy of an experiment, to learn whether its answer still holds with today's CLI, tools and set-up."""

import os
import shutil
from pathlib import Path
from typing import Any

import tomlkit

from abkit.analysis.effect import USUAL_EFFECT
from abkit.display import listing
from abkit.errors import AbkitError
from abkit.formats import dated
from abkit.formats.experiment import NAME, Experiment, read_experiment
from abkit.formats.frozen_plan import Plan, read_plan
from abkit.formats.text import read_text, write_text
from abkit.harness import planning
from abkit.harness.freezing.fingerprint import newer_set_up, pinned_commit
from abkit.progress import Caution, say
from abkit.scaffold.copying import copy_without_results
from abkit.worker import folders


def again(place: Path) -> None:
    """Write the copy beside the experiment, freeze its plan from the earlier runs, and print its folder."""
    experiment = read_experiment(place)
    plan = read_plan(experiment.folder)
    if plan is None or not (experiment.folder / "results.csv").exists():
        raise AbkitError(f"{place}: there are no runs to repeat. Run `abkit collect` on it first.")
    pinned = _pinned(experiment, plan)
    if later := dated.later_copy(experiment.folder):
        check = f"abkit check {os.path.relpath(later)} --fail-if-stale"
        say(Caution(f"it was measured again in {later.name}. Before you pay once more, run `{check}`."))
    folder = dated.todays_copy(experiment.folder)
    shown, is_new = os.path.relpath(folder), not folder.exists()
    if is_new:
        draft = folder.with_name(f".{folder.name}")  # so that a crash leaves no half of a copy
        shutil.rmtree(draft, ignore_errors=True)
        copy_without_results(experiment, draft)
        write_text(draft / NAME, pinned)
        draft.rename(folder)
    try:
        _follow_set_up(folder, experiment, plan)
        planning.plan(shown, effect=plan.effect or USUAL_EFFECT, source=experiment.folder, spend=True)  # no pilot
    except BaseException as error:
        if not is_new:
            raise
        shutil.rmtree(folder)
        folders.remove_lanes_folder(folder)
        if isinstance(error, AbkitError):  # what is to be mended is in the original
            error.args = (f"{str(error).replace(str(folder), str(experiment.folder))}\nNo copy was made.",)
        raise
    print(shown, flush=True)


def _follow_set_up(copy: Path, experiment: Experiment, plan: Plan) -> None:
    """Give the copy today's set-up of the project, if that has changed. Its tasks start where they did."""
    today, changed = newer_set_up(experiment, plan)
    if changed:
        document = tomlkit.parse(read_text(copy / NAME))
        document["config_commit"] = today
        write_text(copy / NAME, tomlkit.dumps(document))
        say(f"The copy has the project's set-up of today, which changed in {listing(changed)}.")


def _pinned(experiment: Experiment, plan: Plan) -> str:
    """Return experiment.toml with the plan's commit and tasks, since the branch and the tasks' folder move on."""
    document: Any = tomlkit.parse(read_text(experiment.file))
    is_plain_folder = any(key.endswith("files of the project") for key in plan.fingerprint)
    if pinned_commit(plan, experiment) and not is_plain_folder:
        document["commit"] = plan.commit
    paths = {task.name: task.path for task in experiment.tasks}
    if missing := [name for name in plan.tasks if name not in paths]:
        raise AbkitError(f"{experiment.file}: its runs had the task {listing(missing)}, which is gone. Restore it.")
    if list(experiment.config.arms) != list(plan.arms):
        raise AbkitError(f"{experiment.file}: its runs had the arms {listing(list(plan.arms))}. Restore those.")
    document["tasks"] = [os.path.relpath(paths[name], experiment.folder) for name in sorted(plan.tasks)]
    if len(plan.tasks) > plan.frozen_tasks:
        document.pop("reps", None)  # the added tasks were not run that often
    elif plan.most_reps > 1:
        document["reps"] = plan.most_reps  # the copy cannot take more tasks, which a new plan would ask for
    return tomlkit.dumps(document)
