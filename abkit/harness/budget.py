"""Hold the budget: no pair starts unless its worst case fits beside all that is spent or set aside."""

import threading
from collections.abc import Callable

from abkit.claude.prices import Price
from abkit.errors import Stopped
from abkit.experiment.config import Config
from abkit.progress import Caution, say

OVERSHOOT = 0.25  # of a run's cap: the CLI stops only after the call that crosses it
SUMMARY_TOKENS = 20_000  # the most that a compaction writes


class OutOfBudget(Stopped):
    """The next pair could break the budget."""


class Budget:
    """The money that all workers draw on."""

    def __init__(self, limit_usd: float, spent_usd: Callable[[], float]) -> None:
        self.limit_usd, self._spent_usd = limit_usd, spent_usd
        self._reserved: dict[int, float] = {}  # by worker
        self._changed = threading.Condition()

    @property
    def left_usd(self) -> float:
        return self.limit_usd - self._spent_usd()

    def say_if_overrun(self) -> None:
        """Warn if more is spent than the budget allows."""
        if self.left_usd < -0.005:
            say(
                Caution(
                    f"${self._spent_usd():.2f} is spent, which is ${-self.left_usd:.2f} over the budget of "
                    f"${self.limit_usd:.2f}. Claude Code stops a run only after the call that crosses its cap."
                )
            )

    def reserve(self, worker: int, usd: float) -> None:
        """Set aside the most that a worker's next runs can cost, waiting while other workers may yet free some."""
        with self._changed:
            self.release(worker)
            while sum(self._reserved.values()) + usd > self.left_usd:
                if not self._reserved:
                    raise OutOfBudget(
                        f"Stopped at the budget: ${self._spent_usd():.2f} of ${self.limit_usd:.2f} is spent, and the "
                        f"next runs could cost ${usd:.2f}. To go on, raise budget_usd and run the command again."
                    )
                self._changed.wait()
            self._reserved[worker] = usd

    def draw(self, worker: int, usd: float) -> None:
        """Take a cost that has been booked as spent out of the worker's reserve."""
        with self._changed:
            self._reserved[worker] = max(self._reserved[worker] - usd, 0)

    def release(self, worker: int) -> None:
        """Free what is left of a worker's reserve."""
        with self._changed:
            self._reserved.pop(worker, None)
            self._changed.notify_all()


def worst_case(
    config: Config, price: Price, first_request_tokens: int, largest_context: int, dearest_so_far: float, compacts: bool
) -> float:
    """Return the most that one run can cost, with its warm-up, and with a compaction first if it `compacts`."""
    cap = config.agent.max_budget_usd
    write_price = price.write_1h if config.cache.ttl == "1h" else price.write_5m
    # The stand-in only estimates tokens, so the first call is given half as many again. Each call has a reply of 500.
    first_call, largest_call = (
        (tokens * write_price + 500 * price.output) / 1e6 for tokens in (1.5 * first_request_tokens, largest_context)
    )
    run = max((1 + OVERSHOOT) * cap, cap + max(first_call, largest_call), dearest_so_far)
    if compacts:
        run += max(first_call, largest_call) + SUMMARY_TOKENS * price.output / 1e6
    return run + first_call if config.cache.regime == "warm" else run
