"""Run commands in one lane: its own fixed workspace, home, temporary and config folders."""

import os
import shutil
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from abkit.claude import environment, flags
from abkit.claude.arm_setup import Setup
from abkit.errors import AbkitError, Stopped
from abkit.formats.tasks import Task
from abkit.worker import rtk
from abkit.worker.ending import Ending, Halted
from abkit.worker.files import tree
from abkit.worker.files.starts import Start, Starts
from abkit.worker.files.workspace import Workspace
from abkit.worker.machine import Machine
from abkit.worker.mounts import mount_rules
from abkit.worker.process import lent_login, private_home, sandbox
from abkit.worker.process.command import Command, Exit, SnapshotOrder
from abkit.worker.process.launcher import Launcher
from abkit.worker.process.sandbox import MountRules

SETUP_TIMEOUT_S = 3600
FULL_BYTES = 1_000_000  # a disk with less room is full


@dataclass(frozen=True)
class AgentRun:
    """One start of the agent. What is left out comes from the experiment."""

    arm: str
    prompt: str
    transcript: Path
    max_turns: int | None = None
    timeout_s: float | None = None
    setup: Setup | None = None
    stand_in: dict[str, str] | None = None  # variables that lead to it, in place of all that could lead to a paid API
    snapshot: SnapshotOrder | None = None


class Lane:
    """A place where one agent works at a time."""

    def __init__(self, machine: Machine, starts: Starts, launcher: Launcher, folder: Path, number: int) -> None:
        self.machine, self.starts, self.folder, self.number = machine, starts, folder, number
        self.experiment, self._launcher = machine.experiment, launcher
        self.env = environment.inherited(self.experiment, number) | {environment.LANE: str(number)}
        folder.mkdir(exist_ok=True)
        self.workspace = Workspace(folder, self.experiment, self._set_up)
        self._home, self._tmp = folder / "home", folder / "tmp"
        self._config, self._arm_files = folder / "config", folder / "files"

    def prepare(self, start: Start) -> None:
        """Make the workspace a fresh copy of the task's start, and run `reset`."""
        self.workspace.restore(start)
        if self.experiment.config.reset:
            self._run_as_user("reset", self.experiment.config.reset, start.task)

    def run_agent(self, run: AgentRun) -> Exit:
        """Run Claude Code in the workspace, with new home, temporary and config folders."""
        agent, cli = self.experiment.config.agent, self.machine.cli
        self._renew_private_folders()
        if rtk_config := self.machine.rtk_config(run.arm):
            rtk.install(rtk_config, private_home.config_folders(self._home))
        env, mounts = self._access(run)
        mounts += MountRules(needed=[self._arm_files, *map(Path, filter(os.path.isabs, cli))])
        arguments = flags.arguments(
            self.experiment,
            run.arm,
            run.setup or self.machine.setups[run.arm],
            self.workspace.path,
            self._arm_files,
            max_turns=run.max_turns or agent.max_turns,
            max_usd=agent.max_budget_usd,
        )
        command = self._confined([*cli, *arguments], env, run.timeout_s or agent.timeout_s, mounts)
        return self._launcher.run(
            replace(command, input=run.prompt, transcript=str(run.transcript), snapshot=run.snapshot)
        )

    def claims(self, arm: str) -> dict[str, int]:
        """Return what RTK claims to have saved in the run that has just ended."""
        env = environment.without_access(self.machine.arm_env(arm, self.env))
        return rtk.claims(
            self._home, lambda command: self._launcher.run(self._confined(["sh", "-c", command], env, 30))
        )

    def verify(self, start: Start, timeout_s: float | None = None) -> Exit:
        """Run verify: with a new home, so that nothing the agent left there can help, and with no key to spend."""
        self._renew_private_folders()
        env, timeout_s = environment.without_access(self.env), timeout_s or self.experiment.config.verify_timeout_s
        done = self._launcher.run(self._confined(["sh", "-c", start.verify], env, timeout_s))
        if done.ending is Ending.STOPPED:
            raise Halted
        if done.ending is Ending.UNSTARTED or done.log.startswith("bwrap:"):
            raise AbkitError(
                f"{self.experiment.file}: verify could not be started ({done.log.strip()}). See [sandbox]."
            )
        return done

    def is_full(self) -> bool:
        """Return whether the disk of the lane, or of the experiment, is full."""
        return any(shutil.disk_usage(folder).free < FULL_BYTES for folder in (self.folder, self.experiment.folder))

    def require_space(self) -> None:
        """Stop collection if a disk is full."""
        if self.is_full():
            raise Stopped(
                f"The disk is full under {self.experiment.folder} or {self.folder}. "
                "Free some space and run the command again: it resumes."
            )

    def _access(self, run: AgentRun) -> tuple[dict[str, str], MountRules]:
        """Return the agent's variables, and the mounts that its login needs."""
        env = self.machine.arm_env(run.arm, self.env)
        if run.stand_in is not None:
            env = environment.without_access(env) | run.stand_in
        elif self.machine.payer.login:
            variables, mounts = lent_login.lend(self.machine.payer.login, env, self._home, self.machine.sandboxed)
            return env | variables, mounts
        (self._config / ".caveman-nudge-shown").touch()  # else that plugin adds a first-use prompt to every run
        return env | {"CLAUDE_CONFIG_DIR": str(self._config)}, MountRules()

    def _renew_private_folders(self) -> None:
        writable = [self.experiment.path(path) for path in self.experiment.config.sandbox.writable]
        private_home.mirror(self._home, writable)
        for folder in (self._tmp, self._config, self._arm_files):
            tree.empty(folder)

    @cached_property
    def _mounts(self) -> MountRules:
        own = MountRules(writable=[self.workspace.path, self._home, self._config])
        return mount_rules(self.machine, self.starts, self.env) + own

    def _confined(
        self, argv: list[str], env: dict[str, str], timeout_s: float, more_mounts: MountRules | None = None
    ) -> Command:
        """Return a command that runs with the lane's private folders, and in the sandbox if there is one."""
        sandboxed, cwd = self.machine.sandboxed, self.workspace.path
        env = rtk.variables(self._home) | env | private_home.variables(self._home, env)
        env |= {"TMPDIR": str(sandbox.TMP if sandboxed else self._tmp), environment.LANE: str(self.number)}
        if sandboxed:
            mounts = self._mounts + more_mounts if more_mounts else self._mounts
            argv = mounts.wrap(argv, cwd, self._tmp)
        return Command(argv, str(cwd), env, timeout_s, sandboxed=sandboxed)

    def _set_up(self, task: Task) -> None:
        if self.experiment.config.setup:
            self._run_as_user("setup", self.experiment.config.setup, task)

    def _run_as_user(self, key: str, command: str, task: Task) -> None:
        """Run `setup` or `reset` outside the sandbox: they need the user's caches and services."""
        env, cwd = environment.without_access(self.env), str(self.workspace.path)
        done = self._launcher.run(Command(["sh", "-c", command], cwd, env, SETUP_TIMEOUT_S, may_linger=True))
        if done.ending is Ending.STOPPED:
            raise Halted
        if not done.passed:
            self.require_space()
            how = "timed out" if done.was_cut_short else f"exited {done.code}"
            raise AbkitError(
                f"{self.experiment.file}: {key} ({command}) {how} for task {task.name}. "
                f"Make it work in a fresh clone; `copy` brings files that git ignores.\n{done.tail}"
            )
