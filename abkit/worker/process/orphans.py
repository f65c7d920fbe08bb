"""End the processes that a command left behind, however far they have detached."""

import contextlib
import time
from pathlib import Path

import psutil

_SWEEPS = 20  # a process may start another while it is being killed


def end_marked(mark: tuple[str, str], cwd: str, since: float, descendants_too: bool = False) -> None:
    """Kill the processes of the command that started in `cwd` at `since`.

    They carry `mark`, a variable and its value, in their environment. macOS hides that, so there an orphan is known by
    its working folder and its age.
    """
    for _ in range(_SWEEPS):
        found = psutil.Process().children(recursive=True) if descendants_too else []
        for process in psutil.process_iter(["environ"]):
            environment = process.info["environ"] or {}
            with contextlib.suppress(psutil.Error):
                if mark in environment.items() or (not environment and _is_orphan_of(process, cwd, since)):
                    found += [process, *process.children(recursive=True)]
        if not _kill(found):
            return
        time.sleep(0.02)


def started_at(pid: int) -> float:
    """Return when a process started, by the clock that `end_marked` reads."""
    return float(psutil.Process(pid).create_time())


def _is_orphan_of(process: psutil.Process, cwd: str, since: float) -> bool:
    is_new_orphan = process.ppid() == 1 and process.create_time() >= since and not process.terminal()
    return is_new_orphan and Path(process.cwd()).is_relative_to(cwd)


def _kill(processes: list[psutil.Process]) -> bool:
    """Kill these processes, and return whether any was still alive."""
    was_alive = False
    for process in processes:
        with contextlib.suppress(psutil.Error):
            was_alive |= process.status() != psutil.STATUS_ZOMBIE
            process.kill()
    return was_alive
