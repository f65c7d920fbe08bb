"""Hold one experiment's lanes inside a worker of a cluster, for as long as the harness shows signs of life.

Dask may run a task again, and ours cost money. So every call names the token of one Host, which dies with its process,
and a Host starts each job only once. A *place* names where an attempt ran: the disk, the lane, and that token.
"""

import contextlib
import hashlib
import itertools
import logging
import os
import pickle
import threading
import time
import traceback
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from abkit.cluster import bundle
from abkit.cluster.bundle import Bundle
from abkit.errors import AbkitError, Stopped
from abkit.worker import folders, tree
from abkit.worker.command import Away, Halted
from abkit.worker.folders import PENDING
from abkit.worker.local import LocalLanes
from abkit.worker.protocol import Graded, Installation, Job, Worker

_ENTRY = "call_abkit"  # the name of the function that Dask is given
_hosts: dict[str, "Host"] = {}  # by token
_hosts_guard = threading.Lock()


@dataclass(frozen=True)
class Greeting:
    """The harness's first message to a worker."""

    experiment_id: str
    caller: str  # one harness and one worker; a new greeting from it ends what the last one began
    lanes: int
    lease_s: float
    bundle_key: str


@dataclass(frozen=True)
class Description:
    """What a worker has installed."""

    installation: Installation
    model_variables: str | None


def answer(request: bytes, archive: bytes | None = None, security: Any = None) -> bytes:
    """Carry out a pickled request, and return the pickled result or error. Dask itself sees no abkit object."""
    token, name, arguments = pickle.loads(request)
    try:
        if name == "greet":
            return pickle.dumps(_greet(token, arguments[0], security))
        if name == "open":
            arguments = (arguments[0], archive, *arguments[1:])
        if host := _hosts.get(token):
            return pickle.dumps(host.serve(name, arguments))
        raise Away
    except (AbkitError, Away, Halted) as error:
        return pickle.dumps(error)
    except OSError as error:
        return pickle.dumps(Stopped(f"{error.filename or 'its disk'}: {error.strerror}. Put that right."))
    except Exception:
        return pickle.dumps(AbkitError(f"abkit failed there:\n{traceback.format_exc()}"))


def _greet(token: str, greeting: Greeting, security: Any) -> bool:
    """Begin a Host, and return whether this disk has the bundle."""
    logging.getLogger("distributed.worker").addFilter(_is_not_about_a_heartbeat)
    keys = [getattr(security, f"tls_{role}_key", None) for role in ("worker", "client", "scheduler")]
    with _hosts_guard:
        for earlier in _hosts.values():
            if earlier.greeting.caller == greeting.caller:
                earlier.close()
        host = _hosts[token] = Host(token, greeting, [Path(key) for key in keys if key and os.path.isfile(key)])
    return host.disk.bundle(greeting.bundle_key).is_dir()


def _is_not_about_a_heartbeat(record: logging.LogRecord) -> bool:
    return record.levelno > logging.INFO or _ENTRY not in record.getMessage()


@cache
def code_version() -> str:
    """Return a hash of abkit's own code. A harness and its workers must have the same, release or not."""
    package, hashed = Path(__file__).parents[1], hashlib.sha256()
    for file in sorted(package.rglob("*.py")):
        hashed.update(os.fsencode(file.relative_to(package)) + file.read_bytes())
    return hashed.hexdigest()[:12]


