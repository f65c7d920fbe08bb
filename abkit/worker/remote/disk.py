"""Keep an experiment's files on a worker's disk, where several workers, and their successors, can share them.

A *place* names where an attempt ran: the disk, the lane, and the token of the process that held that lane.
"""

import contextlib
import os
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from abkit.worker import folders, outbox
from abkit.worker.files import tree


class Disk:
    """One experiment's folder on this machine."""

    def __init__(self, experiment_id: str) -> None:
        self.folder = folders.make_lanes_folder(Path("cluster", experiment_id))
        with contextlib.suppress(FileExistsError):  # a link is made whole or not at all
            (self.folder / "id").symlink_to(uuid.uuid4().hex[:12])
        self.id = os.readlink(self.folder / "id")

    def bundle(self, key: str) -> Path:
        return self.folder / f"bundle-{key}"

    def place(self, lane: int, token: str) -> str:
        return f"{self.id}/{lane}/{token}"

    @contextlib.contextmanager
    def lanes(self, numbers: Iterable[int], most: int, token: str) -> Iterator[dict[int, int]]:
        """Lock the first of these lanes that are free, and yield each lock's handle by the lane's number."""
        locks: dict[int, int] = {}
        with contextlib.ExitStack() as held:
            for number in numbers:
                if len(locks) == most:
                    break
                file = held.enter_context(self._lock_file(number).open("a"))
                if folders.try_lock(file.fileno()):
                    self._lock_file(number).write_text(token)
                    locks[number] = file.fileno()
            yield locks

    def is_over(self, place: str) -> bool:
        """Return whether all that ran at a place has ended. Its supervisors hold the lane's lock until they have."""
        _, lane, token = place.split("/")
        with self._lock_file(int(lane)).open("a+") as file:
            file.seek(0)
            return file.read() != token or folders.try_lock(file.fileno())

    def remove_if_unused(self) -> None:
        """Remove the folder, with the copy of the repository in it, unless a lane is held or a run is kept."""
        with contextlib.ExitStack() as held, contextlib.suppress(FileNotFoundError):
            files = [held.enter_context(path.open()) for path in self.folder.glob("lock-*")]
            if all(folders.try_lock(file.fileno()) for file in files) and not any(
                self.folder.glob(f"{outbox.FOLDER}/*.jsonl")
            ):
                tree.remove(self.folder)

    def _lock_file(self, lane: int) -> Path:
        return self.folder / f"lock-{lane}"


def disk_of(place: str) -> str:
    """Return the disk that a place is on. It is empty for a lane of the harness's own machine."""
    return place.partition("/")[0]


def lane_of(place: str) -> str:
    """Return a place without its token: one lane of one disk, whoever holds it."""
    return place.rpartition("/")[0]
