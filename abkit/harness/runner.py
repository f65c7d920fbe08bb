"""Hand pairs to workers: within the budget, under the cache regime, and again when the API fails."""

import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass

from abkit.claude.records import Transcript
from abkit.display import listing
from abkit.errors import AbkitError, Stopped
from abkit.experiment import frozen_plan
from abkit.experiment.config import TTL_SECONDS
from abkit.experiment.frozen_plan import PlannedArm
from abkit.experiment.ledger import PILOT, WARM_UP, Attempt
from abkit.experiment.table import Row
from abkit.harness import recording
from abkit.harness.design import of_installation
from abkit.harness.order import Pair, PlannedRun
from abkit.harness.recording import record_run
from abkit.harness.session import Session
from abkit.harness.store import Store, job_of
from abkit.progress import Caution, RunsBar, say
from abkit.worker.command import Away, Ending, Halted
from abkit.worker.protocol import Check, Handover, Worker

# Stop a collection, once, where the user should look before paying for more.


HOPELESS_RUNS = 20  # that have all failed
UNUSED_RUNS = 5  # of one treatment, none of which has used its tool


class Pauses:
    """The pauses that lie ahead. One whose runs were already stored has had its turn, so a resume goes on."""

    def __init__(self, store: Store, purpose: str, arms: Mapping[str, PlannedArm], total: int) -> None:
        self._store, self._purpose, self._total = store, purpose, total
        self._watches_success = len(store.rows[purpose]) < HOPELESS_RUNS
        treatments = [name for name, arm in list(arms.items())[1:] if not arm.placebo]
        self._watched_arms = [arm for arm in treatments if len(self._rows_of(arm)) < UNUSED_RUNS]

    def stop_if_due(self) -> None:
        """Raise Stopped if more runs are to come, and the first ones have all failed or never used the tool."""
        rows, home = self._store.rows[self._purpose].values(), self._store.home(self._purpose)
        if len(rows) >= self._total:
            return
        if self._watches_success and len(rows) >= HOPELESS_RUNS and not any(row["ok"] for row in rows):
            raise Stopped(
                f"Stopped: none of the first {len(rows)} runs passed. Read the verify logs in {home / 'runs'}. "
                "If nothing is wrong, run the command again."
            )
        self._watched_arms = [arm for arm in self._watched_arms if all(map(_is_unused, self._rows_of(arm)))]
        if idle := [arm for arm in self._watched_arms if len(self._rows_of(arm)) >= UNUSED_RUNS]:
            raise Stopped(
                f"Paused: the tool was not used in any of the first {len(self._rows_of(idle[0]))} runs of "
                f"{listing(idle)}, so you may be paying to measure noise. Read the transcripts in {home / 'raw'}. "
                "To go on all the same, run the command again."
            )

    def _rows_of(self, arm: str) -> list[Row]:
        return [row for row in self._store.rows[self._purpose].values() if row["cond"] == arm]


def _is_unused(row: Row) -> bool:
    return row.get("acted") is False or "unused" in str(row.get("flags")).split()


BACK_OFF_S = (5.0, 20.0, 60.0)
RATE_LIMIT_FACTOR = 20  # on those pauses: the CLI gives up on a rate limit only if it is to last over a minute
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


class KeepsFailing(Stopped):
    """Every attempt at one run was void."""


