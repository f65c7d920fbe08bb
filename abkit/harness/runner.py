"""Hand pairs to workers: within the budget, under the cache regime, and again when the API fails."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextvars import copy_context
from dataclasses import dataclass

from abkit.claude.transcript import Transcript
from abkit.errors import Stopped
from abkit.formats.experiment import TTL_SECONDS
from abkit.formats.ledger import PILOT, WARM_UP, Attempt
from abkit.harness import grading, voids
from abkit.harness.freezing import fingerprint
from abkit.harness.order import Pair, PlannedRun
from abkit.harness.pauses import Pauses
from abkit.harness.session import Session
from abkit.harness.store import job_of
from abkit.progress import Caution, RunsBar, say
from abkit.worker.ending import Ending, Halted
from abkit.worker.protocol import Check, Worker

BACK_OFF_S = (5.0, 20.0, 60.0)
WARM_SHARE = 0.8  # of the TTL: warm up again after this, since the next request is still some way off


@dataclass(frozen=True)
class _Ended:
    """An attempt whose cost is in the ledger."""

    attempt: Attempt
    run: Transcript

    @property
    def failure(self) -> str:
        """Why it is void, with what the CLI said."""
        return f"{self.attempt.void}: {self.run.answer[:200]}".rstrip(": ")


class Runner:
    """Runs measured pairs, or a pilot's, with one thread for each worker."""

    def __init__(self, session: Session, check: Check, workers: list[Worker], purpose: str) -> None:
        self._session, self._check, self._workers, self._purpose = session, check, workers, purpose
        self._design, self._store, self._budget = session.design, session.store, session.budget
        self._arms = self._design.planned_arms(check)
        self._last_request: dict[tuple[int, str], float] = {}  # by worker and arm
        self._bar = RunsBar(self._store.spent_usd, self._budget.limit_usd)
        self._winding_down = threading.Event()  # no new pair starts
        self._interrupted = threading.Event()  # nothing starts

    def run(self, pairs: list[Pair], runs_left: int) -> None:
        """Run these pairs. `runs_left` also counts the runs of later looks, for the progress bar.

        A worker that must stop lets the others finish their pairs. An interrupt stops them all at once.
        """
        done = len(self._store.rows[self._purpose])
        self._pauses = Pauses(self._store, self._purpose, self._arms, total=done + runs_left)
        queue = iter(pairs)
        self._winding_down.clear()
        with self._bar.counting(done, done + runs_left) as count_run, ThreadPoolExecutor(len(self._workers)) as pool:
            try:
                # The context tells a notebook's kernel which cell a thread's messages belong to.
                futures = [
                    pool.submit(copy_context().run, self._work, worker, queue, count_run) for worker in self._workers
                ]
                wait(futures, return_when=FIRST_EXCEPTION)
                self._winding_down.set()
                wait(futures)
            except BaseException:
                self._winding_down.set()
                self._interrupted.set()
                self._design.site.stop()
                raise
            for future in futures:
                future.result()

    def _work(self, worker: Worker, queue: Iterator[Pair], count_run: Callable[[], None]) -> None:
        while not self._winding_down.is_set() and (pair := next(queue, None)):
            self._require_same_installation(worker)
            try:
                self._run_pair(worker, pair, count_run)
            finally:
                self._budget.release(worker.number)
            self._pauses.stop_if_due()

    def _run_pair(self, worker: Worker, pair: Pair, count_run: Callable[[], None]) -> None:
        """The collection loop: for each run, reserve its money, run it, grade it and store it."""
        for index, run in enumerate(pair.runs):
            attempt = self._run_until_it_counts(worker, pair, run, rest_of_pair=pair.runs[index:])
            graded = worker.grade(job_of(attempt))
            grading.record(self._design, self._store, self._arms, attempt, graded)
            worker.forget(job_of(attempt))
            count_run()

    def _run_until_it_counts(
        self, worker: Worker, pair: Pair, run: PlannedRun, rest_of_pair: list[PlannedRun]
    ) -> Attempt:
        pauses = list(BACK_OFF_S)
        while True:
            worst_case = sum(self._session.worst_case(later.arm, self._check) for later in rest_of_pair)
            self._budget.reserve(worker.number, worst_case)
            ended = self._try_once(worker, pair, run)
            if not ended.attempt.void:
                return ended.attempt
            if not pauses:
                raise Stopped(
                    f"{len(BACK_OFF_S) + 1} attempts in a row failed ({ended.failure}). Run the command again later."
                )
            say(f"An attempt is void ({ended.failure}). Trying again in {pauses[0]:.0f} s.")
            self._sleep(pauses.pop(0))

    def _try_once(self, worker: Worker, pair: Pair, run: PlannedRun) -> _Ended:
        """Prepare the workspace and the cache, and make one attempt. A void warm-up is returned in its place."""
        cache = self._design.experiment.config.cache
        worker.prepare(pair.task, run.arm)
        idle_s = time.time() - self._last_request.get((worker.number, run.arm), 0)
        if cache.regime == "cold":
            last_ended = max((attempt.ended or 0 for attempt in self._store.attempts()), default=0)
            self._sleep(last_ended + cache.pause_s - time.time())
        elif idle_s > WARM_SHARE * TTL_SECONDS[cache.ttl]:
            warm_up = self._attempt(worker, WARM_UP, pair, PlannedRun(0, run.arm))
            if warm_up.attempt.void:
                return warm_up
            if warm_up.run.tools:  # it was told to use none
                worker.prepare(pair.task, run.arm)
        return self._attempt(worker, self._purpose, pair, run)

    def _attempt(self, worker: Worker, purpose: str, pair: Pair, planned: PlannedRun) -> _Ended:
        """Book one start of the agent, have the worker run it, and enter its cost."""
        store, arm = self._store, planned.arm
        if self._interrupted.is_set():
            raise Halted
        pilot_hash = self._design.pilot_hashes[pair.task] if purpose == PILOT else ""
        attempt = store.book(purpose, (pair.task, pair.rep, arm), planned.position, worker.number, pilot_hash)
        finished = worker.run(job_of(attempt))

        attempt = store.keep_transcript(attempt, finished)
        run = store.transcript(attempt)
        void = voids.find_void(run, finished, self._check.arms[arm].cli_version)
        attempt = store.settle(attempt, run, voids.outcome_of(run, finished), void.reason if void else "")
        self._budget.draw(worker.number, attempt.cost_usd or 0)
        if void or purpose == WARM_UP:
            worker.forget(job_of(attempt))
        if finished.ending is Ending.PROXY_CRASHED and not void:
            say(Caution(f"a run of {arm} on {pair.task} counts as far as it got, because {finished.log}"))
        if void and void.stop:
            raise void.stop
        if run.requests:
            self._last_request[worker.number, arm] = run.last_request_at or attempt.started
        return _Ended(attempt, run)

    def _require_same_installation(self, worker: Worker) -> None:
        checked, now = self._design.installation, worker.installation()
        if changes := fingerprint.changes(fingerprint.of_installation(checked), fingerprint.of_installation(now)):
            raise voids.changed_meanwhile("; ".join(changes))

    def _sleep(self, seconds: float) -> None:
        if self._interrupted.wait(max(seconds, 0)):
            raise Halted
