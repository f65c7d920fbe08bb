"""Run commands in one lane: its own fixed workspace, home, temporary and config folders."""

import contextlib
import json
import os
import queue
import re
import shutil
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from abkit import shell
from abkit.claude import discovery, environment, flags
from abkit.claude.arm_setup import Setup
from abkit.claude.flags import Sources, guarded
from abkit.claude.stream import parse
from abkit.errors import AbkitError, Stopped
from abkit.experiment.tasks import Task
from abkit.progress import with_bar, with_notices
from abkit.worker import homes, installed, rtk, tree
from abkit.worker.command import Command, Ending, Exit, Halted, SessionOrder, SnapshotOrder
from abkit.worker.confinement import Confinement
from abkit.worker.git import hide_changes
from abkit.worker.homes import lend_login
from abkit.worker.installed import Route
from abkit.worker.launcher import PROXY_START_S, PROXY_WATCHDOG, Launcher, ProxyFailed, Running, free_port, serving
from abkit.worker.machine import Machine
from abkit.worker.proof import ASK_FOR_NAMES
from abkit.worker.protocol import Handover
from abkit.worker.sandbox import MountRules
from abkit.worker.starts import Start, Starts
from abkit.worker.tree import changed_files
from abkit.worker.workspace import Workspace

# Carry a conversation from one step to the next: the agent's context, and its work.
#
# Each step is an ordinary start of Claude Code, which resumes the session's log that the step before left. That log
# goes
# to the harness without its secrets, so that any lane can go on from it. The lane also keeps it as it was, since a
# context that differs in one word is no longer in the cache.


CODE_HAS_MOVED = "The workspace has moved to another commit, so the files may differ from what you last saw or wrote."
_SCRUBBED_LANE = re.compile(rb"/abkit/lane-\d+\b")


class SessionLog:
    """The session's log of the run that a lane is about to make."""

    def __init__(self, lane: Path, earlier: Handover | None) -> None:
        self.folder, self.id, self.is_resumed = tree.empty(lane / "session"), str(uuid.uuid4()), False
        if not (earlier and earlier.context):
            return
        exact = exact_log(lane, earlier.booking)
        log = exact.read_bytes() if exact.exists() else _in_lane(earlier.context, lane)
        # Without the running total, Claude Code reports the cost of the next step alone.
        lines = [line for line in log.splitlines(keepends=True) if _field(line, "type") != "cost-state"]
        self.id = next(filter(None, (_field(line, "sessionId") for line in reversed(lines))), self.id)
        self.path.write_bytes(b"".join(lines))
        self.is_resumed = True

    @property
    def path(self) -> Path:
        """The log that is resumed. Claude Code adds to it in place, since it has the session's name."""
        return self.folder / f"{Path(self.id).name}.jsonl"


def exact_log(lane: Path, booking: str) -> Path:
    """Return where a lane keeps a job's log, secrets and all."""
    return lane / f"{booking}.session"


def remove_exact_logs(lane: Path, but_of: str) -> None:
    """Remove the logs that a lane has kept, but for one booking's."""
    for log in set(lane.glob("*.session")) - {exact_log(lane, but_of)}:
        log.unlink()


def _in_lane(scrubbed: bytes, lane: Path) -> bytes:
    """Return a log whose paths lead to this lane's workspace, wherever it was written."""
    return _SCRUBBED_LANE.sub(lambda _: json.dumps(str(lane))[1:-1].encode(), scrubbed)


def _field(line: bytes, name: str) -> str:
    try:
        return str(json.loads(line).get(name, ""))
    except (ValueError, AttributeError):  # torn by a kill
        return ""


SETUP_TIMEOUT_S = 3600
FULL_BYTES = 1_000_000  # a disk with less room is full

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class AgentRun:
    """One start of the agent. What is left out comes from the experiment."""

    arm: str
    start: Start
    prompt: str
    transcript: Path
    max_turns: int | None = None
    timeout_s: float | None = None
    setup: Setup | None = None
    route: Route | None = None
    tap_port: int | None = None  # where the agent finds its proxy, if something stands in front of that
    snapshot: SnapshotOrder | None = None
    earlier: Handover | None = None  # of the conversation's step before
    keep_session_in: Path | None = None  # for the step after; the file is named after the booking


