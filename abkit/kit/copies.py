"""Write a copy of an experiment beside it: `abkit again` and `abkit followup`.

The first learns whether an answer still holds with today's CLI, tools and set-up. The second tests a "restrict": the
tool with some commands excluded, or on its scope alone.
"""

import json
import os
import shlex
import shutil
from pathlib import Path
from typing import Any

import tomlkit

from abkit.analysis import backfires
from abkit.analysis.backfires import Family, exclusions, rtk_config
from abkit.analysis.commands import prefix
from abkit.analysis.cost_split import pairs_of
from abkit.analysis.sizing import USUAL_EFFECT
from abkit.analysis.source import read_source
from abkit.analysis.verdict import compare
from abkit.claude import arm_setup
from abkit.display import listing
from abkit.errors import AbkitError
from abkit.experiment.config import LONGEST_ARM_NAME, NAME, Experiment, later_copy, read_experiment, todays_copy
from abkit.experiment.frozen_plan import Plan, read_plan
from abkit.experiment.text import read_text, write_text
from abkit.harness import planning
from abkit.harness.fingerprint import newer_set_up, pinned_commit
from abkit.kit.presets import TEMPLATES
from abkit.progress import Caution, say
from abkit.worker import folders, rtk
from abkit.worker.starts import NOT_THE_USERS

SETTINGS = "restricted/settings.json"
_SUFFIX = "-restricted"
_MOST_PROBES = 3


def again(place: Path) -> None:
    """Write the copy beside the experiment, freeze its plan from the earlier runs, and print its folder."""
    experiment = read_experiment(place)
    plan = read_plan(experiment.folder)
    if plan is None or not (experiment.folder / "results.csv").exists():
        raise AbkitError(f"{place}: there are no runs to repeat. Run `abkit collect` on it first.")
    pinned = _pinned(experiment, plan)
    if later := later_copy(experiment.folder):
        check = f"abkit check {os.path.relpath(later)} --fail-if-stale"
        say(Caution(f"it was measured again in {later.name}. Before you pay once more, run `{check}`."))
    folder = todays_copy(experiment.folder)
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


def followup(place: Path, treatment: str | None) -> None:
    """Write the follow-up beside a finished experiment, and print the next command."""
    experiment, source = read_experiment(place), read_source(place)
    comparison = compare(source.runs, treatment=treatment)
    if comparison.reason == "unfinished":
        raise AbkitError(f"{place}: the experiment is unfinished. Run `abkit collect` first.")
    setup = arm_setup.read_setup(experiment, comparison.treatment)
    families = backfires.families(pairs_of(comparison.evidence.runs, comparison.evidence.arms, source.accounts))
    kept = [family for family in families[1:] if family.keep]  # the first is all the families together
    excluded = exclusions(families) if setup.tool_hooks and kept else {}
    if not excluded and not comparison.scope:
        raise AbkitError(
            f"{place}: nothing to restrict. There is no scope, and no family to exclude beside one to keep."
        )

    folder = experiment.folder.with_name(experiment.folder.name + _SUFFIX)
    copy_without_results(experiment, folder)
    document: Any = tomlkit.parse(read_text(experiment.file))
    arms = document.unwrap()["arms"]
    arm, name = arms[comparison.treatment], comparison.treatment
    if excluded:
        name = name[: LONGEST_ARM_NAME - len(_SUFFIX)] + _SUFFIX
        arm |= {"settings": SETTINGS, "probe_excluded": list(excluded.values()), "probe": _probes(kept, excluded)}
        _write_restricted_hooks(folder, setup, list(excluded))
        say(
            f"{name} leaves {listing(list(excluded), 20)} alone. `abkit check` runs the commands in its probes: "
            "read them first."
        )
    else:
        document["tasks"] = _tasks_in(experiment, comparison.scope, folder)
        say(f"The follow-up runs only {listing(comparison.scope)}, on new runs.")
    document["arms"] = {comparison.baseline: arms[comparison.baseline], name: arm}
    write_text(folder / NAME, tomlkit.dumps(document))
    print(f"Next: abkit check {shlex.quote(os.path.relpath(folder))}")


def _probes(kept: list[Family], excluded: dict[str, str]) -> list[str]:
    """Return a few commands on which the restricted hook must still act."""
    commands = [command for family in kept for command in family.commands.values()]
    return [command for command in commands if prefix(command) not in excluded][:_MOST_PROBES]


def _tasks_in(experiment: Experiment, scope: list[str], folder: Path) -> list[str]:
    """Return the paths, from `folder`, of the tasks whose kind is in the scope, and of the steps that they need."""
    chosen = [task for task in experiment.tasks if task.front.kind in scope]
    chosen += [step for task in chosen if not task.front.commit for step in experiment.steps_before(task)]
    return [os.path.relpath(task.path, folder) for task in experiment.tasks if task in chosen]


def _write_restricted_hooks(folder: Path, setup: arm_setup.Setup, prefixes: list[str]) -> None:
    """Write the arm's settings, and the files that make its hooks leave commands with these prefixes alone.

    RTK gets the very config that the report recommends, so that the follow-up tests it. Any other hook is run through
    gate.py, which skips it for those commands.
    """
    restricted = (folder / SETTINGS).parent

    def restrict(entry: dict[str, Any]) -> dict[str, Any]:
        command = entry.get("command")
        if command not in setup.tool_hooks:
            return entry
        if "rtk hook" in command:
            write_text(restricted / rtk.CONFIG, rtk_config(prefixes))
            return entry
        write_text(restricted / "excluded.txt", "\n".join(prefixes) + "\n")
        shutil.copyfile(TEMPLATES / "gate.py", restricted / "gate.py")
        return entry | {"command": f'python3 "$ABKIT_EXPERIMENT/restricted/gate.py" {shlex.quote(command)}'}

    # The JSON parser calls `restrict` on every object in the settings, however deep.
    settings = json.loads(json.dumps(setup.settings), object_hook=restrict)
    write_text(folder / SETTINGS, json.dumps(settings, indent=2) + "\n")


def copy_without_results(experiment: Experiment, folder: Path) -> None:
    """Make the folder, with all of the experiment's files but experiment.toml and those that abkit stores."""
    if folder.exists() or experiment.repo.is_relative_to(experiment.folder):
        raise AbkitError(f"{folder}: cannot be made. It must not exist, and {NAME} must have a folder of its own.")

    def stored_in(parent: str, _names: list[str]) -> tuple[str, ...]:
        return (*NOT_THE_USERS, ".gitignore") if Path(parent) == experiment.folder else ()

    shutil.copytree(experiment.folder, folder, ignore=stored_in)
