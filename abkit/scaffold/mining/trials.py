"""Try commits as tasks, and notice when a test hangs or when one error keeps coming back."""

import re
from dataclasses import dataclass, replace

from abkit.display import duration
from abkit.errors import AbkitError, Stopped
from abkit.scaffold.mining import failures, runners
from abkit.scaffold.mining.commits import Commit
from abkit.worker.check.task_check import judge, timed_trial
from abkit.worker.files import tree
from abkit.worker.files.starts import Start
from abkit.worker.lane import Lane
from abkit.worker.process.command import Exit
from abkit.worker.waiting import with_notices

# Once verify has passed, it has hung if it takes this many times its longest pass, and at least this long.
HUNG_FACTOR = 10
HUNG_AFTER_S = 60.0

_VARYING = re.compile(r"\S*/\S*|\d+")  # paths and numbers


@dataclass(frozen=True)
class Sound:
    """A commit whose tests pass, and fail at its parent with this log."""

    red_log: str
    failed: list[failures.Failure]


@dataclass(frozen=True)
class Unfit:
    """A commit whose tests pass, but that makes no task."""

    summary: str
    details: str = ""


@dataclass(frozen=True)
class Broken:
    """A commit that cannot be set up, or whose own tests do not pass. The fault may lie in the experiment."""

    summary: str
    details: str

    @property
    def signature(self) -> str:
        """What is equal in two failures with the same cause."""
        return _VARYING.sub("", self.summary)


class Trials:
    """Tries commits in one lane, and learns how long their tests take."""

    def __init__(self, lane: Lane) -> None:
        self._lane = lane
        self._longest_pass_s: float | None = None

    def run(self, start: Start, commit: Commit) -> Sound | Unfit | Broken:
        """Run verify at the commit and then at its parent. That order gives a limit for a bug that is a hang."""
        try:
            return self._run(start, commit)
        except Stopped:
            raise
        except AbkitError as error:
            headline, _, log = str(error).partition("\n")
            cause = failures.cause(log) or headline.replace(f" for task {start.task.name}", "")
            return Broken(f"cannot be set up: {cause}", failures.plain(f"    {error}"))

    def _run(self, start: Start, commit: Commit) -> Sound | Unfit | Broken:
        limit_s = self._limit_s()
        at_commit, seconds = timed_trial(self._lane, start, solved=True, limit_s=limit_s)
        if at_commit.was_cut_short:
            return Broken(f"hangs at the commit, stopped after {duration(limit_s)}", _last_words(at_commit))
        if not at_commit.passed:
            said = [each.message[0] for each in self._failed_tests(start, commit, limit_s) or [] if each.message]
            cause = failures.cause(said[0] if said else at_commit.log) or f"exit {at_commit.code}, with no output"
            return Broken(f"fails at the commit: {cause}", _last_words(at_commit))

        self._longest_pass_s = max(seconds, self._longest_pass_s or 0)
        limit_s = self._limit_s()
        at_parent, _ = timed_trial(self._lane, start, solved=False, limit_s=limit_s)
        if at_parent.was_cut_short:  # an agent that ran these tests would wait too, in every paid run
            return Unfit(f"hangs at the parent, stopped after {duration(limit_s)}", _last_words(at_parent))
        if at_parent.passed:
            return Unfit("passes at the parent")

        failed = self._failed_tests(start, commit, limit_s)
        if failed is None:
            return Unfit("its tests pass at the parent, so verify is flaky there or fails for another reason")
        if fault := judge(self._lane, start, at_parent, at_commit):  # it stores the proof for `tasks check`
            return Unfit(fault)
        return Sound(at_parent.log, failed or failures.in_log(at_parent.log))

    def _failed_tests(self, start: Start, commit: Commit, limit_s: float) -> list[failures.Failure] | None:
        """Ask the test runner what fails in the workspace. Returns None if it passes, and no test if it cannot tell.

        This is a run of its own, since a proof holds only for the very command that made it.
        """
        command = runners.asking_for_results(start.verify, commit.tests, commit.package_json)
        if not command:
            return []
        file = tree.clear_way(self._lane.workspace.path, runners.RESULTS)
        with with_notices(f"{start.task.name}: listing the failures", limit_s):
            if self._lane.verify(replace(start, verify=command), limit_s).passed:
                return None
        return failures.in_results(file.read_bytes(), self._lane.machine.scrubber.text) if file.is_file() else []

    def _limit_s(self) -> float:
        """Return how long verify may take. A limit that the user has set is never shortened."""
        config = self._lane.experiment.config
        if self._longest_pass_s is None or "verify_timeout_s" in config.model_fields_set:
            return config.verify_timeout_s
        return min(config.verify_timeout_s, max(HUNG_AFTER_S, HUNG_FACTOR * self._longest_pass_s))


def _last_words(verified: Exit) -> str:
    return failures.plain(verified.tail)
