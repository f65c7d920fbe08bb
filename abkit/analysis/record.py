"""Make each run's row, find an experiment's graded runs in its ledger, and check results.csv against them.

The ledger is the record, and results.csv a copy of it that people open and save. Where an entry in the ledger has no
row, it gives the cost, the verify log gives the grade, and the transcript gives the rest.
"""

import contextlib
import math
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from abkit.analysis import commands
from abkit.claude.prices import plain_model
from abkit.claude.records import Call, Transcript
from abkit.claude.stream import parse
from abkit.display import count, listing
from abkit.errors import AbkitError
from abkit.experiment import results
from abkit.experiment.config import read_experiment
from abkit.experiment.frozen_plan import HOOK_ACTS, Plan, PlannedArm
from abkit.experiment.ledger import RUN, Attempt, Key, key_of, results_folder, void_costs
from abkit.experiment.table import Row
from abkit.experiment.verify_log import VERIFY_LOG, Grade, read_grade


def observed(run: Transcript) -> Row:
    """Return the columns of results.csv that a transcript supplies."""
    shell = [call for call in run.calls if call.tool == "Bash"]
    first = next((request for request in run.requests if not request.thread), None)
    subagent_models = {plain_model(request.model) for request in run.requests if request.thread}
    flags = {
        "scripted": run.scripted,
        "bare": run.bare,
        "denied": bool(run.denied),
        "subagent_model": first is not None and bool(subagent_models - {plain_model(first.model)}),
        "worktree": any(call.input.get("isolation") == "worktree" for call in run.calls),
        "price_guessed": run.price_guessed,
    }
    return run.summary() | {
        "model": run.model,
        "cli_version": run.cli_version,
        "context": max((request.context for request in run.requests if not request.thread), default=None),
        "compactions": len(run.compactions),
        "commands": len(shell),
        "filtered": sum(call.filtered for call in shell),
        "reruns": len(commands.reruns(run)),
        "first_read": first.cache_read if first else None,
        "flags": " ".join(flag for flag, is_raised in flags.items() if is_raised),
    }


def graded_row(attempt: Attempt, run: Transcript, *, ok: bool, kind: str, acted: bool | None, flags: list[str]) -> Row:
    """Return the row of an attempt that verify has judged."""
    row: Row = {"task": attempt.task, "rep": attempt.rep, "cond": attempt.arm, "ok": ok}
    row |= {"kind": kind, "outcome": attempt.outcome, "acted": acted}
    row |= observed(run) | {"outcome": attempt.outcome, "position": attempt.position or None}
    row["flags"] = " ".join([*row["flags"].split(), *flags])
    row["started"] = datetime.fromtimestamp(attempt.started, UTC).isoformat(timespec="seconds")
    seconds = attempt.ended - attempt.started if attempt.ended else 0
    row["duration_ms"] = run.duration_ms or round(1000 * seconds)
    if attempt.design:
        row["design"] = attempt.design
    if attempt.worker:
        row["worker"] = attempt.worker
    return row


def treatment_acted(run: Transcript, arm: PlannedArm) -> bool | None:
    """Return whether a treatment acted in this run, given how the check found it to act. None means unknown."""
    if arm.acts_by == "hook":
        return run.hook_acted
    if arm.acts_by == "call":
        return was_used(run, arm)
    if arm.acts_by == "unseen":
        return None
    return arm.acts_by == "setup"


def was_used(run: Transcript, arm: PlannedArm) -> bool:
    """Return whether the agent called the arm's tool, or the tool's hook acted once the session had begun."""
    if HOOK_ACTS in arm.calls and any(hook.acted and hook.event != "SessionStart" for hook in run.hooks):
        return True
    return any(_is_call_of(call, sign) for call in run.calls for sign in arm.calls)


def _is_call_of(call: Call, sign: str) -> bool:
    tool, _, name = sign.partition(":")
    if not name:
        return call.tool.startswith(tool)
    if tool == "Bash":
        return bool(re.search(rf"(^|[;&|(\n])\s*(\w+=\S+ |npx |uvx )*(\S*/)?{re.escape(name)}(\s|$)", call.command))
    return name in (call.input.get("skill"), call.input.get("subagent_type"))


@dataclass
class GradedRuns:
    """The runs that count, and each way in which results.csv departs from them."""

    rows: dict[Key, Row] = field(default_factory=dict)
    missing: list[Key] = field(default_factory=list)  # from results.csv
    edited: dict[Key, list[str]] = field(default_factory=dict)  # the columns that differ
    foreign: list[Key] = field(default_factory=list)  # in results.csv, and with no entry in the ledger and no files
    unchecked: list[Key] = field(default_factory=list)  # in results.csv, but not in the ledger
    unreadable: str = ""  # why results.csv cannot be read
    notes: list[str] = field(default_factory=list)  # on what was tidied in reading it

    @property
    def table_is_altered(self) -> bool:
        """Whether results.csv holds anything that rebuilding it would remove."""
        return bool(self.edited or self.foreign or self.unreadable)

    def differences(self) -> list[str]:
        """Return a sentence for each way in which results.csv differs from the record."""
        found = []
        if self.unreadable:
            found.append(f"results.csv cannot be read, so the runs were taken from the ledger ({self.unreadable})")
        elif self.missing:
            found.append(
                f"results.csv lacks {count(len(self.missing), 'run')} that the ledger has, and that count: "
                f"{_names(self.missing)}."
            )
        if self.edited:
            edits = [f"{_name(key)} ({', '.join(columns)})" for key, columns in self.edited.items()]
            found.append(
                f"results.csv differs from the ledger and the verify logs, which decide, in "
                f"{count(len(edits), 'row')}: {listing(edits, 12)}."
            )
        if self.foreign:
            found.append(f"Left out of results.csv, as nothing on record shows such a run: {_names(self.foreign)}.")
        return found

    def warnings(self) -> list[str]:
        """Return all that a reader of the verdict should know about the record."""
        found = [*self.notes, *self.differences()]
        if self.unchecked:
            found.append(
                f"The ledger has no record of {count(len(self.unchecked), 'row')} in results.csv, "
                f"so they are not checked against it: {_names(self.unchecked)}."
            )
        return found


