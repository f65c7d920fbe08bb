"""The story of one run, from its money to its row.

1. Its worst case is reserved in the budget.
2. A worker prepares the workspace, and the cache is warmed up or left to go cold.
3. The attempt is booked in the ledger, and the worker starts the agent (worker/run.py).
4. Its cost is entered. `how_it_ended` says whether it counts, is tried again, or stops the collection.
5. The worker grades it (worker/grading.py), and `record` stores its row.
"""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import copy_context
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from abkit.analysis.record import graded_row, treatment_acted, was_used
from abkit.claude.records import Transcript
from abkit.display import listing
from abkit.errors import AbkitError, Stopped
from abkit.experiment.config import TTL_SECONDS, Arm
from abkit.experiment.frozen_plan import Pair, PlannedArm, PlannedRun, changes
from abkit.experiment.ledger import PILOT, RUN, UNANSWERED, WARM_UP, Attempt, disk_of, void_costs
from abkit.harness.fingerprint import CLI_VERSION, of_installation
from abkit.harness.session import Session
from abkit.harness.store import job_of
from abkit.progress import Caution, RunsBar, say
from abkit.worker.command import Away, Ending, Halted
from abkit.worker.protocol import Check, Finished, Graded, Handover, Worker

BACK_OFF_S = (5.0, 20.0, 60.0)
RATE_LIMIT_FACTOR = 20  # on those pauses: the CLI gives up on a rate limit only if it is to last over a minute
WARM_SHARE = 0.8  # of the TTL: warm up again after this, since the next request is still some way off
MOST_WAITING = 0.1  # of a run that reached its time limit; if it waited longer for the API, the time was not its own
SPLIT_S = 600  # a longer pause between the runs of a pair, beyond the wait for a cold cache, is flagged
HOPELESS_RUNS = 20  # that have all failed
UNUSED_RUNS = 5  # of one treatment, none of which has used its tool
STOPPED = "collection stopped"  # a reason for a void attempt
_ONLY_FROM_THE_API = (0, 429, 500, 529)  # no status, or one that a proxy only passes on
_CURES = {
    "authentication_failed": "The API refused the key or the login. Export a valid key, or log in to Claude Code",
    "billing_error": "The account has no credit. Add some",
    "model_not_found": "The API does not know the model. Correct `model` in experiment.toml",
    "spend_cap": "The key or its workspace has reached its spend cap. Raise the cap, or wait until it resets",
    "usage_limit": "The subscription's usage limit is reached. Come back {when}",
}


class KeepsFailing(Stopped):
    """Every attempt at one run was void."""


class AtUsageLimit(Stopped):
    """A subscription may not be used until `resets_at`, if that is known."""

    def __init__(self, message: str, resets_at: float | None) -> None:
        super().__init__(message)
        self.resets_at = resets_at