class Runner:
    """Runs measured pairs, or a pilot's, with one thread for each lane of this machine."""

    def __init__(self, session: Session, check: Check, workers: list[Worker], purpose: str) -> None:
        self._workers, self._runner = workers, PairRunner(session, check, purpose)
        self._winding_down = self._runner.winding_down

    def run(self, pairs: list[Pair], runs_left: int) -> None:
        """Run these pairs. `runs_left` also counts the runs of later looks, for the progress bar.

        A worker that must stop lets the others finish their pairs. An interrupt stops them all at once.
        """
        queue = iter(pairs)
        with self._runner.counting(runs_left), ThreadPoolExecutor(len(self._workers)) as pool:
            try:
                # The context tells a notebook's kernel which cell a thread's messages belong to.
                futures = [pool.submit(copy_context().run, self._work, worker, queue) for worker in self._workers]
                wait(futures, return_when=FIRST_EXCEPTION)
                self._winding_down.set()
                wait(futures)
            except BaseException:
                self._winding_down.set()
                self._runner.interrupt()
                raise
            for future in futures:
                future.result()

    def _work(self, worker: Worker, queue: Iterator[Pair]) -> None:
        while not self._winding_down.is_set() and (pair := next(queue, None)):
            self._runner.run_pair(worker, pair)
            self._runner.pauses.stop_if_due()


