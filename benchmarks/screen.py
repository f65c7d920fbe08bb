"""Screen 500 MB and 5 GB of history, beside ccusage if it is installed, and beside a bare `json.loads` pass."""

import re
import shutil
import tarfile

from abkit.screen.files import logs_in
from abkit.screen.history import write_made_up
from benchmarks.machine import scratch
from benchmarks.speed import measure, row
from benchmarks.table import table, target
from tests.support import SHARED

SIZE = 500_000_000
BARE_PASS = """
import json, pathlib
for path in pathlib.Path("config").rglob("*.jsonl"):
    for line in path.open("rb"):
        json.loads(line)
"""
_ID_START = re.compile(rb'"(msg_|req_)')


def sample_logs(folder):
    """Return the bytes of some logs, by name: the public histories if they are at hand, or else made-up ones."""
    for name in ("authgo", "cclog", "spotter"):
        if (path := SHARED / "history" / f"{name}.tar.xz").exists():
            with tarfile.open(path) as archive:
                archive.extractall(folder, filter="data")
    if not folder.exists():
        write_made_up(folder)
    return {f"{log.stem}-{number}.jsonl": log.read_bytes() for number, log in enumerate(logs_in(folder))}


def grow(config, logs, size):
    """Add copies of the logs with new ids, each as a project, until there are this many bytes."""
    for copy in range(-(-size // sum(map(len, logs.values())))):
        project = config / "projects" / f"-project-{copy}"
        if not project.exists():
            project.mkdir(parents=True)
            for name, data in logs.items():
                (project / name).write_bytes(_ID_START.sub(rb'"\g<1>%d_' % copy, data))


def main():
    with scratch() as (root, _):
        logs = sample_logs(root / "sample")
        grow(root / "config", logs, SIZE)
        (root / "bare.py").write_text(BARE_PASS)
        own = measure("abkit screen config --json", root, times=2)
        others = {"json.loads": measure("python bare.py", root, times=2)}
        if shutil.which("ccusage"):
            others["ccusage"] = measure("CLAUDE_CONFIG_DIR=config ccusage daily --json --offline", root, times=2)
        grow(root / "config", logs, 10 * SIZE)
        large = measure("abkit screen config --json", root, times=1)
    rows = [row(f"{name}, 500 MB", usage) for name, usage in {"abkit screen": own, **others}.items()]
    table(["Command", "Seconds", "MB"], *rows, row("abkit screen, 5 GB", large))
    name, other = others.popitem()
    target(f"at most 3 times {name}'s: {own.seconds / other.seconds:.2f}", own.seconds <= 3 * other.seconds)
    target("under 400 MB", max(own.megabytes, large.megabytes) < 400)
    target(
        f"ten times the history takes at most 12 times as long: {large.seconds / own.seconds:.1f}",
        large.seconds <= 12 * own.seconds,
    )
