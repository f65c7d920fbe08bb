"""Collect on a cluster, whose workers may join, reach a limit, or go away at any moment.

Each lane takes pairs from one queue. A run that is lost with its worker is fetched from that worker's disk if it
comes back within the grace period, and is paid for again only if it does not.
"""

import contextlib
import math
import threading
import time
from collections import Counter, deque
from collections.abc import Container, Mapping
from contextlib import closing
from contextvars import copy_context
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from abkit.cluster.link import Link, RemoteWorker, connected
from abkit.cluster.site import ALL_GONE, ClusterSite
from abkit.display import dollars, duration
from abkit.errors import AbkitError, Stopped
from abkit.experiment.frozen_plan import Pair, PlannedArm
from abkit.experiment.ledger import RUN, STAYED_AWAY, Attempt, disk_of, lane_of
from abkit.harness.budget import OutOfBudget
from abkit.harness.collection import collect_with, require_warm_regime
from abkit.harness.recovery import open_session, settle_open_attempt
from abkit.harness.runner import AtUsageLimit, KeepsFailing, Runner, record
from abkit.harness.session import Session
from abkit.harness.store import Store, job_of
from abkit.progress import Caution, Spend, say
from abkit.worker.command import Away
from abkit.worker.local import LocalLanes
from abkit.worker.protocol import Check

_UNKNOWN_RESET_S = 1800  # how long a worker sits out at a limit or an outage of the API, if that does not say
_MOST_LOSSES = 3  # of one pair's runs in one command; its task may be what kills the workers
_POLL_S = 0.2
_RETRY_S = 1
_PATIENCE_S = 10  # for the agents of an earlier harness to stop


def collect_on_cluster(experiment: str | Path, spend: Spend, cluster: Any, insecure: bool) -> None:
    """Collect on the workers of a cluster, given as its address or a Dask Client. First fetch what they kept."""
    with open_session(experiment) as local:
        require_warm_regime(local)
        lanes = local.site
        assert isinstance(lanes, LocalLanes)
        with connected(cluster, insecure) as client, closing(ClusterSite(client, local, lanes, insecure)) as site:
            session = replace(local, site=site, is_on_cluster=True)
            if any(attempt.place for attempt in local.store.attempts()) and site.has_workers():
                local.require_unchanged(with_installation=False)
                _fetch_all(session, site.first_lanes())
            collect_with(session, spend, lambda check: _ClusterRunner(session, check, site))
            _forget_stored(local.store, site.open_lanes())


class _PairsFault(Stopped):
    """A pair would fail on any worker."""


@dataclass(eq=False)
class _Item:
    """Work for one lane: an attempt to fetch, the rest of a pair to run, or both in that order."""

    pair: Pair | None
    attempt: Attempt | None = None
    disk: str = ""  # that it waits for
    deadline: float = 0
    not_before: float = 0
    is_stuck: bool = False  # its disk is there, but could not give its attempt by the deadline


class _Queue:
    """The work that is left of one look. A pair that has begun on one disk waits for it, until its grace is over."""

    def __init__(self, pairs: list[Pair], store: Store, grace_s: float) -> None:
        self._store, self._grace_s = store, grace_s
        self._free: deque[Pair] = deque()
        self._waiting: list[_Item] = []
        self._taken = 0
        self._listed: set[int] = set()  # the void attempts whose cost is to be corrected
        self._changed = threading.Condition()
        with self._changed:
            for pair in reversed(pairs):
                self._add(pair, wait_s=0)
            self._add_corrections(store.away())

    def take(self, place: str, held_lanes: Container[str], may_spend: bool) -> _Item | None:
        """Return work for the lane at a place, or None if there is none for a moment. Each needs a `finish`.

        An attempt is for the lane where it ran. Another of that disk takes it only if that is not among `held_lanes`.
        """

        def is_for_it(item: _Item) -> bool:
            own_lane = lane_of(item.attempt.place) if item.attempt else ""
            is_anothers = own_lane != lane_of(place) and own_lane in held_lanes
            return item.disk == disk_of(place) and item.not_before < time.time() and not is_anothers

        with self._changed:
            item = next(filter(is_for_it, self._waiting), None)
            if item:
                self._waiting.remove(item)
            elif may_spend and self._free:
                item = _Item(self._free.popleft())
            else:
                self._changed.wait(0.5)
                return None
            self._taken += 1
            return item

    def finish(self, item: _Item, *, was_fetched: bool, worker_is_away: bool) -> None:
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
            self._waiting.append(_Item(pair, lost, disk_of(lost.place), time.time() + self._grace_s))
        elif counting and wait_s is not None:
            self._waiting.append(_Item(pair, None, disk_of(counting[-1].place), time.time() + wait_s))
        else:
            self._free.appendleft(pair)
        self._changed.notify()

    def _add_corrections(self, attempts: list[Attempt]) -> None:
        for attempt in attempts:
            if attempt.place and attempt.void and not attempt.outcome and attempt.id not in self._listed:
                self._listed.add(attempt.id)
                self._waiting.append(_Item(None, attempt, disk_of(attempt.place), time.time() + self._grace_s))


