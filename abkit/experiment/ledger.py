"""Read and append to ledger.jsonl: every start of the agent, what it cost, and the row that it was graded to."""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import msgspec

from abkit.errors import AbkitError
from abkit.experiment.schema import check_format
from abkit.experiment.text import FORMAT, MB, read_text

NAME = "ledger.jsonl"
RUN, PILOT, WARM_UP = "run", "pilot", "warm-up"
STAYED_AWAY = "its worker stayed away"  # a reason for a void attempt
UNANSWERED = "no request was answered"  # the start of another

Key = tuple[str, int, str]  # task, repetition, arm


@dataclass(frozen=True)
class Attempt:
    """One start of the agent. It is written before that start, when its cost is known, and when it is graded."""

    id: int
    purpose: str  # run, pilot or warm-up
    task: str
    rep: int
    arm: str
    position: int
    lane: int
    started: float
    cost_usd: float | None = None
    cost_estimated: bool = False
    outcome: str = ""
    void: str = ""  # why it does not count
    ended: float | None = None
    design: str = ""  # of a pilot run: a hash of what its cost depends on
    loss_was_shown: bool = False  # its work is gone, and the user has been told
    context: int = 0  # the tokens of its largest request
    row: dict[str, Any] | None = None  # as in results.csv
    conversation: str = ""
    # The rest is for an attempt on a cluster.
    worker: str = ""
    place: str = ""  # where its work is kept
    worst_usd: float = 0  # its cost from when it is lost until it is found
    lost_at: float | None = None

    @property
    def key(self) -> Key:
        return self.task, self.rep, self.arm


def booking_name(number: int, started: float) -> str:
    """Return the name by which a worker knows an attempt. The time tells it from one in an earlier ledger."""
    return f"{number:04}-{started:.0f}"


def disk_of(place: str) -> str:
    """Return the disk that a place is on. It is empty for a lane of the harness's own machine."""
    return place.partition("/")[0]


def lane_of(place: str) -> str:
    """Return a place without its token: one lane of one disk, whoever holds it."""
    return place.rpartition("/")[0]


def void_costs(attempts: Iterable[Attempt]) -> dict[Key, float]:
    """Return what each run's failed tries cost, if it had any that the API or the way to it failed."""
    costs: dict[Key, float] = {}
    for attempt in attempts:
        has_failed = attempt.outcome == "infrastructure" or attempt.void.startswith(UNANSWERED)
        if attempt.purpose == RUN and attempt.void and has_failed:
            costs[attempt.key] = round(costs.get(attempt.key, 0) + (attempt.cost_usd or 0), 9)
    return costs


def key_of(row: dict[str, Any]) -> Key:
    """Return the key of a row of results."""
    return row["task"], row["rep"], row["cond"]


def results_folder(experiment: Path, purpose: str) -> Path:
    """Return the folder that holds the results, transcripts and logs of the measured runs, or of the pilot."""
    return experiment / "pilot" if purpose == PILOT else experiment


def read_ledger(folder: Path) -> dict[int, Attempt]:
    """Return the last state of each attempt, by its id."""
    path, attempts = folder / NAME, {}
    lines = read_text(path, 200 * MB).splitlines() if path.exists() else []
    for number, line in enumerate(lines, 1):
        try:
            entry = json.loads(line)
        except ValueError:
            continue  # torn by a crash: the attempt stays as it was, and resuming settles it
        if isinstance(entry, dict):
            check_format(entry.get("format"), path)
        try:
            attempt = msgspec.convert(entry, Attempt)
        except msgspec.ValidationError as error:
            raise AbkitError(f"{path}, line {number}: {error}. Restore the line, or remove it.") from None
        attempts[attempt.id] = attempt
    return attempts


def append_ledger(folder: Path, attempt: Attempt) -> None:
    """Add an attempt's new state, and return once it is safely on disk."""
    with (folder / NAME).open("a+b") as file:
        ends_in_torn_line = file.tell() > 0 and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
        if ends_in_torn_line:
            file.write(b"\n")
        file.write(json.dumps({"format": FORMAT, **asdict(attempt)}).encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())
