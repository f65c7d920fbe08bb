"""Decide what the sandbox hides from the agent, and what must stay usable inside it."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from abkit.worker import shell
from abkit.worker.files import snapshot
from abkit.worker.process import lent_login
from abkit.worker.process.sandbox import MountRules
from abkit.worker.rig import Rig, cache_folder, former_cache_folder

_RESULTS = (".html", ".ipynb", ".diff", ".patch")


def mount_rules(rig: Rig, env: dict[str, str]) -> MountRules:
    """Return a lane's mounts, given its variables. All arms have the same, so that they tell the agent nothing."""
    here = rig.experiment
    hidden = [
        *rig.repository.places(),
        *rig.private,
        here.folder,
        here.folder / snapshot.FOLDER,
        cache_folder(),
        former_cache_folder(),
    ]
    hidden += lent_login.places(env)
    needed = [Path.home(), *(path for arm in rig.setups for path in _needed_by(rig, arm, env))]
    needed += [path for start in rig.starts.values() for path in shell.paths(start.verify, env)]
    needed += [_installation(path.parent, here.repo) for path in needed if path.parent.name in ("bin", ".bin")]
    if here.folder != here.repo:  # a hook may need the files beside it
        needed += [path for path in here.folder.iterdir() if path.suffix not in _RESULTS]
    return MountRules(hidden, needed, [here.path(path) for path in rig.config.sandbox.writable])


def _needed_by(rig: Rig, arm: str, lane_env: dict[str, str]) -> Iterator[Path]:
    here, env = rig.experiment, rig.arm_env(arm, lane_env)
    yield from map(here.path, rig.config.arms[arm].files)
    yield from (
        Path(value) for name, value in env.items() if name.endswith(("_FILE", "_CREDENTIALS")) and value[:1] == "/"
    )
    yield from (
        _installation(Path(folder), here.repo) for folder in env.get("PATH", "").split(":") if folder[:1] == "/"
    )
    for command in rig.setups[arm].commands:
        yield from shell.paths(command, env)
        found = (shutil.which(name, path=env.get("PATH")) for name in shell.programs(command, env))
        yield from map(Path, filter(None, found))


def _installation(programs: Path, repo: Path) -> Path:
    """What the programs in a folder need beside them. A project's own bin/ is its source, and stays hidden."""
    if (programs.parent / "pyvenv.cfg").exists() or programs.parent.name in ("node_modules", "vendor"):
        return programs.parent
    return repo if programs.is_relative_to(repo) else programs