class _ClusterRunner:
    """Runs measured pairs, with one thread for each lane of the cluster."""

    def __init__(self, session: Session, check: Check, site: ClusterSite) -> None:
        self._session, self._site, self._runner = session, site, Runner(session, check, RUN)
        self._grace_s = session.experiment.config.cluster.grace_s
        self._sitting_out: dict[str, tuple[float, str]] = {}  # by worker: until when, and why
        self._failures: Counter[tuple[str, int]] = Counter()  # by pair: the workers that gave up on it
        self._missed: set[Link] = set()
        self._errors: list[BaseException] = []
        self._winding_down, self._began = self._runner.winding_down, time.time()
        self._held_lanes: set[str] = set()
        site.start_workers(1)

    def run(self, pairs: list[Pair], runs_left: int) -> None:
        """Run these pairs. `runs_left` also counts the runs of later looks, for the progress bar."""
        queue, threads = _Queue(pairs, self._session.store, self._grace_s), dict[int, threading.Thread]()
        with self._runner.counting(runs_left):
            try:
                try:
                    self._watch(queue, threads)
                except Stopped as error:
                    self._errors.append(error)
                self._winding_down.set()
                for thread in threads.values():
                    thread.join()
            except BaseException:  # also an interrupt while the lanes finish their runs
                self._winding_down.set()
                self._runner.interrupt()
                for thread in threads.values():
                    thread.join()
                raise
            if self._errors:
                raise self._errors[0]

    def _watch(self, queue: _Queue, threads: dict[int, threading.Thread]) -> None:
        """Give each new lane a thread, and end grace periods, until all is done or nothing can go on."""
        had_workers_at = time.monotonic()
        while not self._errors:
            self._held_lanes = {lane_of(lane.place) for lane in self._site.open_lanes()}
            if queue.is_done(disks := set(map(disk_of, self._held_lanes))):
                return
            lanes = self._site.lanes()
            for lane in lanes:
                if lane.number not in threads:
                    threads[lane.number] = threading.Thread(target=copy_context().run, args=(self._work, lane, queue))
                    threads[lane.number].start()
            if any(map(self._may_spend, lanes)):
                for attempt in queue.end_grace(disks):
                    lost = f"its run on {attempt.task} stays booked at {dollars(attempt.cost_usd)}, and is tried again"
                    say(Caution(f"{attempt.worker} has stayed away, so {lost}."))
            elif lanes and queue.is_idle:
                reasons = [f"{name}: {why}" for name, (_, why) in self._sitting_out.items()]
                raise Stopped("\n".join(["Stopped, since no worker can go on.", *reasons]))
            if disks:
                had_workers_at = time.monotonic()
            elif time.monotonic() > had_workers_at + self._grace_s:
                raise Stopped(ALL_GONE)
            time.sleep(_POLL_S)

    def _work(self, lane: RemoteWorker, queue: _Queue) -> None:
        try:
            while not self._winding_down.is_set():
                if lane.link.is_away:
                    raise Away
                if item := queue.take(lane.place, self._held_lanes, self._may_spend(lane)):
                    self._do(item, lane, queue)
                    self._runner.stop_if_pointless()
        except Away:
            if lane.link not in self._missed:
                self._missed.add(lane.link)
                wait = f"abkit waits {duration(self._grace_s)} for its runs before it pays for them again"
                say(Caution(f"worker {lane.name} has gone away. {wait}."))
        except BaseException as error:
            self._errors.append(error)
            self._winding_down.set()

    def _do(self, item: _Item, lane: RemoteWorker, queue: _Queue) -> None:
        """Fetch and run an item. What would stop a collection on one machine mostly stops only this worker."""
        was_fetched = False
        try:
            runs_left = len(queue.rest_of(item.pair).runs) if item.pair else 0
            was_fetched = item.attempt is None or _fetch(self._session, self._runner.arms, lane, item.attempt)
            if was_fetched and item.attempt:
                say(f"Worker {lane.name} has accounted for a lost run on {item.attempt.task}.")
            if was_fetched and item.pair:
                rest = queue.rest_of(item.pair)
                if len(rest.runs) < runs_left:
                    self._runner.count_run()
                if rest.runs and self._may_spend(lane):
                    self._require_few_losses(rest)
                    self._runner.run_pair(lane, rest)
        except OutOfBudget:
            if not self._session.store.has_unconfirmed_costs(self._grace_s):
                raise
            self._winding_down.wait(1)  # money comes free if a lost worker comes back
        except _PairsFault:
            raise
        except AbkitError as error:
            if isinstance(error, KeepsFailing) and item.pair:
                self._failures[item.pair.conversation, item.pair.rep] += 1
                if self._failures[item.pair.conversation, item.pair.rep] > 1:  # so the fault is not one worker's
                    raise
            self._sit_out(lane, error)
        finally:
            queue.finish(item, was_fetched=was_fetched, worker_is_away=lane.link.is_away)

    def _require_few_losses(self, pair: Pair) -> None:
        recent = [attempt for attempt in self._session.store.of_pair(pair) if attempt.started > self._began]
        if sum(bool(attempt.purpose == RUN and attempt.lost_at and attempt.void) for attempt in recent) >= _MOST_LOSSES:
            raise _PairsFault(
                f"Stopped: {_MOST_LOSSES} runs of task {pair.runs[0].task} were each lost with their worker. See in "
                "the workers' logs whether it takes too much memory. Then run the same command: it resumes."
            )

    def _sit_out(self, lane: RemoteWorker, error: AbkitError) -> None:
        until = time.time() + _UNKNOWN_RESET_S if isinstance(error, KeepsFailing) else math.inf
        if isinstance(error, AtUsageLimit):
            until = max(error.resets_at or time.time() + _UNKNOWN_RESET_S, time.time() + 60)
        if self._may_spend(lane):
            say(Caution(f"worker {lane.name} sits out, while any others go on. {error}"))
        self._sitting_out[lane.name] = until, str(error)

    def _may_spend(self, lane: RemoteWorker) -> bool:
        until, _ = self._sitting_out.get(lane.name, (0, ""))
        return time.time() > until


