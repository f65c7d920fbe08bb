"""Tell the user what a slow step is waiting for, while it runs."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from abkit.display import duration
from abkit.progress import say

FIRST_NOTICE_S = 20.0
LONGEST_SILENCE_S = 60.0


@contextmanager
def with_notices(step: str, limit_s: float) -> Iterator[None]:
    """Say now and then that the step still runs, and when it will be stopped. A quick step shows nothing."""
    started, done = time.monotonic(), threading.Event()

    def give_notices() -> None:
        pause_s = FIRST_NOTICE_S
        while not done.wait(pause_s):
            say(f"  {step} is still running after {duration(time.monotonic() - started)} (limit {duration(limit_s)})")
            pause_s = min(2 * pause_s, LONGEST_SILENCE_S)

    thread = threading.Thread(target=give_notices, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
