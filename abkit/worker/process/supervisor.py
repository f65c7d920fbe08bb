"""Run one command as a process of its own: store its output, hold its time limit, and end all that it started.

The harness sends the job on standard input and keeps that pipe open. When the pipe closes, for whatever reason
(`kill -9` included), the supervisor interrupts the command, so that the agent reports its cost and stops spending.
"""

import contextlib
import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from abkit.scrub import Scrubber
from abkit.worker.files import snapshot

MARK = "ABKIT_KEEPER"
INTERRUPT_GRACE_S = 5
KEPT_BYTES = 500_000  # of each end of a log
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def end_marked(mark: str, cwd: str, since: float, descendants_too: bool = False) -> None:
    """Kill the processes of the command that started in `cwd` at `since`, however far they have detached.

    They carry the supervisor's mark in their environment. macOS hides that, so there an orphan is known by its working
    folder and its age.
    """
    import psutil

    def is_unmarked_orphan(process: psutil.Process) -> bool:
        is_new_orphan = process.ppid() == 1 and process.create_time() >= since and not process.terminal()
        return is_new_orphan and Path(process.cwd()).is_relative_to(cwd)

    for _ in range(20):
        found = psutil.Process().children(recursive=True) if descendants_too else []
        for process in psutil.process_iter(["environ"]):
            environment = process.info["environ"] or {}
            with contextlib.suppress(psutil.Error):
                if environment.get(MARK) == mark or (not environment and is_unmarked_orphan(process)):
                    found += [process, *process.children(recursive=True)]
        alive = False
        for process in found:
            with contextlib.suppress(psutil.Error):
                alive |= process.status() != psutil.STATUS_ZOMBIE
                process.kill()
        if not alive:
            return
        time.sleep(0.02)


def started_at(pid: int) -> float:
    """Return when a process started, by the clock that `end_marked` reads."""
    import psutil

    return float(psutil.Process(pid).create_time())


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


class Supervisor:
    def __init__(self, job: dict[str, Any]) -> None:
        self.job = job
        self.scrubber = Scrubber(job["secrets"], job["paths"])
        self.log = bytearray()
        self.partial = bytearray()
        self.ended = ""
        self.deadline = time.monotonic() + job["timeout_s"]
        self.finished_at: float | None = None

    def start(self) -> None:
        job, argv = self.job, self.job["argv"]
        self.transcript = (
            os.open(job["transcript"], os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666) if job["transcript"] else -1
        )
        info, info_writer = os.pipe()
        if job["sandboxed"]:
            argv = [argv[0], "--info-fd", str(info_writer), *argv[1:]]
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        with tempfile.TemporaryFile() as stdin:
            stdin.write(job["input"].encode(errors="replace"))
            stdin.seek(0)
            self.child = subprocess.Popen(
                argv,
                cwd=job["cwd"],
                env=job["env"],
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE if job["transcript"] else subprocess.STDOUT,
                start_new_session=True,
                pass_fds=[info_writer] if job["sandboxed"] else [],
                preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
            )
        os.close(info_writer)
        with os.fdopen(info) as file:  # a signal to bubblewrap itself would lose the result line
            self.group = json.loads(file.read() or "{}").get("child-pid", self.child.pid)

    def watch(self) -> None:
        stdout, *_ = pipes = [pipe.fileno() for pipe in (self.child.stdout, self.child.stderr) if pipe]
        watched, last_call = [0, *pipes], None
        while last_call is None or time.monotonic() < last_call:
            exited = self.child.poll() is not None
            last_call = last_call or (time.monotonic() + 1 if exited else None)  # a daemon may hold the pipe for ever
            ready = select.select(watched, [], [], 0 if exited else 0.05 if set(pipes) & set(watched) else 0.002)[0]
            for fd in ready:
                if data := os.read(fd, 1 << 16):
                    self.take(data, is_event=fd == stdout and self.transcript >= 0)
                    continue
                watched.remove(fd)
                if fd == 0 and not exited:
                    self.interrupt("stopped")
            if exited and not ready:
                break
            if not exited:
                self.hold_limits()
        if self.partial:
            self.store(bytes(self.partial))

    def hold_limits(self) -> None:
        now = time.monotonic()
        if self.ended and now > self.deadline:
            self.signal(signal.SIGKILL)
        elif self.finished_at and now > self.finished_at + self.job["grace_s"]:
            self.interrupt("hung")
        elif now > self.deadline:
            self.interrupt("timeout")

    def interrupt(self, why: str) -> None:
        if not self.ended:
            self.ended, self.deadline = why, time.monotonic() + INTERRUPT_GRACE_S
            self.signal(signal.SIGINT if self.job["transcript"] else signal.SIGKILL)

    def signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            try:
                os.killpg(self.group, number)
            except ProcessLookupError:  # the sandbox has not made its session yet
                os.kill(self.group, signal.SIGKILL)

    def take(self, data: bytes, is_event: bool) -> None:
        if not is_event:
            self.log += data
            if len(self.log) > 3 * KEPT_BYTES:
                self.log[KEPT_BYTES:-KEPT_BYTES] = b"\n[middle of the log left out]\n"
            return
        self.partial += data
        if b"\n" in data:
            *lines, self.partial = self.partial.split(b"\n")
            for line in lines:
                self.store(bytes(line))

    def store(self, raw: bytes) -> None:
        line = raw.decode(errors="replace")
        try:
            event = json.loads(line)
            if (clean := self.scrubber.value(event)) != event:
                line = json.dumps(clean, separators=(",", ":"))
            if event["type"] == self.job["last_event"]:
                self.finished_at = time.monotonic()
            elif event["type"] == self.job["working_event"]:
                self.finished_at = None
        except (ValueError, TypeError, KeyError, RecursionError):
            line = self.scrubber.text(line)
        data = f"{line}\n".encode()
        try:
            while data:
                data = data[os.write(self.transcript, data) :]
        except OSError:
            self.interrupt("disk")
            self.ended = "disk"

    def save_work(self, start: str, archive: str, commit: str) -> None:
        """Take the snapshot here, where it is taken even if the harness has been killed."""
        with contextlib.suppress(OSError):  # the workspace still has the work
            snapshot.save(Path(start), Path(self.job["cwd"]), Path(archive), commit, self.job["secrets"])

    def run(self) -> dict[str, Any]:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: os.dup2(os.open(os.devnull, os.O_RDONLY), 0))  # as if the pipe had closed
        try:
            self.start()
        except OSError as error:
            return {"code": 127, "ended": "unstarted", "log": self.scrubber.text(str(error))}
        try:
            self.watch()
        finally:
            if self.child.poll() is None:
                self.signal(signal.SIGKILL)
            if not self.job["sandboxed"] and (self.ended or not self.job["may_linger"]):
                end_marked(self.job["env"][MARK], self.job["cwd"], started_at(os.getpid()), descendants_too=True)
        if self.job["snapshot"]:
            self.save_work(**self.job["snapshot"])
        log = self.scrubber.text(self.log.decode(errors="replace"))
        return {"code": self.child.returncode, "ended": self.ended, "log": log}


if __name__ == "__main__":
    with contextlib.suppress(BrokenPipeError, json.JSONDecodeError):  # the harness is gone
        answer = Supervisor(json.loads(sys.stdin.buffer.readline())).run()
        with open(1, "w", closefd=False) as out:
            json.dump(answer, out)
