"""The workers of a Dask cluster, as a site. Each is checked before it is paid for, whenever it joins."""

import contextlib
import itertools
import re
import socket
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from contextvars import copy_context
from functools import cached_property
from typing import Any

from pydantic import Field

from abkit.claude.payer import Login, Payer
from abkit.cluster import bundle
from abkit.cluster.host import Greeting
from abkit.cluster.link import NOT_ENCRYPTED, Link, RemoteWorker, is_exposed
from abkit.display import count, duration, listing
from abkit.errors import AbkitError, Stopped
from abkit.experiment.config import ID_FILE
from abkit.experiment.frozen_plan import Fingerprint
from abkit.experiment.schema import Stored, read_stored, write_stored
from abkit.experiment.text import FORMAT
from abkit.harness.fingerprint import CLI_VERSION, SANDBOX, TOOL_VERSION, of_installation, of_installed
from abkit.harness.session import Session
from abkit.progress import Caution, say
from abkit.worker.command import Away
from abkit.worker.local import LocalLanes
from abkit.worker.protocol import MAX_LANES, Check, Inputs, Installed, Worker

_LONGEST_LEASE_S = 20.0  # a worker that hears nothing for this long stops its agents
_FIRST_WORKER_S = 60
ALL_GONE = "Every worker has gone away. Start them again, and run the same command: it resumes."
_POLL_S = 1
_MODELS = "a model variable"


class _ClusterId(Stored):
    """The content of cluster.json: the name under which workers keep an experiment's runs, even if it moves."""

    format: int = FORMAT
    id: str = Field(pattern=r"^[0-9a-f]+$")


