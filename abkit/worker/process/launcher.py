"""Start commands under supervisors, and stop them all at once."""

import contextlib
import json
import subprocess
import sys
import threading
import uuid
from dataclasses import dataclass
from pathlib import Path

from abkit.claude.transcript import LAST_EVENT, WORKING_EVENT
from abkit.scrub import Scrubber
from abkit.worker.process.supervisor import MARK, end_marked, started_at

RESULT_GRACE_S = 10.0  # a CLI that has printed its result gets this long to exit


class Halted(Exception):
    """Collection is stopping, and this lane must not go on."""


@dataclass(frozen=True)
class Exit:
    code: int
    ended: str  # by the supervisor: timeout, stopped, hung, disk or unstarted; empty if it ended by itself
    log: str

    @property
    def passed(self) -> bool:
        return self.code == 0 and not self.ended

    @property
    def tail(self) -> str:
        return "\n".join(f"    {line[:200]}" for line in self.log.strip().splitlines()[-12:])


class Processes:
    def __init__(self, scrubber: Scrubber, lock: int) -> None:
        self.scrubber = scrubber
        self.lock = lock  # supervisors inherit it, so the next collector waits until they have gone
        self.halting = threading.Event()
        self._supervisors: set[subprocess.Popen[bytes]] = set()
        self._guard = threading.Lock()

    def run(
        self,
        argv: list[str],
        cwd: Path,
        env: dict[str, str],
        timeout_s: float,
        *,
        input: str = "",
        transcript: Path | None = None,
        sandboxed: bool = False,
        may_linger: bool = False,
        snapshot: dict[str, str] | None = None,
    ) -> Exit:
        mark = uuid.uuid4().hex
        job = {
            "argv": argv,
            "cwd": str(cwd),
            "env": env | {MARK: mark},
            "input": input,
            "timeout_s": timeout_s,
            "transcript": transcript and str(transcript),
            "sandboxed": sandboxed,
            "may_linger": may_linger,
            "snapshot": snapshot,
            "grace_s": RESULT_GRACE_S,
            "last_event": LAST_EVENT,
            "working_event": WORKING_EVENT,
            "secrets": self.scrubber.secrets,
            "paths": self.scrubber.paths,
        }
        command, pipe = [sys.executable, "-P", "-m", "abkit.worker.process.supervisor"], subprocess.PIPE
        with subprocess.Popen(
            command, stdin=pipe, stdout=pipe, start_new_session=True, pass_fds=[self.lock]
        ) as supervisor:
            assert supervisor.stdin and supervisor.stdout
            since = started_at(supervisor.pid)
            with self._guard:
                if self.halting.is_set():
                    raise Halted
                supervisor.stdin.write(json.dumps(job).encode() + b"\n")
                supervisor.stdin.flush()
                self._supervisors.add(supervisor)
            try:
                answer = supervisor.stdout.read()
            finally:
                with self._guard:
                    self._supervisors.discard(supervisor)
        if not answer:  # the supervisor itself was killed
            end_marked(mark, str(cwd), since)
            return Exit(-1, "stopped", "")
        return Exit(**json.loads(answer))

    def halt(self) -> None:
        with self._guard:
            self.halting.set()
            for supervisor in self._supervisors:
                with contextlib.suppress(OSError):
                    assert supervisor.stdin
                    supervisor.stdin.close()

    def sleep(self, seconds: float) -> None:
        if self.halting.wait(max(seconds, 0)):
            raise Halted
