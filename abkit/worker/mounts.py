"""Decide what the sandbox hides from the agent, and what must stay usable inside it."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from abkit.worker import folders, outbox, shell
from abkit.worker.files.starts import Starts, private_paths
from abkit.worker.machine import Machine
from abkit.worker.process import lent_login
from abkit.worker.process.sandbox import MountRules

_RESULTS = (".html", ".ipynb", ".diff", ".patch")


def mount_rules(machine: Machine, starts: Starts, env: dict[str, str]) -> MountRules:
    """Return a lane's rules, given its variables. All arms have the same, so that they tell the agent nothing."""
    experiment = machine.experiment
    hidden = [
        *starts.repository.places(),
        *private_paths(experiment),
        experiment.folder,
        experiment.folder / outbox.FOLDER,
        folders.cache_folder(),
        folders.former_cache_folder(),
        *lent_login.places(env),
        *machine.hidden_files,
    ]
    needed = [Path.home(), *machine.credentials.readable]
    for arm in machine.setups:
        needed += _needed_by(machine, arm, env)
    for start in starts.by_task.values():
        needed += shell.paths(start.verify, env)
    needed += [_installation(path.parent, experiment.repo) for path in needed if path.parent.name in ("bin", ".bin")]
    if experiment.folder != experiment.repo:  # a hook may need the files beside it
        needed += [path for path in experiment.folder.iterdir() if path.suffix not in _RESULTS]
    needed = [path for path in needed if not machine.credentials.hides(path)]
    writable = [experiment.path(path) for path in experiment.config.sandbox.writable]
    return MountRules(hidden=hidden, needed=needed, writable=writable, credentials=machine.credentials.hidden)


def _needed_by(machine: Machine, arm: str, lane_env: dict[str, str]) -> Iterator[Path]:
    """Yield an arm's files, the files that its variables name, and the programs that it can start."""
    experiment, env = machine.experiment, machine.arm_env(arm, lane_env)
    yield from map(experiment.path, experiment.config.arms[arm].files)
    for name, value in env.items():
        if name.endswith(("_FILE", "_CREDENTIALS")) and os.path.isabs(value):
            yield Path(value)
    for folder in filter(os.path.isabs, env.get("PATH", "").split(":")):
        yield _installation(Path(folder), experiment.repo)
    for command in [*machine.setups[arm].commands, *experiment.config.arms[arm].tool_commands]:
        yield from shell.paths(command, env)
        for name in shell.programs(command, env):
            if program := shutil.which(name, path=env.get("PATH")):
                yield Path(program)


def _installation(programs: Path, repo: Path) -> Path:
    """Return what the programs in a folder need beside them. A project's own bin/ is its source, and stays hidden."""
    if (programs.parent / "pyvenv.cfg").exists() or programs.parent.name in ("node_modules", "vendor"):
        return programs.parent
    return repo if programs.is_relative_to(repo) else programs
