"""A lane, where one agent works at a time: run `setup`, `reset`, an arm's installer and verify in its workspace."""

import json
import queue
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Literal, TypeVar

from abkit import shell
from abkit.claude import discovery, environment
from abkit.claude.flags import Sources
from abkit.errors import AbkitError, Stopped
from abkit.experiment.tasks import Task
from abkit.experiment.text import write_text
from abkit.experiment.upgrade import move_install_record
from abkit.progress import with_bar, with_notices
from abkit.worker import tree
from abkit.worker.command import Command, Ending, Exit, Halted
from abkit.worker.confinement import Confinement
from abkit.worker.git import hide_changes
from abkit.worker.installed import Record, record_of
from abkit.worker.launcher import Launcher, free_port
from abkit.worker.machine import Machine, Route
from abkit.worker.starts import Start, Starts
from abkit.worker.tree import changed_files
from abkit.worker.workspace import Workspace

SETUP_TIMEOUT_S = 3600
_FULL_BYTES = 1_000_000  # a disk with less room is full

# What makes a test runner name the tests that pass, by the variable that it reads.
_ASK_FOR_NAMES = {"PYTEST_ADDOPTS": "-rpfE", "GOFLAGS": "-test.v=true"}

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Lane:
    """One workspace, with its own home, temporary and config folders.

    Where a method takes `stand_in`, those are the variables that lead to it in place of the API.
    """

    def __init__(self, machine: Machine, starts: Starts, launcher: Launcher, folder: Path, number: int) -> None:
        self.machine, self.starts, self.folder, self.number = machine, starts, folder, number
        self.experiment, self.launcher = machine.experiment, launcher
        self.env = environment.inherited(self.experiment, number) | {environment.LANE: str(number)}
        folder.mkdir(exist_ok=True)
        self._records = folder / "installed"  # they outlast the saved starts
        self.workspace = Workspace(folder, self.experiment, partial(self._run_as_user, "setup"))
        self.confinement = Confinement(machine, starts, folder, self.env)

    def prepare(self, start: Start, stand_in: dict[str, str] | None = None) -> None:
        """Make the workspace a fresh copy of the task's start, and run `reset`."""
        self.restore(start, stand_in)
        self._run_as_user("reset", start.task)

    def restore(self, start: Start, stand_in: dict[str, str] | None = None) -> None:
        """Make the workspace a fresh copy of the task's start."""
        self.install(start, stand_in)
        self.workspace.restore(start)

    def install(self, start: Start, stand_in: dict[str, str] | None = None) -> None:
        """Run the installer that a start needs, unless its work is saved, as frozen, and for this upstream."""
        if start.before_install is None:
            return
        arm, workspace, home = start.installed_for, self.workspace, self.confinement.home
        route, record = Route(self.machine, arm, self.env, free_port(self.number), stand_in), self.last_install(start)
        is_valid = record and record.upstream in (None, route.upstream) and self._is_as_frozen(start, record)
        if is_valid and workspace.is_built(start):
            return
        script, key = str(self.experiment.config.arms[arm].install), f"arms.{arm}.install"
        if shell.runs_shared_pip(script):
            raise AbkitError(
                f"{self.experiment.file}: {key} has pip install into your own Python, where every arm "
                "would have the tool. Use `pipx install` or `uv tool install`, or the workspace's .venv/bin/pip."
            )
        workspace.restore(start.before_install)
        workspace.make_room(start)
        command = self.confinement.for_installer(script, route.installer_env(), SETUP_TIMEOUT_S)
        advice = (
            "It runs in the task's workspace, with an empty home folder, no key and nobody to answer questions. "
            "Name a file beside experiment.toml as $ABKIT_EXPERIMENT/FILE."
        )
        done = self._run_slow(key, start.task, command, advice)

        changed = changed_files(workspace.files_at(start.before_install), workspace.path)
        record = record_of(workspace.path, changed, home, route, done)
        if not self._is_as_frozen(start, record):
            self.forget_install(start)
            raise Stopped(
                f"{self.experiment.file}: for task {start.task.name}, {key} wrote one configuration "
                f"when it was checked, and another in lane {self.number}. No run was paid for on it. "
                f"Pin the tool's version, or wait until it can be fetched, and run the command again.\n{done.tail}"
            )
        self._records.mkdir(exist_ok=True)
        write_text(self._record_file(start), json.dumps(asdict(record)))
        hide_changes(workspace.path, changed)
        home.rename(self.installed_home(start))
        workspace.save(start)

    def installed_home(self, start: Start) -> Path:
        """Return the saved copy of the home folder, as the installer of a start left it."""
        return self.workspace.saved(start) / "home"

    def install_record(self, start: Start) -> Record:
        """Return what the installer did to a start that has been restored."""
        return Record(**json.loads(self._record_file(start).read_text()))

    def last_install(self, start: Start) -> Record | None:
        """Return what the installer last did to a start, unless it has not run or wrote nothing."""
        record = self.install_record(start) if self._record_file(start).exists() else None
        return record if record and record.has_written else None

    def forget_install(self, start: Start) -> None:
        """Remove an installer's work on a start, and the record of it."""
        self._record_file(start).unlink(missing_ok=True)
        self.workspace.discard(start)

    def forget_all(self) -> None:
        """Have `setup` and the installers run again for every start."""
        self.workspace.discard_all()
        tree.remove(self._records)

    def route(self, arm: str, start: Start, stand_in: dict[str, str] | None = None) -> Route:
        """Return the route of an arm's next run. Its port is new, unless the installer wrote one down."""
        port = self.install_record(start).port if start.installed_for else None
        return Route(self.machine, arm, self.env, port or free_port(self.number), stand_in)

    def sources(self, arm: str, start: Start) -> Sources:
        """Return where an arm's runs find configuration, on a start that has been restored."""
        config, home = self.experiment.config, self.installed_home(start)
        installer_configures_home = start.installed_for and self.install_record(start).configures_home
        has_own_config = config.arms[arm].command or installer_configures_home
        return Sources(
            project=discovery.in_project(self.workspace.files_at(start)) if config.agent.project_config else None,
            home=discovery.in_home(home, self.workspace.path) if has_own_config else None,
            added_servers=tuple(self.machine.wrappers_servers.get(arm, ())),
        )

    def verify(self, start: Start, timeout_s: float | None = None) -> Exit:
        """Run verify: with a new home, so that nothing the agent left there can help, and with no key to spend."""
        self.confinement.renew()
        env, timeout_s = environment.without_access(self.env), timeout_s or self.experiment.config.verify_timeout_s
        env |= {name: f"{env.get(name, '')} {option}".strip() for name, option in _ASK_FOR_NAMES.items()}
        done = self.run_confined(start.verify, env, timeout_s)
        if done.ending is Ending.STOPPED:
            raise Halted
        if done.ending is Ending.UNSTARTED or done.log.startswith("bwrap:"):
            raise AbkitError(
                f"{self.experiment.file}: verify could not be started ({done.log.strip()}). See [sandbox]."
            )
        return done

    def run_confined(self, script: str, env: dict[str, str], timeout_s: float) -> Exit:
        """Run a shell command in the workspace, with the lane's private folders and in the sandbox."""
        return self.launcher.run(self.confinement.command(["sh", "-c", script], env, timeout_s))

    def is_full(self) -> bool:
        """Return whether the disk of the lane, or of the experiment, is full."""
        return any(shutil.disk_usage(folder).free < _FULL_BYTES for folder in (self.folder, self.experiment.folder))

    def require_space(self) -> None:
        """Stop collection if a disk is full."""
        if self.is_full():
            raise Stopped(
                f"The disk is full under {self.experiment.folder} or {self.folder}. "
                "Free some space and run the command again: it resumes."
            )

    def _record_file(self, start: Start) -> Path:
        file = self._records / f"{start.key}.json"
        if self.workspace.is_built(start):
            move_install_record(self.workspace.saved(start), file)
        return file

    def _is_as_frozen(self, start: Start, record: Record) -> bool:
        return self.machine.frozen_installs.get(start.key, record.essentials) == record.essentials

    def _run_as_user(self, key: Literal["setup", "reset"], task: Task) -> None:
        """Run `setup` or `reset`, if there is one, outside the sandbox: they need the user's caches and services."""
        if script := getattr(self.experiment.config, key):
            env, cwd = environment.without_access(self.env), str(self.workspace.path)
            command = Command(["sh", "-c", script], cwd, env, SETUP_TIMEOUT_S, may_linger=True)
            self._run_slow(key, task, command, "Make it work in a fresh clone; `copy` brings files that git ignores.")

    def _run_slow(self, key: str, task: Task, command: Command, advice: str) -> Exit:
        """Run the script that a key of experiment.toml gives, which must succeed.

        Its latest output is shown while it is slow, since it may be waiting for an answer.
        """
        output = self.folder / "output.log"
        output.write_bytes(b"")

        def latest() -> str:
            return Exit(0, Ending.BY_ITSELF, self.machine.scrubber.text(output.read_text(errors="replace"))).tail

        with with_notices(f"{task.name}: {key}", command.timeout_s, latest):
            done = self.launcher.run(replace(command, live_log=str(output)))
        if done.ending is Ending.STOPPED:
            raise Halted
        if not done.passed:
            self.require_space()
            how = "timed out" if done.was_cut_short else f"exited {done.code}"
            problem = f"{key} ({command.argv[-1]}) {how} for task {task.name}"
            raise AbkitError(f"{self.experiment.file}: {problem}. {advice}\n{done.tail}")
        return done


def side_by_side(
    lanes: Sequence[Lane], work: Callable[[Lane, _Item], _Result], items: Sequence[_Item], title: str
) -> list[_Result]:
    """Do some work on each item in whichever lane is free, under a progress bar, and return the results in order."""
    free: queue.SimpleQueue[Lane] = queue.SimpleQueue()
    for lane in lanes:
        free.put(lane)

    def in_free_lane(item: _Item) -> _Result:
        lane = free.get()
        try:
            return work(lane, item)
        finally:
            free.put(lane)

    pool = ThreadPoolExecutor(len(lanes))
    try:
        # The context tells a notebook's kernel which cell a thread's messages belong to.
        futures = [pool.submit(copy_context().run, in_free_lane, item) for item in items]
        return [future.result() for future in with_bar(futures, title)]
    except BaseException as error:
        if not isinstance(error, AbkitError):  # an interrupt, which does not wait for a slow command
            lanes[0].launcher.halt()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