class ClusterSite:
    """A `Site` whose workers are the threads of a Dask cluster's workers."""

    def __init__(self, client: Any, local: Session, lanes: LocalLanes, insecure: bool) -> None:
        self._client, self._local, self._lanes, self._insecure = client, local, lanes, insecure
        self._lease_s = min(_LONGEST_LEASE_S, local.experiment.config.cluster.grace_s / 2)
        self._links: dict[str, Link] = {}  # by address; all that are neither refused nor known to be away
        self._refusals: dict[str, str] = {}  # by address
        self._lanes_of: dict[Link, list[RemoteWorker]] = {}
        self._admitted: list[RemoteWorker] = []
        self._wanted: Fingerprint = {}
        self._numbers, self._packing = itertools.count(1), threading.Lock()
        self._heard_at, self._closed, self._is_clear = time.monotonic(), threading.Event(), False

    def inputs(self) -> Inputs:
        return self._lanes.inputs()

    def installed(self) -> dict[str, Installed]:
        found = self._on_each(lambda link: link.call("of_site", "installed"))
        fit: Iterable[Link] = found
        if (plan := self._local.plan) and self._local.has_begun:  # it knows nothing of the tasks that were added since
            own = {link: of_installed(each, plan.tasks) for link, each in found.items()}
            fit = self._on_each(lambda link: _require_alike(own[link] | plan.fingerprint, own[link]))
        self._wanted |= of_installed(found[next(iter(fit))])
        alike = self._on_each(lambda link: _require_alike(self._wanted, of_installed(found[link])))
        return found[next(iter(alike))]

    def check_arms(self) -> Check:
        found = self._on_each(lambda link: link.call("of_site", "check_arms"))
        if all(map(_faults_in, found.values())):
            link, failed = next(iter(found.items()))
            say(Caution(f"every worker fails the check. This is what {link.name} found."))
            return failed
        checks = self._on_each(lambda link: _passed(found[link]))
        payers: dict[str, list[str]] = {}
        for link, check in checks.items():
            absent = " (not logged in now)" if check.payer.login is Login.ABSENT else ""
            payers.setdefault(check.payer.name + absent, []).append(link.name)
        first = next(iter(checks.values()))
        name = "; ".join(f"{payer}, on {listing(names)}" for payer, names in payers.items())
        notional = all(check.payer.notional for check in checks.values())
        return Check(first.arms, Payer(name, notional=notional), first.sandbox_problem, first.warnings)

    def require_sound_tasks(self, jobs: int = 1) -> None:
        """Have each worker prove the tasks, in all its lanes."""
        self._on_each(lambda link: link.call("of_site", "require_sound_tasks", len(link.places)))

    def prove_tasks(self, jobs: int = 1) -> None:
        self._lanes.prove_tasks(jobs)

    def worker(self, number: int) -> RemoteWorker:
        return self.first_lanes()[number - 1]

    def has_workers(self) -> bool:
        return bool(self._workers_now())

    def first_lanes(self) -> list[RemoteWorker]:
        """Return the lanes of the workers that are there from the start, for work that costs nothing."""
        self._present()
        if lanes := self.open_lanes():
            return lanes
        raise Stopped(ALL_GONE)

    def open_lanes(self) -> list[RemoteWorker]:
        """Return the lanes of the workers that are admitted, or are being checked."""
        return [
            lane for link in list(self._links.values()) if not link.is_away for lane in self._lanes_of.get(link, ())
        ]

    def start_workers(self, count: int) -> list[Worker]:
        """Admit the workers that have passed the check, and from now on check and admit any that join."""
        for link in self._on_each(lambda link: link.call("start_workers")):
            self._admitted += self._lanes_of[link]
        self._heard_at = time.monotonic()
        _in_background(self._admit_newcomers)
        return list(self._admitted)

    def lanes(self) -> list[RemoteWorker]:
        """Return the lanes that may be paid for now. Raises Stopped if the scheduler has gone."""
        if time.monotonic() > self._heard_at + self._lease_s:
            raise Stopped(
                "The scheduler does not answer, so the workers have stopped their agents. They keep what is finished. "
                "Start the cluster again on the same machines, and run the same command: it resumes."
            )
        return [lane for lane in self._admitted if not lane.link.is_away]

    def stop(self) -> None:
        for link in self._links.values():
            link.is_stopping = True
        self._tell_all(lambda link: link.tell("stop"))

    def clear(self) -> None:
        self._is_clear = True

    def close(self) -> None:
        """Have the workers let go of their lanes. Once collection is complete, they also remove their files."""
        self._closed.set()
        if self._is_clear:
            wait([_in_background(link.call, "close", True) for link in list(self._links.values())])
        else:
            self._tell_all(lambda link: link.tell("close"))
        for link in list(self._links.values()):
            link.drop()

    def _tell_all(self, action: Callable[[Link], object]) -> None:
        wait([_in_background(action, link) for link in list(self._links.values())], timeout=self._lease_s / 4)

    def _present(self) -> list[Link]:
        """Return the workers that were there at the start, and are still fit to be used."""
        if not self._wanted:
            self._open_first_workers()
        return list(self._links.values())

    def _open_first_workers(self) -> None:
        give_up_at = time.monotonic() + _FIRST_WORKER_S
        if not self._new_links():
            say(f"Waiting up to {duration(_FIRST_WORKER_S)} for the cluster's first worker.")
            while not self._new_links():
                if time.monotonic() > give_up_at:
                    raise AbkitError("The cluster has no worker. Start one with `dask worker ADDRESS --nthreads 4`.")
                time.sleep(_POLL_S)
        found = self._on_these(list(self._links.values()), self._open)
        self._wanted = _required(self._local, list(found.values()))
        links = self._on_these(found, lambda link: _require_alike(self._wanted, found[link]))
        lanes = sum(len(link.places) for link in links)
        say(f"The cluster has {count(lanes, 'lane')} on {count(len(links), 'worker')}.")

    def _workers_now(self) -> dict[str, dict[str, Any]]:
        """Return what the scheduler knows of each worker, by its address."""
        try:
            return self._client.sync(self._client.scheduler.identity, n_workers=-1)["workers"]
        except (OSError, RuntimeError, AttributeError):  # the last two once the client has closed itself
            raise Stopped("The scheduler has gone. Start the cluster again, and run the same command.") from None

    def _new_links(self) -> list[Link]:
        """Return a link to each worker that has none, or whose last one was lost."""
        workers = self._workers_now()
        self._heard_at, folder, links = time.monotonic(), self._local.experiment.folder, []
        for address, info in sorted(workers.items(), key=lambda item: str(item[1]["name"])):
            if address not in self._refusals and (address not in self._links or self._links[address].is_away):
                caller, lanes = f"{socket.gethostname()} {folder} {address}", min(info["nthreads"], MAX_LANES)
                greeting = Greeting(self._id, caller, lanes, self._lease_s, self._bundle.key)
                links.append(Link(self._client, address, str(info["name"]), greeting))
        self._links |= {link.address: link for link in links}
        return links

    def _open(self, link: Link) -> Fingerprint:
        """Have a worker take its lanes, and return all that must be the same on every worker."""
        if is_exposed(link.address) and not self._insecure:
            raise AbkitError(f"{link.address} {NOT_ENCRYPTED}")
        description = link.open(self._bundle, self._archive)
        self._lanes_of[link] = [RemoteWorker(link, index, next(self._numbers)) for index in range(len(link.places))]
        return of_installation(description.installation) | {_MODELS: description.model_variables or ""}

    def _admit_newcomers(self) -> None:
        while not self._closed.wait(_POLL_S):
            with contextlib.suppress(Stopped):  # `lanes` says so, once that has lasted
                for link in self._new_links():
                    _in_background(self._on_these, [link], self._admit)

    def _admit(self, link: Link) -> None:
        _require_alike(self._wanted, self._open(link))
        if any(arm.install for arm in self._local.experiment.config.arms.values()):
            _require_alike(self._wanted, of_installed(link.call("of_site", "installed")))
        payer = _passed(link.call("of_site", "check_arms")).payer
        link.call("of_site", "require_sound_tasks", len(link.places))
        link.call("start_workers")
        say(f"Worker {link.name} has joined, and passed the check. Who pays: {payer}")
        self._admitted += self._lanes_of[link]

    def _on_each(self, action: Callable[[Link], Any]) -> dict[Link, Any]:
        return self._on_these(self._present(), action)

    def _on_these(self, links: Iterable[Link], action: Callable[[Link], Any]) -> dict[Link, Any]:
        """Do something on these workers at once, and return its results. One on which it fails is refused."""
        futures = {link: _in_background(action, link) for link in links}
        results, refusals = {}, []
        for link, future in futures.items():
            try:
                while not wait([future], timeout=_POLL_S).done:
                    if link.is_away:
                        raise Away
                results[link] = future.result()
            except Away:
                if not self._admitted:
                    say(Caution(f"worker {link.name} does not answer."))
                self._forget(link)
            except AbkitError as error:
                reason = bundle.with_own_paths(str(error), self._local.experiment)
                self._refusals[link.address] = refusal = f"worker {link.name} is refused: {reason}"
                refusals.append(refusal)
                self._forget(link)
        if results or self._admitted:
            say(*map(Caution, refusals))
            return results
        if refusals:
            raise AbkitError("\n".join(["No worker can be used, and nothing was spent.", *self._refusals.values()]))
        raise Stopped(ALL_GONE)

    def _forget(self, link: Link) -> None:
        link.drop()
        if self._links.get(link.address) is link:
            del self._links[link.address]

    @cached_property
    def _id(self) -> str:
        file = self._local.experiment.folder / ID_FILE
        if (stored := read_stored(_ClusterId, file)) is None:
            write_stored(file, stored := _ClusterId(id=uuid.uuid4().hex))
        return stored.id

    @cached_property
    def _bundle(self) -> bundle.Bundle:
        return bundle.describe(self._local.experiment, self._lanes.starts)

    def _archive(self) -> bytes:
        with self._packing:
            return self._packed

    @cached_property
    def _packed(self) -> bytes:
        return bundle.pack(self._local.experiment, self._lanes.starts, self._lanes.folder / "bundle")


