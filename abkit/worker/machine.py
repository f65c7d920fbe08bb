"""Settle what all the lanes of this machine share: the CLI, who pays, the secrets, and each arm's variables."""

import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from string import Template

from abkit import shell
from abkit.claude import arm_setup, environment
from abkit.claude.environment import BASE_URL, PORT, UPSTREAM
from abkit.claude.payer import Payer, find_payer, login_kind
from abkit.errors import AbkitError
from abkit.experiment.config import Arm, Experiment
from abkit.experiment.text import MB, digest
from abkit.scrub import ScanningScrubber, is_secret, secrets_in
from abkit.worker import protect, rtk, sandbox
from abkit.worker.credentials import LARGEST_FILE, Credentials
from abkit.worker.launcher import HOST
from abkit.worker.protocol import Installation
from abkit.worker.starts import own_files

_ANTHROPIC = "https://api.anthropic.com"
_ONLY_READ = re.compile(r"PATH|SHELL|ABKIT_\w+|\w*(CERT|CA_BUNDLE|CAFILE|CAINFO)\w*", re.I)
_ASSIGNMENT = re.compile(r"""([\w.-]{1,80})["']?[ \t]*[=:][ \t]*["']?([^\s"']+)""")


class Machine:
    """This machine, as one experiment's runs find it."""

    def __init__(self, experiment: Experiment, lanes_folder: Path) -> None:
        self.experiment = experiment
        self.env = environment.inherited(experiment)
        self.model_variables = environment.model_variables()
        self.setups = {arm: arm_setup.read_setup(experiment, arm) for arm in experiment.config.arms}
        self.wrappers_servers: dict[str, list[str]] = {}  # by arm: those that it adds as it starts, as the check saw
        self.frozen_installs: dict[str, str] = {}  # by start: a hash of what its installer must write in every lane
        self.proofs = lanes_folder.parent / "proofs"  # of the tasks, which outlast the lanes
        self.hidden_files: list[Path] = []  # from the sandbox, besides those that every machine hides
        self.credentials = Credentials(experiment, [self.arm_env(arm) for arm in self.setups])
        in_files = self.credentials.secrets(experiment.config.sandbox.mode != "off" and bool(sandbox.bubblewrap()))
        self.scrubber = ScanningScrubber([*secrets_in(self._named_values()), *in_files], self._own_paths(lanes_folder))

    @cached_property
    def sandboxed(self) -> bool:
        """Whether commands run in the sandbox."""
        mode = self.experiment.config.sandbox.mode
        if mode == "required" and sandbox.bubblewrap() is None:
            raise AbkitError(
                f'{self.experiment.file}: sandbox.mode is "required", and there can be no sandbox. {sandbox.problem()} '
                'In a container, set mode = "off".'
            )
        return mode != "off" and sandbox.bubblewrap() is not None

    @cached_property
    def cli(self) -> list[str]:
        """The words that start Claude Code."""
        command = self.experiment.config.agent.command
        return self._started_by(command, "agent.command", self.env, "Install Claude Code, or give its path.")

    def cli_of(self, arm: str, env: dict[str, str]) -> list[str]:
        """Return the words that start an arm's agent, which will have these variables."""
        wrapper = self.experiment.config.arms[arm].command
        if not wrapper:
            return self.cli
        fix = "Install the wrapper, or give its path."
        return self._started_by(wrapper, f"arms.{arm}.command", env, fix, variables=env)

    def _started_by(
        self, command: str, key: str, env: dict[str, str], fix: str, variables: dict[str, str] | None = None
    ) -> list[str]:
        """Return a command's words, with the `variables` in them expanded and its program's full path."""
        try:
            is_one_path = os.path.isfile(self.experiment.path(command)) or not command.strip()
            words = [command] if is_one_path else shlex.split(command)
        except ValueError as error:
            raise AbkitError(f"{self.experiment.file}: {key} cannot be read ({error}). Correct its quotes.") from None
        program, *arguments = [Template(word).safe_substitute(variables) for word in words] if variables else words
        found = shutil.which(self.experiment.path(program) if "/" in program else program, path=env.get("PATH"))
        if not found:
            raise AbkitError(f"{self.experiment.file}: {key} {program!r} was not found, or cannot be run. {fix}")
        return [os.path.abspath(found), *arguments]

    @cached_property
    def payer(self) -> Payer:
        env = self.env | environment.pinned(self.experiment)
        return find_payer(self.experiment, self.env, lambda: login_kind(self.cli, env))

    def arm_env(self, arm: str, lane_env: dict[str, str] | None = None) -> dict[str, str]:
        """Return the agent's variables. Without a lane's own, $ABKIT_LANE is left as it is written."""
        env = self.model_variables | (lane_env or self.env) | environment.pinned(self.experiment)
        return environment.with_variables(env, self.experiment.config.arms[arm].env)

    def rtk_config(self, arm: str) -> Path | None:
        """Return the arm's own RTK config, which lies beside its settings file."""
        settings = self.experiment.config.arms[arm].settings
        if not settings:
            return None
        file = self.experiment.path(settings).parent / rtk.CONFIG
        return file if file.is_file() else None

    def installation(self) -> Installation:
        """Return the versions and programs that are installed now."""
        arms = self.experiment.config.arms
        said = self._first_line([*self.cli, "--version"], self.experiment.baseline, "agent.command")
        number = re.search(r"\d+\.\d+\S*", said)
        return Installation(
            cli_version=number.group() if number else said,
            tool_versions={arm: self._tool_version(arm) for arm in arms},
            programs={arm: self.programs_digest(arm) for arm in arms},
            rtk_configs={arm: digest(config) for arm in arms if (config := self.rtk_config(arm))},
            sandboxed=self.sandboxed,
        )

    def programs_digest(self, arm: str) -> str:
        """Return a hash of an arm's plugins and programs."""
        return digest(*self._programs(arm))

    def install_terms(self) -> dict[str, str]:
        """Return, for each arm with an installer, a hash of all that could make it write something else."""
        experiment, terms = self.experiment, {}
        for name, arm in experiment.config.arms.items():
            if arm.install:
                tool = [self._tool_version(name), *self._programs(name)]
                terms[name] = digest(arm.install, arm.env, experiment.config.agent.env, *tool, *self._read_by(name))
        return terms

    def installer_is_told(self, arm: str, variable: str) -> bool:
        """Return whether an arm's installer may be given one of abkit's variables, and so may write its value down."""
        config = self.experiment.config.arms[arm]
        scripts = [path for path in self._read_by(arm) if path.is_file() and path.stat().st_size < MB]
        texts = [str(config.install), *config.env.values(), *(path.read_text(errors="replace") for path in scripts)]
        return any(variable in text for text in texts)

    def _read_by(self, arm: str) -> list[Path]:
        """Return what an arm's installer may read: the files that it names, and the user's beside experiment.toml."""
        command = str(self.experiment.config.arms[arm].install)
        named = [path for path in shell.read_paths(command, self.arm_env(arm)) if path.is_file()]
        return named + own_files(self.experiment)

    def _tool_version(self, arm: str) -> str:
        """Run `version_command`, outside the arm's home folder: it finds only a tool on the user's own PATH."""
        command = self.experiment.config.arms[arm].version_command
        return self._first_line(["sh", "-c", command], arm, f"arms.{arm}.version_command") if command else ""

    def _first_line(self, argv: list[str], arm: str, key: str) -> str:
        """Return the first line that a command prints. `key` is where experiment.toml gives the command."""
        try:
            done = subprocess.run(
                argv,
                env=self.arm_env(arm),
                cwd=self.experiment.folder,
                input=b"",
                capture_output=True,
                timeout=60,
                start_new_session=True,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise AbkitError(f"{self.experiment.file}: {key} cannot be run ({error}). Correct it.") from None
        output = self.scrubber.text((done.stdout or done.stderr).decode(errors="replace"))
        said = output.strip().partition("\n")[0][:200]
        if done.returncode:
            raise AbkitError(
                f"{self.experiment.file}: {key} exited {done.returncode} ({said}). Install the program, "
                "or put it on the PATH."
            )
        return said

    def _programs(self, arm: str) -> Iterator[Path | int]:
        """Yield the arm's plugins and programs, and its tool's files in the experiment's folder.

        A large one counts by its size, as this runs before every pair.
        """
        setup, env = self.setups[arm], self.arm_env(arm)
        yield from setup.plugins
        names = [name for command in setup.commands for name in shell.tools(command, env)]
        for command in self.experiment.config.arms[arm].tool_commands:
            names += shell.installed_tools(command, env)
            names += [str(path) for path in shell.read_paths(command, env) if self.experiment.folder in path.parents]
        for name in names:
            found = name if "/" in name else shutil.which(name, path=env.get("PATH"))
            if found and os.path.isabs(found) and os.path.isfile(found):
                size = os.path.getsize(found)
                yield Path(found) if size < MB else size

    def _named_values(self) -> Iterator[tuple[str, str]]:
        """Yield each name and value that could be a secret: in the environment, the arms and the copied files."""
        yield from os.environ.items()
        for arm, setup in self.setups.items():
            yield from self.arm_env(arm).items()
            yield from re.findall(r'"([\w-]+)": "([^"]+)"', json.dumps([setup.settings, setup.mcp]))
        for name in self.experiment.config.copy_files:
            if protect.is_installed(f"{name}/"):
                continue
            copied = self.experiment.repo / name
            for file in (copied, *copied.rglob("*")):
                if file.is_file() and file.stat().st_size < LARGEST_FILE:
                    yield from _ASSIGNMENT.findall(file.read_text(errors="replace"))

    def _own_paths(self, lanes_folder: Path) -> dict[str, str]:
        """Return the user's paths, each with what replaces it in stored text."""
        paths = {
            Path.home(): "~",
            self.experiment.repo: "/repo",
            self.experiment.folder: "$ABKIT_EXPERIMENT",
            lanes_folder: "/abkit",
        }
        return {str(path): name for path, name in paths.items() if path.parent != path}


@dataclass(frozen=True)
class Route:
    """The variables of one arm's agent, proxy and installer: where their requests go, and who gets a key."""

    machine: Machine
    arm: str
    lane_env: dict[str, str]
    port: int
    stand_in: dict[str, str] | None = None  # variables that lead to it, in place of all that could lead to a paid API

    @property
    def upstream(self) -> str:
        """The address to which the agent would send its requests if it had no proxy."""
        if self.stand_in is not None:
            return self.stand_in[BASE_URL]
        is_about_proxy = any(name in self._config.env.get(BASE_URL, "") for name in (PORT, UPSTREAM))
        env = self.lane_env if is_about_proxy else self.machine.arm_env(self.arm, self.lane_env)
        return env.get(BASE_URL) or _ANTHROPIC

    def agent_env(self) -> dict[str, str]:
        """Return the agent's variables."""
        env = self._expanded(self.lane_env)
        own_address = env[BASE_URL] if PORT in self._config.env.get(BASE_URL, "") else None
        if self.stand_in is not None:
            env = environment.without_keys(env, self.lane_env) | self.stand_in
        if self._config.proxy or (self._config.command and own_address):
            env[BASE_URL] = own_address or f"http://{HOST}:{self.port}"
            for name in ("NO_PROXY", "no_proxy"):
                env[name] = ",".join(filter(None, [env.get("NO_PROXY") or env.get("no_proxy"), HOST]))
        return env

    def proxy_env(self) -> dict[str, str]:
        """Return the proxy's variables. The agent's requests bring the key, so it has one only if the arm gives one."""
        env = self._expanded(self.lane_env)
        env = {
            name: value for name, value in env.items() if name in self._config.env or not environment.is_access(name)
        }
        if self.stand_in is None:
            return env
        given = {name: value for name, value in self.stand_in.items() if name in env or not environment.is_access(name)}
        return environment.without_keys(env, self.lane_env) | given

    def installer_env(self) -> dict[str, str]:
        """Return the installer's variables: no key, and no secret or place of the user's that the arm does not name."""
        env = environment.without_keys(self._expanded(self.lane_env), self.lane_env)
        places = (Path.home(), self.machine.experiment.repo)

        def is_withheld(name: str, value: str) -> bool:
            leads_to_user = any(map(Path(value).is_relative_to, places)) and not _ONLY_READ.fullmatch(name)
            return name.startswith("XDG_") or leads_to_user or is_secret(name)

        return {name: value for name, value in env.items() if name in self._config.env or not is_withheld(name, value)}

    @property
    def _config(self) -> Arm:
        return self.machine.experiment.config.arms[self.arm]

    def _expanded(self, env: dict[str, str]) -> dict[str, str]:
        """Return these variables and the arm's own, with the stand-in's key where they ask for the user's."""
        if self._config.brings_tool:
            env = env | {PORT: str(self.port), UPSTREAM: self.upstream}
        return self.machine.arm_env(self.arm, env | (self.stand_in or {}))
