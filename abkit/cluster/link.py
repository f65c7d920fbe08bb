"""Connect to a Dask scheduler, call one of its workers, and notice when that has gone away."""

import asyncio
import contextlib
import ipaddress
import logging
import pickle
import platform
import queue
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

from abkit.cluster import host
from abkit.cluster.bundle import Bundle
from abkit.cluster.host import Description, Greeting
from abkit.errors import AbkitError
from abkit.experiment.ledger import lane_of
from abkit.worker.command import Away, Ending, Halted
from abkit.worker.protocol import Finished, Graded, Handover, Installation, Job

_CONNECT_TIMEOUT_S = 20
NOT_ENCRYPTED = (
    "is not encrypted, so anyone on that network could read your code and the files in `copy`, and run commands with "
    "the workers' keys. Use Dask's TLS, with a tls:// address. If you trust the network, add --insecure "
    "(insecure=True in Python)."
)
_GIVE_ADDRESS = 'Give the address that `dask scheduler` prints after "Scheduler at".'
_PROTECTED = ("tls", "wss", "inproc")

_BEATS_PER_LEASE = 5
_OTHER_ABKIT = b"other abkit"


@contextlib.contextmanager
def connected(cluster: Any, insecure: bool) -> Iterator[Any]:
    """Yield a Dask Client, given one or a scheduler's address. One that was given stays open."""
    try:
        from distributed import Client
    except ImportError:
        raise AbkitError("A cluster needs Dask. Install abkit with its extra: pip install 'abkit[cluster]'") from None
    if not isinstance(cluster, str | Client):
        raise AbkitError(f"cluster is a {type(cluster).__name__}. Give the scheduler's address, or a Dask Client.")
    if isinstance(cluster, Client) and cluster.status != "running":
        raise AbkitError("That Dask Client is not connected. Make a new one, or give the scheduler's address.")
    given: Any = cluster
    address = given.strip() if isinstance(given, str) else given.scheduler.address
    if address.startswith(("http://", "https://")):
        raise AbkitError(f"{address} may be Dask's dashboard. {_GIVE_ADDRESS}")
    if is_exposed(address) and not insecure:
        raise AbkitError(f"{address} {NOT_ENCRYPTED}")
    if isinstance(cluster, Client):
        yield cluster
        return
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # it would tell of a lost worker with a traceback
    client = _new_client(address)
    try:
        yield client
    finally:
        with contextlib.suppress(OSError):  # the scheduler has gone
            client.close(timeout=5)


def is_exposed(address: str) -> bool:
    """Return whether what is sent to an address crosses a network unencrypted."""
    try:
        parts = urlsplit(address if "://" in address else f"tcp://{address}")
        if parts.scheme in _PROTECTED or parts.hostname == "localhost":
            return False
        return not ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        return True


def _new_client(address: str) -> Any:
    """Connect, but knock first: a Client that cannot connect hangs, and then prints a traceback."""
    from distributed import Client

    try:
        with ThreadPoolExecutor(1) as thread:  # a notebook's own thread has an event loop already
            kind = thread.submit(asyncio.run, _kind_at(address)).result()
        if kind != "Scheduler":
            raise AbkitError(f"{address} is a {kind.lower()}, not a scheduler. {_GIVE_ADDRESS}")
        return Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise AbkitError(
            f"{address}: no Dask scheduler answers there ({str(error) or 'timed out'}). {_GIVE_ADDRESS} "
            "With TLS, every machine needs the same certificate."
        ) from None


async def _kind_at(address: str) -> str:
    """Return what listens at an address, such as "Scheduler"."""
    from distributed import Security, rpc

    settings = Security().get_connection_args("client")
    is_tls = address.startswith(("tls://", "wss://"))
    if is_tls and settings["ssl_context"] is None:
        raise AbkitError(
            f"{address} needs Dask's certificates, and none are set here. Export the same "
            "DASK_DISTRIBUTED__COMM__TLS__ variables as on the workers."
        )
    if settings["require_encryption"] and not is_tls:
        raise AbkitError(f"{address}: your Dask settings require encryption. Begin the address with tls://.")
    async with rpc(address, connection_args=settings, timeout=_CONNECT_TIMEOUT_S) as listener:
        return (await asyncio.wait_for(listener.identity(), _CONNECT_TIMEOUT_S))["type"]


