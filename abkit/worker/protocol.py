"""The seam between the harness and the places that run the agent.

The harness hands a worker the runs of one pair, one after the other, because it consults the budget and books each
start in between. All that crosses is plain data that can be pickled. A worker knows no budget, ledger or plan, and the
harness knows no path inside a lane.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from abkit.claude.payer import Payer
from abkit.errors import AbkitError
from abkit.experiment.frozen_plan import ActsBy
from abkit.experiment.text import FORMAT, digest
from abkit.experiment.verify_log import Grade
from abkit.worker.command import Ending

MAX_LANES = 32  # in one process


def require_jobs(jobs: int) -> None:
    """Refuse a number of jobs that one process has no lanes for."""
    if not isinstance(jobs, int) or not 1 <= jobs <= MAX_LANES:
        raise AbkitError(f"jobs is {jobs!r}. Give a whole number from 1 to {MAX_LANES}.")


@dataclass(frozen=True)
class Job:
    """One start of the agent, which the harness has booked."""

    booking: str  # unique, and fit to be a file's name
    task: str
    arm: str
    is_warm_up: bool = False


@dataclass(frozen=True)
class Finished:
    """The agent has ended, well or badly."""

    transcript: bytes
    ended_at: float
    ending: Ending = Ending.BY_ITSELF
    log: str = ""  # what the CLI wrote to standard error
    disk_is_full: bool = False
    was_resumed: bool = False  # its first request held the context of earlier steps

    @property
    def mentions_full_disk(self) -> bool:
        """Whether the agent's own commands may have failed for lack of space, so that finishing proves nothing."""
        return b"No space left" in self.transcript or b"ENOSPC" in self.transcript


@dataclass(frozen=True)
class Handover:
    """What one step of a conversation leaves for the next. Each part is empty if that step does without it."""

    booking: str
    context: bytes = b""  # the session's log, without secrets
    work: bytes = b""  # a snapshot of the workspace
    commit: str = ""  # that the work was done on
    format: int = FORMAT


@dataclass(frozen=True)
class Graded:
    """Verify has judged the agent's work. Secrets have been removed from the texts."""

    grade: Grade
    verify_log: str
    diff: str
    claims: dict[str, int] = field(default_factory=dict)  # a tool's own figures, as columns of results.csv
    handover: Handover | None = None  # for the conversation's next step, if there is one and all that it needs is kept


@dataclass(frozen=True)
class Inputs:
    """What the experiment's names resolve to, and hashes of what its runs take from the user."""

    commit: str
    starts: dict[str, str]  # task: its start commit
    solutions: dict[str, str | None]
    is_plain_folder: bool = False
    copied_files: str = ""
    model_variables: str | None = None
    project_config: str | None = None
    project_files: dict[str, str] = field(default_factory=dict)  # a hash of each file of that set-up


@dataclass(frozen=True)
class Installation:
    """What is installed where the agent runs. It can change during a collection."""

    cli_version: str
    tool_versions: dict[str, str]  # by arm
    programs: dict[str, str]  # arm: a hash of its hook programs and plugins
    rtk_configs: dict[str, str] = field(default_factory=dict)  # arm: a hash
    sandboxed: bool = False


@dataclass(frozen=True)
class Installed:
    """What one arm's installer did, over all the tasks."""

    by_task: dict[str, str]  # a hash of the configuration that it wrote
    config_files: list[str]
    median_s: float

    @property
    def digest(self) -> str:
        """A hash of the configurations that it wrote."""
        return self.digest_over(self.by_task)

    def digest_over(self, tasks: Iterable[str]) -> str:
        """Return what that hash was when there were only these tasks."""
        return digest(sorted({self.by_task[task] for task in tasks if task in self.by_task}))


@dataclass(frozen=True)
class ArmCheck:
    """What the free check found of one arm."""

    acts_by: ActsBy = "nothing"
    tokens: int = 0  # of its first request
    cli_version: str = ""
    facts: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)  # these two as in the plan
    commands: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Check:
    """What the free check found."""

    arms: dict[str, ArmCheck]
    payer: Payer
    sandbox_problem: str = ""  # why there can be none, if so
    warnings: list[str] = field(default_factory=list)


class Worker(Protocol):
    """Runs one job at a time. It keeps a job's transcript and work, even through a crash, until told to forget it."""

    @property
    def number(self) -> int:
        """What tells it from the site's other workers."""

    @property
    def name(self) -> str:
        """The name of its process in a cluster. It is empty on the harness's own machine."""

    @property
    def place(self) -> str:
        """Where in a cluster its jobs can be found after a crash. It is empty on the harness's own machine."""

    def installation(self) -> Installation:
        """Return what is installed now."""

    def prepare(self, task: str, arm: str, earlier: Handover | None = None) -> None:
        """Make the workspace a fresh copy of the task's start, as the arm's installer leaves it. This costs nothing.

        A later step of a conversation also gets what the step before it left.
        """

    def run(self, job: Job) -> Finished:
        """Start the agent once, in the prepared workspace. This costs money."""

    def grade(self, job: Job) -> Graded:
        """Verify the work of the job that has just run."""

    def recall(self, job: Job) -> Finished | None:
        """Return what is kept of a job that was cut off, if anything."""

    def regrade(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Graded]]:
        """Verify those of these earlier jobs whose work is still whole."""

    def kept_bookings(self) -> set[str]:
        """Return the bookings of the jobs that have not been forgotten."""

    def forget(self, job: Job) -> None:
        """Remove what is kept of a job, now that the harness has stored it."""


class Site(Protocol):
    """A place that has workers, such as the lanes of this machine."""

    def inputs(self) -> Inputs:
        """Return what the experiment's names resolve to."""

    def installed(self) -> dict[str, Installed]:
        """Run each installer on each task where it has not yet run, and return what it did, by arm."""

    def check_arms(self) -> Check:
        """Run each arm against the stand-in, and return what the model would have received."""

    def require_sound_tasks(self, jobs: int = 1) -> None:
        """Raise an error unless each task fails at its start and passes with its solution."""

    def prove_tasks(self, jobs: int = 1) -> None:
        """Do the same without the arms' installers, and print each result."""

    def worker(self, number: int) -> Worker:
        """Return one worker. They are numbered from 1."""

    def start_workers(self, count: int) -> list[Worker]:
        """Return this many workers, once they are proven not to disturb each other."""

    def stop(self) -> None:
        """Interrupt whatever the workers are doing. Their calls then return early, or raise Halted."""

    def clear(self) -> None:
        """Remove the workspaces, which can be large, once nothing more needs them."""