def _fetch(session: Session, arms: Mapping[str, PlannedArm], worker: RemoteWorker, attempt: Attempt) -> bool:
    """Enter an attempt's true cost, and its row if it finished and is not void. Returns False to be retried."""
    store, job = session.store, job_of(attempt)
    if not attempt.outcome:
        if not worker.is_over(attempt.place):
            return False
        attempt = settle_open_attempt(session, worker, attempt)
    if attempt.purpose == RUN and not attempt.void:
        if (regraded := worker.regrade_at(attempt.place, job)) is None:
            return False
        if graded := dict(regraded).get(job):
            record(session, arms, attempt, graded)
        else:
            say(Caution(f"{worker.name} no longer has the work of a run on {attempt.task}, so it is paid for again."))
            store.void(attempt, STAYED_AWAY)
    worker.forget(job)
    return True


def _fetch_all(session: Session, lanes: list[RemoteWorker]) -> None:
    """Fetch all that the disks of these lanes have, before any run starts."""
    store, arms = session.store, session.plan.arms if session.plan else {}
    by_disk, by_lane = ({part_of(lane.place): lane for lane in lanes} for part_of in (disk_of, lane_of))
    give_up_at = time.monotonic() + _PATIENCE_S
    for attempt in store.away():
        if worker := by_lane.get(lane_of(attempt.place)) or by_disk.get(disk_of(attempt.place)):
            try:
                tries = [other for other in store.of_pair(attempt) if (other.purpose, other.key) == (RUN, attempt.key)]
                if attempt.purpose == RUN and all(other.void for other in tries):  # it has not yet been paid for again
                    store.await_again(attempt)
                while not _fetch(session, arms, worker, store.now(attempt)) and time.monotonic() < give_up_at:
                    time.sleep(0.5)
            except Away:
                continue
            except AbkitError as error:
                say(Caution(f"worker {worker.name} cannot grade its run on {attempt.task}: {error}"))


def _forget_stored(store: Store, workers: list[RemoteWorker]) -> None:
    """Let these workers' disks forget each attempt that has come home."""
    stored = {job.booking: job for job in map(job_of, store.attempts())}
    for attempt in store.away():
        del stored[job_of(attempt).booking]
    for worker in {disk_of(worker.place): worker for worker in workers}.values():
        with contextlib.suppress(Away):
            while kept := worker.kept_bookings() & stored.keys():
                for booking in kept:
                    worker.forget(stored.pop(booking))
