"""Give a lane's commands their own home, temporary and config folders, and put them in the sandbox."""

import os
import shutil
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from abkit import shell
from abkit.claude import environment
from abkit.worker import folders, homes, rtk, sandbox, tree
from abkit.worker.command import Command
from abkit.worker.folders import PENDING
from abkit.worker.homes import login_places, make_own, own_variables, toolchains
from abkit.worker.machine import Machine
from abkit.worker.sandbox import MountRules
from abkit.worker.starts import Starts, private_paths

# Decide what the sandbox hides from the agent, and what must stay usable inside it.


_RESULTS = (".html", ".ipynb", ".diff", ".patch")


def mount_rules(machine: Machine, starts: Starts, env: dict[str, str]) -> MountRules:
    """Return a lane's rules, given its variables. All arms have the same, so that they tell the agent nothing."""
    experiment = machine.experiment
    hidden = [
        *starts.repository.places(),
        *private_paths(experiment),
        experiment.folder,
        experiment.folder / PENDING,
        folders.cache_folder(),
        folders.former_cache_folder(),
        *login_places(env),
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


class Confinement:
    """The private folders of one lane, whose variables are `lane_env`."""

    def __init__(self, machine: Machine, starts: Starts, lane: Path, lane_env: dict[str, str]) -> None:
        self._machine, self._starts, self._lane_env = machine, starts, lane_env
        self._workspace, self._tmp = lane / "workspace", lane / "tmp"
        self.home, self.config = lane / "home", lane / "config"
        self.files = lane / "files"  # of the arm that is running

    def renew(self, installed_home: Path | None = None) -> None:
        """Make the folders anew. The home folder gets a copy of what an installer wrote to its own."""
        experiment = self._machine.experiment
        writable = [experiment.path(path) for path in experiment.config.sandbox.writable]
        if experiment.brings_tools:
            links = homes.usable_entries(writable) if self._machine.sandboxed else {}
            make_own(self.home, installed_home, links)
        else:
            homes.mirror(self.home, writable)
        for folder in (self._tmp, self.config, self.files):
            tree.empty(folder)

    def variables(self, env: dict[str, str]) -> dict[str, str]:
        """Return a command's variables, with those that lead to the folders."""
        if self._machine.experiment.brings_tools:
            return self._leading_here(toolchains() | env | own_variables(self.home, env))
        return self._leading_here(env | homes.mirror_variables(self.home, env))

    def command(
        self, argv: list[str], env: dict[str, str], timeout_s: float, more_mounts: MountRules | None = None
    ) -> Command:
        """Return a command that runs in the workspace."""
        return self._command(argv, self.variables(env), timeout_s, more_mounts or MountRules())

    def for_installer(self, script: str, env: dict[str, str], timeout_s: float) -> Command:
        """Return an installer's command, and empty the folders for it. Nothing in them leads to the user's."""
        self.renew()
        make_own(self.home)
        env = self._leading_here(env | own_variables(self.home, env))
        return self._command(["sh", "-c", script], env, timeout_s, MountRules())

    @cached_property
    def _mounts(self) -> MountRules:
        own = MountRules(writable=[self._workspace, self.home, self.config])
        return mount_rules(self._machine, self._starts, self._lane_env) + own

    def _leading_here(self, env: dict[str, str]) -> dict[str, str]:
        tmp = sandbox.TMP if self._machine.sandboxed else self._tmp
        lane = {"TMPDIR": str(tmp), environment.LANE: self._lane_env[environment.LANE]}
        return rtk.variables(self.home) | env | lane

    def _command(self, argv: list[str], env: dict[str, str], timeout_s: float, more_mounts: MountRules) -> Command:
        if self._machine.sandboxed:
            argv = (self._mounts + more_mounts).wrap(argv, self._workspace, self._tmp)
        return Command(argv, str(self._workspace), env, timeout_s, sandboxed=self._machine.sandboxed)
