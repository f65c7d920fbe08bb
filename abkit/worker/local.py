"""The lanes of this machine, as the harness's default site."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from statistics import median

from abkit.claude import environment, flags
from abkit.display import listing
from abkit.errors import AbkitError
from abkit.experiment.config import Experiment
from abkit.experiment.ledger import booking_name, grade_in
from abkit.experiment.tasks import Task
from abkit.experiment.text import FORMAT, digest, write_text
from abkit.progress import with_bar
from abkit.worker import folders, grading, sandbox, tree
from abkit.worker.check import arm_check, task_check
from abkit.worker.check.task_check import proof_of
from abkit.worker.command import Ending, SnapshotOrder
from abkit.worker.folders import Outbox
from abkit.worker.installed import Record
from abkit.worker.lane import CODE_HAS_MOVED, AgentRun, Lane, remove_exact_logs
from abkit.worker.launcher import Launcher
from abkit.worker.machine import Machine
from abkit.worker.proof import Proof
from abkit.worker.protocol import (
    MAX_LANES,
    Check,
    Finished,
    Graded,
    Handover,
    Inputs,
    Installation,
    Installed,
    Job,
    Worker,
)
from abkit.worker.starts import Start, Starts
from abkit.worker.tree import can_restore_snapshot, restore_snapshot, save_snapshot

# The worker of one lane: run a job, grade it, and grade it again from its snapshot after a crash.


WARM_UP_PROMPT = "Reply with the word OK, and use no tool."


@dataclass
class _Notes:
    """What is known of the work in a workspace, and would be lost by grading it."""

    booking: str
    claims: dict[str, int] | None = None
    protected: list[str] = field(default_factory=list)  # the protected files that the agent had changed


class LaneWorker:
    """A `Worker` that runs its jobs in one lane of this machine."""

    name = place = ""

    def __init__(self, lane: Lane, outbox: Outbox) -> None:
        self.number, self._lane, self._outbox = lane.number, lane, outbox
        self._proofs: dict[str, Proof] = {}  # by the key of a start
        self._earlier: Handover | None = None  # of the step before the one that is prepared

    def installation(self) -> Installation:
        return self._lane.machine.installation()

    def prepare(self, task: str, arm: str, earlier: Handover | None = None) -> None:
        start, self._earlier = self._lane.starts.of(task, arm), earlier
        self._find_proof(start)
        self._lane.prepare(start)
        if start.previous and earlier:
            self._lay_work(earlier.work, start, start.previous)
        self._lane.require_space()

    def run(self, job: Job) -> Finished:
        self._outbox.open()
        start = self._start(job)
        run = AgentRun(job.arm, start, self._prompt(job), self._outbox.transcript(job), earlier=self._earlier)
        if job.is_warm_up:
            run = replace(run, max_turns=1)
        else:
            self._write_notes(_Notes(job.booking))
            files, archive = self._lane.workspace.files_at(start), self._outbox.snapshot(job)
            run = replace(run, snapshot=SnapshotOrder(str(files), start.commit, str(archive)))
            if self._passes_context_on(job):
                run = replace(run, keep_session_in=self._outbox.session(job))
        ended = self._lane.run_agent(run)
        kept = self.recall(job) or Finished(b"", time.time())
        disk_is_full = ended.ending is Ending.DISK_FULL or self._lane.is_full()
        return Finished(kept.transcript, kept.ended_at, ended.ending, ended.log, disk_is_full, self._is_resumed)

    def grade(self, job: Job) -> Graded:
        lane, start = self._lane, self._start(job)
        notes = self._notes_on(job) or _Notes(job.booking)
        handover = self._handover(job)  # before verify has touched the work
        remove_exact_logs(lane.folder, but_of=job.booking)
        diff, edited = lane.workspace.diff(start)
        if notes.claims is None:
            notes.claims = lane.claims(job.arm)
        work = grading.read_work(lane, start, edited, self.recall(job))
        notes.protected = sorted({*notes.protected, *lane.workspace.put_back(start, work.is_spared)})
        self._write_notes(notes)

        log = grading.verify(lane, start, work, self._proofs[start.key], notes.protected)
        lane.require_space()  # a full disk fails any verify
        grade = grade_in(log)
        assert grade
        return Graded(grade, lane.machine.scrubber.text(log), lane.machine.scrubber.text(diff), notes.claims, handover)

    def recall(self, job: Job) -> Finished | None:
        transcript = self._outbox.transcript(job)
        if not transcript.exists():
            return None
        return Finished(self._lane.machine.scrubber.transcript(transcript.read_bytes()), transcript.stat().st_mtime)

    def regrade(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Graded]]:
        # All the work is made safe first, since grading one job clears the workspace.
        notes = {job: self._notes_on(job) or _Notes(job.booking) for job in jobs}
        whole = [job for job in jobs if self._secure_work(job)]
        for job in whole:
            notes[job].claims = notes[job].claims or {}  # the home folder that had them is gone
            self._find_proof(self._start(job))
            self._lane.restore(self._start(job))
            graded = self._grade_snapshot(job, notes[job])
            # `reset` would undo what the agent did outside the workspace. But what it provides may not have survived.
            if not graded.grade.passed and self._lane.experiment.config.reset:
                self._lane.prepare(self._start(job))
                graded = self._grade_snapshot(job, notes[job])
            yield job, graded

    def kept_bookings(self) -> set[str]:
        return self._outbox.bookings()

    def forget(self, job: Job) -> None:
        if self._notes_on(job):
            self._lane.workspace.notes.unlink()
        self._outbox.remove(job)

    def _start(self, job: Job) -> Start:
        return self._lane.starts.of(job.task, job.arm)

    @property
    def _is_resumed(self) -> bool:
        return bool(self._earlier and self._earlier.context)

    def _prompt(self, job: Job) -> str:
        """Return what the agent is told. A warm-up of a resumed step sends that step's very request.

        The API reads from its cache only at a point where an earlier request ended.
        """
        task = self._start(job).task
        prompt = f"{CODE_HAS_MOVED}\n\n{task.prompt}" if self._earlier and task.front.commit else task.prompt
        if self._is_resumed:
            return prompt
        return WARM_UP_PROMPT if job.is_warm_up else flags.unshared(prompt, job.booking)

    def _next_step(self, job: Job) -> Task | None:
        task = self._start(job).task
        steps = pairwise(self._lane.experiment.conversations[task.conversation])
        return next((following for step, following in steps if step.name == task.name), None)

    def _passes_context_on(self, job: Job) -> bool:
        return bool(self._next_step(job)) and self._lane.experiment.config.arms[job.arm].between != "/clear"

    def _handover(self, job: Job) -> Handover | None:
        """Return what the conversation's next step needs of a job, or None if there is no such step or that is gone."""
        following, context, work = self._next_step(job), b"", b""
        if following is None:
            return None
        if self._passes_context_on(job):
            if not self._outbox.session(job).exists():
                return None
            context = self._lane.machine.scrubber.transcript(self._outbox.session(job).read_bytes())
        if not following.front.commit:
            if not self._secure_work(job):
                return None
            work = self._outbox.snapshot(job).read_bytes()
        return Handover(job.booking, context, work, self._start(job).commit if work else "")

    def _lay_work(self, work: bytes, start: Start, previous: Start) -> None:
        """Repeat the agent's work so far in a workspace that holds the start, and give it this step's new tests."""
        archive, workspace = self._lane.folder / "earlier.tar", self._lane.workspace.path
        archive.write_bytes(work)
        restore_snapshot(archive, workspace, self._lane.machine.scrubber.secrets)
        archive.unlink()
        given = previous.shown_tests
        tree.overlay(workspace, {name: blob for name, blob in start.shown_tests.items() if blob != given.get(name)})

    def _find_proof(self, start: Start) -> None:
        if start.key not in self._proofs:
            self._proofs[start.key] = proof_of(self._lane, start)

    def _secure_work(self, job: Job) -> bool:
        """Return whether the job's work is in a snapshot, taking one if only the workspace has it."""
        start, workspace = self._start(job), self._lane.workspace
        archive, secrets = self._outbox.snapshot(job), self._lane.machine.scrubber.secrets
        if can_restore_snapshot(archive, start.commit, secrets):
            return True
        if not (self._notes_on(job) and workspace.is_built(start) and workspace.path.is_dir()):
            return False
        finished = self.recall(job)
        if finished and finished.mentions_full_disk:  # which is also the likely reason that there is no snapshot
            return False
        self._outbox.open()
        save_snapshot(workspace.files_at(start), workspace.path, archive, start.commit, secrets, limit=math.inf)
        return True

    def _grade_snapshot(self, job: Job, notes: _Notes) -> Graded:
        restore_snapshot(self._outbox.snapshot(job), self._lane.workspace.path, self._lane.machine.scrubber.secrets)
        self._write_notes(notes)
        return self.grade(job)

    def _notes_on(self, job: Job) -> _Notes | None:
        """Return the notes on a job, or None unless the workspace holds its work."""
        path = self._lane.workspace.notes
        stored = json.loads(path.read_text()) if path.exists() else {}
        if "attempt" in stored:  # as the first release wrote them
            stored["booking"] = booking_name(*stored["attempt"])
        if stored.get("booking") != job.booking:
            return None
        return _Notes(job.booking, stored.get("claims"), stored.get("protected", []))

    def _write_notes(self, notes: _Notes) -> None:
        write_text(self._lane.workspace.notes, json.dumps({"format": FORMAT, **asdict(notes)}))


