"""Run one command from a process of its own: store its output, hold its time limit, and end all that it started.

The launcher sends its order on standard input and keeps that pipe open. When the pipe closes, for whatever reason
(`kill -9` included), the supervisor interrupts the command, so that the agent reports its cost and stops spending.
"""

import contextlib
import ctypes
import json
import os
import pickle
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from abkit.scrub import Scrubber
from abkit.worker.command import LOG_CUT, Ending, Exit, Order, SessionOrder, SnapshotOrder

if TYPE_CHECKING:
    import psutil  # loaded only where it is used, since most supervisors can do without it

MARK = "ABKIT_SUPERVISOR"  # a variable that every process of one command inherits
_INTERRUPT_GRACE_S = 5
_KEPT_BYTES = 500_000  # of each end of a log
_SWEEPS = 20  # a process may start another while it is being killed
_LAUNCHER = 0  # standard input
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


class _Supervisor:
    """Watches over one command."""

    def __init__(self, order: Order) -> None:
        self.order, self.command = order, order.command
        self.log = bytearray()
        self.unfinished_line = bytearray()
        self.transcript: int | None = None
        self.ending = Ending.BY_ITSELF
        self.deadline = time.monotonic() + self.command.timeout_s
        self.result_seen_at: float | None = None

    @cached_property
    def scrubber(self) -> Scrubber:
        """What removes secrets from a transcript before it is on disk. The launcher scrubs the log."""
        return Scrubber(self.order.secrets, self.order.paths)

    def run(self) -> Exit:
        """Run the command to its end, clean up after it, and return how it ended."""
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, _act_as_if_the_launcher_had_gone)
        began = time.monotonic()
        try:
            self._start()
        except OSError as error:
            return Exit(127, Ending.UNSTARTED, str(error))
        try:
            self._watch()
        finally:
            self._end_what_is_left()
        if self.command.session:
            self._save_session(self.command.session)
        if self.command.snapshot:
            self._save_work(self.command.snapshot)
        return Exit(self.child.returncode, self.ending, self.log.decode(errors="replace"), time.monotonic() - began)

    def _start(self) -> None:
        command, argv = self.command, self.command.argv
        if command.transcript:
            self.transcript = os.open(command.transcript, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        info_reader, info_writer = os.pipe()
        if command.sandboxed:
            argv = [argv[0], "--info-fd", str(info_writer), *argv[1:]]
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        with tempfile.TemporaryFile() as stdin:
            stdin.write(command.input.encode(errors="replace"))
            stdin.seek(0)
            self.child = subprocess.Popen(
                argv,
                cwd=command.cwd,
                env=command.env,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE if command.transcript else subprocess.STDOUT,
                start_new_session=True,
                pass_fds=[info_writer] if command.sandboxed else [],
                preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
            )
        os.close(info_writer)
        # Signals go to the process inside the sandbox: one to bubblewrap itself would lose the result line.
        with os.fdopen(info_reader) as info:
            self.group = json.loads(info.read() or "{}").get("child-pid", self.child.pid)

    def _watch(self) -> None:
        outputs = [pipe.fileno() for pipe in (self.child.stdout, self.child.stderr) if pipe]
        self.events = outputs[0] if self.command.transcript else None
        watched = {_LAUNCHER, *outputs}
        while self.child.poll() is None:
            is_about_to_exit = watched.isdisjoint(outputs)
            self._read(watched, timeout_s=0.002 if is_about_to_exit else 0.05)
            self._hold_limits()
        watched.discard(_LAUNCHER)
        give_up_at = time.monotonic() + 1  # a daemon may write to the pipe for ever
        while time.monotonic() < give_up_at and self._read(watched, timeout_s=0):
            pass
        if self.unfinished_line:
            self._store_event(bytes(self.unfinished_line))

    def _read(self, watched: set[int], timeout_s: float) -> bool:
        """Take in what is waiting in these pipes, drop those that have closed, and return whether any was ready."""
        ready = select.select(list(watched), [], [], timeout_s)[0]
        for pipe in ready:
            data = os.read(pipe, 1 << 16)
            if not data:
                watched.remove(pipe)
                if pipe == _LAUNCHER:
                    self._interrupt(Ending.STOPPED)
            elif pipe == self.events:
                self._take_events(data)
            else:
                self._take_log(data)
        return bool(ready)

    def _hold_limits(self) -> None:
        now = time.monotonic()
        if self.ending is not Ending.BY_ITSELF and now > self.deadline:
            self._signal(signal.SIGKILL)
        elif self.result_seen_at and now > self.result_seen_at + self.order.result_grace_s:
            self._interrupt(Ending.HUNG)
        elif now > self.deadline:
            self._interrupt(Ending.TIMEOUT)

    def _interrupt(self, ending: Ending) -> None:
        """End the command, unless it has ended. The agent is asked first, so that it can report its cost."""
        if self.ending is Ending.BY_ITSELF and self.child.poll() is None:
            self.ending, self.deadline = ending, time.monotonic() + _INTERRUPT_GRACE_S
            self._signal(signal.SIGINT if self.command.transcript else signal.SIGKILL)

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            try:
                os.killpg(self.group, number)
            except ProcessLookupError:  # the sandbox has not made its session yet
                os.kill(self.group, signal.SIGKILL)

    def _take_log(self, data: bytes) -> None:
        self.log += data
        if self.command.live_log:
            with contextlib.suppress(OSError):
                Path(self.command.live_log).write_bytes(self.log[-8000:])
        if len(self.log) > 3 * _KEPT_BYTES:
            self.log[_KEPT_BYTES:-_KEPT_BYTES] = LOG_CUT.encode()

    def _take_events(self, data: bytes) -> None:
        self.unfinished_line += data
        if b"\n" in data:
            *lines, self.unfinished_line = self.unfinished_line.split(b"\n")
            for line in lines:
                self._store_event(bytes(line))

    def _store_event(self, raw: bytes) -> None:
        assert self.transcript is not None
        if self.command.is_wrapped and not raw.startswith(b"{"):
            self._take_log(raw + b"\n")
            return
        data = f"{self._scrubbed_event(raw.decode(errors='replace'))}\n".encode()
        try:
            while data:
                data = data[os.write(self.transcript, data) :]
        except OSError:
            self._interrupt(Ending.DISK_FULL)
            self.ending = Ending.DISK_FULL

    def _scrubbed_event(self, line: str) -> str:
        """Return a line of the stream without its secrets, and note whether the agent has finished."""
        try:
            event = json.loads(line)
            scrubbed = self.scrubber.value(event)
            if scrubbed != event:
                line = json.dumps(scrubbed, separators=(",", ":"))
            if event["type"] == self.order.result_event:
                self.result_seen_at = time.monotonic()
            elif event["type"] == self.order.working_event:
                self.result_seen_at = None
        except (ValueError, TypeError, KeyError, RecursionError):
            return self.scrubber.text(line)
        return line

    def _end_what_is_left(self) -> None:
        if self.child.poll() is None:
            self._signal(signal.SIGKILL)
        may_go_on = self.command.may_linger and self.ending is Ending.BY_ITSELF
        if not (self.command.sandboxed or may_go_on):  # the sandbox ends its own processes
            end_marked((MARK, self.command.env[MARK]), self.command.cwd, started_at(os.getpid()), descendants_too=True)

    def _save_session(self, order: SessionOrder) -> None:
        """Move the session's log out of Claude Code's folder, which may be the user's own, and scrub a copy."""
        logs = (
            log for folder in order.folders for depth in ("", "*/") for log in Path(folder).glob(depth + order.name)
        )
        with contextlib.suppress(OSError, StopIteration):  # the harness then finds that the conversation cannot go on
            log = next(log for log in logs if not log.is_symlink())
            shutil.move(log, order.exact_copy)
            shutil.rmtree(log.with_suffix(""), ignore_errors=True)  # its sub-agents' logs
            lines = Path(order.exact_copy).read_text(errors="replace").split("\n")
            draft = Path(order.scrubbed_copy).with_suffix(".tmp")
            draft.write_text("\n".join(map(self._scrubbed_event, lines)))
            draft.replace(order.scrubbed_copy)

    def _save_work(self, order: SnapshotOrder) -> None:
        """Take the snapshot here, where it is taken even if abkit itself has been killed."""
        from abkit.worker.tree import save_snapshot

        with contextlib.suppress(OSError):  # the workspace still has the work
            workspace = Path(self.command.cwd)
            save_snapshot(Path(order.start), workspace, Path(order.archive), order.commit, self.order.secrets)


def end_marked(mark: tuple[str, str], cwd: str, since: float, descendants_too: bool = False) -> None:
    """Kill the processes of the command that started in `cwd` at `since`, however far they have detached.

    They carry `mark`, a variable and its value, in their environment. macOS hides that, so there an orphan is known by
    its working folder and its age, and one that has moved to another folder survives.
    """
    import psutil

    for _ in range(_SWEEPS):
        found = psutil.Process().children(recursive=True) if descendants_too else []
        for process in psutil.process_iter(["environ"]):
            environment = process.info["environ"] or {}
            with contextlib.suppress(psutil.Error):
                if mark in environment.items() or (not environment and _is_orphan_of(process, cwd, since)):
                    found += [process, *process.children(recursive=True)]
        was_alive = False
        for process in found:
            with contextlib.suppress(psutil.Error):
                was_alive |= process.status() != psutil.STATUS_ZOMBIE
                process.kill()
        if not was_alive:
            return
        time.sleep(0.02)


def started_at(pid: int) -> float:
    """Return when a process started, by the clock that `end_marked` reads."""
    import psutil

    return float(psutil.Process(pid).create_time())


def _is_orphan_of(process: "psutil.Process", cwd: str, since: float) -> bool:
    is_new_orphan = process.ppid() == 1 and process.create_time() >= since and not process.terminal()
    return is_new_orphan and Path(process.cwd()).is_relative_to(cwd)


def _act_as_if_the_launcher_had_gone(*_: object) -> None:
    os.dup2(os.open(os.devnull, os.O_RDONLY), _LAUNCHER)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


if __name__ == "__main__":
    with contextlib.suppress(BrokenPipeError, EOFError, pickle.UnpicklingError):  # the launcher has gone
        ended = _Supervisor(pickle.load(sys.stdin.buffer)).run()
        with open(1, "wb", closefd=False) as answer:
            pickle.dump(ended, answer)
