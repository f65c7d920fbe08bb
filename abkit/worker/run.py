"""The worker's half of one run: prepare the workspace, start the agent, grade its work, and hand over.

Each step of a conversation is an ordinary start of Claude Code, which resumes the session's log that the step before
left. That log goes to the harness without its secrets, so that any lane can go on from it. The lane also keeps it as it
was, since a context that differs in one word is no longer in the cache.
"""

import contextlib
import json
import math
import os
import re
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import pairwise
from pathlib import Path

from abkit.claude import environment, flags
from abkit.claude.arm_setup import Setup
from abkit.claude.flags import guarded
from abkit.claude.stream import parse
from abkit.experiment.tasks import Task
from abkit.experiment.text import FORMAT, write_text
from abkit.experiment.verify_log import grade_in
from abkit.worker import grading, rtk, tree
from abkit.worker.command import Command, Ending, Exit, SessionOrder, SnapshotOrder
from abkit.worker.credentials import lend_login
from abkit.worker.folders import Outbox
from abkit.worker.lane import Lane
from abkit.worker.launcher import PROXY_START_S, PROXY_WATCHDOG, ProxyFailed, serving
from abkit.worker.machine import Route
from abkit.worker.proof import Proof, proof_of
from abkit.worker.protocol import Finished, Graded, Handover, Installation, Job
from abkit.worker.sandbox import MountRules
from abkit.worker.starts import Start
from abkit.worker.tree import can_restore_snapshot, restore_snapshot, save_snapshot

CODE_HAS_MOVED = "The workspace has moved to another commit, so the files may differ from what you last saw or wrote."
_WARM_UP_PROMPT = "Reply with the word OK, and use no tool."
_SCRUBBED_LANE = re.compile(rb"/abkit/lane-\d+\b")


@dataclass
class _Notes:
    """What is known of the work in a workspace, and would be lost by grading it."""

    booking: str
    claims: dict[str, int] | None = None
    protected: list[str] = field(default_factory=list)  # the protected files that the agent had changed
    format: int = FORMAT


