"""Connect to a Dask scheduler, but not over a network in the clear."""

import asyncio
import contextlib
import ipaddress
import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

from abkit.errors import AbkitError

CONNECT_TIMEOUT_S = 20
_GIVE_ADDRESS = 'Give the address that `dask scheduler` prints after "Scheduler at".'
_PROTECTED = ("tls", "wss", "inproc")
NOT_ENCRYPTED = (
    "is not encrypted, so anyone on that network could read your code and the files in `copy`, and run commands with "
    "the workers' keys. Use Dask's TLS, with a tls:// address. If you trust the network, add --insecure "
    "(insecure=True in Python)."
)


def is_exposed(address: str) -> bool:
    """Return whether what is sent to an address crosses a network unencrypted."""
    try:
        parts = urlsplit(address if "://" in address else f"tcp://{address}")
        if parts.scheme in _PROTECTED or parts.hostname == "localhost":
            return False
        return not ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        return True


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


def _new_client(address: str) -> Any:
    """Connect, but knock first: a Client that cannot connect hangs, and then prints a traceback."""
    from distributed import Client

    try:
        with ThreadPoolExecutor(1) as thread:  # a notebook's own thread has an event loop already
            kind = thread.submit(asyncio.run, _kind_at(address)).result()
        if kind != "Scheduler":
            raise AbkitError(f"{address} is a {kind.lower()}, not a scheduler. {_GIVE_ADDRESS}")
        return Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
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
    async with rpc(address, connection_args=settings, timeout=CONNECT_TIMEOUT_S) as listener:
        return (await asyncio.wait_for(listener.identity(), CONNECT_TIMEOUT_S))["type"]
