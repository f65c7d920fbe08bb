"""Choose and lock the folder of an experiment's lanes, and keep a job's files until the harness has stored them."""

import contextlib
import fcntl
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from abkit.errors import AbkitError
from abkit.experiment.text import digest
from abkit.worker import tree
from abkit.worker.protocol import Job

PENDING = "pending"  # in a folder that outlasts the workspaces: the experiment's, or on a cluster the worker's own
_MADE_BY_US = "made-by-abkit"
_SHARED_TMP = Path("/var/tmp")  # unlike /tmp, it is on disk and outlasts a restart


def cache_folder() -> Path:
    """Return the folder of all workspaces. Its path has no dot-folder, since many tools pass over the files in one."""
    chosen = Path(os.environ.get("XDG_CACHE_HOME", ""))
    if chosen.is_absolute():
        folder = (chosen / "abkit").resolve()
        if not any(part.startswith(".") for part in folder.parts):
            return folder
    return _private_tmp()


def make_lanes_folder(experiment: Path) -> Path:
    """Return the folder of this experiment's lanes, once it exists and is known to be abkit's own."""
    root = cache_folder() / digest(str(experiment))
    if root.parent == _private_tmp():
        _make_private(root.parent)
    if root.exists() and any(root.iterdir()) and not (root / _MADE_BY_US).exists():
        raise AbkitError(f"{root}: abkit keeps its workspaces here, but did not make this folder. Move it away.")
    root.mkdir(parents=True, exist_ok=True, mode=0o700)
    (root / _MADE_BY_US).touch()
    return root


def remove_lanes_folder(experiment: Path) -> None:
    """Remove the workspaces of an experiment that is gone."""
    if ((root := cache_folder() / digest(str(experiment))) / _MADE_BY_US).exists():
        tree.remove(root)


def _private_tmp() -> Path:
    return _SHARED_TMP.resolve() / f"abkit-{os.getuid()}"


def _make_private(folder: Path) -> None:
    """Make a folder that only the user can enter, in a place where anyone could have made it first."""
    fix = "set XDG_CACHE_HOME to a folder of yours with no dot-folder in its path."
    try:
        os.mkdir(folder, 0o700)
    except FileExistsError:
        found = folder.lstat()
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o022:
            raise AbkitError(
                f"{folder}: abkit keeps its workspaces here, but this is not a folder that only you can write to. "
                f"Remove it, or {fix}"
            ) from None
    except OSError as error:
        raise AbkitError(f"{folder}: abkit cannot keep its workspaces here ({error.strerror}), so {fix}") from None


@contextmanager
def locked(folder: Path, patience_s: float, why_busy: str) -> Iterator[int]:
    """Lock a folder, and yield the lock's handle. The system drops it when its holders die, so it is never stale."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        deadline = time.monotonic() + patience_s
        while not try_lock(handle):
            if time.monotonic() > deadline:
                raise AbkitError(f"{folder}: {why_busy}. Wait for it to end, or stop it.")
            time.sleep(0.05)
        yield handle
    finally:
        os.close(handle)


def try_lock(handle: int) -> bool:
    """Lock an open file or folder, and return False at once if another holds it."""
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class Outbox:
    """The folder of what the harness has yet to store. It exists only while a command runs, or after a stop."""

    def __init__(self, parent: Path) -> None:
        self._folder = parent / PENDING

    def open(self) -> None:
        """Make the folder, for its owner alone and ignored by git: what waits in it may hold secrets."""
        self._folder.mkdir(exist_ok=True, mode=0o700)
        with contextlib.suppress(PermissionError):  # some file systems have no modes
            self._folder.chmod(0o700)
        (self._folder / ".gitignore").write_text("*\n")

    def transcript(self, job: Job) -> Path:
        return self._folder / f"{job.booking}.jsonl"

    def snapshot(self, job: Job) -> Path:
        return self._folder / f"{job.booking}.tar"

    def session(self, job: Job) -> Path:
        return self._folder / f"{job.booking}.session"

    def handover(self, name: str) -> Path:
        """Return where the harness keeps what a conversation's last finished step left."""
        return self._folder / f"after-{name}.msgpack"

    def remove_handovers(self) -> None:
        for path in self._folder.glob(self.handover("*").name):
            path.unlink()

    def bookings(self) -> set[str]:
        """Return the bookings of the jobs of which anything is kept."""
        return {path.stem for path in self._folder.glob("[!.]*")}

    def remove(self, job: Job) -> None:
        """Remove all that is kept of a job."""
        for path in self._folder.glob(f"{job.booking}.*"):
            path.unlink()

    def close(self) -> None:
        """Remove the folder, if nothing is waiting in it."""
        with contextlib.suppress(FileNotFoundError):
            if [path.name for path in self._folder.iterdir()] == [".gitignore"]:
                (self._folder / ".gitignore").unlink()
                self._folder.rmdir()
