"""Confine a command with bubblewrap: everything read-only, the answers hidden, a few folders writable."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache
from pathlib import Path

TMP = Path("/tmp")
_BASE = "--ro-bind / / --dev /dev --proc /proc --unshare-pid --die-with-parent --new-session --cap-drop ALL".split()


def bubblewrap() -> str | None:
    """Return bubblewrap's path, if it is installed and this system lets it work."""
    return None if problem() else shutil.which("bwrap")


def problem() -> str:
    """Return why there can be no sandbox and what to do, in whole sentences. It is empty if bubblewrap works."""
    if path := shutil.which("bwrap"):
        return _failure_of(path)
    if sys.platform != "linux":
        return "The sandbox needs bubblewrap, which runs only on Linux. Run abkit in a container."
    return "bubblewrap is not installed. Install it (apt install bubblewrap), or run abkit in a container."


@cache
def _failure_of(path: str) -> str:
    """Return why the bubblewrap at this path cannot confine a trivial command, or nothing if it can."""
    try:
        done = subprocess.run([path, *_BASE, "true"], capture_output=True, text=True, errors="replace")
    except OSError as error:
        return f"bubblewrap is installed, but {path} cannot be run ({error.strerror}). Install it again."
    if done.returncode == 0:
        return ""
    message = " ".join(done.stderr.split()) or f"exit {done.returncode}"
    return (
        f"bubblewrap is installed, but fails ({message}). Let it make user namespaces "
        "(Ubuntu 24.04 needs an AppArmor profile for bwrap), or run abkit in a container."
    )


@dataclass(frozen=True)
class Mount:
    """A file or folder that appears at another path, without its `hidden` entries."""

    source: Path
    target: Path
    writable: bool = False
    hidden: list[Path] = field(default_factory=list)

    def flags(self) -> list[str]:
        """Return bubblewrap's flags for this mount."""
        flags = ["--bind" if self.writable else "--ro-bind", str(self.source), str(self.target)]
        for entry in self.hidden:
            flags += _hiding_flags(entry, self.target / entry.name)
        return flags


class _Access(Enum):
    HIDE = auto()
    READ = auto()
    WRITE = auto()


@dataclass(frozen=True, kw_only=True)
class MountRules:
    """What a confined command can see and write. Any other path is read-only. Rules are combined with `+`."""

    hidden: list[Path] = field(default_factory=list)
    needed: list[Path] = field(default_factory=list)  # readable even in a hidden folder, or in /tmp, which is replaced
    writable: list[Path] = field(default_factory=list)
    scratch: list[Path] = field(default_factory=list)  # hidden, and what is written there is thrown away
    moved: list[Mount] = field(default_factory=list)
    credentials: list[Path] = field(default_factory=list)  # hidden, and a file is empty: tools fail on a forbidden one
    lent: list[Path] = field(default_factory=list)  # credentials that this command may read all the same

    def __add__(self, other: "MountRules") -> "MountRules":
        return MountRules(**{name: rules + getattr(other, name) for name, rules in vars(self).items()})

    def wrap(self, argv: list[str], cwd: Path, tmp: Path) -> list[str]:
        """Return the command that runs `argv` in `cwd` under these rules, with the folder `tmp` as its /tmp."""
        lent = _resolved(self.lent)
        credentials = {path for path in _resolved(self.credentials) if lent.isdisjoint([path, *path.parents])}
        access_to = self._access_by_path(credentials)
        (empty := tmp.with_name("empty")).touch()
        mounts = ["--bind", str(tmp), str(TMP)]
        remounts = []  # these come last, since nothing can be mounted in a folder that is already read-only
        # Outer folders are mounted first, so that the rule nearest to a path wins.
        for path in sorted(access_to, key=lambda path: len(path.parts)):
            access = access_to[path]
            inherited = next((access_to[parent] for parent in path.parents if parent in access_to), None)
            if access is _Access.WRITE:
                mounts += ["--bind", str(path), str(path)]
            elif access is inherited:
                continue
            elif access is _Access.READ:
                mounts += ["--ro-bind", str(path), str(path)]
            elif path in credentials and not path.is_dir():
                mounts += ["--ro-bind", str(empty), str(path)]
            else:
                mounts += _hiding_flags(path, path)
                if path.is_dir() and path not in _resolved(self.scratch):
                    remounts += ["--remount-ro", str(path)]
        for mount in self.moved:
            mounts += mount.flags()
        return [str(bubblewrap()), *_BASE, *mounts, *remounts, "--chdir", str(cwd), "--", *argv]

    def _access_by_path(self, credentials: set[Path]) -> dict[Path, _Access]:
        """Return each path that needs a mount. Of several rules for one path, writable wins, and then hidden."""
        hidden = _resolved(self.hidden + self.scratch) | credentials
        # A program may reach a needed path through a link, so the path as it was given counts too.
        needed = _resolved(self.needed) | {Path(os.path.abspath(path)) for path in self.needed if path.exists()}
        access_to = {}
        for path in needed:
            if TMP in path.parents:
                access_to[TMP / path.relative_to(TMP).parts[0]] = _Access.READ
            if hidden.intersection(path.parents):
                access_to[path] = _Access.READ
        access_to |= dict.fromkeys(hidden, _Access.HIDE)
        access_to |= dict.fromkeys(_resolved(self.writable), _Access.WRITE)
        return access_to


def _resolved(paths: list[Path]) -> set[Path]:
    """Return the real paths of those that exist."""
    return {path.resolve() for path in paths if path.exists()}


def _hiding_flags(path: Path, place: Path) -> list[str]:
    """Return the flags that hide a file or folder, which would appear at `place` in the sandbox."""
    if path.is_dir():
        return ["--tmpfs", str(place)]
    return ["--ro-bind", os.devnull, str(place)]
