"""Record what an arm's installer wrote to a workspace and to its home folder."""

import json
import re
import stat
from dataclasses import asdict, dataclass, replace
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from abkit.claude import discovery, environment
from abkit.claude.environment import BASE_URL, PORT, UPSTREAM
from abkit.experiment.config import Arm
from abkit.experiment.text import FORMAT, MB, digest, write_text
from abkit.scrub import is_secret
from abkit.worker import protect, tree
from abkit.worker.homes import USERS_PACKAGES, without_users_places
from abkit.worker.launcher import HOST
from abkit.worker.machine import Machine

# Choose the variables of an arm's agent, proxy and installer: where requests go, and who gets a key.


_ANTHROPIC = "https://api.anthropic.com"


@dataclass(frozen=True)
class Route:
    """The way from one arm's agent to the API, or to the stand-in."""

    machine: Machine
    arm: str
    lane_env: dict[str, str]
    port: int
    stand_in: dict[str, str] | None = None  # variables that lead to it, in place of all that could lead to a paid API

    @property
    def upstream(self) -> str:
        """The address to which the agent would send its requests if it had no proxy."""
        if self.stand_in is not None:
            return self.stand_in[BASE_URL]
        is_about_proxy = any(name in self._config.env.get(BASE_URL, "") for name in (PORT, UPSTREAM))
        env = self.lane_env if is_about_proxy else self.machine.arm_env(self.arm, self.lane_env)
        return env.get(BASE_URL) or _ANTHROPIC

    def agent_env(self) -> dict[str, str]:
        """Return the agent's variables."""
        env = self._expanded(self.lane_env)
        own_address = env[BASE_URL] if PORT in self._config.env.get(BASE_URL, "") else None
        if self.stand_in is not None:
            env = environment.without_keys(env, self.lane_env) | self.stand_in
        if self._config.proxy or (self._config.command and own_address):
            env[BASE_URL] = own_address or f"http://{HOST}:{self.port}"
            for name in ("NO_PROXY", "no_proxy"):
                env[name] = ",".join(filter(None, [env.get("NO_PROXY") or env.get("no_proxy"), HOST]))
        return env

    def proxy_env(self) -> dict[str, str]:
        """Return the proxy's variables. The agent's requests bring the key, so it has one only if the arm gives one."""
        env = self._expanded(self.lane_env)
        env = {
            name: value for name, value in env.items() if name in self._config.env or not environment.is_access(name)
        }
        if self.stand_in is None:
            return env
        given = {name: value for name, value in self.stand_in.items() if name in env or not environment.is_access(name)}
        return environment.without_keys(env, self.lane_env) | given

    def installer_env(self) -> dict[str, str]:
        """Return the installer's variables: no key, and no secret or place of the user's that the arm does not name."""
        env = environment.without_keys(self._expanded(self.lane_env), self.lane_env)
        inherited = without_users_places(env, self.machine.experiment.repo)
        return {
            name: value
            for name, value in env.items()
            if name in self._config.env or (name in inherited and not is_secret(name))
        }

    @property
    def _config(self) -> Arm:
        return self.machine.experiment.config.arms[self.arm]

    def _expanded(self, env: dict[str, str]) -> dict[str, str]:
        """Return these variables and the arm's own, with the stand-in's key where they ask for the user's."""
        if self._config.brings_tool:
            env = env | {PORT: str(self.port), UPSTREAM: self.upstream}
        return self.machine.arm_env(self.arm, env | (self.stand_in or {}))


HOME = "home"  # in the folder of a saved start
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


def read_record(file: Path) -> Record | None:
    """Return the record in a file, if there is one."""
    if not file.exists():
        return None
    stored = json.loads(file.read_text())
    del stored["format"]
    return Record(**stored)


def write_record(file: Path, record: Record) -> None:
    """Store a record."""
    file.parent.mkdir(exist_ok=True)
    write_text(file, json.dumps({"format": FORMAT, **asdict(record)}))


def record_of(workspace: Path, changed: list[str], home: Path, route: Route, seconds: float, said: str) -> Record:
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
        round(seconds, 2),
        said,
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
