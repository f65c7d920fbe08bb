"""Open an experiment for running: take its lock, and settle what all its lanes share."""

import fcntl
import json
import os
import re
import shlex
import shutil
import stat
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from abkit.claude import arm_setup, environment, login
from abkit.claude.payer import Payer, find_payer
from abkit.errors import AbkitError, Stopped
from abkit.formats import experiment as experiment_file
from abkit.formats.digest import digest
from abkit.formats.experiment import Experiment
from abkit.formats.frozen_plan import Plan
from abkit.formats.tasks import Task
from abkit.scrub import Scrubber, secrets_in
from abkit.worker import rtk
from abkit.worker.files import protect, tree
from abkit.worker.files.repository import Repository
from abkit.worker.files.workspace import Start
from abkit.worker.process import sandbox
from abkit.worker.process.launcher import Processes

STORED = ("experiment.toml", "plan.json", "results.csv", "ledger.jsonl", "review.json", "raw", "runs", "void", "pilot")
_ASSIGNMENT = re.compile(r"""([\w.-]{1,80})["']?[ \t]*[=:][ \t]*["']?([^\s"']+)""")
_MADE_BY_US = "made-by-abkit"
_SHARED_TMP = Path("/var/tmp")  # unlike /tmp, it is on disk and outlasts a restart
# Keys that a plan's fingerprint has only if there was such a thing to freeze.
MODELS = "a model variable, such as ANTHROPIC_DEFAULT_HAIKU_MODEL,"
RTK_CONFIG = "the RTK config of arm {arm}"


def cache_folder() -> Path:
    """Return the folder of all workspaces. Its path has no dot-folder, since many tools pass over the files in one."""
    chosen = Path(os.environ.get("XDG_CACHE_HOME", ""))
    if chosen.is_absolute():
        folder = (chosen / "abkit").resolve()
        if not any(part.startswith(".") for part in folder.parts):
            return folder
    return _private_tmp()


def former_cache_folder() -> Path:
    """Return where the first release kept its workspaces."""
    return (Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "abkit").resolve()


def _private_tmp() -> Path:
    return _SHARED_TMP.resolve() / f"abkit-{os.getuid()}"


def _root_of(experiment: Experiment) -> Path:
    """Return the folder of this experiment's lanes: the former one, while a paid run's work may lie there."""
    name = digest(str(experiment.folder))
    root, former = cache_folder() / name, former_cache_folder() / name
    if former != root and (former / _MADE_BY_US).exists():
        if (experiment.folder / "ledger.jsonl").exists() and any(former.glob("lane-*")):
            return former
        tree.remove(former)  # or it would be chosen as soon as there is a ledger
    if root.parent == _private_tmp():
        _make_private(root.parent)
    return root


def _make_private(folder: Path) -> None:
    """Make a folder that only the user can enter, in a place where anyone could have made it first."""
    fix = "set XDG_CACHE_HOME to a folder of yours with no dot-folder in its path."
    try:
        os.mkdir(folder, 0o700)
    except FileExistsError:
        found = folder.lstat()
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o022:
            raise AbkitError(
                f"{folder}: abkit keeps its workspaces here, but this is not a folder that only you can write to. "
                f"Remove it, or {fix}"
            ) from None
    except OSError as error:
        raise AbkitError(f"{folder}: abkit cannot keep its workspaces here ({error.strerror}), so {fix}") from None


@contextmanager
def open_rig(experiment: Experiment) -> Iterator["Rig"]:
    with ExitStack() as stack:
        try:
            _lock(stack, experiment.folder, 2, "another abkit command is working on this experiment")
            root = _root_of(experiment)
            if root.exists() and any(root.iterdir()) and not (root / _MADE_BY_US).exists():
                raise AbkitError(
                    f"{root}: abkit keeps its workspaces here, but did not make this folder. Move it away."
                )
            root.mkdir(parents=True, exist_ok=True, mode=0o700)
            (root / _MADE_BY_US).touch()
            yield Rig(experiment, root, _lock(stack, root, 30, "an earlier run is still being stopped"))
        except OSError as error:
            place = error.filename or experiment.folder
            raise Stopped(f"{place}: {error.strerror}. Put that right and run the command again: it resumes.") from None


