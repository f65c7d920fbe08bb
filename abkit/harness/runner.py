"""Run pairs in lanes: within the budget, under the cache regime, and again when the API fails."""

import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from datetime import datetime
from pathlib import Path

from tqdm import tqdm

from abkit.claude.prices import price_of
from abkit.claude.transcript import Transcript
from abkit.errors import Stopped
from abkit.formats.experiment import TTL_SECONDS
from abkit.formats.ledger import PILOT, WARM_UP, Attempt
from abkit.harness import fingerprint
from abkit.harness.grade import DISK_FILLED, STOPPED, claim_workspace, grade, met_full_disk
from abkit.harness.order import Pair
from abkit.harness.store import Books
from abkit.worker.check.arm_check import Check
from abkit.worker.lane import Lane
from abkit.worker.process.launcher import Exit, Halted
from abkit.worker.rig import Rig

BACK_OFF_S = (5.0, 20.0, 60.0)
OVERSHOOT = 0.25  # the CLI stops only after the call that crosses its cap
WARM_SHARE = 0.8  # of the TTL: warm up again after this, since the next request is still some way off
HOPELESS_RUNS = 20  # if so many have all failed, the user should look before paying for more
WARM_UP_PROMPT = "Reply with the word OK, and use no tool."
_CURES = {
    "authentication_failed": "The API refused the key or the login. Export a valid key, or log in to Claude Code",
    "billing_error": "The account has no credit. Add some",
    "model_not_found": "The API does not know the model. Correct `model` in experiment.toml",
    "usage_limit": "The subscription's usage limit is reached. Come back {when}",
}


