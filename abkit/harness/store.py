"""Store an experiment's attempts and runs: the ledger, results.csv, and each run's files."""

import contextlib
import threading
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import msgspec

from abkit.analysis.record import graded_runs
from abkit.claude.records import Transcript
from abkit.claude.stream import parse
from abkit.claude.user_prices import read_prices
from abkit.experiment import results
from abkit.experiment.frozen_plan import Pair, PlannedRun, read_plan
from abkit.experiment.ledger import (
    PILOT,
    RUN,
    STAYED_AWAY,
    WARM_UP,
    Attempt,
    Key,
    append_ledger,
    booking_name,
    read_ledger,
    results_folder,
)
from abkit.experiment.table import Row
from abkit.experiment.text import digest, write_bytes, write_text
from abkit.experiment.verify_log import VERIFY_LOG
from abkit.worker.folders import Outbox
from abkit.worker.protocol import Finished, Graded, Handover, Job, Worker


class Store:
    """All that is stored in an experiment's folder. Any thread may use it."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.prices = folder, read_prices(folder)
        self._lock = threading.RLock()
        self._attempts: dict[int, Attempt] = {}
        self.outbox = Outbox(folder)
        self._ids_by_pair: dict[tuple[str, int], set[int]] = defaultdict(set)
        self._booked_usd = self.dearest_usd = 0.0
        self._last_id = self.largest_context = 0
        self._table_states: dict[str, results.Written] = {}  # by purpose
        for attempt in read_ledger(folder).values():
            self._remember(attempt)
        self._read_rows()

    def attempts(self) -> list[Attempt]:
        with self._lock:
            return list(self._attempts.values())

    def ungraded(self, purpose: str) -> list[Attempt]:
        """Return the attempts at runs, or at pilot runs, that are neither void nor graded."""
        counting = [attempt for attempt in self.attempts() if attempt.purpose == purpose and not attempt.void]
        return [attempt for attempt in counting if attempt.key not in self.rows[purpose]]

    @property
    def has_begun(self) -> bool:
        """Whether any measured run has been paid for."""
        return bool(self.rows[RUN] or self.ungraded(RUN))

    def now(self, attempt: Attempt) -> Attempt:
        """Return an attempt's latest state."""
        return self._attempts[attempt.id]

    def of_pair(self, member: Attempt | Pair) -> list[Attempt]:
        """Return the attempts at one repetition of one conversation, the earliest first."""
        with self._lock:
            return [self._attempts[number] for number in sorted(self._ids_by_pair[_pair_of(member)])]

    def away(self) -> list[Attempt]:
        """Return the attempts on a cluster whose cost or grade has yet to come home."""
        ungraded = {attempt.id for attempt in self.ungraded(RUN)}
        return [each for each in self.attempts() if each.place and (not each.outcome or each.id in ungraded)]

    def spent_usd(self) -> float:
        """Return the cost of every attempt, and of any row that the ledger has lost."""
        return self._unbooked_usd + self._booked_usd

    def home(self, purpose: str) -> Path:
        """Return the folder of the results with this purpose."""
        return results_folder(self.folder, purpose)

    def transcript_path(self, attempt: Attempt) -> Path:
        if attempt.void or attempt.purpose == WARM_UP:
            return self.folder / "void" / f"{attempt.id:04}-{attempt.purpose}.jsonl"
        return results.transcript_path(self.home(attempt.purpose), *attempt.key)

    def artifact_path(self, attempt: Attempt, suffix: str) -> Path:
        return results.artifact_path(self.home(attempt.purpose), *attempt.key, suffix)

    def transcript(self, attempt: Attempt) -> Transcript:
        """Parse an attempt's transcript. One that was never stored reads as empty."""
        path = self.transcript_path(attempt)
        return parse(path, prices=self.prices) if path.exists() else Transcript()

    def steps_done(self, purpose: str, pair: Pair, arm: str) -> list[Attempt]:
        """Return the attempts of the steps that an arm has finished of a pair's conversation."""
        return [
            each
            for each in self.of_pair(pair)
            if (each.purpose, each.arm) == (purpose, arm) and each.row and not each.void
        ]

    def handover(self, attempt: Attempt) -> Handover | None:
        """Return what a finished step left for the next, or None if that is gone."""
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
            found = msgspec.msgpack.decode(self._handover_path(attempt).read_bytes(), type=Handover)
            if found.booking == job_of(attempt).booking:
                return found
        return None

    def book(
        self, purpose: str, pair: Pair, run: PlannedRun, worker: Worker, worst_usd: float, design: str = ""
    ) -> Attempt:
        """Enter an attempt in the ledger, before its agent starts."""
        with self._lock:
            key, now = (run.task, pair.rep, run.arm), round(time.time(), 2)
            attempt = Attempt(self._last_id + 1, purpose, *key, run.position, worker.number, now)
            attempt = replace(attempt, design=design, conversation=pair.conversation)
            if worker.place:
                attempt = replace(attempt, worker=worker.name, place=worker.place, worst_usd=round(worst_usd, 4))
            if purpose != WARM_UP:
                self._move_earlier_files_aside(attempt)
            return self._write(attempt)

    def lose(self, attempt: Attempt) -> None:
        """Enter that an attempt's worker cannot be reached. If its cost is not known, it counts at its worst case."""
        attempt = replace(self.now(attempt), lost_at=round(time.time(), 2))
        if not attempt.outcome:
            void = STAYED_AWAY if attempt.purpose == WARM_UP else attempt.void  # nothing waits for a warm-up
            attempt = replace(attempt, cost_usd=attempt.worst_usd, cost_estimated=True, void=void)
        self._write(attempt)

    def await_again(self, attempt: Attempt) -> None:
        """Let a lost attempt that was given up count after all, once it is fetched."""
        self._write(replace(attempt, void=""))

    def has_unconfirmed_costs(self, grace_s: float) -> bool:
        """Return whether some of the spend is the worst case of a lost attempt that may yet come home."""
        lost = [attempt for attempt in self.attempts() if attempt.lost_at and not attempt.outcome]
        return any(not attempt.void or time.time() < (attempt.lost_at or 0) + grace_s for attempt in lost)

    def keep_transcript(self, attempt: Attempt, finished: Finished) -> Attempt:
        """Store the transcript that a worker has returned, and return the attempt with the time that it ended."""
        write_bytes(self.transcript_path(attempt), finished.transcript)
        return replace(attempt, ended=round(finished.ended_at, 2))

    def settle(self, attempt: Attempt, run: Transcript, outcome: str, void: str = "") -> Attempt:
        """Enter an attempt's cost and outcome, and why it does not count if it is void."""
        path = self.transcript_path(attempt)
        last_sign_of_life = path.stat().st_mtime if path.exists() else attempt.started
        settled = replace(
            attempt,
            cost_usd=run.cost_usd or 0,
            cost_estimated=run.cost_estimated,
            outcome=outcome,
            context=max((request.context for request in run.requests), default=0),
            void=void,
            ended=attempt.ended or round(last_sign_of_life, 2),
        )
        return self._update(attempt, settled)

    def record(self, attempt: Attempt, graded: Graded, row: Row) -> None:
        """Store a graded attempt: its files, then its row in the ledger, which is the record, and in results.csv."""
        if not self.artifact_path(attempt, "diff").exists():
            write_text(self.artifact_path(attempt, "diff"), graded.diff)
        write_text(self.artifact_path(attempt, VERIFY_LOG), graded.verify_log)
        if graded.handover:
            self.outbox.open()
            write_bytes(self._handover_path(attempt), msgspec.msgpack.encode(graded.handover))
        if row["cost_usd"]:
            row = row | {"cost_usd": round(row["cost_usd"], 9)}
        with self._lock:
            self._write(replace(attempt, row=row))
            self.rows[attempt.purpose] = self.rows[attempt.purpose] | {attempt.key: row}
            path, written = self.home(attempt.purpose) / results.NAME, self._table_states.get(attempt.purpose)
            if written and (appended := results.append_result(path, row, written)):
                self._table_states[attempt.purpose] = appended
            else:
                self._write_table(attempt.purpose)
        if not graded.handover:
            self._handover_path(attempt).unlink(missing_ok=True)

    def void(self, attempt: Attempt, reason: str) -> None:
        """Make way for an attempt to be run again. Its spend stays in the ledger, and so does its row."""
        rows = self.rows[attempt.purpose]
        self._update(attempt, replace(attempt, void=reason, row=rows.get(attempt.key)))
        if attempt.key in rows:
            self.rows[attempt.purpose] = {key: row for key, row in rows.items() if key != attempt.key}
            self._write_table(attempt.purpose)

    def note_loss_shown(self, lost: list[Attempt]) -> None:
        """Enter that the user has been told of these attempts, whose work is gone."""
        for attempt in lost:
            if not attempt.loss_was_shown:
                self._write(replace(attempt, loss_was_shown=True))

    def reinstate(self, attempt: Attempt) -> None:
        """Let a graded attempt that was voided count again."""
        assert attempt.row is not None
        self._update(attempt, replace(attempt, void=""))
        self.rows[attempt.purpose] = self.rows[attempt.purpose] | {attempt.key: attempt.row}
        self._write_table(attempt.purpose)

    def adopt(self, purpose: str, key: Key, run: Transcript) -> None:
        """Enter a finished run that only its files tell of."""
        ended = run.last_request_at or 0
        started = round(ended - (run.duration_ms or 0) / 1000, 2)
        attempt = Attempt(self._last_id + 1, purpose, *key, position=0, lane=1, started=started, ended=ended)
        self.settle(attempt, run, run.outcome)

    def rebuild_tables(self) -> list[str]:
        """Write results.csv again where it departs from the ledger, and return what was done, in sentences."""
        self._read_rows()
        done = []
        for purpose, graded in self._graded.items():
            if not graded.differences():
                continue
            path = self.home(purpose) / results.NAME
            done += [*graded.differences(), f"Rebuilt {path} from the ledger, for free."]
            if graded.table_is_altered:
                kept = self.folder / "void" / f"{purpose}-results-{time.strftime('%Y%m%d-%H%M%S')}.csv"
                write_bytes(kept, path.read_bytes())
                done.append(f"The file as you saved it is {kept}.")
            self._write_table(purpose)
        return done

    def _handover_path(self, attempt: Attempt) -> Path:
        return self.outbox.handover(digest(attempt.purpose, _pair_of(attempt), attempt.arm))

    def _read_rows(self) -> None:
        plan = read_plan(self.folder)
        self._graded = {purpose: graded_runs(self.folder, purpose, self.attempts(), plan) for purpose in (RUN, PILOT)}
        self.rows = {purpose: graded.rows for purpose, graded in self._graded.items()}
        unbooked = [graded.rows[key] for graded in self._graded.values() for key in graded.unchecked]
        self._unbooked_usd = sum(row["cost_usd"] or 0 for row in unbooked)

    def _move_earlier_files_aside(self, attempt: Attempt) -> None:
        """Free the names of the attempt's files, so that an earlier run's are never taken for its own."""
        paths = [self.artifact_path(attempt, "diff"), self.artifact_path(attempt, VERIFY_LOG)]
        for path in (self.transcript_path(attempt), *paths):
            if path.exists():
                _move(path, self.folder / "void" / f"before-{attempt.id:04}{path.suffix}")

    def _update(self, before: Attempt, after: Attempt) -> Attempt:
        """Enter an attempt's new state, and move its transcript to where that state keeps it."""
        self._write(after)
        if self.transcript_path(before).exists():
            _move(self.transcript_path(before), self.transcript_path(after))
        return after

    def _write(self, attempt: Attempt) -> Attempt:
        with self._lock:
            append_ledger(self.folder, attempt)
            self._remember(attempt)
        return attempt

    def _remember(self, attempt: Attempt) -> None:
        """Keep an attempt's state, and the sums that would otherwise take a pass over thousands for each run."""
        before = self._attempts.get(attempt.id)
        self._booked_usd += (attempt.cost_usd or 0) - ((before and before.cost_usd) or 0)
        if attempt.outcome:
            self.dearest_usd = max(self.dearest_usd, attempt.cost_usd or 0)
            self.largest_context = max(self.largest_context, attempt.context)
        self._attempts[attempt.id], self._last_id = attempt, max(self._last_id, attempt.id)
        self._ids_by_pair[_pair_of(attempt)].add(attempt.id)

    def _write_table(self, purpose: str) -> None:
        rows = list(self.rows[purpose].values())
        self._table_states[purpose] = results.write_results(self.home(purpose) / results.NAME, rows)


def _pair_of(member: Attempt | Pair) -> tuple[str, int]:
    if isinstance(member, Attempt):
        return member.conversation or member.task, member.rep
    return member.conversation, member.rep


def job_of(attempt: Attempt) -> Job:
    """Return an attempt as a worker knows it."""
    return Job(booking_name(attempt.id, attempt.started), attempt.task, attempt.arm, attempt.purpose == WARM_UP)


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
