"""Keep the books of a collection: its attempts, its rows, and the budget that all lanes draw on."""

import threading
import time
from dataclasses import replace
from pathlib import Path

from abkit.analysis.loading.graded import graded_runs
from abkit.claude.transcript import Transcript, parse
from abkit.claude.user_prices import read_prices
from abkit.errors import Stopped
from abkit.formats import verify_log
from abkit.formats.frozen_plan import read_plan
from abkit.formats.ledger import PILOT, RUN, WARM_UP, Attempt, Key, append_ledger, read_ledger, results_folder
from abkit.formats.table import results
from abkit.formats.table.results import Row
from abkit.worker.files import snapshot, tree


class OutOfBudget(Stopped):
    """The next pair could break the budget."""


class Books:
    def __init__(self, folder: Path, budget_usd: float) -> None:
        self.folder, self.budget_usd = folder, budget_usd
        self.attempts = read_ledger(folder)
        self.prices = read_prices(folder)
        self._reserved: dict[int, float] = {}
        self._changed = threading.Condition()
        self._read_rows()

    def _read_rows(self) -> None:
        plan = read_plan(self.folder)
        self._graded = {purpose: graded_runs(self.folder, purpose, self.history(), plan) for purpose in (RUN, PILOT)}
        self.rows = {purpose: graded.rows for purpose, graded in self._graded.items()}
        unbooked = [graded.rows[key] for graded in self._graded.values() for key in graded.unchecked]
        self._unbooked_usd = sum(row["cost_usd"] or 0 for row in unbooked)  # should the ledger have been lost

    def rebuild_tables(self) -> list[str]:
        """Write results.csv again where it departs from the ledger, and return what was done, in sentences."""
        self._read_rows()
        done = []
        for purpose, graded in self._graded.items():
            if not (differences := graded.differences()):
                continue
            path = self.home(purpose) / results.NAME
            done += [*differences, f"Rebuilt {path} from the ledger, for free."]
            if graded.table_is_altered:
                kept = self.folder / "void" / f"{purpose}-results-{time.strftime('%Y%m%d-%H%M%S')}.csv"
                kept.parent.mkdir(exist_ok=True)
                kept.write_bytes(path.read_bytes())
                done.append(f"The file as you saved it is {kept}.")
            results.write_results(path, list(graded.rows.values()))
        return done

    def home(self, purpose: str) -> Path:
        return results_folder(self.folder, purpose)

    def snapshot(self, attempt: Attempt) -> Path:
        return self.folder / snapshot.FOLDER / f"{attempt.id:04}-{attempt.started:.0f}.tar"

    def read(self, attempt: Attempt) -> Transcript:
        """Parse an attempt's transcript. One that was never written reads as empty."""
        path = self.transcript(attempt)
        return parse(path, prices=self.prices) if path.exists() else Transcript()

    def transcript(self, attempt: Attempt) -> Path:
        if attempt.void or attempt.purpose == WARM_UP:
            return self.folder / "void" / f"{attempt.id:04}-{attempt.purpose}.jsonl"
        return results.transcript_path(self.home(attempt.purpose), attempt.task, attempt.rep, attempt.arm)

    def artifact(self, attempt: Attempt, suffix: str) -> Path:
        return results.artifact_path(self.home(attempt.purpose), attempt.task, attempt.rep, attempt.arm, suffix)

    @property
    def spent(self) -> float:
        with self._changed:
            return self._unbooked_usd + sum(attempt.cost_usd or 0 for attempt in self.attempts.values())

    def history(self) -> list[Attempt]:
        with self._changed:
            return list(self.attempts.values())

    def ungraded(self) -> list[Attempt]:
        """Return the runs and pilot runs that were started, and are neither void nor graded."""
        runs = [attempt for attempt in self.history() if attempt.purpose != WARM_UP and not attempt.void]
        return [attempt for attempt in runs if attempt.key not in self.rows[attempt.purpose]]

    def reserve(self, lane: int, usd: float) -> None:
        """Set aside the most that a lane's next runs can cost, waiting while other lanes may yet free some."""
        with self._changed:
            self._reserved[lane] = 0
            self._changed.notify_all()
            while usd and self.spent + sum(self._reserved.values()) + usd > self.budget_usd:
                if not any(self._reserved.values()):
                    raise OutOfBudget(
                        f"Stopped at the budget: ${self.spent:.2f} of ${self.budget_usd:.2f} is spent, and the next "
                        f"runs could cost ${usd:.2f}. To go on, raise budget_usd and run the command again."
                    )
                self._changed.wait()
            self._reserved[lane] = usd

    def open(self, purpose: str, key: Key, position: int, lane: int, design: str = "") -> Attempt:
        """Book an attempt that is about to start."""
        with self._changed:
            number = max(self.attempts, default=0) + 1
            attempt = Attempt(number, purpose, *key, position, lane, round(time.time(), 2), design=design)
            if purpose != WARM_UP:
                self.transcript(attempt).unlink(missing_ok=True)
                for suffix in ("diff", verify_log.SUFFIX):
                    self.artifact(attempt, suffix).unlink(missing_ok=True)
            return self._write(attempt)

    def adopt(self, key: Key, run: Transcript) -> None:
        """Book a finished run that only its files tell of."""
        ended = run.last_request_at or 0
        started = round(ended - (run.duration_ms or 0) / 1000, 2)
        attempt = Attempt(max(self.attempts, default=0) + 1, RUN, *key, 0, 0, started, ended=ended)
        self.settle(attempt, run, run.outcome)

    def settle(self, attempt: Attempt, run: Transcript, outcome: str, void: str = "") -> Attempt:
        """Book its cost. The transcript of a void attempt makes way for the next."""
        cost = run.cost_usd if run.cost_usd is not None else attempt.cost_usd or 0
        path = self.transcript(attempt)
        ended = attempt.ended or round(path.stat().st_mtime if path.exists() else attempt.started, 2)
        settled = replace(
            attempt, cost_usd=cost, cost_estimated=run.cost_estimated, outcome=outcome, void=void, ended=ended
        )
        with self._changed:
            self._write(settled)
            if attempt.lane in self._reserved:
                self._reserved[attempt.lane] = max(self._reserved[attempt.lane] - cost, 1e-9)
        if path.exists() and path != self.transcript(settled):
            self.transcript(settled).parent.mkdir(exist_ok=True)
            path.replace(self.transcript(settled))
        return settled

    def record(self, attempt: Attempt, row: Row) -> None:
        """Store a graded attempt's row: in the ledger, which is the record, and then in results.csv."""
        if row["cost_usd"]:
            row = row | {"cost_usd": round(row["cost_usd"], 9)}
        with self._changed:
            self._write(replace(attempt, row=row))
            self.rows[attempt.purpose] = self.rows[attempt.purpose] | {attempt.key: row}
            self._write_table(attempt.purpose)
        self.snapshot(attempt).unlink(missing_ok=True)

    def void(self, attempts: list[Attempt], reason: str) -> None:
        """Make way for these attempts to be run again. Their spend stays on the books."""
        for attempt in attempts:
            self.settle(attempt, Transcript(cost_estimated=attempt.cost_estimated), attempt.outcome, reason)

    def discard_pilots(self, stale: set[Key]) -> None:
        """Void the pilot runs with these keys."""
        pilots = [attempt for attempt in self.history() if attempt.purpose == PILOT and not attempt.void]
        self.void([attempt for attempt in pilots if attempt.key in stale], "the design changed")
        self.rows[PILOT] = {key: row for key, row in self.rows[PILOT].items() if key not in stale}
        if stale:
            self._write_table(PILOT)

    def remove_spent_snapshots(self) -> None:
        """Remove the snapshots once no run is waiting to be graded."""
        if not self.ungraded():
            tree.remove(self.folder / snapshot.FOLDER)

    def _write_table(self, purpose: str) -> None:
        results.write_results(self.home(purpose) / results.NAME, list(self.rows[purpose].values()))

    def _write(self, attempt: Attempt) -> Attempt:
        append_ledger(self.folder, attempt)
        self.attempts[attempt.id] = attempt
        return attempt