class Runner:
    """Runs measured pairs, or a pilot's. Any number of threads may use it, each with a worker of its own."""

    def __init__(self, session: Session, check: Check, purpose: str, workers: Sequence[Worker] = ()) -> None:
        self._session, self._check, self._purpose, self._workers = session, check, purpose, workers
        self._store, self._budget, self._config = session.store, session.budget, session.experiment.config
        self.arms = session.planned_arms(check)
        # By worker and arm: when, and for which pair.
        self._last_request: dict[tuple[int, str], tuple[float, tuple[str, int]]] = {}
        self._bar = RunsBar(self._store.spent_usd, self._budget.limit_usd)
        self.winding_down = threading.Event()  # no new pair starts
        self._interrupted = threading.Event()  # nothing starts

    def run(self, pairs: list[Pair], runs_left: int) -> None:
        """Run these pairs on this machine. `runs_left` also counts the runs of later looks, for the progress bar.

        A worker that must stop lets the others finish their pairs. An interrupt stops them all at once.
        """
        queue = iter(pairs)

        def work(worker: Worker) -> None:
            while not self.winding_down.is_set() and (pair := next(queue, None)):
                self.run_pair(worker, pair)
                self.stop_if_pointless()

        with self.counting(runs_left), ThreadPoolExecutor(len(self._workers)) as pool:
            try:
                # The context tells a notebook's kernel which cell a thread's messages belong to.
                futures = [pool.submit(copy_context().run, work, worker) for worker in self._workers]
                wait(futures, return_when=FIRST_EXCEPTION)
                self.winding_down.set()
                wait(futures)
            except BaseException:
                self.interrupt()
                raise
            for future in futures:
                future.result()

    def run_pair(self, worker: Worker, pair: Pair) -> None:
        """Take each of a pair's runs through all its stages."""
        if changed := changes(of_installation(self._session.installation), of_installation(worker.installation())):
            raise _changed_meanwhile("; ".join(changed))
        try:
            self._reserve(worker, pair.runs)
            if self.winding_down.is_set():  # while this lane waited for money
                return
            for done in range(len(pair.runs)):
                attempt = self._try_until_it_counts(worker, pair, pair.runs[done:])
                with self._lost_if_away(attempt):
                    graded = worker.grade(job_of(attempt))
                record(self._session, self.arms, attempt, graded)
                self.count_run()
                worker.forget(job_of(attempt))
        finally:
            self._budget.release(worker.number)

    def _reserve(self, worker: Worker, runs: list[PlannedRun]) -> None:
        """Set aside the worst case of the next step, in each arm that has yet to do it."""
        arms = [run.arm for run in runs if run.task == runs[0].task]
        self._budget.reserve(worker.number, sum(self._session.worst_case(arm, self._check) for arm in arms))

    def _try_until_it_counts(self, worker: Worker, pair: Pair, runs_left: list[PlannedRun]) -> Attempt:
        """Make attempts at the first of a pair's runs that are left, with longer and longer pauses."""
        pauses, earlier = list(BACK_OFF_S), self._handover(pair, runs_left[0])
        while True:
            attempt, run = self._try_once(worker, pair, runs_left, earlier)
            if not attempt.void:
                return attempt
            failure = f"{attempt.void}: {run.answer[:200]}".rstrip(": ")
            if not pauses:
                tries = len(BACK_OFF_S) + 1
                raise KeepsFailing(f"{tries} attempts in a row failed ({failure}). Run the command again later.")
            pause_s = pauses.pop(0) * (RATE_LIMIT_FACTOR if attempt.void == "rate_limit" else 1)
            say(f"An attempt is void ({failure}). Trying again in {pause_s:.0f} s.")
            self._sleep(pause_s)

    def _handover(self, pair: Pair, run: PlannedRun) -> Handover | None:
        """Return what the step before this run left, or None if it begins its conversation."""
        if run.task == self._session.experiment.conversations[pair.conversation][0].name:
            return None
        done = self._store.steps_done(self._purpose, pair, run.arm)
        if done and (earlier := self._store.handover(done[-1])):
            return earlier
        raise Stopped(
            f"Stopped before task {run.task}: what the step before it left in arm {run.arm} is gone. "
            "Run the command again: it offers to begin that conversation anew."
        )

    def _try_once(
        self, worker: Worker, pair: Pair, runs_left: list[PlannedRun], earlier: Handover | None
    ) -> tuple[Attempt, Transcript]:
        """Prepare the workspace and the cache, and make one attempt. A void warm-up is returned in its place.

        One warm-up serves every task: the git status and CLAUDE.md come after the part of the prompt that tasks share.
        Other sessions on the account can warm a cold cache, so the report checks what each first request read.
        """
        cache, planned = self._config.cache, runs_left[0]
        self._reserve(worker, runs_left)
        worker.prepare(planned.task, planned.arm, earlier)
        last_at, last_pair = self._last_request.get((worker.number, planned.arm), (0, None))
        is_resumed = bool(earlier and earlier.context)
        is_warm = time.time() - last_at < WARM_SHARE * TTL_SECONDS[cache.ttl]
        if cache.regime == "cold" and not earlier:
            last_ended = max((attempt.ended or 0 for attempt in self._store.attempts()), default=0)
            self._sleep(last_ended + cache.pause_s - time.time())
        # A context is in the cache only if this worker's last request in the arm was of the same conversation.
        elif not is_warm or (is_resumed and last_pair != (pair.conversation, pair.rep)):
            warm_up, run = self._attempt(worker, WARM_UP, pair, planned._replace(position=0))
            if warm_up.void:
                return warm_up, run
            if is_resumed:  # it was a turn of the task itself, and may have cost more than a warm-up's share
                self._reserve(worker, runs_left)
            if run.tools:
                worker.prepare(planned.task, planned.arm, earlier)
        return self._attempt(worker, self._purpose, pair, planned)

    def _attempt(self, worker: Worker, purpose: str, pair: Pair, planned: PlannedRun) -> tuple[Attempt, Transcript]:
        """Book one start of the agent in the ledger, have the worker run it, and enter its cost."""
        store, arm = self._store, planned.arm
        if self._interrupted.is_set():
            raise Halted
        design = self._session.pilot_hashes[planned.task] if purpose == PILOT else ""
        attempt = store.book(purpose, pair, planned, worker, self._session.worst_case(arm, self._check), design)
        with self._lost_if_away(attempt):
            finished = worker.run(job_of(attempt))
        attempt = store.keep_transcript(attempt, finished)
        run = store.transcript(attempt)
        end = how_it_ended(run, finished, self._config.arms[arm], self._check.arms[arm].cli_version)
        attempt = store.settle(attempt, run, end.outcome, end.void)
        self._budget.draw(worker.number, attempt.cost_usd or 0)
        if end.void or purpose == WARM_UP:
            worker.forget(job_of(attempt))
        if end.broken_by_arm:
            say(Caution(f"a run of {arm} on {planned.task} counts as far as it got, because {end.broken_by_arm}"))
        if end.stop:
            raise end.stop
        if run.requests:
            last_at = run.last_request_at or attempt.started
            self._last_request[worker.number, arm] = last_at, (pair.conversation, pair.rep)
        return attempt, run

    @contextmanager
    def _lost_if_away(self, attempt: Attempt) -> Iterator[None]:
        try:
            yield
        except (Away, AbkitError):
            if attempt.place:
                self._store.lose(attempt)
            raise

    def _sleep(self, seconds: float) -> None:
        if self._interrupted.wait(max(seconds, 0)):
            raise Halted

    @contextmanager
    def counting(self, runs_left: int) -> Iterator[None]:
        """Show progress while this many runs are still to do. A pause whose runs are stored has had its turn."""
        rows = self._store.rows[self._purpose].values()
        self._total, self._watches_success = len(rows) + runs_left, len(rows) < HOPELESS_RUNS
        treatments = [name for name, arm in list(self.arms.items())[1:] if not arm.placebo]
        self._watched_arms = [arm for arm in treatments if sum(row["cond"] == arm for row in rows) < UNUSED_RUNS]
        self.winding_down.clear()
        with self._bar.counting(len(rows), self._total) as self.count_run:
            yield

    def stop_if_pointless(self) -> None:
        """Raise Stopped if more runs are to come, and the first ones have all failed or never used the tool."""
        rows, home = self._store.rows[self._purpose].values(), self._store.home(self._purpose)
        if len(rows) >= self._total:
            return
        if self._watches_success and len(rows) >= HOPELESS_RUNS and not any(row["ok"] for row in rows):
            raise Stopped(
                f"Stopped: none of the first {len(rows)} runs passed. Read the verify logs in {home / 'runs'}. "
                "If nothing is wrong, run the command again."
            )
        unused = {
            arm: [row.get("acted") is False or "unused" in str(row.get("flags")) for row in rows if row["cond"] == arm]
            for arm in self._watched_arms
        }
        self._watched_arms = [arm for arm in unused if all(unused[arm])]
        if idle := [arm for arm in unused if all(unused[arm]) and len(unused[arm]) >= UNUSED_RUNS]:
            raise Stopped(
                f"Paused: the tool was not used in any of the first {len(unused[idle[0]])} runs of "
                f"{listing(idle)}, so you may be paying to measure noise. Read the transcripts in {home / 'raw'}. "
                "To go on all the same, run the command again."
            )

    def interrupt(self) -> None:
        """Stop all that is running, and start nothing more."""
        self.winding_down.set()
        self._interrupted.set()
        self._session.site.stop()


