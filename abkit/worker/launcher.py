"""Start commands under supervisors, keep an arm's proxy listening beside its agent, and stop them all at once."""

import contextlib
import pickle
import random
import select
import socket
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import IO

from abkit.claude.records import LAST_EVENT, WORKING_EVENT
from abkit.progress import say
from abkit.scrub import Scrubber
from abkit.worker import supervisor
from abkit.worker.command import Command, Ending, Exit, Halted, Order
from abkit.worker.supervisor import end_marked, started_at

RESULT_GRACE_S = 10.0  # a CLI that has printed its result gets this long to exit

HOST = "127.0.0.1"
PROXY_START_S = 180
# Ends the proxy's process group once its shell has gone, as it does if even the supervisor is killed.
PROXY_WATCHDOG = "(while kill -0 $$; do sleep 1; done; kill -9 0) >/dev/null 2>&1 &\n"
_PORTS = range(20_000, 32_000)  # below those that the system gives to outgoing connections
_LANES_APART = 64
_SLOW_START_S = 20


@dataclass
class Running:
    """A command under its supervisor."""

    orders: IO[bytes]
    answer: IO[bytes]
    mark: tuple[str, str]
    cwd: str
    since: float
    scrubber: Scrubber
    ended: Exit | None = None

    def has_ended(self) -> bool:
        """Return whether the command has ended, without waiting."""
        return bool(self.ended or select.select([self.answer], [], [], 0)[0])

    def wait(self) -> Exit:
        """Wait for the command to end, and return how it did."""
        if self.ended is None:
            if answer := self.answer.read():
                ended = pickle.loads(answer)
                self.ended = replace(ended, log=self.scrubber.text(ended.log))
            else:  # the supervisor itself was killed
                end_marked(self.mark, self.cwd, self.since)
        self.ended = self.ended or Exit(-1, Ending.STOPPED, "")
        return self.ended

    def stop(self) -> Exit:
        """Interrupt the command, unless it has ended, and return how it ended."""
        self.orders.close()
        return self.wait()


class Launcher:
    """Runs commands for any number of threads."""

    def __init__(self, scrubber: Scrubber, locks: list[int]) -> None:
        self._scrubber = scrubber
        self._locks = locks  # supervisors inherit them, so the next command waits until they have gone
        self._is_halted = False
        self._pipes: set[IO[bytes]] = set()  # a supervisor interrupts its command when its pipe closes
        self._guard = threading.Lock()

    def run(self, command: Command) -> Exit:
        """Run a command to its end. Raises Halted, and starts nothing, once `halt` has been called."""
        with self.start(command) as running:
            return running.wait()

    @contextlib.contextmanager
    def start(self, command: Command) -> Iterator[Running]:
        """Start a command, and end it after the block if it is still running."""
        mark = (supervisor.MARK, uuid.uuid4().hex)
        order = Order(
            replace(command, env=command.env | dict([mark])),
            self._scrubber.secrets,
            self._scrubber.paths,
            RESULT_GRACE_S,
            LAST_EVENT,
            WORKING_EVENT,
        )
        with subprocess.Popen(
            [sys.executable, "-P", "-m", supervisor.__name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
            pass_fds=self._locks,
        ) as process:
            assert process.stdin and process.stdout
            since = started_at(process.pid)
            running = Running(process.stdin, process.stdout, mark, command.cwd, since, self._scrubber)
            with self._guard:
                if self._is_halted:
                    raise Halted
                process.stdin.write(pickle.dumps(order))
                process.stdin.flush()
                self._pipes.add(process.stdin)
            try:
                yield running
            finally:
                with self._guard:
                    self._pipes.discard(process.stdin)
            running.stop()

    def halt(self) -> None:
        """Interrupt every running command, and refuse new ones."""
        with self._guard:
            self._is_halted = True
            for pipe in self._pipes:
                with contextlib.suppress(OSError):
                    pipe.close()


class ProxyFailed(Exception):
    """The proxy never listened. The message says how, and has the end of its output."""


def free_port(lane: int) -> int:
    """Return a port that nothing uses. No two lanes draw from the same ports, since a proxy may be slow to bind."""
    while True:
        port = random.SystemRandom().choice(_PORTS[lane % _LANES_APART :: _LANES_APART])
        with socket.socket() as trial:
            try:
                trial.bind((HOST, port))
            except OSError:
                continue
        return port


@contextmanager
def serving(launcher: Launcher, command: Command, port: int) -> Iterator[Running]:
    """Start a proxy, wait until it listens on the port, and end it and all that it started after the block."""
    deadline, tell_at = time.monotonic() + PROXY_START_S, time.monotonic() + _SLOW_START_S
    with launcher.start(command) as running:
        while not _is_listening(port):
            has_ended = running.has_ended()
            if has_ended or time.monotonic() > deadline:
                ended = running.stop()
                if has_ended and ended.ending is Ending.STOPPED:
                    raise Halted
                how = (
                    f"exited {ended.code} before it listened" if has_ended else f"took over {PROXY_START_S} s to listen"
                )
                raise ProxyFailed(f"the proxy {how} on $ABKIT_PORT\n{ended.tail}".strip())
            if time.monotonic() > tell_at:
                say(f"Still waiting, for up to {PROXY_START_S} s, until the proxy listens on $ABKIT_PORT.")
                tell_at = deadline + 1
            time.sleep(0.05)
        yield running


def _is_listening(port: int) -> bool:
    with socket.socket() as trial:
        trial.settimeout(1)
        return trial.connect_ex((HOST, port)) == 0
