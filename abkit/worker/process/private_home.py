"""Make a home folder that has the user's toolchains, but none of their shell, Claude Code or RTK settings."""

import os
import re
from pathlib import Path

from abkit.worker.files import tree

_LEFT_OUT = re.compile(r"\.(bash\w*|z(shrc|shenv|profile|login|logout)|profile|shrc|kshrc|claude.*|cache)")
# Caches that are useless unless writable. The run gets empty ones, unless the user lists theirs in sandbox.writable.
_PRIVATE_CACHES = re.compile(r"claude.*|go-build|golangci-lint|uv|pip|composer|yarn|deno|s?ccache|matplotlib")
_MACOS_CONFIG = "Library/Application Support"
_XDG_CONFIG = ".xdg-config"  # stands for the user's XDG_CONFIG_HOME


def mirror(target: Path, writable: list[Path]) -> None:
    """Make `target` a mirror of the user's home: a folder of links to all in it that a run may use."""
    (tree.empty(target) / ".cache").mkdir()
    for name, entry in usable_entries(writable).items():
        (target / name).symlink_to(entry)
    _leave_out(target, ".config/rtk")
    _leave_out(target, f"{_MACOS_CONFIG}/rtk")
    if chosen := os.environ.get("XDG_CONFIG_HOME"):
        tree.clear_way(target, _XDG_CONFIG).symlink_to(os.path.abspath(chosen))
        _leave_out(target, f"{_XDG_CONFIG}/rtk")


def usable_entries(writable: list[Path]) -> dict[str, Path]:
    """Return what a run may use of the user's home, by its path there."""
    home = Path.home()
    entries = [entry for entry in home.glob("*") if not _LEFT_OUT.fullmatch(entry.name)]
    entries += [entry for entry in home.glob(".cache/*") if _is_shared_cache(entry, writable)]
    return {str(entry.relative_to(home)): entry for entry in entries}


def config_folders(target: Path) -> list[Path]:
    """Return each folder of a mirror in which a program may look for its config. None of them is a link."""
    return [target / name for name in (".config", _MACOS_CONFIG, _XDG_CONFIG)]


def variables(target: Path, env: dict[str, str]) -> dict[str, str]:
    """Return the variables that lead to a mirror. An XDG_CONFIG_HOME that the experiment sets is left alone."""
    chosen = os.environ.get("XDG_CONFIG_HOME")
    if chosen and env.get("XDG_CONFIG_HOME") == chosen:
        return {"HOME": str(target), "XDG_CONFIG_HOME": str(target / _XDG_CONFIG)}
    return {"HOME": str(target)}


def _is_shared_cache(cache: Path, writable: list[Path]) -> bool:
    """Return whether a run gets this folder of the user's ~/.cache."""
    if cache.name == "abkit":  # it may hold other runs' workspaces
        return False
    is_writable = any(cache.resolve().is_relative_to(path) for path in writable)
    return is_writable or not _PRIVATE_CACHES.fullmatch(cache.name)


def _leave_out(target: Path, name: str) -> None:
    """Remove a path from a mirror, by turning each link on the way to it into a folder of links."""
    folder = target
    for part in Path(name).parent.parts:
        folder /= part
        if not folder.is_symlink():
            return
        real = folder.readlink()
        folder.unlink()
        folder.mkdir()
        for entry in real.glob("*"):
            (folder / entry.name).symlink_to(entry)
    (target / name).unlink(missing_ok=True)
