"""Keep the books of a collection: its attempts, its rows, and the budget that all lanes draw on."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from abkit.errors import Stopped
from abkit.files import results
from abkit.files.ledger import Attempt, append_ledger, read_ledger
from abkit.files.results import Row
from abkit.files.transcript import Transcript

RUN, PILOT, WARM_UP = "run", "pilot", "warm-up"


class OutOfBudget(Stopped):
    """The next pair could break the budget."""


class Books:
    def __init__(self, folder: Path, budget_usd: float) -> None:
        self.folder, self.budget_usd = folder, budget_usd
        self.attempts = read_ledger(folder)
        self.rows = {purpose: self._read(purpose) for purpose in (RUN, PILOT)}
        booked = {(a.purpose, a.task, a.rep, a.arm) for a in self.attempts.values() if not a.void}
        unbooked = [
            row for purpose, rows in self.rows.items() for key, row in rows.items() if (purpose, *key) not in booked
        ]
        self._unbooked_usd = sum(row["cost_usd"] or 0 for row in unbooked)  # should the ledger have been lost
        self._reserved: dict[int, float] = {}
        self._changed = threading.Condition()

    def home(self, purpose: str) -> Path:
        return self.folder / "pilot" if purpose == PILOT else self.folder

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

    def unfinished(self) -> list[Attempt]:
        """Attempts that were cut off before they were settled, or before they had their row."""
        return [
            a
            for a in self.history()
            if not a.outcome
            or (a.purpose != WARM_UP and not a.void and (a.task, a.rep, a.arm) not in self.rows[a.purpose])
        ]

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

    def open(self, purpose: str, task: str, rep: int, arm: str, position: int, lane: int) -> Attempt:
        with self._changed:
            attempt = Attempt(
                max(self.attempts, default=0) + 1, purpose, task, rep, arm, position, lane, round(time.time(), 2)
            )
            for stale in (self.transcript(attempt), self.artifact(attempt, "diff")) if purpose != WARM_UP else ():
                stale.unlink(missing_ok=True)
            return self._write(attempt)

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

    def record(self, purpose: str, row: Row) -> None:
        with self._changed:
            rows = self.rows[purpose] | {(row["task"], row["rep"], row["cond"]): row}
            results.write_results(self.home(purpose) / results.NAME, list(rows.values()))
            self.rows[purpose] = rows

    def discard_pilots(self, is_stale: Callable[[Row], bool]) -> None:
        """Their spend stays on the books."""
        if stale := {key for key, row in self.rows[PILOT].items() if is_stale(row)}:
            for a in self.history():
                if a.purpose == PILOT and not a.void and (a.task, a.rep, a.arm) in stale:
                    self.settle(a, Transcript(cost_estimated=a.cost_estimated), a.outcome, "the design changed")
            self.rows[PILOT] = {key: row for key, row in self.rows[PILOT].items() if key not in stale}
            results.write_results(self.home(PILOT) / results.NAME, list(self.rows[PILOT].values()))

    def _write(self, attempt: Attempt) -> Attempt:
        append_ledger(self.folder, attempt)
        self.attempts[attempt.id] = attempt
        return attempt

    def _read(self, purpose: str) -> dict[tuple[str, int, str], Row]:
        path = self.home(purpose) / results.NAME
        return {
            (row["task"], row["rep"], row["cond"]): row
            for row in (results.read_results(path)[0] if path.exists() else ())
        }
