"""Write a dated copy of an experiment, to learn whether its answer still holds with today's CLI and tools."""

import os
import shutil
from pathlib import Path
from typing import Any

import tomlkit

from abkit.display import listing
from abkit.errors import AbkitError
from abkit.formats import dated
from abkit.formats.experiment import NAME, Experiment, read_experiment
from abkit.formats.frozen_plan import Plan, read_plan
from abkit.formats.text import read_text, write_text
from abkit.harness import planning
from abkit.progress import Caution, say
from abkit.scaffold.copying import copy_without_results

_USUAL_EFFECT = 0.2


def again(place: Path) -> None:
    """Write the copy beside the experiment, print its folder, and freeze its plan from the earlier runs."""
    experiment = read_experiment(place)
    plan = read_plan(experiment.folder)
    if plan is None or not (experiment.folder / "results.csv").exists():
        raise AbkitError(f"{place}: there are no runs to repeat. Run `abkit collect` on it first.")
    pinned = _pinned(experiment, plan)
    if later := dated.later_copy(experiment.folder):
        check = f"abkit check {os.path.relpath(later)} --fail-if-stale"
        say(Caution(f"it was measured again in {later.name}. Before you pay once more, run `{check}`."))
    folder = dated.todays_copy(experiment.folder)
    if not folder.exists():
        draft = folder.with_name(f".{folder.name}")  # so that a crash leaves no half of a copy
        shutil.rmtree(draft, ignore_errors=True)
        copy_without_results(experiment, draft)
        write_text(draft / NAME, pinned)
        draft.rename(folder)
    shown = os.path.relpath(folder)
    print(shown, flush=True)
    planning.plan(shown, effect=plan.effect or _USUAL_EFFECT, source=experiment.folder, spend=True)  # no pilot is run


def _pinned(experiment: Experiment, plan: Plan) -> str:
    """Return experiment.toml with the plan's commit and tasks, since the branch and the tasks' folder move on."""
    document: Any = tomlkit.parse(read_text(experiment.file))
    is_plain_folder = any(key.endswith("files of the project") for key in plan.fingerprint)
    if plan.commit and not is_plain_folder and plan.fingerprint.get("commit") == experiment.config.commit:
        document["commit"] = plan.commit
    paths = {task.name: task.path for task in experiment.tasks}
    if missing := [name for name in plan.tasks if name not in paths]:
        raise AbkitError(f"{experiment.file}: its runs had the task {listing(missing)}, which is gone. Restore it.")
    if list(experiment.config.arms) != list(plan.arms):
        raise AbkitError(f"{experiment.file}: its runs had the arms {listing(list(plan.arms))}. Restore those.")
    if len(paths) > len(plan.tasks):
        document["tasks"] = [os.path.relpath(paths[name], experiment.folder) for name in plan.tasks]
    return tomlkit.dumps(document)
