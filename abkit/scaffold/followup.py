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
from abkit.analysis.loading.source import read_source
from abkit.analysis.verdict import compare
from abkit.claude import arm_setup
from abkit.display import listing
from abkit.errors import AbkitError
from abkit.formats.experiment import NAME, Experiment, read_experiment
from abkit.formats.text import read_text, write_text
from abkit.progress import say
from abkit.scaffold.init import TEMPLATES
from abkit.worker import outbox, rtk
from abkit.worker.files.starts import STORED

SETTINGS = "restricted/settings.json"


def followup(place: Path, treatment: str | None) -> None:
    experiment, source = read_experiment(place), read_source(place)
    c = compare(source.runs, treatment=treatment)
    if c.reason == "unfinished":
        raise AbkitError(f"{place}: the experiment is unfinished. Run `abkit collect` first.")
    setup = arm_setup.read_setup(experiment, c.treatment)
    families = break_even.families(break_even.pairs_of(c._evidence.runs, c._evidence.arms, source.accounts))
    excluded = (
        break_even.exclusions(families) if setup.tool_hooks and any(family.keep for family in families[1:]) else {}
    )
    if not excluded and not c.scope:
        raise AbkitError(
            f"{place}: nothing to restrict. There is no scope, and no family to exclude beside one to keep."
        )
    folder = experiment.folder.with_name(f"{experiment.folder.name}-restricted")
    if folder.exists() or experiment.repo.is_relative_to(experiment.folder):
        raise AbkitError(f"{folder}: cannot be made. It must not exist, and {NAME} must have a folder of its own.")

    stored = (*STORED, outbox.FOLDER)
    shutil.copytree(experiment.folder, folder, ignore=lambda at, _: stored if Path(at) == experiment.folder else ())
    document: Any = tomlkit.parse(read_text(experiment.file))
    arms = document.unwrap()["arms"]
    arm, name = arms[c.treatment], c.treatment
    if excluded:
        name = f"{c.treatment[:29]}-restricted"
        arm |= {"settings": SETTINGS, "probe_excluded": list(excluded.values())}
        kept = [command for family in families[1:] if family.keep for command in family.commands.values()]
        arm["probe"] = [command for command in kept if prefix(command) not in excluded][:3]
        _write_restricted_hooks(folder, setup, list(excluded))
        say(
            f"{name} leaves {listing(list(excluded), 20)} alone. `abkit check` runs the commands in its probes: "
            "read them first."
        )
    else:
        document["tasks"] = _tasks_in(experiment, c.scope, folder)
        say(f"The follow-up runs only {listing(c.scope)}, on new runs.")
    document["arms"] = {c.baseline: arms[c.baseline], name: arm}
    write_text(folder / NAME, tomlkit.dumps(document))
    print(f"Next: abkit check {shlex.quote(os.path.relpath(folder))}")


def _tasks_in(experiment: Experiment, scope: list[str], folder: Path) -> list[str]:
    chosen = [task for task in experiment.tasks if task.front.kind in scope or task.name in scope]
    return [os.path.relpath(task.path, folder) for task in chosen]


def _write_restricted_hooks(folder: Path, setup: arm_setup.Setup, prefixes: list[str]) -> None:
    """RTK gets its own list, which proves the block that the report offers. Any other hook goes behind a gate."""
    restricted = "$ABKIT_EXPERIMENT/restricted"

    def restrict(entry: dict[str, Any]) -> dict[str, Any]:
        command = entry.get("command")
        if command not in setup.tool_hooks:
            return entry
        if "rtk hook" in command:
            write_text((folder / SETTINGS).parent / rtk.CONFIG, break_even.rtk_config(prefixes))
            return entry
        write_text(folder / "restricted" / "excluded.txt", "\n".join(prefixes) + "\n")
        shutil.copyfile(TEMPLATES / "gate.py", folder / "restricted" / "gate.py")
        return entry | {"command": f'python3 "{restricted}/gate.py" {shlex.quote(command)}'}

    write_text(
        folder / SETTINGS, json.dumps(json.loads(json.dumps(setup.settings), object_hook=restrict), indent=2) + "\n"
    )
