"""Make a home folder that has the user's toolchains, but none of their shell start-up files or Claude Code settings."""

import re
from pathlib import Path

from abkit.harness import tree

_LEFT_OUT = re.compile(r"\.(bash\w*|z(shrc|shenv|profile|login|logout)|profile|shrc|kshrc|claude.*|cache)")
# Caches that are useless unless writable. The run gets empty ones, unless the user lists theirs in sandbox.writable.
_PRIVATE_CACHES = re.compile(r"abkit|claude.*|go-build|golangci-lint|uv|pip|composer|yarn|deno|s?ccache|matplotlib")


def mirror(target: Path, writable: list[Path]) -> None:
    home = Path.home()
    (tree.empty(target) / ".cache").mkdir()
    for entry in home.iterdir() if home.is_dir() else ():
        if not _LEFT_OUT.fullmatch(entry.name):
            (target / entry.name).symlink_to(entry)
    for entry in home.glob(".cache/*"):
        listed = any(entry.resolve().is_relative_to(path) for path in writable)
        if entry.name != "abkit" and (listed or not _PRIVATE_CACHES.fullmatch(entry.name)):
            (target / ".cache" / entry.name).symlink_to(entry)
