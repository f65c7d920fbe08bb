"""Run an arm's proxy beside the agent."""

import random
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager

from abkit.progress import say
from abkit.worker.ending import Ending, Halted
from abkit.worker.process.command import Command
from abkit.worker.process.launcher import Launcher, Running

HOST = "127.0.0.1"
START_TIMEOUT_S = 180
# Ends the proxy's process group once its shell has gone, as it does if even the supervisor is killed.
WATCHDOG = "(while kill -0 $$; do sleep 1; done; kill -9 0) >/dev/null 2>&1 &\n"
_PORTS = range(20_000, 32_000)  # below those that the system gives to outgoing connections
_LANES_APART = 64
_SLOW_START_S = 20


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
    deadline, tell_at = time.monotonic() + START_TIMEOUT_S, time.monotonic() + _SLOW_START_S
    with launcher.start(command) as running:
        while not _is_listening(port):
            has_ended = running.has_ended()
            if has_ended or time.monotonic() > deadline:
                ended = running.stop()
                if has_ended and ended.ending is Ending.STOPPED:
                    raise Halted
                how = (
                    f"exited {ended.code} before it listened"
                    if has_ended
                    else f"took over {START_TIMEOUT_S} s to listen"
                )
                raise ProxyFailed(f"the proxy {how} on $ABKIT_PORT\n{ended.tail}".strip())
            if time.monotonic() > tell_at:
                say(f"Still waiting, for up to {START_TIMEOUT_S} s, until the proxy listens on $ABKIT_PORT.")
                tell_at = deadline + 1
            time.sleep(0.05)
        yield running


def _is_listening(port: int) -> bool:
    with socket.socket() as trial:
        trial.settimeout(1)
        return trial.connect_ex((HOST, port)) == 0