class End(NamedTuple):
    """How an attempt ended, and whether it counts."""

    outcome: str
    void: str = ""  # why it does not count, as the ledger stores it
    stop: Exception | None = None  # to raise, unless it counts or may be tried again
    broken_by_arm: str = ""  # how its proxy or wrapper broke it; that must not be tried again until it passes


def how_it_ended(run: Transcript, finished: Finished, arm: Arm, checked_version: str = "") -> End:
    """Return an attempt's outcome, and why it is void if it is. The first rule that fits decides."""
    was_cut_off, timed_out = run.outcome == "interrupted", finished.ending is Ending.TIMEOUT
    only_waited = timed_out and run.waited_s > MOST_WAITING * (run.duration_ms or 0) / 1000
    outcome = "infrastructure" if run.cause or only_waited else run.outcome
    if finished.disk_is_full and (was_cut_off or finished.mentions_full_disk):
        advice = "The disk filled, so the run in progress is void. Free some space and run the command again."
        return End(outcome, "the disk filled", Stopped(advice))
    if finished.ending is Ending.STOPPED and was_cut_off:
        return End(outcome, STOPPED, Halted())
    if checked_version and run.cli_version not in ("", checked_version):
        change = f"{CLI_VERSION} changed from {checked_version} to {run.cli_version}"
        return End(outcome, "the CLI changed", _changed_meanwhile(change))
    if run.requests and finished.ending is Ending.PROXY_CRASHED:
        return End("interrupted", broken_by_arm=finished.log)
    if run.cause in _CURES:
        resets = run.resets_at and f"after {datetime.fromtimestamp(run.resets_at).astimezone():%a %d %b %H:%M %Z}"
        cure = _CURES[run.cause].format(when=resets or "when it resets")
        said = f"{cure}, and run the command again: it resumes. The CLI said: {run.answer}"
        return End(
            outcome, run.cause, AtUsageLimit(said, run.resets_at) if run.cause == "usage_limit" else Stopped(said)
        )
    has_worked = run.requests or finished.was_resumed  # so the way to the API is sound
    if run.cause and run.error_status not in _ONLY_FROM_THE_API and (arm.proxy or arm.command) and has_worked:
        return End("interrupted", broken_by_arm=f"its tool broke a call: {run.answer[:200]}")
    if outcome == "infrastructure":
        return End(outcome, run.cause or "its time went on waiting for the API")
    is_refused = finished.was_resumed and outcome == "limit"  # for its context, as it would be at every try
    if not (run.requests or is_refused) and (was_cut_off or not run.cost_usd):
        return End(outcome, f"{UNANSWERED}: {finished.log.strip()[-200:]}")
    return End("limit" if timed_out and was_cut_off else outcome)