def _required(local: Session, found: list[Fingerprint]) -> Fingerprint:
    """Return what is asked of a worker, given what the first ones have.

    Once runs are measured, the plan decides all. Before that, it or else this machine decides the versions. Most of the
    workers decide the rest, as the harness may be a laptop. The sandbox is required if the plan or any worker has it.
    """
    frozen = local.plan.fingerprint if local.plan else {}
    wanted = {key: Counter(each.get(key, "") for each in found).most_common(1)[0][0] for key in found[0]}
    if local.has_begun:
        wanted |= {key: frozen[key] for key in wanted if key in frozen}
    else:
        try:
            known = frozen or of_installation(local.installation)
        except AbkitError:  # this machine need not have Claude Code
            known = {}
        versions = [CLI_VERSION, *(TOOL_VERSION.format(arm=arm) for arm in local.setups)]
        wanted |= {key: known[key] for key in versions if key in known}
        if any(each.get(SANDBOX) == "on" for each in (frozen, *found)):
            wanted[SANDBOX] = "on"
    return wanted | {_MODELS: local.site.inputs().model_variables or ""}


def _require_alike(wanted: Fingerprint, own: Fingerprint) -> None:
    """Raise an error that says how a worker differs."""
    differences = []
    for key in (key for key in own if own[key] != wanted.get(key)):
        values = f" is {own[key] or 'none'} there, not {wanted.get(key) or 'none'}"
        differences.append(key + (" differs" if re.fullmatch("[0-9a-f]{12}", own[key]) else values))
    if differences:
        raise AbkitError(f"{'; '.join(differences)}. Install the same there, and restart it.")


def _faults_in(check: Check) -> list[str]:
    return [f"in arm {name}, {fault}" for name, arm in check.arms.items() for fault in arm.faults]


def _passed(check: Check) -> Check:
    if faults := _faults_in(check):
        raise AbkitError(" ".join(faults))
    return check


def _in_background(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
    """Call a function in a thread that cannot keep abkit from ending, as one that waits on a dead network would."""
    future: Future[Any] = Future()

    def call() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=(call,), daemon=True).start()
    return future