class Link:
    """The way to one Dask worker's Host. Once it has been lost it stays lost, and a new one takes its place."""

    def __init__(self, client: Any, address: str, name: str, greeting: Greeting) -> None:
        self.address, self.name, self.greeting = address, name, greeting
        self.places: list[str] = []  # one for each lane, once it is open
        self.is_stopping = False
        self.stored_jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()  # that the worker has yet to forget
        self._client, self._token, self._entry = client, uuid.uuid4().hex[:12], _entry()
        self._heard_at, self._lost = time.monotonic(), threading.Event()

    @property
    def is_away(self) -> bool:
        if time.monotonic() > self._heard_at + self.greeting.lease_s:
            self.drop()
        return self._lost.is_set()

    def drop(self) -> None:
        """Send no more signs of life, so that the worker stops its agents even if it cannot be told to."""
        self._lost.set()

    def open(self, bundle: Bundle, archive: Callable[[], bytes]) -> Description:
        """Have the worker take its lanes, sending the bundle's files unless it has them."""
        with self._or_away():  # this function goes by its name; one that goes as code would crash another Python
            python = self._client.run(platform.python_version_tuple, workers=[self.address])[self.address]
        theirs, own = (".".join(version[:2]) for version in (python, platform.python_version_tuple()))
        if theirs != own:
            raise AbkitError(f"it runs Python {theirs}, and this machine {own}. Start it with Python {own}.")
        has_files = self.tell("greet", self.greeting)
        self._heard_at = time.monotonic()
        threading.Thread(target=self._beat, daemon=True).start()
        data = None if has_files else archive()
        with self._or_away():
            sent = data and self._client.scatter(data, workers=[self.address], hash=False, direct=False)
        description, self.places = self.call("open", bundle, archive=sent)
        return description

    def call(self, name: str, *arguments: Any, archive: Any = None) -> Any:
        """Run a method of the Host as a Dask task, on this worker alone."""
        request, done = pickle.dumps((self._token, name, arguments)), threading.Event()
        with self._or_away():
            key = f"abkit-{uuid.uuid4().hex}"
            future = self._client.submit(self._entry, request, archive, key=key, workers=[self.address], retries=0)
            future.add_done_callback(lambda _: done.set())
            patience_s = self.greeting.lease_s
            while not self.is_away:
                if done.wait(0.5):
                    with contextlib.suppress(TimeoutError):
                        answer = future.result(patience_s)
                        break
                    patience_s *= 2  # it may be large
            else:
                raise Away
        return self._unpacked(answer)

    def tell(self, name: str, *arguments: Any) -> Any:
        """Run a quick method of the Host at once, however busy the worker's threads are."""
        with self._or_away():
            request = pickle.dumps((self._token, name, arguments))
            answer = self._client.run(self._entry, request, workers=[self.address])[self.address]
        return self._unpacked(answer)

    def _beat(self) -> None:
        with contextlib.suppress(Away):
            while not self._lost.wait(self.greeting.lease_s / _BEATS_PER_LEASE):
                self.tell("beat")
                self._heard_at = time.monotonic()

    @contextlib.contextmanager
    def _or_away(self) -> Iterator[None]:
        if self._lost.is_set():
            raise Away
        try:
            yield
        except Exception:  # Dask has many errors for a worker, a scheduler or a network that has gone
            self.drop()
            raise Away from None

    def _unpacked(self, answer: bytes) -> Any:
        if answer == _OTHER_ABKIT:
            raise AbkitError("it has another abkit than this one, or none. Install the same there, and restart it.")
        value = pickle.loads(answer)
        was_stopped = isinstance(value, Halted) or (isinstance(value, Finished) and value.ending is Ending.STOPPED)
        if isinstance(value, Away) or (was_stopped and not self.is_stopping):
            self.drop()
            raise Away
        if isinstance(value, Exception):
            raise value
        return value


@dataclass(frozen=True)
class RemoteWorker:
    """A `Worker` that is one lane of a Dask worker. Any of its calls may raise Away."""

    link: Link
    index: int
    number: int

    @property
    def name(self) -> str:
        return self.link.name

    @property
    def place(self) -> str:
        return self.link.places[self.index]

    def installation(self) -> Installation:
        return self._call("installation")

    def prepare(self, task: str, arm: str, earlier: Handover | None = None) -> None:
        self._call("prepare", task, arm, earlier)

    def run(self, job: Job) -> Finished:
        try:
            return replace(self._call("run", job), ended_at=time.time())  # the ledger goes by one clock
        except AbkitError:
            self.link.drop()  # nothing proves that no agent started, until its lane has been let go
            raise

    def grade(self, job: Job) -> Graded:
        return self._call("grade", job)

    def recall(self, job: Job) -> Finished | None:
        return self._call("recall", job)

    def regrade(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Graded]]:
        return iter(self._call("regrade", jobs))

    def kept_bookings(self) -> set[str]:
        return self._call("kept_bookings")

    def forget(self, job: Job) -> None:
        """Have the job forgotten with the worker's next call, which spares the scheduler a task for each run."""
        self.link.stored_jobs.put(job)

    def regrade_at(self, place: str, job: Job) -> list[tuple[Job, Graded]] | None:
        """Grade a job in the lane where it ran, whose path its work may hold. Returns None if that lane is busy."""
        if lane_of(place) == lane_of(self.place):
            return list(self.regrade([job]))
        return self.link.call("regrade_at", place, job)

    def is_over(self, place: str) -> bool:
        """Return whether all that ran at another place on this worker's disk has ended."""
        return self.link.call("is_over", place)

    def _call(self, name: str, *arguments: Any) -> Any:
        stored = []
        with contextlib.suppress(queue.Empty):
            while True:
                stored.append(self.link.stored_jobs.get_nowait())
        return self.link.call("of_worker", self.index, stored, name, *arguments)


def _entry() -> Callable[..., bytes]:
    """Return the function that Dask runs. Being nested, it is sent as code, so the scheduler needs no abkit."""
    version, refusal = host.code_version(), _OTHER_ABKIT

    def call_abkit(request: bytes, archive: bytes | None = None, dask_worker: Any = None) -> bytes:
        try:
            from abkit.cluster import host
        except ImportError:
            return refusal
        if host.code_version() != version:
            return refusal
        return host.answer(request, archive, dask_worker and dask_worker.security)

    return call_abkit