class LocalLanes:
    """A `Site` whose workers are lanes of this machine.

    `locks` has a lock's handle for each lane that may be used, by its number. `keep_in` is where runs are kept until
    they are stored, and `private` lists the repository's paths that no workspace may get, if they are known.
    `commit` is what a frozen plan has in place of the experiment's own.
    """

    def __init__(
        self,
        experiment: Experiment,
        folder: Path,
        locks: dict[int, int],
        keep_in: Path,
        private: list[str] | None = None,
        commit: str | None = None,
    ) -> None:
        self.folder, self._numbers = folder, list(locks)
        self.machine = Machine(experiment, folder)
        self.starts = Starts(experiment, folder / "snapshot", commit, self.machine.install_terms, private)
        self.outbox = Outbox(keep_in)
        self._launcher = Launcher(self.machine.scrubber, list(set(locks.values())))

    def lane(self, position: int = 1) -> Lane:
        """Return the first lane or a later one, for work that involves no paid run."""
        number = self._numbers[position - 1]
        return Lane(self.machine, self.starts, self._launcher, self.folder / f"lane-{number}", number)

    def inputs(self) -> Inputs:
        starts, model_variables, config = self.starts.by_task, self.machine.model_variables, self.starts.project_config
        return Inputs(
            commit=self.starts.commit,
            starts={task: start.commit for task, start in starts.items()},
            solutions={task: start.solution for task, start in starts.items()},
            is_plain_folder=self.starts.repository.is_plain,
            copied_files=self.starts.copied_files,
            model_variables=digest(model_variables) if model_variables else None,
            project_config=config.digest if config else None,
            project_files=config.digests if config else {},
        )

    def installed(self) -> dict[str, Installed]:
        lane, records = self.lane(), defaultdict[str, dict[str, Record]](dict)
        starts = self.starts.installed.values()
        # Always in the first lane, since what an installer writes may hold the lane's number.
        if missing := [start for start in starts if not lane.last_install(start)]:
            for start in with_bar(sorted(missing, key=lambda start: start.task.name), "Installing"):
                lane.install(start)
        for start in starts:
            record, earlier = lane.install_record(start), records[start.installed_for]
            if earlier and (lacking := _lacking(next(iter(earlier.values())), record)):
                lane.forget_install(start)
                raise AbkitError(
                    f"{self.machine.experiment.file}: for task {start.task.name}, arms.{start.installed_for}.install "
                    f"did not write {lacking}, as it did for the first task. Run the command again.\n{record.said}"
                )
            earlier[start.task.name] = record
            self.machine.frozen_installs[start.key] = record.essentials
        return {
            arm: Installed(
                {task: record.digest for task, record in each.items()},
                sorted({name for record in each.values() for name in record.config_files}),
                round(median(record.seconds for record in each.values()), 2),
            )
            for arm, each in records.items()
        }

    def check_arms(self) -> Check:
        return Check(
            arms=arm_check.check_arms(self.lane()),
            payer=self.machine.payer,
            sandbox_problem="" if self.machine.sandboxed else sandbox.problem(),
            warnings=environment.unknown_variables(self.machine.experiment),
        )

    def require_sound_tasks(self, jobs: int = 1) -> None:
        task_check.require_sound(self._lanes(jobs))

    def prove_tasks(self, jobs: int = 1) -> None:
        task_check.check_tasks(self._lanes(jobs))

    def worker(self, number: int) -> Worker:
        return LaneWorker(self.lane(number), self.outbox)

    def start_workers(self, count: int) -> list[Worker]:
        lanes = self._lanes(count)
        task_check.require_separate(lanes)
        self.installed()
        for start in {start.installed_for: start for start in self.starts.installed.values()}.values():
            for lane in lanes:  # one task now, so that an installer that always differs costs nothing
                lane.install(start)
        return [LaneWorker(lane, self.outbox) for lane in lanes]

    def stop(self) -> None:
        self._launcher.halt()

    def clear(self) -> None:
        for name in ("snapshot", *(f"lane-{number}" for number in self._numbers)):
            tree.remove(self.folder / name)

    def _lanes(self, count: int) -> list[Lane]:
        return [self.lane(position) for position in range(1, count + 1)]


def _lacking(first: Record, record: Record) -> str:
    """Return what an installer left out, of that which is the same on any task: all that it puts in the home folder."""
    if first.has_written and not record.has_written:
        return "anything"
    in_home = [name for name in (*first.config_files, *first.programs) if name.startswith("~/")]
    return listing([name for name in in_home if name not in (*record.config_files, *record.programs)])


@contextmanager
def open_lanes(experiment: Experiment, commit: str | None = None) -> Iterator[LocalLanes]:
    """Yield this machine's lanes for an experiment, once the processes of any earlier command have gone."""
    folder = folders.make_lanes_folder(experiment.folder)
    with folders.locked(folder, 30, "an earlier run is still being stopped") as lock:
        locks = dict.fromkeys(range(1, MAX_LANES + 1), lock)
        lanes = LocalLanes(experiment, folder, locks, experiment.folder, commit=commit)
        try:
            yield lanes
        finally:
            lanes.outbox.close()
