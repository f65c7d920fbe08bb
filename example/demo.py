"""Collect the example for free: the real CLI, the stand-in and the scripted model, in a scratch folder."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

from abkit.claude.stand_in import StandIn
from example.model import ScriptedModel

ROOT = Path(__file__).parent.parent
MARKER = "made-by-the-demo"


def bundled_cli() -> Path:
    """The Claude Code that claude-agent-sdk ships, never the one on this machine."""
    package = importlib.util.find_spec("claude_agent_sdk")
    assert package and package.origin, "claude-agent-sdk is not installed: run `make demo`"
    return Path(package.origin).parent / "_bundled" / "claude"


def clean_environment(home: Path) -> dict[str, str]:
    """None of this machine's settings or credentials, and workspaces that go when `home` goes."""
    home.mkdir(exist_ok=True)
    path = os.pathsep.join([str(bundled_cli().parent), str(Path(sys.executable).parent), os.environ["PATH"]])
    folders = {"HOME": str(home), "XDG_CACHE_HOME": str(home / "cache")}
    return folders | {"PATH": path, "LANG": "C.UTF-8", "SHELL": shutil.which("bash") or "/bin/sh"}


def lay_out(scratch: Path) -> Path:
    if scratch.exists() and not (scratch / MARKER).exists():
        sys.exit(f"{scratch}: the demo did not make this folder, so it will not replace it. Name a new one.")
    shutil.rmtree(scratch, ignore_errors=True)
    (experiment := scratch / "data" / "example").mkdir(parents=True)
    (scratch / MARKER).touch()
    for folder in ("example/project", "tasks"):
        shutil.copytree(ROOT / folder, scratch / folder)
    for name in ("experiment.toml", "trim-hook.json", "trim.py"):
        shutil.copy(ROOT / "data" / "example" / name, experiment)
    return experiment


def collect(experiment: Path, home: Path) -> int:
    with StandIn(ScriptedModel()) as stand_in:
        command = [sys.executable, "-m", "abkit", "collect", experiment, "--yes"]
        return subprocess.run(command, env=clean_environment(home) | stand_in.env).returncode


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    sys.exit(collect(lay_out(folder), folder / "home"))
