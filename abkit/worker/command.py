"""Describe a command for a supervisor, and how it ended. Every supervisor loads this, so it imports little."""

from dataclasses import dataclass
from enum import StrEnum

LOG_CUT = "\n[middle of the log left out]\n"


@dataclass(frozen=True)
class Command:
    """A command, and how to supervise it."""

    argv: list[str]
    cwd: str
    env: dict[str, str]
    timeout_s: float
    input: str = ""
    sandboxed: bool = False  # argv starts with bubblewrap
    may_linger: bool = False  # what it starts in the background may go on, as a database must
    transcript: str | None = None  # for the agent: the file that its stream of events is added to
    is_wrapped: bool = False  # what its wrapper prints between the events belongs in the log
    live_log: str | None = None  # a private file that has the end of the output, secrets and all, while it runs
    snapshot: "SnapshotOrder | None" = None
    session: "SessionOrder | None" = None


@dataclass(frozen=True)
class SnapshotOrder:
    """Where to keep the changes that a command makes to its working folder."""

    start: str  # the folder as it was
    commit: str
    archive: str


@dataclass(frozen=True)
class SessionOrder:
    """Where to find the log of the agent's session, and where to keep it for the next step."""

    name: str
    folders: list[str]  # it lies in one of these, or in a project's folder there
    exact_copy: str
    scrubbed_copy: str


@dataclass(frozen=True)
class Order:
    """All that a supervisor is sent."""

    command: Command
    secrets: list[str]
    paths: dict[str, str]  # each with what replaces it in stored text
    result_grace_s: float  # how long the agent may take to exit, once it has printed its result
    result_event: str
    working_event: str


class Ending(StrEnum):
    """Why a command ended."""

    BY_ITSELF = "by itself"
    TIMEOUT = "timeout"
    STOPPED = "stopped"  # abkit was interrupted, or killed
    HUNG = "hung"  # the CLI printed its result, and did not exit
    DISK_FULL = "disk full"
    PROXY_CRASHED = "proxy crashed"  # and the agent could not go on without it
    UNSTARTED = "unstarted"


@dataclass(frozen=True)
class Exit:
    """How a command ended, and what it wrote."""

    code: int
    ending: Ending
    log: str
    seconds: float = 0

    @property
    def was_cut_short(self) -> bool:
        return self.ending is not Ending.BY_ITSELF

    @property
    def passed(self) -> bool:
        return self.code == 0 and not self.was_cut_short

    @property
    def tail(self) -> str:
        """The last lines of the log, indented for a message."""
        return "\n".join(f"    {line[:200]}" for line in self.log.strip().splitlines()[-12:])


class Halted(Exception):
    """Collection is stopping, and this worker must not go on."""


class Away(Exception):
    """A worker of a cluster cannot be reached, or has lost what it was doing. Its disk may still have the work."""
