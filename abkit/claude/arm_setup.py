"""Read what an arm gives Claude Code: its rules, settings, MCP servers and plugins."""

import difflib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from abkit.errors import AbkitError
from abkit.formats.experiment import Experiment
from abkit.formats.schema import read_json
from abkit.formats.text import read_text

TOOL_EVENTS = ("PreToolUse", "PostToolUse")
_OWN_FLAGS = {
    "--settings": "settings",
    "--append-system-prompt": "append_system_prompt",
    "--append-system-prompt-file": "append_system_prompt_file",
    "--plugin-dir": "plugin_dir",
    "--mcp-config": "mcp_config",
    "--model": "model",
    "--effort": "effort",
    "--max-turns": "agent.max_turns",
    "--max-budget-usd": "agent.max_budget_usd",
    **dict.fromkeys(["--output-format", "--input-format", "--setting-sources", "--fallback-model"], ""),
}


@dataclass(frozen=True)
class Setup:
    """One arm's files, read."""

    rules: str
    settings: dict[str, Any] | None
    mcp: dict[str, Any] | None
    plugins: list[Path]

    @property
    def mcp_servers(self) -> dict[str, Any]:
        return (self.mcp or {}).get("mcpServers", {})

    @property
    def tool_hooks(self) -> list[str]:
        hooks = (self.settings or {}).get("hooks")
        return commands_in([hooks.get(event) for event in TOOL_EVENTS]) if isinstance(hooks, dict) else []

    @property
    def probed_hooks(self) -> list[str]:
        """Those that a probe must set off: on its tools, or on an event that looks like a misspelling of theirs."""
        hooks = (self.settings or {}).get("hooks")
        return [
            command
            for event, entries in (hooks.items() if isinstance(hooks, dict) else ())
            if event in TOOL_EVENTS or difflib.get_close_matches(event, TOOL_EVENTS, cutoff=0.8)
            for entry in (entries if isinstance(entries, list) else [entries])
            if not isinstance(entry, dict) or re.search(r"^\.?\*?$|bash|read", str(entry.get("matcher", "")), re.I)
            for command in commands_in(entry)
        ]

    @property
    def commands(self) -> list[str]:
        """Of its hooks and its MCP servers."""
        return commands_in([self.settings, self.mcp])


def commands_in(value: Any) -> list[str]:
    if isinstance(value, list):
        return [command for item in value for command in commands_in(item)]
    if not isinstance(value, dict):
        return []
    if isinstance(value.get("command"), str):
        return [" ".join([value["command"], *(json.dumps(str(word)) for word in value.get("args") or ())])]
    return commands_in(list(value.values()))


def read_setup(experiment: Experiment, name: str) -> Setup:
    arm = experiment.config.arms[name]
    for flag in (word.partition("=")[0] for word in arm.args):
        if flag in _OWN_FLAGS:
            fix = f"Use the key `{_OWN_FLAGS[flag]}`." if _OWN_FLAGS[flag] else "Remove it."
            raise AbkitError(f"{experiment.file}: arms.{name}.args has {flag}, which would undo abkit's own. {fix}")
    rules = read_text(experiment.path(arm.append_system_prompt_file)) if arm.append_system_prompt_file else ""
    if arm.append_system_prompt_file and not rules.strip():
        raise AbkitError(
            f"{experiment.path(arm.append_system_prompt_file)}: the rules file is empty. Write the rules in it."
        )
    settings, mcp = (read_json(experiment.path(file)) if file else None for file in (arm.settings, arm.mcp_config))
    if settings is not None and not isinstance(settings.get("env", {}), dict):
        raise AbkitError(f"{experiment.path(arm.settings or '')}: env must be an object of names and values.")
    if mcp is not None and not (isinstance(mcp.get("mcpServers"), dict) and mcp["mcpServers"]):
        raise AbkitError(f"{experiment.path(arm.mcp_config or '')}: no servers. List them under the key mcpServers.")
    text = "\n\n".join(part.strip() for part in (arm.append_system_prompt, rules) if part.strip())
    return Setup(text, settings, mcp, [experiment.path(path) for path in arm.plugin_dir])


def plugin_servers(plugin: Path) -> list[str]:
    """The MCP servers that a plugin brings, which --strict-mcp-config drops."""
    listed, manifest = plugin / ".mcp.json", plugin / ".claude-plugin" / "plugin.json"
    servers = read_json(manifest).get("mcpServers", {}) if manifest.is_file() else {}
    own = read_json(listed) if listed.is_file() else {}
    return [*(servers if isinstance(servers, dict) else ()), *own.get("mcpServers", own)]