class Lane:
    """A place where one agent works at a time."""

    def __init__(self, machine: Machine, starts: Starts, launcher: Launcher, folder: Path, number: int) -> None:
        self.machine, self.starts, self.folder, self.number = machine, starts, folder, number
        self.experiment, self._launcher = machine.experiment, launcher
        self.env = environment.inherited(self.experiment, number) | {environment.LANE: str(number)}
        folder.mkdir(exist_ok=True)
        self._records = folder / "installed"  # they outlast the saved starts
        self.workspace = Workspace(folder, self.experiment, self._set_up)
        self.confinement = Confinement(machine, starts, folder, self.env)

    def prepare(self, start: Start, stand_in: dict[str, str] | None = None) -> None:
        """Make the workspace a fresh copy of the task's start, and run `reset`."""
        self.restore(start, stand_in)
        if self.experiment.config.reset:
            self._run_as_user("reset", self.experiment.config.reset, start.task)

    def restore(self, start: Start, stand_in: dict[str, str] | None = None) -> None:
        """Make the workspace a fresh copy of the task's start."""
        self.install(start, stand_in)
        self.workspace.restore(start)

    def install(self, start: Start, stand_in: dict[str, str] | None = None) -> None:
        """Run the installer that a start needs, unless its work is saved, as frozen, and for this upstream."""
        if start.before_install is None:
            return
        route = Route(self.machine, start.installed_for, self.env, free_port(self.number), stand_in)
        record = self.last_install(start)
        is_valid = record and record.upstream in (None, route.upstream) and self._is_as_frozen(start, record)
        if is_valid and self.workspace.is_built(start):
            return
        command = str(self.experiment.config.arms[route.arm].install)
        self._refuse_shared_pip(command, route.arm)
        self.workspace.restore(start.before_install)
        saved, home, began = self.workspace.make_room(start), self.confinement.home, time.monotonic()
        done = self._run_slow(
            f"arms.{route.arm}.install", self.confinement.for_installer(command, route.installer_env(), SETUP_TIMEOUT_S)
        )
        advice = (
            "It runs in the task's workspace, with an empty home folder, no key and nobody to answer questions. "
            "Name a file beside experiment.toml as $ABKIT_EXPERIMENT/FILE."
        )
        self._require_success(done, f"arms.{start.installed_for}.install ({command})", start.task, advice)

        changed = changed_files(self.workspace.files_at(start.before_install), self.workspace.path)
        record = installed.record_of(self.workspace.path, changed, home, route, time.monotonic() - began, done.tail)
        if not self._is_as_frozen(start, record):
            self.forget_install(start)
            raise Stopped(
                f"{self.experiment.file}: for task {start.task.name}, arms.{route.arm}.install wrote one configuration "
                f"when it was checked, and another in lane {self.number}. No run was paid for on it. "
                f"Pin the tool's version, or wait until it can be fetched, and run the command again.\n{done.tail}"
            )
        installed.write_record(self._record_file(start), record)
        hide_changes(self.workspace.path, changed)
        home.rename(saved / installed.HOME)
        self.workspace.save(start)

    def install_record(self, start: Start) -> installed.Record:
        """Return what the installer did to a start that has been restored."""
        record = installed.read_record(self._record_file(start))
        assert record
        return record

    def last_install(self, start: Start) -> installed.Record | None:
        """Return what the installer last did to a start, unless it has not run or wrote nothing."""
        record = installed.read_record(self._record_file(start))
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
        config, saved = self.experiment.config, self.workspace.saved(start)
        has_own_config = config.arms[arm].command or (
            start.installed_for and self.install_record(start).configures_home
        )
        return Sources(
            project=discovery.in_project(self.workspace.files_at(start)) if config.agent.project_config else None,
            home=discovery.in_home(saved / installed.HOME, self.workspace.path) if has_own_config else None,
            added_servers=tuple(self.machine.wrappers_servers.get(arm, ())),
        )

    def run_agent(self, run: AgentRun) -> Exit:
        """Run Claude Code in the workspace, with new home, temporary and config folders, and the arm's proxy."""
        confinement, route = self.confinement, run.route or self.route(run.arm, run.start)
        confinement.renew(self.workspace.saved(run.start) / installed.HOME if run.start.installed_for else None)
        if rtk_config := self.machine.rtk_config(run.arm):
            rtk.install(rtk_config, homes.config_folders(confinement.home))
        log = SessionLog(self.folder, run.earlier)
        command = self._agent_command(run, replace(route, port=run.tap_port or route.port), log)
        compacts = log.is_resumed and self.experiment.config.arms[run.arm].between == "/compact"
        run.transcript.unlink(missing_ok=True)
        run.transcript.touch(0o600)  # in case the agent is never started
        try:
            with self._proxy(route, command.timeout_s * (1 + compacts)) as running:
                ended = self._compact_then(command) if compacts else self._launcher.run(command)
                if running and running.has_ended() and not ended.was_cut_short and ended.code:
                    crash = running.wait()
                    return Exit(ended.code, Ending.PROXY_CRASHED, f"the proxy exited {crash.code}:\n{crash.tail}")
                return ended
        except ProxyFailed as failure:
            return Exit(1, Ending.UNSTARTED, str(failure))

    def claims(self, arm: str) -> dict[str, int]:
        """Return what RTK claims to have saved in the run that has just ended."""
        env = environment.without_access(self.machine.arm_env(arm, self.env))
        return rtk.claims(
            self.confinement.home,
            lambda command: self._launcher.run(self.confinement.command(["sh", "-c", command], env, 30)),
        )

    def verify(self, start: Start, timeout_s: float | None = None) -> Exit:
        """Run verify: with a new home, so that nothing the agent left there can help, and with no key to spend."""
        self.confinement.renew()
        env, timeout_s = environment.without_access(self.env), timeout_s or self.experiment.config.verify_timeout_s
        env |= {name: f"{env.get(name, '')} {option}".strip() for name, option in ASK_FOR_NAMES.items()}
        done = self._launcher.run(self.confinement.command(["sh", "-c", start.verify], env, timeout_s))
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

    def halt(self) -> None:
        """Interrupt the commands of this lane, and of those beside it."""
        self._launcher.halt()

    def _record_file(self, start: Start) -> Path:
        """Return the file of a start's record. One that lies in the saved start is moved out, to outlast it."""
        file, inside = self._records / f"{start.key}.json", self.workspace.saved(start) / "installed.json"
        if inside.exists() and self.workspace.is_built(start):
            self._records.mkdir(exist_ok=True)
            inside.rename(file)
        return file

    def _is_as_frozen(self, start: Start, record: installed.Record) -> bool:
        return self.machine.frozen_installs.get(start.key, record.essentials) == record.essentials

    def _run_slow(self, step: str, command: Command) -> Exit:
        """Run a command, and show its latest output while it is slow, since it may be waiting for an answer."""
        output = self.folder / "output.log"
        output.write_bytes(b"")

        def latest() -> str:
            return Exit(0, Ending.BY_ITSELF, self.machine.scrubber.text(output.read_text(errors="replace"))).tail

        with with_notices(step, command.timeout_s, latest):
            return self._launcher.run(replace(command, live_log=str(output)))

    def _refuse_shared_pip(self, command: str, arm: str) -> None:
        if shell.runs_shared_pip(command):
            raise AbkitError(
                f"{self.experiment.file}: arms.{arm}.install has pip install into your own Python, where every arm "
                "would have the tool. Use `pipx install` or `uv tool install`, or the workspace's .venv/bin/pip."
            )

    def _compact_then(self, command: Command) -> Exit:
        """Compact the session and then run the command, unless the API failed. One transcript holds both."""
        ended = self._launcher.run(replace(command, input="/compact", snapshot=None, session=None))
        if ended.ending not in (Ending.BY_ITSELF, Ending.HUNG) or parse(Path(str(command.transcript))).cause:
            return ended
        return self._launcher.run(command)

    def _agent_command(self, run: AgentRun, route: Route, log: SessionLog) -> Command:
        agent, workspace, confinement = self.experiment.config.agent, self.workspace.path, self.confinement
        setup, sources = run.setup or self.machine.setups[run.arm], self.sources(run.arm, run.start)
        env = sources.variables(setup) | route.agent_env()
        env = flags.patience(env) | env
        config_variables, mounts = self._config_folder(
            env, sources, route.stand_in is None, run.keep_session_in and log.folder
        )
        env |= config_variables

        setup = guarded(setup, sources, self.experiment, run.arm, workspace, env)
        max_turns = run.max_turns or agent.max_turns
        arguments = flags.arguments(self.experiment, run.arm, setup, sources, workspace, confinement.files, max_turns)
        arguments += flags.session_flags(log.path if log.is_resumed else None, log.id if run.keep_session_in else None)
        cli = self.machine.cli_of(run.arm, confinement.variables(env))
        mounts += MountRules(needed=[confinement.files, *map(Path, filter(os.path.isabs, cli))], writable=[log.folder])
        command = confinement.command([*cli, *arguments], env, run.timeout_s or agent.timeout_s, mounts)
        command = replace(command, is_wrapped=bool(self.experiment.config.arms[run.arm].command))
        if kept := run.keep_session_in:
            projects = Path(env.get("CLAUDE_CONFIG_DIR", confinement.home / ".claude"), "projects")
            order = SessionOrder(
                log.path.name, [str(log.folder), str(projects)], str(exact_log(self.folder, kept.stem)), str(kept)
            )
            command = replace(command, session=order)
        return replace(command, input=run.prompt, transcript=str(run.transcript), snapshot=run.snapshot)

    def _config_folder(
        self, env: dict[str, str], sources: Sources, may_log_in: bool, sessions: Path | None
    ) -> tuple[dict[str, str], MountRules]:
        """Give the CLI a config folder: the arm's own, the user's for its login, or an empty one."""
        home = self.confinement.home
        if may_log_in and not sources.home and self.machine.payer.login:
            tree.remove(home / ".claude")  # an installer may have left state there, but no configuration
            tree.remove(home / ".claude.json")
            return lend_login(self.machine.payer.login, env, home, self.machine.sandboxed, sessions)
        folder = home / ".claude" if sources.home else self.confinement.config
        folder.mkdir(exist_ok=True)
        (folder / ".caveman-nudge-shown").touch()  # else that plugin adds a first-use prompt to every run
        return ({} if sources.home else {"CLAUDE_CONFIG_DIR": str(folder)}), MountRules()

    def _proxy(self, route: Route, agent_timeout_s: float) -> contextlib.AbstractContextManager[Running | None]:
        """Return a context in which the arm's proxy listens. Each run has its own, so that none inherits a cache."""
        script = self.experiment.config.arms[route.arm].proxy
        if not script:
            return contextlib.nullcontext()
        argv = ["sh", "-c", script if self.machine.sandboxed else PROXY_WATCHDOG + script]
        command = self.confinement.command(argv, route.proxy_env(), agent_timeout_s + 2 * PROXY_START_S)
        return serving(self._launcher, command, route.port)

    def _set_up(self, task: Task) -> None:
        if self.experiment.config.setup:
            self._run_as_user("setup", self.experiment.config.setup, task)

    def _run_as_user(self, key: str, command: str, task: Task) -> None:
        """Run `setup` or `reset` outside the sandbox: they need the user's caches and services."""
        env, cwd = environment.without_access(self.env), str(self.workspace.path)
        done = self._run_slow(
            f"{task.name}: {key}", Command(["sh", "-c", command], cwd, env, SETUP_TIMEOUT_S, may_linger=True)
        )
        advice = "Make it work in a fresh clone; `copy` brings files that git ignores."
        self._require_success(done, f"{key} ({command})", task, advice)

    def _require_success(self, done: Exit, what: str, task: Task, advice: str) -> None:
        if done.ending is Ending.STOPPED:
            raise Halted
        if not done.passed:
            self.require_space()
            how = "timed out" if done.was_cut_short else f"exited {done.code}"
            raise AbkitError(f"{self.experiment.file}: {what} {how} for task {task.name}. {advice}\n{done.tail}")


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
            lanes[0].halt()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
