"""Build the flags of one run of Claude Code.

A run may load the project's or an installer's configuration, but nothing that would undo the experiment.
"""

import json
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from abkit.claude import discovery, environment
from abkit.claude.arm_setup import Setup, plugin_tool_servers
from abkit.claude.discovery import Discovered
from abkit.errors import AbkitError
from abkit.experiment.config import Experiment
from abkit.experiment.schema import read_json

SERVER_WAIT_S = 90  # left to itself, Claude Code goes on without an MCP server that takes a few seconds to start
_EFFORT = "CLAUDE_CODE_EFFORT_LEVEL"  # it beats --effort
_INSTRUCTIONS_ABOVE = (*discovery.INSTRUCTIONS, ".claude/*.md", ".claude/rules/**")
API_WAIT_S = 600


@dataclass(frozen=True)
class Sources:
    """The places from which one run takes configuration, besides its flags."""

    project: Discovered | None = None
    home: Discovered | None = None  # the arm's own, never the user's
    added_servers: tuple[str, ...] = ()  # by a wrapper, once it has started

    @property
    def names(self) -> str:
        """The value of --setting-sources."""
        return ",".join([*(["user"] if self.home else []), *(["project", "local"] if self.project else [])])

    @property
    def loaded(self) -> list[Discovered]:
        return [source for source in (self.home, self.project) if source]

    @property
    def servers(self) -> list[str]:
        """The names of their MCP servers."""
        return [*(name for source in self.loaded for name in source.servers), *self.added_servers]

    def variables(self, setup: Setup) -> dict[str, str]:
        """Return the variables that make a run wait for its MCP servers, and keep the user's own connectors out."""
        variables = {"ENABLE_CLAUDEAI_MCP_SERVERS": "false"} if self.loaded else {}
        if self.loaded or setup.mcp_servers:
            variables |= dict.fromkeys(["MCP_TIMEOUT", "CLAUDE_CODE_MCP_STARTUP_WAIT_MS"], str(1000 * SERVER_WAIT_S))
        return variables


def arguments(
    experiment: Experiment, arm: str, setup: Setup, sources: Sources, workspace: Path, files: Path, max_turns: int
) -> list[str]:
    """Return the flags of one run. The arm's files are written to `files`, under names that do not tell the arm."""
    tools = experiment.config.agent.tools
    tool_names = dict.fromkeys(tool.partition("(")[0] for tool in tools)  # Bash(git *) is a rule for Bash
    servers = [*setup.mcp_servers, *sources.servers]
    if sources.loaded:
        servers += [server for plugin in setup.plugins for server in plugin_tool_servers(plugin)]
    mcp_tools = [f"mcp__{mcp_name(server)}" for server in servers]
    flags = {
        "--setting-sources": sources.names,
        "--model": experiment.model_of(arm),
        "--effort": experiment.effort_of(arm),
        "--permission-mode": "acceptEdits",
        "--tools": ",".join(tool_names),
        "--allowedTools": ",".join([*tools, *mcp_tools]),
        "--max-turns": str(max_turns),
        "--max-budget-usd": str(experiment.config.agent.max_budget_usd),
        "--output-format": "stream-json",
    }
    if not sources.project:
        flags["--add-dir"] = str(workspace)  # brings the project's CLAUDE.md without its hooks
    flags |= _write_arm_files(setup, files)

    words = []
    for flag, value in flags.items():
        words += [flag, value]
    if denied := deny_rules([workspace, experiment.repo]):
        words += ["--disallowedTools", *denied]
    for plugin in setup.plugins:
        words += ["--plugin-dir", str(plugin)]
    if not sources.loaded:
        words.append("--strict-mcp-config")
    words += ["-p", "--include-hook-events", "--verbose"]
    return words + experiment.config.arms[arm].args


def _write_arm_files(setup: Setup, folder: Path) -> dict[str, str]:
    """Write those of the rules, settings and MCP servers that the arm has, and return the flags that name them."""

    def write(name: str, text: str) -> str:
        (folder / name).write_text(text, encoding="utf-8")
        return str(folder / name)

    flags = {}
    if setup.rules:
        flags["--append-system-prompt-file"] = write("rules.md", setup.rules)
    if setup.settings:
        flags["--settings"] = write("settings.json", json.dumps(setup.settings))
    if setup.mcp:
        flags["--mcp-config"] = write("mcp.json", json.dumps(setup.mcp))
    return flags


