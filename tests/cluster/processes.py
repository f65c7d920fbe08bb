"""A real Dask scheduler and workers, each a process with a home folder and a key of its own."""

import contextlib
import os
import signal
import socket
import subprocess
import sys

import psutil

from example.demo import clean_environment
from tests.support import ROOT, wait_for

DASK = [sys.executable, "-m", "dask"]


def key_of(name):
    return f"the-own-key-of-{name}"


class Cluster:
    """Use it in a `with` block. Workers send their requests to the stand-in that `api_env` leads to."""

    def __init__(self, root, api_env, host="127.0.0.1", protocol="tcp", env=None):
        with socket.create_server((host, 0)) as free:
            self.port = free.getsockname()[1]
        self.root, self.host, self.protocol = root, host, protocol
        self.address = f"{protocol}://{host}:{self.port}"
        self.api_env, self.env = api_env, env or {}
        self.running = {}

    def __enter__(self):
        self.start_scheduler()
        return self

    def __exit__(self, *error):
        for name in list(self.running):
            self.kill(name)

    def start_scheduler(self):
        place = ["--host", self.host, "--port", str(self.port), "--protocol", self.protocol]
        self._start("scheduler", [*DASK, "scheduler", *place, "--dashboard-address", "127.0.0.1:0"], "Scheduler at")

    def start_workers(self, *names, threads=1, env=None, options=("--no-nanny",), prefix=()):
        """Start workers, or start them again on the disks that they had, and wait until they have joined."""
        for name in names:
            own = self.api_env | {"ANTHROPIC_API_KEY": key_of(name), "CLAUDE_CODE_MAX_RETRIES": "0"} | (env or {})
            shape = ["--name", name, "--nthreads", str(threads), "--memory-limit", "0", *options]
            self._start(
                name, [*prefix, *DASK, "worker", self.address, *shape, "--dashboard-address", "127.0.0.1:0"], env=own
            )
        for name in names:
            wait_for(lambda name=name: "Registered to" in self.log(name))

    def kill(self, name, number=signal.SIGKILL):
        """End the scheduler or a worker, with its nanny if it has one. Its supervisors are left to notice."""
        process = self.running.pop(name)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, number)
        process.wait()

    def log(self, name):
        return (self.root / f"{name}.log").read_text()

    def files_of(self, name):
        return [path for path in (self.root / f"home-{name}" / "cache").rglob("*") if path.is_file()]

    def processes(self):
        """Every living process that a run on one of the workers started."""
        found = psutil.process_iter(["environ", "cmdline"])
        mine = [p for p in found if (p.info["environ"] or {}).get("ABKIT_EXPERIMENT", "").startswith(f"{self.root}/")]
        return [process.info["cmdline"] for process in mine]

    def _start(self, name, command, ready="", env=None):
        home = self.root / f"home-{name}"
        env = clean_environment(home) | {"PYTHONPATH": str(ROOT), "TMPDIR": str(home)} | self.env | (env or {})
        with (self.root / f"{name}.log").open("w") as log:
            self.running[name] = subprocess.Popen(
                command, env=env, cwd=home, stdout=log, stderr=log, start_new_session=True
            )
        wait_for(lambda: ready in self.log(name))
