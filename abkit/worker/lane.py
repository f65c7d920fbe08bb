"""Run commands in one lane: its own fixed workspace, home, temporary and config folders."""

import os
import shutil
from functools import cached_property
from pathlib import Path

from abkit.claude import arm_setup, environment, flags
from abkit.errors import AbkitError, Stopped
from abkit.formats.tasks import Task
from abkit.worker import rtk
from abkit.worker.files import tree
from abkit.worker.files.workspace import Start, Workspace
from abkit.worker.mounts import mount_rules
from abkit.worker.process import lent_login, private_home, sandbox
from abkit.worker.process.launcher import Exit, Halted
from abkit.worker.rig import Rig

SETUP_TIMEOUT_S = 3600
FULL_BYTES = 1_000_000


class Lane:
    def __init__(self, rig: Rig, number: int = 1) -> None:
        self.rig, self.number = rig, number
        self.env = environment.inherited(rig.experiment, number)
        self.folder = rig.root / f"lane-{number}"
        self.folder.mkdir(exist_ok=True)
        self.workspace = Workspace(self.folder, rig.experiment, self._set_up)
        self.home, self.tmp, self.config, self.files = (
            self.folder / name for name in ("home", "tmp", "config", "files")
        )

    def prepare(self, start: Start) -> None:
        self.workspace.restore(start)
        if self.rig.config.reset:
            self._as_user("reset", self.rig.config.reset, start.task)

    def run_agent(
        self,
        arm: str,
        prompt: str,
        transcript: Path,
        *,
        max_turns: int | None = None,
        timeout_s: float | None = None,
        setup: arm_setup.Setup | None = None,
        stand_in: dict[str, str] | None = None,
        snapshot: dict[str, str] | None = None,
    ) -> Exit:
        """With `stand_in`, every variable that could lead to a paid API is replaced, and there is no login."""
        rig, agent = self.rig, self.rig.config.agent
        self._clean()
        env = rig.arm_env(arm, self.env)
        if stand_in is not None:
            env = environment.without_access(env) | stand_in
        if rtk_config := rig.rtk_config(arm):
            rtk.install(rtk_config, private_home.config_folders(self.home))
        extra = sandbox.MountRules([], [self.files, *map(Path, filter(os.path.isabs, rig.cli))], [])
        if stand_in is None and rig.payer.login:
            variables, mounts = lent_login.lend(rig.payer.login, env, self.home, rig.sandboxed)
            env, extra = env | variables, extra + mounts
        else:
            env["CLAUDE_CONFIG_DIR"] = str(self.config)
            (self.config / ".caveman-nudge-shown").touch()  # else that plugin adds a first-use prompt to every run
        arguments = flags.arguments(
            rig.experiment,
            arm,
            setup or rig.setups[arm],
            self.workspace.path,
            self.files,
            max_turns=max_turns or agent.max_turns,
            max_usd=agent.max_budget_usd,
        )
        transcript.parent.mkdir(parents=True, exist_ok=True)
        return self._confined(
            [*rig.cli, *arguments], env, timeout_s or agent.timeout_s, extra, prompt, transcript, snapshot
        )

    def claims(self, arm: str) -> dict[str, int]:
        env = environment.without_access(self.rig.arm_env(arm, self.env))
        return rtk.claims(self.home, lambda command: self._confined(["sh", "-c", command], env, 30))

    def verify(self, start: Start) -> Exit:
        """With a new home, so that nothing the agent left there can help, and with no key to spend."""
        self._clean()
        done = self._confined(
            ["sh", "-c", start.verify], environment.without_access(self.env), self.rig.config.verify_timeout_s
        )
        if done.ended == "stopped":
            raise Halted
        if done.ended == "unstarted" or done.log.startswith("bwrap:"):
            raise AbkitError(
                f"{self.rig.experiment.file}: verify could not be started ({done.log.strip()}). See [sandbox]."
            )
        return done

    def is_full(self) -> bool:
        return any(shutil.disk_usage(folder).free < FULL_BYTES for folder in (self.folder, self.rig.experiment.folder))

    def need_space(self) -> None:
        if self.is_full():
            raise Stopped(
                f"The disk is full under {self.rig.experiment.folder} or {self.folder}. "
                "Free some space and run the command again: it resumes."
            )

    @cached_property
    def _mounts(self) -> sandbox.MountRules:
        return mount_rules(self.rig, self.env)

    def _clean(self) -> None:
        private_home.mirror(self.home, [self.rig.experiment.path(path) for path in self.rig.config.sandbox.writable])
        for folder in (self.tmp, self.config, self.files):
            tree.empty(folder)

    def _confined(
        self,
        argv: list[str],
        env: dict[str, str],
        timeout_s: float,
        extra: sandbox.MountRules | None = None,
        prompt: str = "",
        transcript: Path | None = None,
        snapshot: dict[str, str] | None = None,
    ) -> Exit:
        rig, cwd = self.rig, self.workspace.path
        tmp = sandbox.TMP if rig.sandboxed else self.tmp
        env = rtk.variables(self.home) | env | private_home.variables(self.home, env)
        env |= {"TMPDIR": str(tmp), environment.LANE: str(self.number)}
        if rig.sandboxed:
            own = sandbox.MountRules([], [], [cwd, self.home, self.config])
            argv = (self._mounts + own + (extra or own)).wrap(argv, cwd, self.tmp)
        return rig.processes.run(
            argv, cwd, env, timeout_s, input=prompt, transcript=transcript, sandboxed=rig.sandboxed, snapshot=snapshot
        )

    def _set_up(self, task: Task) -> None:
        if self.rig.config.setup:
            self._as_user("setup", self.rig.config.setup, task)

    def _as_user(self, key: str, command: str, task: Task) -> None:
        """Outside the sandbox, on files that no agent has touched: these need the user's caches and services."""
        env = environment.without_access(self.env) | {environment.LANE: str(self.number)}
        done = self.rig.processes.run(["sh", "-c", command], self.workspace.path, env, SETUP_TIMEOUT_S, may_linger=True)
        if done.ended == "stopped":
            raise Halted
        if not done.passed:
            self.need_space()
            raise AbkitError(
                f"{self.rig.experiment.file}: {key} ({command}) {'timed out' if done.ended else f'exited {done.code}'} "
                f"for task {task.name}. Make it work in a fresh clone; `copy` brings files that git "
                f"ignores.\n{done.tail}"
            )
