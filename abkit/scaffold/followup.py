"""Write the experiment that tests a "restrict": the tool with some commands excluded, or on its scope alone."""

import json
import os
import shlex
import shutil
from pathlib import Path
from typing import Any

import tomlkit

from abkit.analysis.costs import break_even
from abkit.analysis.costs.commands import prefix
from abkit.analysis.costs.pairs import pairs_of
from abkit.analysis.loading.source import read_source
from abkit.analysis.verdict import compare
from abkit.claude import arm_setup
from abkit.display import listing
from abkit.errors import AbkitError
from abkit.formats.experiment import LONGEST_ARM_NAME, NAME, Experiment, read_experiment
from abkit.formats.text import read_text, write_text
from abkit.progress import say
from abkit.scaffold.copying import copy_without_results
from abkit.scaffold.presets import TEMPLATES
from abkit.worker import rtk

SETTINGS = "restricted/settings.json"
_SUFFIX = "-restricted"
_MOST_PROBES = 3


def followup(place: Path, treatment: str | None) -> None:
    """Write the follow-up beside a finished experiment, and print the next command."""
    experiment, source = read_experiment(place), read_source(place)
    comparison = compare(source.runs, treatment=treatment)
    if comparison.reason == "unfinished":
        raise AbkitError(f"{place}: the experiment is unfinished. Run `abkit collect` first.")
    setup = arm_setup.read_setup(experiment, comparison.treatment)
    families = break_even.families(pairs_of(comparison.evidence.runs, comparison.evidence.arms, source.accounts))
    kept = [family for family in families[1:] if family.keep]  # the first is all the families together
    excluded = break_even.exclusions(families) if setup.tool_hooks and kept else {}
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


def _probes(kept: list[break_even.Family], excluded: dict[str, str]) -> list[str]:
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
            write_text(restricted / rtk.CONFIG, break_even.rtk_config(prefixes))
            return entry
        write_text(restricted / "excluded.txt", "\n".join(prefixes) + "\n")
        shutil.copyfile(TEMPLATES / "gate.py", restricted / "gate.py")
        return entry | {"command": f'python3 "$ABKIT_EXPERIMENT/restricted/gate.py" {shlex.quote(command)}'}

    # The JSON parser calls `restrict` on every object in the settings, however deep.
    settings = json.loads(json.dumps(setup.settings), object_hook=restrict)
    write_text(folder / SETTINGS, json.dumps(settings, indent=2) + "\n")