def _lock(stack: ExitStack, folder: Path, patience_s: float, busy: str) -> int:
    """The system drops it when its holders die, so no lock is ever stale."""
    handle = os.open(folder, os.O_RDONLY)
    stack.callback(os.close, handle)
    deadline = time.monotonic() + patience_s
    while True:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return handle
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise AbkitError(f"{folder}: {busy}. Wait for it to end, or stop it.") from None
            time.sleep(0.05)


class Rig:
    def __init__(self, experiment: Experiment, root: Path, lock: int) -> None:
        self.experiment, self.config, self.root = experiment, experiment.config, root
        self.held_to: Plan | None = None
        self.env = environment.inherited(experiment)
        self._models = environment.model_variables()
        self.setups = {arm: arm_setup.read_setup(experiment, arm) for arm in self.config.arms}
        self.scrubber = Scrubber(secrets_in(self._variables()), self._paths())
        self.processes = Processes(self.scrubber, lock)
        mode = self.config.sandbox.mode
        self.sandboxed = mode != "off" and sandbox.bubblewrap() is not None
        if mode == "required" and not self.sandboxed:
            raise AbkitError(
                f'{experiment.file}: sandbox.mode is "required", and there can be no sandbox. {sandbox.problem()} '
                'In a container, set mode = "off".'
            )

    @cached_property
    def cli(self) -> list[str]:
        command = self.config.agent.command
        program, *rest = [command] if self.experiment.path(command).is_file() else shlex.split(command) or [command]
        found = shutil.which(self.experiment.path(program) if "/" in program else program, path=self.env.get("PATH"))
        if not found:
            raise AbkitError(
                f"{self.experiment.file}: agent.command {program!r} was not found, or cannot be run. "
                "Install Claude Code, or give its path."
            )
        return [os.path.abspath(found), *rest]

    @cached_property
    def payer(self) -> Payer:
        return find_payer(
            self.experiment, self.env, lambda: login.kind(self.cli, self.env | environment.pinned(self.experiment))
        )

    @cached_property
    def private(self) -> list[Path]:
        """The tasks, the kit, and what this experiment and its neighbours have stored."""
        here = self.experiment
        folders = {here.folder, *(file.parent for file in here.folder.parent.glob(f"*/{experiment_file.NAME}"))}
        whole = [*folders, *map(here.path, self.config.tasks), *(task.path for task in here.tasks)]
        kit = here.folder.parent.parent
        if here.folder.parent.name == "data" and (kit / "notebooks" / "collect.ipynb").exists():
            whole += [kit, kit / "reports", kit / "local.mk", kit / "notebooks"]
        return [path for path in whole if not here.repo.is_relative_to(path)] + [here.folder / name for name in STORED]

    @cached_property
    def repository(self) -> Repository:
        repo = self.experiment.repo
        if not repo.is_dir():
            raise AbkitError(f"{self.experiment.file}: repo names a file, {repo}. Give the repository's folder.")
        private = set(self.private)
        outermost = [path for path in private if path.is_relative_to(repo) and not private & set(path.parents)]
        return Repository(repo, sorted(str(path.relative_to(repo)) for path in outermost), self.root / "snapshot")

    @cached_property
    def commit(self) -> str:
        """The start of tasks that name none. It is resolved once: the plan keeps it while the branch moves on."""
        plan = self.held_to
        if plan and plan.fingerprint.get("commit") == self.config.commit and not self.repository.is_plain:
            return self.repository.resolve(plan.commit, self.experiment.folder / "plan.json")
        return self.repository.resolve(self.config.commit, self.experiment.file)

    @cached_property
    def starts(self) -> dict[str, Start]:
        return {task.name: self.start_of(task) for task in self.experiment.tasks}

    @cached_property
    def copied(self) -> str:
        return digest(self.config.copy_files, *(self.experiment.repo / name for name in self.config.copy_files))

    def start_of(self, task: Task) -> Start:
        front, config, verify = task.front, self.config, self.experiment.verify_of(task)
        commit = self.repository.resolve(front.commit, task.path) if front.commit else self.commit
        solution = self.repository.resolve(front.solution, task.path) if front.solution else None
        shape = (front.protect, front.reveal_tests, verify, config.setup, config.exclude)
        key = digest(task.name, commit, solution, shape, self.repository.private, self.copied)
        return Start(task, commit, solution, verify, key, self.repository)

    def arm_env(self, arm: str, lane_env: dict[str, str] | None = None) -> dict[str, str]:
        """Return the agent's variables. Without a lane's own, $ABKIT_LANE is left as it is written."""
        env = self.models | (lane_env or self.env) | environment.pinned(self.experiment)
        return environment.with_variables(env, self.config.arms[arm].env)

    def unknown_variables(self) -> list[str]:
        """Return one sentence of warning for each $NAME in `agent.env` or an arm's `env` that cannot be expanded."""
        return environment.unknown_variables(self.experiment)

    @property
    def models(self) -> dict[str, str]:
        """The user's variables that say which model an alias means."""
        return self._models if self._is_planned(MODELS) else {}

    def rtk_config(self, arm: str) -> Path | None:
        """Return the arm's own RTK config, which lies beside its settings file."""
        settings = self.config.arms[arm].settings
        if not settings or not self._is_planned(RTK_CONFIG.format(arm=arm)):
            return None
        file = self.experiment.path(settings).parent / rtk.CONFIG
        return file if file.is_file() else None

    def _is_planned(self, key: str) -> bool:
        """Return whether runs may have this part: an experiment that was frozen without it goes on without it."""
        return self.held_to is None or key in self.held_to.fingerprint

    def cli_version(self) -> str:
        said = self._version([*self.cli, "--version"], self.arm_env(self.experiment.baseline), "agent.command")
        return found.group() if (found := re.search(r"\d+\.\d+\S*", said)) else said

    def tool_version(self, arm: str) -> str:
        command = self.config.arms[arm].version_command
        return self._version(["sh", "-c", command], self.arm_env(arm), f"arms.{arm}.version_command") if command else ""

    def _version(self, argv: list[str], env: dict[str, str], key: str) -> str:
        try:
            done = subprocess.run(
                argv,
                env=env,
                cwd=self.experiment.folder,
                input=b"",
                capture_output=True,
                timeout=60,
                start_new_session=True,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise AbkitError(f"{self.experiment.file}: {key} cannot be run ({error}). Correct it.") from None
        said = (
            self.scrubber.text((done.stdout or done.stderr).decode(errors="replace")).strip().partition("\n")[0][:200]
        )
        if done.returncode:
            raise AbkitError(
                f"{self.experiment.file}: {key} exited {done.returncode} ({said}). Install the program, "
                "or put it on the PATH."
            )
        return said

    def clear(self) -> None:
        """Remove the workspaces, which can be large, once nothing more needs them."""
        for path in self.root.iterdir():
            if path.name != _MADE_BY_US:
                tree.remove(path)

    def _variables(self) -> Iterator[tuple[str, str]]:
        yield from os.environ.items()
        for arm, setup in self.setups.items():
            yield from self.arm_env(arm).items()
            yield from re.findall(r'"([\w-]+)": "([^"]+)"', json.dumps([setup.settings, setup.mcp]))
        is_installed = protect.matcher(protect.DEPENDENCIES)
        copied = [self.experiment.repo / name for name in self.config.copy_files if not is_installed(f"{name}/")]
        for file in (file for path in copied for file in (path, *path.rglob("*"))):
            if file.is_file() and file.stat().st_size < 100_000:
                yield from _ASSIGNMENT.findall(file.read_text(errors="replace"))

    def _paths(self) -> dict[str, str]:
        paths = {
            Path.home(): "~",
            self.experiment.repo: "/repo",
            self.experiment.folder: "$ABKIT_EXPERIMENT",
            self.root: "/abkit",
        }
        return {str(path): name for path, name in paths.items() if path.parent != path}
