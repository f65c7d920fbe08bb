"""Network namespaces for workers, each joined to this one by a link that can be cut. They need root and iproute2."""

import contextlib
import ctypes
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

from abkit.claude.stand_in import StandIn

BRIDGE, HOST = f"abk{os.getpid()}", "10.213.0.1"
_NEW_NETWORK = 0x40000000


def ip(*words):
    subprocess.run(["ip", *words], check=True, capture_output=True)


@contextlib.contextmanager
def bridge():
    ip("link", "add", BRIDGE, "type", "bridge")
    try:
        ip("addr", "add", f"{HOST}/24", "dev", BRIDGE)
        ip("link", "set", BRIDGE, "up")
        yield
    finally:
        ip("link", "del", BRIDGE)


@contextlib.contextmanager
def namespace(number, model):
    """Yield a namespace's name, which is also its link's, and a stand-in inside it that a cut does not reach."""
    name = f"{BRIDGE}-{number}"
    ip("netns", "add", name)
    try:
        ip("link", "add", name, "type", "veth", "peer", "name", "eth0", "netns", name)
        ip("link", "set", name, "master", BRIDGE, "up")
        ip("-n", name, "addr", "add", f"{HOST[:-1]}{number + 1}/24", "dev", "eth0")
        for device in ("eth0", "lo"):
            ip("-n", name, "link", "set", device, "up")
        with contextlib.ExitStack() as stack, ThreadPoolExecutor(1) as thread:
            thread.submit(_enter, name).result()
            yield name, thread.submit(stack.enter_context, StandIn(model)).result()
    finally:
        ip("netns", "del", name)


def _enter(name):
    with open(f"/run/netns/{name}") as handle:
        if ctypes.CDLL(None).setns(handle.fileno(), _NEW_NETWORK):
            raise OSError(f"cannot enter {name}")