class Runner:
    def __init__(self, rig: Rig, books: Books, check: Check, jobs: int = 1) -> None:
        self.rig, self.books, self.check = rig, books, check
        self.lanes = [Lane(rig, number) for number in range(1, jobs + 1)]
        self.setups = fingerprint.setups(rig)
        self._last_request: dict[tuple[int, str], float] = {}  # by lane and arm

    def worst_case(self, arm: str) -> float:
        """The most that one run can cost, with its warm-up."""
        cap, price = (
            self.rig.config.agent.max_budget_usd,
            price_of(self.rig.experiment.model_of(arm), self.books.prices),
        )
        write = price.write_1h if self.rig.config.cache.ttl == "1h" else price.write_5m
        first_call = (1.5 * self.check.arms[arm].tokens * write + 500 * price.output) / 1e6
        run = max((1 + OVERSHOOT) * cap, cap + first_call, *(attempt.cost_usd or 0 for attempt in self.books.history()))
        return run + (first_call if self.rig.config.cache.regime == "warm" else 0)

    def run(self, purpose: str, pairs: list[Pair], runs_left: int) -> None:
        """A lane that must stop lets the others finish their pairs. An interrupt stops them all at once."""
        queue, stopping, done = iter(pairs), threading.Event(), len(self.books.rows[purpose])
        shape = "{n_fmt}/{total_fmt} runs |{bar:20}| at most {remaining} left{postfix}"
        progress = tqdm(total=done + runs_left, initial=done, bar_format=shape, file=sys.stderr, smoothing=0)

        def advance() -> None:
            progress.set_postfix_str(f"${self.books.spent:.2f} of ${self.books.budget_usd:.2f} spent", refresh=False)
            progress.update()

        def work(lane: Lane) -> None:
            while not stopping.is_set() and (pair := next(queue, None)):
                self.run_pair(lane, purpose, pair, advance)
                rows = self.books.rows[purpose].values()
                if done < HOPELESS_RUNS <= len(rows) < done + runs_left and not any(r["ok"] for r in rows):
                    raise Stopped(
                        f"Stopped: none of the first {len(rows)} runs passed. Read the verify logs in "
                        f"{self.books.home(purpose) / 'runs'}. If nothing is wrong, run the command again."
                    )

        with progress, ThreadPoolExecutor(len(self.lanes)) as pool:
            try:
                futures = [pool.submit(work, lane) for lane in self.lanes]
                wait(futures, return_when=FIRST_EXCEPTION)
                stopping.set()
                wait(futures)
            except BaseException:
                stopping.set()
                self.rig.processes.halt()
                raise
        for future in futures:
            future.result()

    def run_pair(self, lane: Lane, purpose: str, pair: Pair, advance: Callable[[], None]) -> None:
        """The collection loop: prepare, run, verify, record."""
        if changed := fingerprint.changes(self.setups, fingerprint.setups(self.rig)):
            raise _changed_meanwhile("; ".join(changed))
        start, planned = self.rig.starts[pair.task], {name: arm.planned for name, arm in self.check.arms.items()}
        try:
            for index, (position, arm) in enumerate(pair.todo):
                for pause in (*BACK_OFF_S, None):
                    self.books.reserve(lane.number, sum(self.worst_case(later) for _, later in pair.todo[index:]))
                    lane.prepare(start)
                    if not (failure := self.hold_cache(lane, pair, arm)):
                        attempt, failure = self.attempt(lane, purpose, pair, arm, position)
                    if not failure:
                        break
                    if pause is None:
                        raise Stopped(
                            f"{len(BACK_OFF_S) + 1} attempts in a row failed ({failure}). Run the command again later."
                        )
                    tqdm.write(f"An attempt is void ({failure}). Trying again in {pause:.0f} s.", file=sys.stderr)
                    self.rig.processes.sleep(pause)
                grade(lane, self.books, attempt, planned)
                advance()
        finally:
            self.books.reserve(lane.number, 0)

    def hold_cache(self, lane: Lane, pair: Pair, arm: str) -> str:
        """Make the arm's shared prefix warm, or wait until it is cold. Returns why a warm-up failed, if it did."""
        if pause := self.rig.config.cache.pause_s:
            last = max((attempt.ended or 0 for attempt in self.books.history()), default=0)
            self.rig.processes.sleep(last + pause - time.time())
        elif (
            time.time() - self._last_request.get((lane.number, arm), 0)
            > WARM_SHARE * TTL_SECONDS[self.rig.config.cache.ttl]
        ):
            attempt, failure = self.attempt(lane, WARM_UP, pair, arm, 0)
            if failure or self.books.read(attempt).tools:
                lane.prepare(self.rig.starts[pair.task])
            return failure
        return ""

    def attempt(self, lane: Lane, purpose: str, pair: Pair, arm: str, position: int) -> tuple[Attempt, str]:
        """Start the agent once and book its cost. Returns why it is void, if it is and may be tried again."""
        lane.need_space()
        self.rig.processes.sleep(0)
        design = fingerprint.pilot_design(self.rig, pair.task) if purpose == PILOT else ""
        attempt = self.books.open(purpose, (pair.task, pair.rep, arm), position, lane.number, design)
        path = self.books.transcript(attempt)
        if purpose == WARM_UP:
            ended = lane.run_agent(arm, WARM_UP_PROMPT, path, max_turns=1)
        else:
            claim_workspace(lane, attempt)
            start = self.rig.starts[pair.task]
            files, archive = lane.workspace.saved(start) / "files", self.books.snapshot(attempt)
            snapshot = {"start": str(files), "archive": str(archive), "commit": start.commit}
            ended = lane.run_agent(arm, start.task.prompt, path, snapshot=snapshot)
        run = self.books.read(attempt)
        outcome = "limit" if ended.ended == "timeout" and run.outcome == "interrupted" and run.requests else run.outcome
        void, stop = self.judge(lane, arm, run, ended, path)
        attempt = self.books.settle(attempt, run, outcome, void)
        if stop:
            raise stop
        if run.requests:
            self._last_request[lane.number, arm] = run.last_request_at or attempt.started
        return attempt, void and f"{void}: {run.answer[:200]}".rstrip(": ")

    def judge(self, lane: Lane, arm: str, run: Transcript, ended: Exit, path: Path) -> tuple[str, Exception | None]:
        """Why the attempt is void, if it is; and why collection must stop, if it must."""
        cut_off, checked = run.outcome == "interrupted", self.check.arms[arm].cli_version
        if (ended.ended == "disk" or lane.is_full()) and (cut_off or met_full_disk(path)):
            return DISK_FILLED, Stopped(
                "The disk filled, so the run in progress is void. Free some space and run the command again."
            )
        if ended.ended == "stopped" and cut_off:
            return STOPPED, Halted()
        if checked and run.cli_version not in ("", checked):
            return "the CLI changed", _changed_meanwhile(
                f"{fingerprint.CLI_VERSION} changed from {checked} to {run.cli_version}"
            )
        if run.cause in _CURES:
            resets = datetime.fromtimestamp(run.resets_at or 0).astimezone()
            cure = _CURES[run.cause].format(
                when=f"after {resets:%a %d %b %H:%M %Z}" if run.resets_at else "when it resets"
            )
            return run.cause, Stopped(f"{cure}, and run the command again: it resumes. The CLI said: {run.answer}")
        if not (run.cause or run.requests or run.cost_usd):
            return f"no request was answered: {ended.log.strip()[-200:]}", None
        return run.cause, None


def _changed_meanwhile(change: str) -> Stopped:
    return Stopped(
        f"Stopped: {change}, and runs on either side cannot be compared. Put it back as it was, "
        "and run the command again."
    )