class LaneWorker:
    """A `Worker` that runs its jobs in one lane of this machine."""

    name = place = ""

    def __init__(self, lane: Lane, outbox: Outbox) -> None:
        self.number, self._lane, self._outbox = lane.number, lane, outbox
        self._workspace, self._scrubber = lane.workspace, lane.machine.scrubber
        self._proofs: dict[str, Proof] = {}  # by the key of a start
        self._earlier: Handover | None = None  # of the step before the one that is prepared

    def installation(self) -> Installation:
        return self._lane.machine.installation()

    def prepare(self, task: str, arm: str, earlier: Handover | None = None) -> None:
        start, self._earlier = self._lane.starts.of(task, arm), earlier
        self._find_proof(start)
        self._lane.prepare(start)
        if start.previous and earlier:  # the agent's work so far stays, and it gets this step's new tests
            restore_snapshot(earlier.work, self._workspace.path, self._scrubber.secrets)
            given = start.previous.shown_tests
            new_tests = {name: blob for name, blob in start.shown_tests.items() if blob != given.get(name)}
            tree.overlay(self._workspace.path, new_tests)
        self._lane.require_space()

    def run(self, job: Job) -> Finished:
        start, earlier = self._start(job), self._earlier
        is_resumed = bool(earlier and earlier.context)
        prompt = start.task.prompt
        if earlier and start.task.front.commit:
            prompt = f"{CODE_HAS_MOVED}\n\n{prompt}"
        # A resumed step's warm-up sends that step's very request: the cache is read only where an earlier one ended.
        # So that step pays a little less than it would have, by the write of its prompt and of the reply before it.
        if not is_resumed:
            prompt = _WARM_UP_PROMPT if job.is_warm_up else flags.unshared(prompt, job.booking)

        self._outbox.open()
        run = AgentRun(job.arm, start, prompt, self._outbox.transcript(job), earlier=earlier)
        if job.is_warm_up:
            run.max_turns = 1
        else:
            self._write_notes(_Notes(job.booking))
            files, archive = self._workspace.files_at(start), self._outbox.snapshot(job)
            run.snapshot = SnapshotOrder(str(files), start.commit, str(archive))
            run.keep_session_in = self._outbox.session(job) if self._passes_context_on(job) else None
        ended = run_agent(self._lane, run)

        kept = self.recall(job) or Finished(b"", time.time())
        disk_is_full = ended.ending is Ending.DISK_FULL or self._lane.is_full()
        return Finished(kept.transcript, kept.ended_at, ended.ending, ended.log, disk_is_full, is_resumed)

    def grade(self, job: Job) -> Graded:
        lane, start = self._lane, self._start(job)
        notes = self._notes_on(job) or _Notes(job.booking)
        handover = self._handover(job)  # before verify has touched the work
        for log in set(lane.folder.glob("*.session")) - {_exact_log(lane, job.booking)}:
            log.unlink()
        diff, edited = self._workspace.diff(start)
        if notes.claims is None:
            env = environment.without_access(lane.machine.arm_env(job.arm, lane.env))
            notes.claims = rtk.claims(lane.confinement.home, lambda script: lane.run_confined(script, env, 30))
        work = grading.read_work(lane, start, edited, self.recall(job))
        notes.protected = sorted({*notes.protected, *self._workspace.put_back(start, work.is_spared)})
        self._write_notes(notes)

        verify_log = grading.verify(lane, start, work, self._proofs[start.key], notes.protected)
        lane.require_space()  # a full disk fails any verify
        grade = grade_in(verify_log)
        assert grade
        return Graded(grade, self._scrubber.text(verify_log), self._scrubber.text(diff), notes.claims, handover)

    def _handover(self, job: Job) -> Handover | None:
        """Return what the conversation's next step needs of a job, or None if there is no such step or that is gone."""
        following, context, work = self._next_step(job), b"", b""
        if following is None:
            return None
        if self._passes_context_on(job):
            if not self._outbox.session(job).exists():
                return None
            context = self._scrubber.transcript(self._outbox.session(job).read_bytes())
        if not following.front.commit:
            if not self._secure_work(job):
                return None
            work = self._outbox.snapshot(job).read_bytes()
        return Handover(job.booking, context, work, self._start(job).commit if work else "")

    def forget(self, job: Job) -> None:
        if self._notes_on(job):
            self._workspace.notes.unlink()
        self._outbox.remove(job)

    def kept_bookings(self) -> set[str]:
        return self._outbox.bookings()

    def recall(self, job: Job) -> Finished | None:
        transcript = self._outbox.transcript(job)
        if not transcript.exists():
            return None
        return Finished(self._scrubber.transcript(transcript.read_bytes()), transcript.stat().st_mtime)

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

    def _secure_work(self, job: Job) -> bool:
        """Return whether the job's work is in a snapshot, taking one if only the workspace has it."""
        start, workspace = self._start(job), self._workspace
        archive, secrets = self._outbox.snapshot(job), self._scrubber.secrets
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
        restore_snapshot(self._outbox.snapshot(job).read_bytes(), self._workspace.path, self._scrubber.secrets)
        self._write_notes(notes)
        return self.grade(job)

    def _start(self, job: Job) -> Start:
        return self._lane.starts.of(job.task, job.arm)

    def _next_step(self, job: Job) -> Task | None:
        task = self._start(job).task
        steps = pairwise(self._lane.experiment.conversations[task.conversation])
        return next((following for step, following in steps if step.name == task.name), None)

    def _passes_context_on(self, job: Job) -> bool:
        return bool(self._next_step(job)) and self._lane.experiment.config.arms[job.arm].between != "/clear"

    def _find_proof(self, start: Start) -> None:
        if start.key not in self._proofs:
            self._proofs[start.key] = proof_of(self._lane, start)

    def _notes_on(self, job: Job) -> _Notes | None:
        """Return the notes on a job, or None unless the workspace holds its work."""
        file = self._workspace.notes
        stored = json.loads(file.read_text()) if file.exists() else {}
        return _Notes(**stored) if stored.get("booking") == job.booking else None

    def _write_notes(self, notes: _Notes) -> None:
        write_text(self._workspace.notes, json.dumps(asdict(notes)))


@dataclass
class AgentRun:
    """One start of the agent. What is left out comes from the experiment."""

    arm: str
    start: Start
    prompt: str
    transcript: Path
    max_turns: int | None = None
    timeout_s: float | None = None
    setup: Setup | None = None
    route: Route | None = None
    tap_port: int | None = None  # where the agent finds its proxy, if something stands in front of that
    snapshot: SnapshotOrder | None = None
    earlier: Handover | None = None  # of the conversation's step before
    keep_session_in: Path | None = None  # for the step after; the file is named after the booking


def run_agent(lane: Lane, run: AgentRun) -> Exit:
    """Run Claude Code in a lane's workspace, with new home, temporary and config folders, and the arm's proxy."""
    arm, route = lane.experiment.config.arms[run.arm], run.route or lane.route(run.arm, run.start)
    installed_home = lane.installed_home(run.start) if run.start.installed_for else None
    lane.confinement.renew(installed_home, lane.machine.rtk_config(run.arm))
    command = _agent_command(lane, run, replace(route, port=run.tap_port or route.port))
    compacts = bool(run.earlier and run.earlier.context) and arm.between == "/compact"
    run.transcript.unlink(missing_ok=True)
    run.transcript.touch(0o600)  # in case the agent is never started

    with contextlib.ExitStack() as stack:
        proxy = None
        if arm.proxy:  # each run has its own, so that none inherits a cache
            script = arm.proxy if lane.machine.sandboxed else PROXY_WATCHDOG + arm.proxy
            limit_s = command.timeout_s * (1 + compacts) + 2 * PROXY_START_S
            listener = lane.confinement.command(["sh", "-c", script], route.proxy_env(), limit_s)
            try:
                proxy = stack.enter_context(serving(lane.launcher, listener, route.port))
            except ProxyFailed as failure:
                return Exit(1, Ending.UNSTARTED, str(failure))
        ended = _compact_then(lane, command) if compacts else lane.launcher.run(command)
        if proxy and proxy.has_ended() and not ended.was_cut_short and ended.code:
            crash = proxy.wait()
            return Exit(ended.code, Ending.PROXY_CRASHED, f"the proxy exited {crash.code}:\n{crash.tail}")
        return ended