def session_flags(resumed: Path | None, kept_id: str | None) -> list[str]:
    """Return the flags that resume a session's log, or begin one that is kept, or keep none."""
    if resumed:
        return ["--resume", str(resumed)]
    return ["--session-id", kept_id] if kept_id else ["--no-session-persistence"]


def guarded(
    setup: Setup, sources: Sources, experiment: Experiment, arm: str, workspace: Path, env: Mapping[str, str]
) -> Setup:
    """Return the arm's set-up with the settings that hold the sources in bounds. `env` is the run's variables."""
    if not sources.loaded:
        return setup
    settings: dict[str, Any] = dict(setup.settings or {})
    values = {_EFFORT: experiment.effort_of(arm), **env}
    settings["env"] = {name: values.get(name, "") for name in overruled(sources, experiment, arm)}
    settings["env"] |= (setup.settings or {}).get("env", {})
    if any("apiKeyHelper" in each for source in sources.loaded for each in source.settings):
        settings.setdefault("apiKeyHelper", "")

    # Claude Code also reads the instructions and the MCP servers of every parent folder.
    parents = [re.sub(r"[][*?{}()!+@]", r"\\\g<0>", str(parent).rstrip("/")) for parent in workspace.parents]
    own_servers = sources.project.servers if sources.project else {}
    kept_out = {
        "claudeMdExcludes": [f"{parent}/{name}" for parent in parents for name in _INSTRUCTIONS_ABOVE],
        "disabledMcpjsonServers": [name for name in discovery.servers_above(workspace) if name not in own_servers],
    }
    for key, names in kept_out.items():
        given = settings.get(key, [])
        settings[key] = given + names if isinstance(given, list) else given
    return replace(setup, settings=settings)


def overruled(sources: Sources, experiment: Experiment, arm: str) -> list[str]:
    """Return the variables in the sources' settings that give way: to who pays, and to what the experiment sets."""
    config = experiment.config
    fixed = {_EFFORT, *environment.pinned(experiment), *config.agent.env, *config.arms[arm].env}
    names = [name for source in sources.loaded for name in source.env if environment.is_access(name)]
    if sources.project:
        names += [name for name in sources.project.env if name in fixed]
    return list(dict.fromkeys(names))


def deny_rules(projects: list[Path]) -> list[str]:
    """Return the projects' permissions.deny, which `--setting-sources ""` drops along with their hooks."""
    rules: list[str] = []
    for project in projects:
        for name in ("settings.json", "settings.local.json"):
            file = project / ".claude" / name
            if file.is_file():
                rules += _deny_rules_in(file)
    return list(dict.fromkeys(rules))


def _deny_rules_in(file: Path) -> list[str]:
    permissions = read_json(file).get("permissions") or {}
    rules = (permissions.get("deny") or []) if isinstance(permissions, dict) else None
    if not isinstance(rules, list):
        raise AbkitError(f"{file}: permissions must be an object, and its deny a list of rules. Correct it.")
    return [str(rule) for rule in rules]


def patience(env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that make a run wait out a rate limit or an overload, and so keep the work that is paid for.

    A user who sets the number of retries has chosen otherwise.
    """
    if "CLAUDE_CODE_MAX_RETRIES" in env:
        return {}
    settings = {"": "1", "_SCOPE": "capacity", "_MAX_WAIT_MS": str(1000 * API_WAIT_S)}
    settings |= {"_MAX_USAGE_LIMIT_WAIT_MS": "1", "_END_AT_ADMIN_LIMIT": "1"}  # those last for hours
    return {f"CLAUDE_CODE_RETRY_WATCHDOG{name}": value for name, value in settings.items()}


def unshared(prompt: str, booking: str) -> str:
    """Return a prompt that no other run has, by its trailing white space alone.

    A task's opening is never in the cache in daily use. Here, arms with the same prompt would read each other's.
    """
    return prompt + f"{zlib.crc32(booking.encode()) % 2**16:016b}".replace("0", " ").replace("1", "\n")


def mcp_name(server: str) -> str:
    """Return an MCP server's name as Claude Code spells it in the names of its tools."""
    return re.sub(r"[^\w-]", "_", server)