class Host:
    """One experiment's lanes in this process."""

    def __init__(self, token: str, greeting: Greeting, key_files: list[Path]) -> None:
        self.token, self.greeting, self.disk = token, greeting, Disk(greeting.experiment_id)
        self._site: LocalLanes | None = None
        self._borrowed: list[LocalLanes] = []
        self._key_files = key_files  # Dask's own, with which an agent could run anything on any worker
        self._workers: list[Worker] = []
        self._held = contextlib.ExitStack()
        self._started: set[str] = set()
        self._calls, self._is_closed, self._heard_at = 0, False, time.monotonic()
        self._changed = threading.Condition()
        threading.Thread(target=self._close_when_unheard, daemon=True).start()

    def serve(self, name: str, arguments: tuple[Any, ...]) -> Any:
        """Run one of the methods below. What ends after the lease has lapsed stays on the disk, to be fetched."""
        with self._changed:
            if self._is_closed:
                raise Away
            self._calls += 1
        try:
            return getattr(self, name)(*arguments)
        finally:
            with self._changed:
                self._calls -= 1
                self._changed.notify_all()

    def beat(self) -> None:
        self._heard_at = time.monotonic()

    def open(self, sent: Bundle, archive: bytes | None) -> tuple[Description, list[str]]:
        """Take some lanes, and return what is installed and each lane's place."""
        folder = self.disk.bundle(sent.key)
        if archive is not None:
            bundle.unpack(archive, folder)
        locks = self._held.enter_context(self.disk.lanes(itertools.count(1), self.greeting.lanes, self.token))
        self._site_with = partial(self.make_site, sent, folder)
        self._site = site = self._site_with(locks)
        self._workers = [site.worker(number) for number in range(1, len(locks) + 1)]
        places = [self.disk.place(number, self.token) for number in locks]
        return Description(self._workers[0].installation(), site.inputs().model_variables), places

    def make_site(self, sent: Bundle, folder: Path, locks: dict[int, int]) -> LocalLanes:
        """Return the same lanes that a collection without a cluster has."""
        site = LocalLanes(sent.unpacked_in(folder), self.disk.folder, locks, self.disk.folder, sent.private)
        site.machine.hidden_files += self._key_files
        site.machine.proofs = self.disk.folder / "proofs"  # a worker keeps nothing of a finished experiment
        return site

    def of_site(self, name: str, *arguments: Any) -> Any:
        """Call a method of the site."""
        return getattr(self._site, name)(*arguments)

    def start_workers(self) -> None:
        assert self._site
        self._workers = self._site.start_workers(len(self._workers))

    def of_worker(self, index: int, stored: list[Job], name: str, *arguments: Any) -> Any:
        """Call a method of one lane's worker, once it has forgotten the jobs that the harness has stored."""
        for job in stored:
            self._workers[index].forget(job)
        if name == "run":
            self._claim(*arguments)
        answer = getattr(self._workers[index], name)(*arguments)
        return list(answer) if name == "regrade" else answer

    def regrade_at(self, place: str, job: Job) -> list[tuple[Job, Graded]] | None:
        """Grade a job in the lane where it ran, which is not one of this Host's. Returns None if another holds it."""
        with self.disk.lanes([int(place.split("/")[1])], 1, self.token) as locks:
            if not locks:
                return None
            self._borrowed.append(site := self._site_with(locks))
            return list(site.worker(1).regrade([job]))

    def is_over(self, place: str) -> bool:
        return self.disk.is_over(place)

    def stop(self) -> None:
        for site in filter(None, [self._site, *self._borrowed]):
            site.stop()

    def close(self, clear: bool = False) -> None:
        """Stop the agents and refuse all further calls. With `clear`, also remove what is on the disk."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        self.stop()
        if clear and self._site:
            self._site.clear()
            self._held.close()
            self.disk.remove_if_unused()

    def _claim(self, job: Job) -> None:
        with self._changed:
            if job.booking in self._started:
                raise Away  # the harness will fetch what the first start left
            self._started.add(job.booking)

    def _close_when_unheard(self) -> None:
        with self._changed:
            while not self._is_closed and time.monotonic() < self._heard_at + self.greeting.lease_s:
                self._changed.wait(0.2)
        self.close()
        with self._changed:
            while not self._changed.wait_for(lambda: not self._calls, 1):
                self.stop()  # the lanes may have been opened only now
        self._held.close()
        with _hosts_guard:
            del _hosts[self.token]


class Disk:
    """One experiment's folder on this machine, which several workers, and their successors, can share."""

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
            is_free = all(folders.try_lock(file.fileno()) for file in files)
            if is_free and not any(self.folder.glob(f"{PENDING}/*.jsonl")):
                tree.remove(self.folder)

    def _lock_file(self, lane: int) -> Path:
        return self.folder / f"lock-{lane}"
