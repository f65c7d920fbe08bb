"""Confine a command with bubblewrap: everything read-only, the answers hidden, a few folders writable."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

TMP = Path("/tmp")
_BASE = "--ro-bind / / --dev /dev --proc /proc --unshare-pid --die-with-parent --new-session --cap-drop ALL".split()


def bubblewrap() -> str | None:
    """Return its path, if it is installed and this system lets it work."""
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
    try:
        done = subprocess.run([path, *_BASE, "true"], capture_output=True, text=True, errors="replace")
    except OSError as error:
        return f"bubblewrap is installed, but {path} cannot be run ({error.strerror}). Install it again."
    if done.returncode == 0:
        return ""
    said = " ".join(done.stderr.split()) or f"exit {done.returncode}"
    return (
        f"bubblewrap is installed, but fails ({said}). Let it make user namespaces "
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
        flags = ["--bind" if self.writable else "--ro-bind", str(self.source), str(self.target)]
        for entry in self.hidden:
            place = str(self.target / entry.name)
            flags += ["--tmpfs", place] if entry.is_dir() else ["--ro-bind", os.devnull, place]
        return flags


@dataclass(frozen=True)
class MountRules:
    hidden: list[Path]
    needed: list[Path]  # readable even inside a hidden folder, or in /tmp, which is replaced
    writable: list[Path]
    scratch: list[Path] = field(default_factory=list)  # hidden, and what is written there is thrown away
    moved: list[Mount] = field(default_factory=list)

    def __add__(self, other: "MountRules") -> "MountRules":
        return MountRules(
            *(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def wrap(self, argv: list[str], cwd: Path, tmp: Path) -> list[str]:
        """Mounts apply from the outermost in, so the rule nearest to a path wins."""
        hidden = {path.resolve() for path in self.hidden + self.scratch if path.exists()}
        needed = {
            form for path in self.needed if path.exists() for form in (Path(os.path.abspath(path)), path.resolve())
        }
        in_tmp = {TMP / path.relative_to(TMP).parts[0] for path in needed if TMP in path.parents}
        rules = dict.fromkeys(in_tmp, "read")
        rules |= {path: "read" for path in needed if hidden & set(path.parents)}
        rules |= dict.fromkeys(hidden, "hide") | {path.resolve(): "write" for path in self.writable if path.exists()}

        mounts, sealed = ["--bind", str(tmp), str(TMP)], []
        for path, rule in sorted(rules.items(), key=lambda item: len(item[0].parts)):
            outer = next((rules[parent] for parent in path.parents if parent in rules), None)
            if rule == outer and rule != "write":
                continue
            if rule != "hide":
                mounts += ["--bind" if rule == "write" else "--ro-bind", str(path), str(path)]
            elif path.is_dir():
                mounts += ["--tmpfs", str(path)]
                sealed += [] if path in self.scratch else ["--remount-ro", str(path)]
            else:
                mounts += ["--ro-bind", os.devnull, str(path)]
        mounts += [flag for mount in self.moved for flag in mount.flags()]
        return [str(bubblewrap()), *_BASE, *mounts, *sealed, "--chdir", str(cwd), "--", *argv]
