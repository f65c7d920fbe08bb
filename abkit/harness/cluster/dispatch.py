"""Hand pairs to the lanes of a cluster, whose workers may join, reach a limit, or go away at any moment."""

import math
import threading
import time
from collections import Counter
from contextvars import copy_context

from abkit.display import dollars, duration
from abkit.errors import AbkitError, Stopped
from abkit.formats.ledger import RUN
from abkit.harness.budget import OutOfBudget
from abkit.harness.cluster.agenda import Agenda, Item
from abkit.harness.cluster.fetching import fetch
from abkit.harness.cluster.link import Link, RemoteWorker
from abkit.harness.cluster.site import ALL_GONE, ClusterSite
from abkit.harness.order import Pair
from abkit.harness.runner import KeepsFailing, PairRunner
from abkit.harness.session import Session
from abkit.harness.voids import AtUsageLimit
from abkit.progress import Caution, say
from abkit.worker.ending import Away
from abkit.worker.protocol import Check
from abkit.worker.remote.disk import disk_of, lane_of

UNKNOWN_RESET_S = 1800  # how long a worker sits out at a limit or an outage of the API, if that does not say
MOST_LOSSES = 3  # of one pair's runs in one command; its task may be what kills the workers
_POLL_S = 0.2


class _PairsFault(Stopped):
    """A pair would fail on any worker."""


class ClusterRunner:
    """Runs measured pairs, with one thread for each lane of the cluster."""

    def __init__(self, session: Session, check: Check, site: ClusterSite) -> None:
        self._session, self._site, self._runner = session, site, PairRunner(session, check, RUN)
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
        agenda, threads = Agenda(pairs, self._session.store, self._grace_s), dict[int, threading.Thread]()
        with self._runner.counting(runs_left):
            try:
                try:
                    self._watch(agenda, threads)
                except Stopped as error:
                    self._errors.append(error)
                self._winding_down.set()
                for thread in threads.values():
                    thread.join()
            except BaseException:
                self._winding_down.set()
                self._runner.interrupt()
                for thread in threads.values():
                    thread.join()
                raise
            if self._errors:
                raise self._errors[0]

    def _watch(self, agenda: Agenda, threads: dict[int, threading.Thread]) -> None:
        """Give each new lane a thread, and end grace periods, until all is done or nothing can go on."""
        had_workers_at = time.monotonic()
        while not self._errors:
            self._held_lanes = {lane_of(lane.place) for lane in self._site.open_lanes()}
            if agenda.is_done(disks := set(map(disk_of, self._held_lanes))):
                return
            lanes = self._site.lanes()
            for lane in lanes:
                if lane.number not in threads:
                    threads[lane.number] = threading.Thread(target=copy_context().run, args=(self._work, lane, agenda))
                    threads[lane.number].start()
            if any(map(self._may_spend, lanes)):
                for attempt in agenda.end_grace(disks):
                    lost = f"its run on {attempt.task} stays booked at {dollars(attempt.cost_usd)}, and is tried again"
                    say(Caution(f"{attempt.worker} has stayed away, so {lost}."))
            elif lanes and agenda.is_idle:
                reasons = [f"{name}: {why}" for name, (_, why) in self._sitting_out.items()]
                raise Stopped("\n".join(["Stopped, since no worker can go on.", *reasons]))
            if disks:
                had_workers_at = time.monotonic()
            elif time.monotonic() > had_workers_at + self._grace_s:
                raise Stopped(ALL_GONE)
            time.sleep(_POLL_S)

    def _work(self, lane: RemoteWorker, agenda: Agenda) -> None:
        try:
            while not self._winding_down.is_set():
                if lane.link.is_away:
                    raise Away
                if item := agenda.take(lane.place, self._held_lanes, self._may_spend(lane)):
                    self._do(item, lane, agenda)
                    self._runner.pauses.stop_if_due()
        except Away:
            if lane.link not in self._missed:
                self._missed.add(lane.link)
                wait = f"abkit waits {duration(self._grace_s)} for its runs before it pays for them again"
                say(Caution(f"worker {lane.name} has gone away. {wait}."))
        except BaseException as error:
            self._errors.append(error)
            self._winding_down.set()

    def _do(self, item: Item, lane: RemoteWorker, agenda: Agenda) -> None:
        """Fetch and run an item. What would stop a collection on one machine mostly stops only this worker."""
        was_fetched = False
        try:
            runs_left = len(agenda.rest_of(item.pair).runs) if item.pair else 0
            was_fetched = item.attempt is None or fetch(self._session, self._runner.arms, lane, item.attempt)
            if was_fetched and item.attempt:
                say(f"Worker {lane.name} has accounted for a lost run on {item.attempt.task}.")
            if was_fetched and item.pair:
                rest = agenda.rest_of(item.pair)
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
            agenda.finish(item, was_fetched=was_fetched, worker_is_away=lane.link.is_away)

    def _require_few_losses(self, pair: Pair) -> None:
        recent = [attempt for attempt in self._session.store.of_pair(pair) if attempt.started > self._began]
        if sum(bool(attempt.purpose == RUN and attempt.lost_at and attempt.void) for attempt in recent) >= MOST_LOSSES:
            raise _PairsFault(
                f"Stopped: {MOST_LOSSES} runs of task {pair.runs[0].task} were each lost with their worker. See in the "
                "workers' logs whether it takes too much memory. Then run the same command: it resumes."
            )

    def _sit_out(self, lane: RemoteWorker, error: AbkitError) -> None:
        until = time.time() + UNKNOWN_RESET_S if isinstance(error, KeepsFailing) else math.inf
        if isinstance(error, AtUsageLimit):
            until = max(error.resets_at or time.time() + UNKNOWN_RESET_S, time.time() + 60)
        if self._may_spend(lane):
            say(Caution(f"worker {lane.name} sits out, while any others go on. {error}"))
        self._sitting_out[lane.name] = until, str(error)

    def _may_spend(self, lane: RemoteWorker) -> bool:
        until, _ = self._sitting_out.get(lane.name, (0, ""))
        return time.time() > until
