"""Start commands under supervisors, and stop them all at once."""

import contextlib
import pickle
import select
import subprocess
import sys
import threading
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import IO

from abkit.claude.transcript import LAST_EVENT, WORKING_EVENT
from abkit.scrub import Scrubber
from abkit.worker.ending import Ending, Halted
from abkit.worker.process import orphans, supervisor
from abkit.worker.process.command import Command, Exit, Order

RESULT_GRACE_S = 10.0  # a CLI that has printed its result gets this long to exit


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
        return bool(self.ended or select.select([self.answer], [], [], 0)[0])

    def wait(self) -> Exit:
        """Wait for the command to end, and return how it did."""
        if self.ended is None:
            if answer := self.answer.read():
                ended = pickle.loads(answer)
                self.ended = replace(ended, log=self.scrubber.text(ended.log))
            else:  # the supervisor itself was killed
                orphans.end_marked(self.mark, self.cwd, self.since)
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
            since = orphans.started_at(process.pid)
            running = Running(process.stdin, process.stdout, mark, command.cwd, since, self._scrubber)
            self._send(order, process.stdin)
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

    def _send(self, order: Order, pipe: IO[bytes]) -> None:
        with self._guard:
            if self._is_halted:
                raise Halted
            pipe.write(pickle.dumps(order))
            pipe.flush()
            self._pipes.add(pipe)