def graded_runs(folder: Path, purpose: str, attempts: Collection[Attempt], plan: Plan | None) -> GradedRuns:
    """Return the measured runs, or the pilot's, of the experiment in `folder`. Nothing is written."""
    record = _Record(folder, purpose, attempts, plan)
    found = GradedRuns()
    table: dict[Key, Row] = {}
    if (path := record.home / results.NAME).exists():
        try:
            rows, found.notes = results.read_results(path)
            table = {key_of(row): row for row in rows}
        except AbkitError as error:
            if not record.attempts:
                raise
            found.unreadable = str(error).removeprefix(f"{path}").lstrip(",: ")

    for key, row in table.items():
        if record.rules_out(key):
            found.foreign.append(key)
            continue
        facts = record.facts(key)
        found.rows[key] = row | facts
        if columns := [name for name, value in facts.items() if _differs(name, row.get(name), value)]:
            found.edited[key] = columns
        if key not in record.attempts:
            found.unchecked.append(key)

    # A spreadsheet may have changed a name. The columns that the user added to such a row go with it.
    renamed = {_identity(table[key]): table[key] for key in found.foreign}
    for key in record.attempts:
        if key not in found.rows and (recorded := record.whole_row(key)):
            found.rows[key] = renamed.get(_identity(recorded), {}) | recorded
            found.missing.append(key)
    for key, usd in void_costs(attempts).items() if purpose == RUN else ():
        if key in found.rows:
            found.rows[key] = found.rows[key] | {"void_usd": usd}
    return found


class _Record:
    """What the ledger, the verify logs and the transcripts say of each run."""

    def __init__(self, folder: Path, purpose: str, attempts: Iterable[Attempt], plan: Plan | None) -> None:
        self.folder, self.purpose, self.plan = folder, purpose, plan
        self.home = results_folder(folder, purpose)
        own = [attempt for attempt in attempts if attempt.purpose == purpose]
        self.attempts = {attempt.key: attempt for attempt in own if attempt.outcome and not attempt.void}
        # A run that finished and was then voided may have left its verify log, and its row in an old results.csv.
        self._once_finished = {a.key for a in own if a.void and a.outcome in ("completed", "limit")}
        self._kinds: dict[str, str] | None = None

    def rules_out(self, key: Key) -> bool:
        """Return whether the record shows that a row of results.csv is no run of this experiment."""
        if key in self.attempts:
            return False
        if key in self._once_finished:
            return True
        if not self.attempts:
            return False  # with no ledger, nothing could take the row's place
        has_left_files = self._grade(key) is not None or results.transcript_path(self.home, *key).exists()
        return not has_left_files

    def facts(self, key: Key) -> Row:
        """Return the columns of a run's row that are on record."""
        attempt = self.attempts.get(key)
        if attempt and attempt.row:
            return attempt.row
        facts: Row = {}
        if grade := self._grade(key):
            facts["ok"] = grade.passed
        if attempt and attempt.cost_usd:
            facts |= {"cost_usd": round(attempt.cost_usd, 9), "outcome": attempt.outcome}
            facts["cost_estimated"] = attempt.cost_estimated
        return facts

    def whole_row(self, key: Key) -> Row | None:
        """Return a run's row without the help of results.csv, or None if it has not been graded."""
        attempt = self.attempts[key]
        if attempt.row:
            return attempt.row
        grade = self._grade(key)
        if grade is None or key in self._once_finished:
            return None
        path = results.transcript_path(self.home, *key)
        run = parse(path) if path.exists() else Transcript()
        row = graded_row(
            attempt, run, ok=grade.passed, kind=self._kind(attempt.task), acted=self._acted(run, key), flags=grade.flags
        )
        return row | self.facts(key)

    def _grade(self, key: Key) -> Grade | None:
        return read_grade(results.artifact_path(self.home, *key, VERIFY_LOG))

    def _acted(self, run: Transcript, key: Key) -> bool | None:
        treatments = dict(list(self.plan.arms.items())[1:]) if self.plan else {}
        if key[2] in treatments:
            return treatment_acted(run, treatments[key[2]])
        return None if run.hook_acted else False

    def _kind(self, task: str) -> str:
        if self._kinds is None:
            self._kinds = {}
            with contextlib.suppress(AbkitError):  # results are often shared without their tasks
                self._kinds = {each.name: each.front.kind for each in read_experiment(self.folder).tasks}
        return self._kinds.get(task, "")


def _identity(row: Row) -> tuple[Any, ...]:
    """Return what tells a run from all others, without its names."""
    return row["rep"], row.get("duration_ms"), row.get("cache_read"), row.get("output")


def _differs(column: str, saved: Any, recorded: Any) -> bool:
    """Return whether a cell was changed by more than a spreadsheet's rounding or its way of writing a date."""
    if column == "started" or (saved in (None, "") and recorded in (None, "")):
        return False
    if column == "cost_usd" and saved is not None and recorded is not None:
        return not math.isclose(saved, recorded, abs_tol=1e-9) and saved not in (
            round(recorded, n) for n in range(2, 9)
        )
    return bool(saved != recorded)


def _name(key: Key) -> str:
    task, rep, arm = key
    return f"{task} repetition {rep} of {arm}"


def _names(keys: list[Key]) -> str:
    return listing([_name(key) for key in keys])
