"""Record what an arm's installer wrote to a workspace and to its home folder."""

import json
import re
import stat
from dataclasses import asdict, dataclass
from pathlib import Path, PurePosixPath

from abkit.claude import discovery
from abkit.formats.digest import digest
from abkit.formats.text import FORMAT, MB, write_text
from abkit.worker.files import protect, tree
from abkit.worker.process.own_home import USERS_PACKAGES
from abkit.worker.route import Route

HOME = "home"  # in the folder of a saved start
_RECORD = "installed.json"
_is_content = protect.matcher(discovery.CONTENT)
_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d[\d:.]*(Z|[+-][\d:]+)?)?")


@dataclass(frozen=True)
class Record:
    """One run of an installer."""

    seconds: float
    config_files: list[str]  # those that Claude Code reads; "~/" starts one in the home folder
    other_files: list[str]  # by their outermost names
    digest: str  # of the configuration
    digest_in_any_lane: str  # the same without its numbers
    upstream: str | None  # as it wrote these two into a file, if it did
    port: int | None

    @property
    def configures_home(self) -> bool:
        """Whether Claude Code must read the arm's own config folder."""
        return any(name.startswith("~/.claude") for name in self.config_files)


def read_record(saved: Path) -> Record:
    """Return the record in the folder of a saved start."""
    stored = json.loads((saved / _RECORD).read_text())
    del stored["format"]
    return Record(**stored)


def write_record(saved: Path, workspace: Path, changed: list[str], home: Path, route: Route, seconds: float) -> None:
    """Store the record of an installer that has changed these files of the workspace, and filled the home folder."""
    in_home = [name for name, info in tree.scan(home).items() if not stat.S_ISDIR(info.st_mode)]
    in_home = [name for name in in_home if not name.endswith(USERS_PACKAGES)]
    texts = {name: _text(workspace / name) for name in changed} | {f"~/{name}": _text(home / name) for name in in_home}
    config = {name: text for name, text in texts.items() if _is_content(name.removeprefix("~/"))}
    if servers := discovery.in_home(home, workspace).servers:  # the rest of this file is the CLI's own state
        config["~/.claude.json"] = json.dumps(servers, sort_keys=True)
    others = {_outermost(name) for name in texts if name not in config and not name.startswith(".git/")}

    port = re.compile(rf"\b{route.port}\b")
    content = json.dumps(config, sort_keys=True).replace(route.upstream, "UPSTREAM")
    content = route.machine.scrubber.text(content.replace(str(workspace.parent), "LANE"))
    content = _TIME.sub("TIME", port.sub("PORT", content))
    record = Record(
        round(seconds, 2),
        sorted(config),
        sorted(others),
        digest(content),
        digest(re.sub(r"\d+", "", content)),
        upstream=route.upstream if any(route.upstream in text for text in texts.values()) else None,
        port=route.port if any(map(port.search, texts.values())) else None,
    )
    write_text(saved / _RECORD, json.dumps({"format": FORMAT, **asdict(record)}))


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
