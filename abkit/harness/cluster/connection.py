"""Connect to a Dask scheduler, but not over a network in the clear."""

import contextlib
import ipaddress
import logging
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from abkit.errors import AbkitError

CONNECT_TIMEOUT_S = 20
_PROTECTED = ("tls", "wss", "inproc")
NOT_ENCRYPTED = (
    "is not encrypted, so anyone on that network could read your code and the files in `copy`, and run commands with "
    "the workers' keys. Use Dask's TLS, with a tls:// address. If you trust the network, add --insecure "
    "(insecure=True in Python)."
)


def is_exposed(address: str) -> bool:
    """Return whether what is sent to an address crosses a network unencrypted."""
    parts = urlsplit(address if "://" in address else f"tcp://{address}")
    if parts.scheme in _PROTECTED or parts.hostname == "localhost":
        return False
    try:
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
    try:
        if is_exposed(address) and not insecure:
            raise AbkitError(f"{address} {NOT_ENCRYPTED}")
        is_ours = isinstance(cluster, str)
        client = Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False) if is_ours else given
    except (OSError, ValueError, TypeError) as error:
        raise AbkitError(
            f"{address}: no Dask scheduler answers there ({error}). Start `dask scheduler`, and give the address that "
            "it prints. For tls://, set Dask's certificates too."
        ) from None
    if not is_ours:
        yield client
        return
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # it would tell of a lost worker with a traceback
    try:
        yield client
    finally:
        with contextlib.suppress(OSError):  # the scheduler has gone
            client.close(timeout=5)
