"""Read many logs, with several projects side by side if that is allowed and worth it."""

import gc
import os
import signal
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from abkit.analysis.history.slicing import Slicer
from abkit.claude.history import files
from abkit.formats.text import MB

MOST_PROCESSES = 4
LARGE_BYTES = 30 * MB  # less is read in the time that it takes to start processes


def read_logs(logs: Iterable[Path], new_slicer: Callable[[int], Slicer], may_start_processes: bool) -> Slicer:
    """Return a slicer that has read the logs. `new_slicer` makes an empty one from a seed."""
    by_project = defaultdict(list)
    for log in sorted(logs, key=lambda log: (not files.is_sidechain(log), log)):
        by_project[files.project_of(log, "")].append(log)
    projects = list(by_project.values())
    whole, processes = new_slicer(0), min(os.cpu_count() or 1, len(projects), MOST_PROCESSES)
    size = sum(log.stat().st_size for project in projects for log in project if log.exists())
    if not may_start_processes or processes < 2 or size < LARGE_BYTES:
        return _read(whole, [log for project in projects for log in project])

    pool = ProcessPoolExecutor(processes, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN))
    try:
        slicers = [new_slicer(seed) for seed in range(1, len(projects) + 1)]
        for project, slicer in zip(projects, pool.map(_read, slicers, projects), strict=True):
            if not whole.absorb(slicer):  # a conversation was copied between projects
                _read(whole, project)
    finally:
        pool.shutdown(cancel_futures=True)
    return whole


def _read(slicer: Slicer, logs: list[Path]) -> Slicer:
    was_enabled = gc.isenabled()
    gc.disable()  # reading makes no cycles, so looking for them only slows it
    try:
        for log in logs:
            slicer.read(log)
    finally:
        if was_enabled:
            gc.enable()
    return slicer
