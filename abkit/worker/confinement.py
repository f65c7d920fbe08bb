"""Give a lane's commands their own home, temporary and config folders, and put them in the sandbox.

A run's home is a new folder, with what the arm's installer wrote and with links to the user's toolchains. It has none
of their shell, Claude Code or RTK settings. Where an arm brings a tool, no write may leave that folder by a link, so
links are made only in the sandbox, and variables lead to the toolchains. That holds for every arm and for verify: no
arm then has a toolchain that another lacks, and one that cannot do without the user's home fails in the free check.
"""

import os
import re
import shutil
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from abkit import shell
from abkit.claude import environment
from abkit.worker import folders, rtk, sandbox, tree
from abkit.worker.command import Command
from abkit.worker.credentials import login_places
from abkit.worker.folders import PENDING
from abkit.worker.machine import Machine
from abkit.worker.sandbox import MountRules
from abkit.worker.starts import Starts, private_paths

USERS_PACKAGES = "abkit-user.pth"
_XDG_CONFIG = ".xdg-config"  # stands for the user's XDG_CONFIG_HOME
_CONFIG_FOLDERS = (".config", "Library/Application Support", _XDG_CONFIG)  # which one RTK reads depends on the system
_NEVER_LINKED = re.compile(r"\.(bash\w*|z(shrc|shenv|profile|login|logout)|profile|shrc|kshrc|claude.*)")
# Caches that are useless unless writable. The run gets empty ones, unless the user lists theirs in sandbox.writable.
_PRIVATE_CACHES = re.compile(r"abkit|claude.*|go-build|golangci-lint|uv|pip|composer|yarn|deno|s?ccache|matplotlib")
_XDG = {
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
    "XDG_CACHE_HOME": ".cache",
    "XDG_BIN_HOME": ".local/bin",
    "XDG_RUNTIME_DIR": ".local/run",
}
# What toolchains and clouds would look for in the home folder, each with the variable that moves it.
_BY_VARIABLE = {
    "CARGO_HOME": ".cargo",
    "RUSTUP_HOME": ".rustup",
    "GIT_CONFIG_SYSTEM": ".gitconfig",  # beneath any that an installer writes
    "GOPATH": "go",
    "GRADLE_USER_HOME": ".gradle",
    "ASDF_DATA_DIR": ".asdf",
    "MISE_DATA_DIR": ".local/share/mise",
    "AWS_CONFIG_FILE": ".aws/config",
    "AWS_SHARED_CREDENTIALS_FILE": ".aws/credentials",
    "GOOGLE_APPLICATION_CREDENTIALS": ".config/gcloud/application_default_credentials.json",
}
_RESULTS = (".html", ".ipynb", ".diff", ".patch")