def _agent_command(lane: Lane, run: AgentRun, route: Route) -> Command:
    """Return the command that starts the CLI with an arm's flags and variables, in the sandbox."""
    experiment, machine, confinement, workspace = lane.experiment, lane.machine, lane.confinement, lane.workspace.path
    agent, home, kept = experiment.config.agent, confinement.home, run.keep_session_in
    setup, sources = run.setup or machine.setups[run.arm], lane.sources(run.arm, run.start)
    session = _lay_session(lane, run.earlier)
    env = sources.variables(setup) | route.agent_env()
    env = flags.patience(env) | env

    # The CLI's config folder is the user's for its login, the arm's own, or an empty one.
    if route.stand_in is None and not sources.home and machine.payer.login:
        variables, mounts = lend_login(machine.payer.login, env, home, machine.sandboxed, kept and session.parent)
        env |= variables
    else:
        config, mounts = home / ".claude" if sources.home else confinement.config, MountRules()
        config.mkdir(exist_ok=True)
        (config / ".caveman-nudge-shown").touch()  # else that plugin adds a first-use prompt to every run
        if not sources.home:
            env["CLAUDE_CONFIG_DIR"] = str(config)

    setup, max_turns = guarded(setup, sources, experiment, run.arm, workspace, env), run.max_turns or agent.max_turns
    arguments = flags.arguments(experiment, run.arm, setup, sources, workspace, confinement.files, max_turns)
    arguments += flags.session_flags(session if session.exists() else None, session.stem if kept else None)
    cli = machine.cli_of(run.arm, confinement.variables(env))
    mounts += MountRules(needed=[confinement.files, *map(Path, filter(os.path.isabs, cli))], writable=[session.parent])
    folders = [str(session.parent), os.path.join(env.get("CLAUDE_CONFIG_DIR", home / ".claude"), "projects")]
    return replace(
        confinement.command([*cli, *arguments], env, run.timeout_s or agent.timeout_s, mounts),
        input=run.prompt,
        transcript=str(run.transcript),
        is_wrapped=bool(experiment.config.arms[run.arm].command),
        snapshot=run.snapshot,
        session=SessionOrder(session.name, folders, str(_exact_log(lane, kept.stem)), str(kept)) if kept else None,
    )


def _compact_then(lane: Lane, command: Command) -> Exit:
    """Compact the session and then run the command, unless the API failed. One transcript holds both."""
    ended = lane.launcher.run(replace(command, input="/compact", snapshot=None, session=None))
    if ended.ending not in (Ending.BY_ITSELF, Ending.HUNG) or parse(Path(str(command.transcript))).cause:
        return ended
    return lane.launcher.run(command)


def _lay_session(lane: Lane, earlier: Handover | None) -> Path:
    """Return the path of the next run's log, which has the session's name. It exists only if it is to be resumed."""
    folder, name = tree.empty(lane.folder / "session"), str(uuid.uuid4())
    if not (earlier and earlier.context):
        return folder / f"{name}.jsonl"
    if (exact := _exact_log(lane, earlier.booking)).exists():
        text = exact.read_bytes()
    else:  # it was written in another lane, and its paths must lead to this one
        text = _SCRUBBED_LANE.sub(lambda _: json.dumps(str(lane.folder))[1:-1].encode(), earlier.context)
    # Without the running total, Claude Code reports the cost of the next step alone.
    lines = [line for line in text.splitlines(keepends=True) if _field(line, "type") != "cost-state"]
    name = next(filter(None, (_field(line, "sessionId") for line in reversed(lines))), name)
    log = folder / f"{Path(name).name}.jsonl"
    log.write_bytes(b"".join(lines))
    return log


def _exact_log(lane: Lane, booking: str) -> Path:
    """Return where a lane keeps a job's log, secrets and all."""
    return lane.folder / f"{booking}.session"


def _field(line: bytes, name: str) -> str:
    try:
        return str(json.loads(line).get(name, ""))
    except (ValueError, AttributeError):  # torn by a kill
        return ""
