"""Say which pair a lane may take next. A pair that has begun on one disk waits for it, until its grace is over."""

import threading
import time
from collections import deque
from collections.abc import Container
from dataclasses import dataclass

from abkit.formats.ledger import RUN, STAYED_AWAY, Attempt
from abkit.harness.order import Pair
from abkit.harness.store import Store
from abkit.worker.remote.disk import disk_of, lane_of

_RETRY_S = 1


@dataclass(eq=False)
class Item:
    """Work for one lane: an attempt to fetch, the rest of a pair to run, or both in that order."""

    pair: Pair | None
    attempt: Attempt | None = None
    disk: str = ""  # that it waits for
    deadline: float = 0
    not_before: float = 0
    is_stuck: bool = False  # its disk is there, but could not give its attempt by the deadline


class Agenda:
    """What is left of one look. Any thread may use it."""

    def __init__(self, pairs: list[Pair], store: Store, grace_s: float) -> None:
        self._store, self._grace_s = store, grace_s
        self._free: deque[Pair] = deque()
        self._waiting: list[Item] = []
        self._taken = 0
        self._listed: set[int] = set()  # the void attempts whose cost is to be corrected
        self._changed = threading.Condition()
        with self._changed:
            for pair in reversed(pairs):
                self._add(pair, wait_s=0)
            self._add_corrections(store.away())

    def take(self, place: str, held_lanes: Container[str], may_spend: bool) -> Item | None:
        """Return work for the lane at a place, or None if there is none for a moment. Each needs a `finish`.

        An attempt is for the lane where it ran. Another of that disk takes it only if that is not among `held_lanes`.
        """

        def is_for_it(item: Item) -> bool:
            own_lane = lane_of(item.attempt.place) if item.attempt else ""
            is_anothers = own_lane != lane_of(place) and own_lane in held_lanes
            return item.disk == disk_of(place) and item.not_before < time.time() and not is_anothers

        with self._changed:
            item = next(filter(is_for_it, self._waiting), None)
            if item:
                self._waiting.remove(item)
            elif may_spend and self._free:
                item = Item(self._free.popleft())
            else:
                self._changed.wait(0.5)
                return None
            self._taken += 1
            return item

    def finish(self, item: Item, *, was_fetched: bool, worker_is_away: bool) -> None:
        """Take back whatever of an item is still to do."""
        with self._changed:
            self._taken -= 1
            if item.attempt and not was_fetched:
                item.attempt, item.not_before = self._store.now(item.attempt), time.time() + _RETRY_S
                item.is_stuck = not worker_is_away and time.time() > item.deadline
                self._waiting.append(item)
            elif item.pair:
                # A worker that is away may come back for the rest of its pair. One that is here has given it up.
                self._add(item.pair, wait_s=self._grace_s if worker_is_away else None)

    def end_grace(self, disks: set[str]) -> list[Attempt]:
        """Free the pairs that have waited in vain, given the disks that are there. Returns the attempts given up."""
        given_up = []
        with self._changed:
            for item in list(self._waiting):
                if item.pair and time.time() > item.deadline and (item.is_stuck or item.disk not in disks):
                    self._waiting.remove(item)
                    if item.attempt and self._store.now(item.attempt) in self._store.away():
                        self._store.void(item.attempt, STAYED_AWAY)
                        given_up.append(item.attempt)
                    self._add(item.pair, wait_s=None)
        return given_up

    def is_done(self, disks: set[str]) -> bool:
        """Return whether nothing is left that the lanes on these disks, or the end of a grace period, would bring."""
        with self._changed:
            can_go_on = any(item.pair or (item.disk in disks and not item.is_stuck) for item in self._waiting)
            return not (self._free or self._taken or can_go_on)

    @property
    def is_idle(self) -> bool:
        return not self._taken

    def rest_of(self, pair: Pair) -> Pair:
        """Return the pair without the runs that have their row."""
        rows = self._store.rows[RUN]
        return pair._replace(runs=[run for run in pair.runs if (run.task, pair.rep, run.arm) not in rows])

    def _add(self, pair: Pair, wait_s: float | None) -> None:
        """Add the rest of a pair. One that has begun waits `wait_s` for its disk, unless that is None."""
        pair, attempts = self.rest_of(pair), self._store.of_pair(pair)
        self._add_corrections(attempts)
        if not pair.runs:
            return
        counting = [attempt for attempt in attempts if attempt.purpose == RUN and attempt.place and not attempt.void]
        if lost := next((attempt for attempt in counting if not attempt.row), None):
            self._waiting.append(Item(pair, lost, disk_of(lost.place), time.time() + self._grace_s))
        elif counting and wait_s is not None:
            self._waiting.append(Item(pair, None, disk_of(counting[-1].place), time.time() + wait_s))
        else:
            self._free.appendleft(pair)
        self._changed.notify()

    def _add_corrections(self, attempts: list[Attempt]) -> None:
        for attempt in attempts:
            if attempt.place and attempt.void and not attempt.outcome and attempt.id not in self._listed:
                self._listed.add(attempt.id)
                self._waiting.append(Item(None, attempt, disk_of(attempt.place), time.time() + self._grace_s))