class PairRunner:
    """Runs one pair on one worker, for any number of threads at once."""

    def __init__(self, session: Session, check: Check, purpose: str) -> None:
        self._session, self._check, self._purpose = session, check, purpose
        self._design, self._store, self._budget = session.design, session.store, session.budget
        self.arms = self._design.planned_arms(check)
        self._last_request: dict[
            tuple[int, str], tuple[float, tuple[str, int]]
        ] = {}  # by worker and arm, with its pair
        self._bar = RunsBar(self._store.spent_usd, self._budget.limit_usd)
        self.winding_down = threading.Event()  # no new pair starts
        self._interrupted = threading.Event()  # nothing starts

    @contextmanager
    def counting(self, runs_left: int) -> Iterator[None]:
        """Show progress, and watch for a reason to pause, while this many runs are still to do."""
        done = len(self._store.rows[self._purpose])
        self.winding_down.clear()
        self.pauses = Pauses(self._store, self._purpose, self.arms, total=done + runs_left)
        with self._bar.counting(done, done + runs_left) as self.count_run:
            yield

    def interrupt(self) -> None:
        """Stop all that is running, and start nothing more."""
        self._interrupted.set()
        self._design.site.stop()

    def run_pair(self, worker: Worker, pair: Pair) -> None:
        """The collection loop: for each run, reserve its money, run it, grade it and store it."""
        self._require_same_installation(worker)
        try:
            self._reserve(worker, pair.runs)
            if self.winding_down.is_set():  # while this lane waited for money
                return
            for done in range(len(pair.runs)):
                attempt = self._run_until_it_counts(worker, pair, pair.runs[done:])
                with self._lost_if_away(attempt):
                    graded = worker.grade(job_of(attempt))
                record_run(self._design, self._store, self.arms, attempt, graded)
                self.count_run()
                worker.forget(job_of(attempt))
        finally:
            self._budget.release(worker.number)

    @contextmanager
    def _lost_if_away(self, attempt: Attempt) -> Iterator[None]:
        try:
            yield
        except (Away, AbkitError):
            if attempt.place:
                self._store.lose(attempt)
            raise

    def _run_until_it_counts(self, worker: Worker, pair: Pair, runs_left: list[PlannedRun]) -> Attempt:
        """Make attempts at the first of a pair's runs that are left."""
        pauses, earlier = list(BACK_OFF_S), self._handover(pair, runs_left[0])
        while True:
            ended = self._try_once(worker, pair, runs_left, earlier)
            if not ended.attempt.void:
                return ended.attempt
            if not pauses:
                raise KeepsFailing(
                    f"{len(BACK_OFF_S) + 1} attempts in a row failed ({ended.failure}). Run the command again later."
                )
            pause_s = pauses.pop(0) * (RATE_LIMIT_FACTOR if ended.attempt.void == recording.RATE_LIMIT else 1)
            say(f"An attempt is void ({ended.failure}). Trying again in {pause_s:.0f} s.")
            self._sleep(pause_s)

    def _handover(self, pair: Pair, run: PlannedRun) -> Handover | None:
        """Return what the step before this run left, or None if it begins its conversation."""
        if run.task == self._design.experiment.conversations[pair.conversation][0].name:
            return None
        done = self._store.steps_done(self._purpose, pair, run.arm)
        if done and (earlier := self._store.handover(done[-1])):
            return earlier
        raise Stopped(
            f"Stopped before task {run.task}: what the step before it left in arm {run.arm} is gone. "
            "Run the command again: it offers to begin that conversation anew."
        )

    def _reserve(self, worker: Worker, runs: list[PlannedRun]) -> None:
        """Set aside the worst case of the next step, in each arm that has yet to do it."""
        arms = [run.arm for run in runs if run.task == runs[0].task]
        self._budget.reserve(worker.number, sum(self._session.worst_case(arm, self._check) for arm in arms))

    def _try_once(self, worker: Worker, pair: Pair, runs_left: list[PlannedRun], earlier: Handover | None) -> _Ended:
        """Prepare the workspace and the cache, and make one attempt. A void warm-up is returned in its place."""
        cache, run = self._design.experiment.config.cache, runs_left[0]
        self._reserve(worker, runs_left)
        worker.prepare(run.task, run.arm, earlier)
        last_at, last_pair = self._last_request.get((worker.number, run.arm), (0, None))
        is_resumed = bool(earlier and earlier.context)
        is_warm = time.time() - last_at < WARM_SHARE * TTL_SECONDS[cache.ttl]
        if cache.regime == "cold" and not earlier:
            last_ended = max((attempt.ended or 0 for attempt in self._store.attempts()), default=0)
            self._sleep(last_ended + cache.pause_s - time.time())
        elif not is_warm or (is_resumed and last_pair != (pair.conversation, pair.rep)):
            warm_up = self._attempt(worker, WARM_UP, pair, run._replace(position=0))
            if warm_up.attempt.void:
                return warm_up
            if is_resumed:  # it was a turn of the task itself, and may have cost more than a warm-up's share
                self._reserve(worker, runs_left)
            if warm_up.run.tools:
                worker.prepare(run.task, run.arm, earlier)
        return self._attempt(worker, self._purpose, pair, run)

    def _attempt(self, worker: Worker, purpose: str, pair: Pair, planned: PlannedRun) -> _Ended:
        """Book one start of the agent, have the worker run it, and enter its cost."""
        store, arm = self._store, planned.arm
        config = self._design.experiment.config.arms[arm]
        if self._interrupted.is_set():
            raise Halted
        pilot_hash = self._design.pilot_hashes[planned.task] if purpose == PILOT else ""
        worst_usd = self._session.worst_case(arm, self._check)
        attempt = store.book(purpose, pair, planned, worker, worst_usd, pilot_hash)
        with self._lost_if_away(attempt):
            finished = worker.run(job_of(attempt))

        attempt = store.keep_transcript(attempt, finished)
        run = store.transcript(attempt)
        void = recording.find_void(run, finished, config, self._check.arms[arm].cli_version)
        attempt = store.settle(attempt, run, recording.outcome_of(run, finished, config), void.reason if void else "")
        self._budget.draw(worker.number, attempt.cost_usd or 0)
        if void or purpose == WARM_UP:
            worker.forget(job_of(attempt))
        if recording.is_arms_failure(run, finished, config) and not void:
            cause = (
                finished.log
                if finished.ending is Ending.PROXY_CRASHED
                else f"its tool broke a call: {run.answer[:200]}"
            )
            say(Caution(f"a run of {arm} on {planned.task} counts as far as it got, because {cause}"))
        if void and void.stop:
            raise void.stop
        if run.requests:
            self._last_request[worker.number, arm] = (
                run.last_request_at or attempt.started,
                (pair.conversation, pair.rep),
            )
        return _Ended(attempt, run)

    def _require_same_installation(self, worker: Worker) -> None:
        checked, now = self._design.installation, worker.installation()
        if changes := frozen_plan.changes(of_installation(checked), of_installation(now)):
            raise recording.changed_meanwhile("; ".join(changes))

    def _sleep(self, seconds: float) -> None:
        if self._interrupted.wait(max(seconds, 0)):
            raise Halted
