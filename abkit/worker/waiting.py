"""Tell the user what a slow step is waiting for, while it runs."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from abkit.display import duration
from abkit.progress import say

FIRST_NOTICE_S = 20.0
LONGEST_SILENCE_S = 60.0


@contextmanager
def with_notices(step: str, limit_s: float, latest_output: Callable[[], str] = str) -> Iterator[None]:
    """Say now and then that a slow step still runs, when it will be stopped, and what it has said."""
    started, done = time.monotonic(), threading.Event()

    def give_notices() -> None:
        pause_s, shown = FIRST_NOTICE_S, ""
        while not done.wait(pause_s):
            say(f"  {step} is still running after {duration(time.monotonic() - started)} (limit {duration(limit_s)})")
            if (output := latest_output()) != shown:
                say(shown := output)
            pause_s = min(2 * pause_s, LONGEST_SILENCE_S)

    thread = threading.Thread(target=give_notices, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
