"""Let a run load the project's or an installer's configuration, but nothing that would undo the experiment."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from abkit.claude import discovery, environment
from abkit.claude.arm_setup import Setup
from abkit.claude.discovery import Discovered
from abkit.formats.experiment import Experiment

SERVER_WAIT_S = 90  # left to itself, Claude Code goes on without an MCP server that takes a few seconds to start
_EFFORT = "CLAUDE_CODE_EFFORT_LEVEL"  # it beats --effort
_INSTRUCTIONS_ABOVE = (*discovery.INSTRUCTIONS, ".claude/*.md", ".claude/rules/**")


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


def overruled(sources: Sources, experiment: Experiment, arm: str) -> list[str]:
    """Return the variables in the sources' settings that give way: to who pays, and to what the experiment sets."""
    config = experiment.config
    fixed = {_EFFORT, *environment.pinned(experiment), *config.agent.env, *config.arms[arm].env}
    names = [name for source in sources.loaded for name in source.env if environment.is_access(name)]
    if sources.project:
        names += [name for name in sources.project.env if name in fixed]
    return list(dict.fromkeys(names))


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
