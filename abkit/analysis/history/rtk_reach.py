"""Estimate how much of the spend on Bash output RTK would touch, by asking it about a sample of the commands."""

import heapq
import os
import random
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor

SAMPLE = 300  # commands; each question starts a process
_LONGEST = 10_000  # characters of a command that are shown to RTK
_TIMEOUT_S = 10


class CommandSample:
    """A sample of commands in which the costlier are likelier to be: Duffield, Lund and Thorup's priority sampling."""

    def __init__(self, seed: int = 0) -> None:
        self._random = random.Random(seed)
        self._heap: list[tuple[float, float, str]] = []  # priority, dollars and command

    def add(self, command: str, usd: float) -> None:
        push = heapq.heappush if len(self._heap) <= SAMPLE else heapq.heappushpop
        push(self._heap, (usd / (1 - self._random.random()), usd, command[:_LONGEST]))

    def absorb(self, other: "CommandSample") -> None:
        self._heap = sorted(heapq.nlargest(SAMPLE + 1, self._heap + other._heap))

    def rtk_share(self) -> float | None:
        """Return the share of the commands' dollars that RTK would rewrite, or None if it cannot be asked."""
        rtk = shutil.which("rtk")
        threshold, sample = (self._heap[0][0], self._heap[1:]) if len(self._heap) > SAMPLE else (0, self._heap)
        weights = [max(usd, threshold) for _, usd, _ in sample]
        if rtk is None or not sum(weights):
            return None
        try:
            with tempfile.TemporaryDirectory() as home, ThreadPoolExecutor(4) as pool:
                if not _rewrites(rtk, "git status", home):  # another program has the same name
                    return None
                answers = list(pool.map(lambda entry: _rewrites(rtk, entry[2], home), sample))
        except (OSError, subprocess.TimeoutExpired):
            return None
        return sum(weight for weight, answer in zip(weights, answers, strict=True) if answer) / sum(weights)


def _rewrites(rtk: str, command: str, home: str) -> bool:
    """Ask RTK, which does not run the command. It has an empty home, so it changes nothing of the user's."""
    env = {"PATH": os.environ["PATH"], "HOME": home, "RTK_TELEMETRY_DISABLED": "1"}
    arguments = [rtk, "rewrite", "--", command.replace("\0", "")]
    answer = subprocess.run(
        arguments, env=env, cwd=home, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_S
    )
    return b"rtk " in answer.stdout
