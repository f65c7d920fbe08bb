"""Record what an arm's installer wrote to a workspace and to its home folder."""

import json
import re
import stat
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from abkit.claude import discovery
from abkit.claude.environment import UPSTREAM
from abkit.experiment.text import FORMAT, MB, digest
from abkit.worker import protect, tree
from abkit.worker.command import Exit
from abkit.worker.confinement import USERS_PACKAGES
from abkit.worker.machine import Route

_PROGRAMS = "~/.local/bin/"
_is_content = protect.matcher(discovery.CONTENT)
_NEW_EACH_TIME = re.compile(
    r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d[\d:.]*(Z|[+-][\d:]+)?)?|\b1\d{9,18}\b"  # a time
    r"|\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b[0-9a-f]{16,}\b",  # a random id
    re.I,
)


@dataclass(frozen=True)
class Record:
    """One run of an installer."""

    seconds: float
    said: str  # the end of its output
    config_files: list[str]  # those that Claude Code reads; "~/" starts one in the home folder
    other_files: list[str]  # by their outermost names
    digest: str  # of the configuration
    digest_in_any_lane: str  # the same without its numbers
    upstream: str | None  # as it was told, if it was
    port: int | None  # as it wrote that into a file, if it did
    format: int = FORMAT

    @property
    def has_written(self) -> bool:
        """Whether it wrote anything. `curl URL | sh` writes nothing and exits 0 when the download fails."""
        return bool(self.config_files or self.other_files)

    @property
    def programs(self) -> list[str]:
        """The programs that it put in the home folder."""
        return [name for name in self.other_files if name.startswith(_PROGRAMS)]

    @property
    def essentials(self) -> str:
        """A hash of what it must write in every lane. An index may differ."""
        return digest(self.digest_in_any_lane, self.programs)

    @property
    def configures_home(self) -> bool:
        """Whether Claude Code must read the arm's own config folder."""
        return any(name.startswith("~/.claude") for name in self.config_files)


def record_of(workspace: Path, changed: list[str], home: Path, route: Route, done: Exit) -> Record:
    """Return the record of an installer that has changed these files of the workspace, and filled the home folder."""
    in_home = [name for name, info in tree.scan(home).items() if not stat.S_ISDIR(info.st_mode)]
    in_home = [name for name in in_home if not name.endswith(USERS_PACKAGES)]
    texts = {name: _text(workspace / name) for name in changed} | {f"~/{name}": _text(home / name) for name in in_home}
    config = {name: text for name, text in texts.items() if _is_content(name.removeprefix("~/"))}
    if servers := discovery.in_home(home, workspace).servers:  # the rest of this file is the CLI's own state
        config["~/.claude.json"] = json.dumps(servers, sort_keys=True)
    others = {_outermost(name) for name in texts if name not in config and not name.startswith(".git/")}

    port = re.compile(rf"\b{route.port}\b")
    content = json.dumps(config, sort_keys=True).replace(str(workspace.parent), "LANE")
    for address in (route.upstream, replace(route, stand_in=None).upstream):
        content = content.replace(address, "UPSTREAM").replace(urlsplit(address).netloc or address, "UPSTREAM")
    content = _NEW_EACH_TIME.sub("", port.sub("PORT", route.machine.scrubber.text(content)))
    return Record(
        round(done.seconds, 2),
        done.tail,
        sorted(config),
        sorted(others),
        digest(content),
        digest(re.sub(r"\d+", "", content)),
        upstream=route.upstream if route.machine.installer_is_told(route.arm, UPSTREAM) else None,
        port=route.port if any(map(port.search, texts.values())) else None,
    )


def _text(path: Path) -> str:
    """Return a file's text, or nothing for one that was removed or is too large to be configuration."""
    if not path.is_file() or path.stat().st_size > MB:
        return ""
    return path.read_bytes().decode(errors="replace")


def _outermost(name: str) -> str:
    """Return a file's first folder, or its tool's own folder under a shared one such as ~/.config."""
    parts = PurePosixPath(name).parts
    shared = ("~", ".config", ".cache", ".local", "share", "state", "bin", ".claude")
    depth = next((index for index, part in enumerate(parts) if part not in shared), len(parts)) + 1
    return "/".join(parts[:depth]) + "/" * (depth < len(parts))