def _changed_meanwhile(change: str) -> Stopped:
    return Stopped(
        f"Stopped: {change}, and runs on either side cannot be compared. Put it back as it was, "
        "and run the command again."
    )


def record(session: Session, arms: Mapping[str, PlannedArm], attempt: Attempt, graded: Graded) -> None:
    """Store the row and the files of an attempt that a worker has graded."""
    experiment, store = session.experiment, session.store
    run, arm, flags = store.transcript(attempt), experiment.config.arms[attempt.arm], graded.grade.flags
    if attempt.purpose == RUN and _is_split(attempt, store.of_pair(attempt), experiment.config.cache.pause_s):
        flags.append("split")
    if attempt.outcome == "interrupted" and (arm.proxy or arm.command):
        flags.append("proxy_crashed")
    if attempt.arm == experiment.baseline:  # a hook that acts here is contamination, unless the baseline has hooks
        setup = session.setups[attempt.arm]
        may_be_its_own = setup.settings or setup.plugins or experiment.config.agent.project_config or arm.brings_tool
        acted = None if run.hook_acted and may_be_its_own else run.hook_acted
    else:
        acted = treatment_acted(run, arms[attempt.arm])
        if arms[attempt.arm].calls and not was_used(run, arms[attempt.arm]):
            flags.append("unused")
    task = next(task for task in experiment.tasks if task.name == attempt.task)
    row = graded_row(attempt, run, ok=graded.grade.passed, kind=task.front.kind, acted=acted, flags=flags)
    row |= {"conversation": task.conversation, "step": task.front.step if task.front.conversation else 1}
    if attempt.purpose == RUN and (void_usd := void_costs(store.of_pair(attempt)).get(attempt.key)) is not None:
        row["void_usd"] = void_usd
    store.record(attempt, graded, row | graded.claims)


def _is_split(attempt: Attempt, of_pair: list[Attempt], planned_pause_s: float) -> bool:
    """Return whether a long pause lies between a run and its task's run in the arm before, or another machine."""
    earlier = [other for other in of_pair if other.purpose == RUN and other.id < attempt.id and not other.void]
    partners = [other for other in earlier if other.task == attempt.task]
    if not partners:
        return False
    since = [*(other for other in earlier if other.id >= partners[-1].id), attempt]
    pause_s = max(later.started - (before.ended or 0) for before, later in pairwise(since))
    return pause_s > SPLIT_S + planned_pause_s or any(
        disk_of(other.place) != disk_of(attempt.place) for other in partners
    )
