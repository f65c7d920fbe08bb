"""The ways in which a command can end, and the error of a worker that was told to stop."""

from enum import StrEnum


class Ending(StrEnum):
    """Why a command ended."""

    BY_ITSELF = "by itself"
    TIMEOUT = "timeout"
    STOPPED = "stopped"  # abkit was interrupted, or killed
    HUNG = "hung"  # the CLI printed its result, and did not exit
    DISK_FULL = "disk full"
    PROXY_CRASHED = "proxy crashed"  # and the agent could not go on without it
    UNSTARTED = "unstarted"


class Halted(Exception):
    """Collection is stopping, and this worker must not go on."""


class Away(Exception):
    """A worker of a cluster cannot be reached, or has lost what it was doing. Its disk may still have the work."""
