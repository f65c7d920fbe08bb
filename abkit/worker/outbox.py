"""Keep a job's transcript and its agent's work until the harness has stored them."""

import contextlib
from pathlib import Path

from abkit.worker.protocol import Job

FOLDER = "pending"  # in a folder that outlasts the workspaces: the experiment's, or on a cluster the worker's own


class Outbox:
    """The folder of what the harness has yet to store. It exists only while a command runs, or after a stop."""

    def __init__(self, parent: Path) -> None:
        self._folder = parent / FOLDER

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
