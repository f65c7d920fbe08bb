"""Give a lane's commands their own home, temporary and config folders, and put them in the sandbox."""

from functools import cached_property
from pathlib import Path

from abkit.claude import environment
from abkit.worker import rtk
from abkit.worker.files import tree
from abkit.worker.files.starts import Starts
from abkit.worker.machine import Machine
from abkit.worker.mounts import mount_rules
from abkit.worker.process import own_home, private_home, sandbox
from abkit.worker.process.command import Command
from abkit.worker.process.sandbox import MountRules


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
            links = private_home.usable_entries(writable) if self._machine.sandboxed else {}
            own_home.make(self.home, installed_home, links)
        else:
            private_home.mirror(self.home, writable)
        for folder in (self._tmp, self.config, self.files):
            tree.empty(folder)

    def variables(self, env: dict[str, str]) -> dict[str, str]:
        """Return a command's variables, with those that lead to the folders."""
        if self._machine.experiment.brings_tools:
            return self._leading_here(own_home.toolchains() | env | own_home.variables(self.home, env))
        return self._leading_here(env | private_home.variables(self.home, env))

    def command(
        self, argv: list[str], env: dict[str, str], timeout_s: float, more_mounts: MountRules | None = None
    ) -> Command:
        """Return a command that runs in the workspace."""
        return self._command(argv, self.variables(env), timeout_s, more_mounts or MountRules())

    def for_installer(self, script: str, env: dict[str, str], timeout_s: float) -> Command:
        """Return an installer's command, and empty the folders for it. Nothing in them leads to the user's."""
        self.renew()
        own_home.make(self.home)
        env = self._leading_here(env | own_home.variables(self.home, env))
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