class Confinement:
    """The private folders of one lane, whose variables are `lane_env`."""

    def __init__(self, machine: Machine, starts: Starts, lane: Path, lane_env: dict[str, str]) -> None:
        self._machine, self._experiment, self._starts, self._lane_env = machine, machine.experiment, starts, lane_env
        self._workspace, self._tmp = lane / "workspace", lane / "tmp"
        self._writable = [self._experiment.path(path) for path in self._experiment.config.sandbox.writable]
        self.home, self.config = lane / "home", lane / "config"
        self.files = lane / "files"  # of the arm that is running

    def renew(self, installed: Path | None = None, rtk_config: Path | None = None, with_links: bool = True) -> None:
        """Make the folders anew. The home folder gets a copy of the folder `installed`, and the arm's RTK config."""
        for folder in (self.home, self._tmp, self.config, self.files):
            tree.empty(folder)
        if installed:
            tree.sync(installed, tree.scan(installed), self.home)
        brings_tools = self._experiment.brings_tools
        for name in _XDG.values() if brings_tools else [".cache"]:
            (self.home / name).mkdir(parents=True, exist_ok=True, mode=0o700)
        if brings_tools:
            for packages in Path.home().glob(".local/lib/python*/site-packages"):  # as `pip install --user` left them
                own_packages = self.home / packages.relative_to(Path.home())
                own_packages.mkdir(parents=True, exist_ok=True)
                (own_packages / USERS_PACKAGES).write_bytes(os.fsencode(packages))
        if with_links and (self._machine.sandboxed or not brings_tools):
            for entry in Path.home().glob("*"):
                self._link(entry.name, entry)
            if (chosen := os.environ.get("XDG_CONFIG_HOME")) and not brings_tools:
                self._link(_XDG_CONFIG, Path(os.path.abspath(chosen)))
        if rtk_config:
            for name in _CONFIG_FOLDERS:
                tree.clear_way(self.home, f"{name}/{rtk.CONFIG}").write_bytes(rtk_config.read_bytes())

    def command(
        self, argv: list[str], env: dict[str, str], timeout_s: float, mounts: MountRules | None = None
    ) -> Command:
        """Return a command that runs in the workspace. `mounts` are rules of its own for the sandbox."""
        return self._command(argv, self.variables(env), timeout_s, mounts or MountRules())

    def for_installer(self, script: str, env: dict[str, str], timeout_s: float) -> Command:
        """Return an installer's command, and empty the folders for it. Nothing in them leads to the user's."""
        self.renew(with_links=False)
        return self._command(["sh", "-c", script], self.variables(env, with_toolchains=False), timeout_s, MountRules())

    def variables(self, env: dict[str, str], with_toolchains: bool = True) -> dict[str, str]:
        """Return a command's variables, with those that lead to the folders."""
        tmp = sandbox.TMP if self._machine.sandboxed else self._tmp
        own = {"HOME": str(self.home), "TMPDIR": str(tmp), environment.LANE: self._lane_env[environment.LANE]}
        defaults = rtk.variables(self.home)
        if self._experiment.brings_tools:  # what installs itself for the user lands in the home folder, and on the PATH
            own |= {name: str(self.home / folder) for name, folder in _XDG.items()}
            own["PATH"] = os.pathsep.join([own["XDG_BIN_HOME"], env.get("PATH", os.defpath)])
            own["npm_config_prefix"] = str(self.home / ".local")
            toolchains = {name: Path.home() / path for name, path in _BY_VARIABLE.items() if with_toolchains}
            defaults |= {name: str(path) for name, path in toolchains.items() if path.exists()}
        elif (chosen := os.environ.get("XDG_CONFIG_HOME")) and env.get("XDG_CONFIG_HOME") == chosen:
            own["XDG_CONFIG_HOME"] = str(self.home / _XDG_CONFIG)  # one that the experiment sets is left alone
        return defaults | env | own

    def _link(self, name: str, entry: Path) -> None:
        """Link to an entry of the user's, at a path in the home folder. Where a folder is, link to what that lacks."""
        if self._is_left_out(name, entry):
            return
        place = self.home / name
        if not os.path.lexists(place):
            if any(f"{folder}/".startswith(f"{name}/") for folder in _CONFIG_FOLDERS):  # it may hold RTK's config
                place.mkdir()
            else:
                place.symlink_to(entry)
        if place.is_dir() and not place.is_symlink():
            for inner in entry.glob("*"):
                self._link(f"{name}/{inner.name}", inner)

    def _is_left_out(self, name: str, entry: Path) -> bool:
        folder = name.rpartition("/")[0]
        if folder == ".cache":
            is_writable = any(map(entry.resolve().is_relative_to, self._writable))
            return bool(_PRIVATE_CACHES.fullmatch(entry.name)) and not is_writable
        if folder:
            return folder in _CONFIG_FOLDERS and entry.name == "rtk"
        return bool(_NEVER_LINKED.fullmatch(name)) or (self._experiment.brings_tools and name in (".config", ".local"))

    def _command(self, argv: list[str], env: dict[str, str], timeout_s: float, mounts: MountRules) -> Command:
        if self._machine.sandboxed:
            argv = (self._mounts + mounts).wrap(argv, self._workspace, self._tmp)
        return Command(argv, str(self._workspace), env, timeout_s, sandboxed=self._machine.sandboxed)

    @cached_property
    def _mounts(self) -> MountRules:
        """What the sandbox hides, and what stays usable. All arms have the same, so that it tells the agent nothing."""
        machine, experiment, env = self._machine, self._experiment, self._lane_env
        hidden = [
            *self._starts.repository.places(),
            *private_paths(experiment),
            experiment.folder,
            experiment.folder / PENDING,
            folders.cache_folder(),
            Path.home() / ".cache" / "abkit",  # workspaces that were left there would hold later commits
            *login_places(env),
            *machine.hidden_files,
        ]
        needed = [Path.home(), *machine.credentials.readable]
        for arm in machine.setups:
            needed += _needed_by(machine, arm, env)
        for start in self._starts.by_task.values():
            needed += shell.paths(start.verify, env)
        needed += [
            _installation(path.parent, experiment.repo) for path in needed if path.parent.name in ("bin", ".bin")
        ]
        if experiment.folder != experiment.repo:  # a hook may need the files beside it
            needed += [path for path in experiment.folder.iterdir() if path.suffix not in _RESULTS]
        return MountRules(
            hidden=hidden,
            needed=[path for path in needed if not machine.credentials.hides(path)],
            writable=[*self._writable, self._workspace, self.home, self.config],
            credentials=machine.credentials.hidden,
        )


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
