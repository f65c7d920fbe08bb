"""Read what an arm gives Claude Code: its rules, settings, MCP servers and plugins."""

import difflib
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from abkit.errors import AbkitError
from abkit.experiment.config import STORED, Arm, Experiment
from abkit.experiment.schema import read_json
from abkit.experiment.text import MB, read_text

SHORT_CONTEXT = 100_000  # tokens
TOOL_EVENTS = ("PreToolUse", "PostToolUse")
COMPACT_WINDOW = "CLAUDE_CODE_AUTO_COMPACT_WINDOW"
COMPACT_MARGIN = 33_000  # Claude Code compacts this many tokens before its window is full
_REPLY_MARGIN = 20_000  # the part of a window that a percentage does not count
_SMALLEST_WINDOW, _SMALLEST_MODEL_WINDOW = 100_000, 200_000
_PROBED_MATCHER = re.compile(r"^\.?\*?$|bash|read", re.I)  # every tool, or one that a probe calls
# The flags that abkit sets itself: those that have a key in experiment.toml, and those that are fixed.
_KEY_FOR_FLAG = {
    "--settings": "settings",
    "--append-system-prompt": "append_system_prompt",
    "--append-system-prompt-file": "append_system_prompt_file",
    "--plugin-dir": "plugin_dir",
    "--mcp-config": "mcp_config",
    "--model": "model",
    "--effort": "effort",
    "--max-turns": "agent.max_turns",
    "--max-budget-usd": "agent.max_budget_usd",
}
_WRITTEN_BY_TOOLS = (".log", ".jsonl", ".db")
_FIXED_FLAGS = ("--output-format", "--input-format", "--setting-sources", "--fallback-model", "--resume")


@dataclass(frozen=True)
class Setup:
    """The content of one arm's files."""

    rules: str
    settings: dict[str, Any] | None
    mcp: dict[str, Any] | None
    plugins: list[Path]

    @property
    def mcp_servers(self) -> dict[str, Any]:
        """The MCP servers' definitions, by name."""
        return (self.mcp or {}).get("mcpServers", {})

    @property
    def tool_hooks(self) -> list[str]:
        """The commands of the hooks that run before or after a tool call."""
        return commands_in([self._hooks_by_event.get(event) for event in TOOL_EVENTS])

    @property
    def probed_hooks(self) -> list[str]:
        """The commands of the hooks that a probe must trigger, those on a misspelt tool event included."""
        commands = []
        for event, entries in self._hooks_by_event.items():
            if not difflib.get_close_matches(event, TOOL_EVENTS, cutoff=0.8):
                continue
            if not isinstance(entries, list):
                entries = [entries]
            commands += commands_in([entry for entry in entries if _matches_probe(entry)])
        return commands

    @property
    def commands(self) -> list[str]:
        """The commands of all its hooks and MCP servers."""
        return commands_in([self.settings, self.mcp])

    @property
    def _hooks_by_event(self) -> dict[str, Any]:
        hooks = (self.settings or {}).get("hooks")
        return hooks if isinstance(hooks, dict) else {}


def _matches_probe(entry: Any) -> bool:
    """Return whether a hook's entry applies to a probe's tools. A malformed one counts, so that the check fails."""
    if not isinstance(entry, dict):
        return True
    return bool(_PROBED_MATCHER.search(str(entry.get("matcher", ""))))


def commands_in(value: Any) -> list[str]:
    """Return each `command` found at any depth in a JSON value, followed by its `args`."""
    if isinstance(value, list):
        return [command for item in value for command in commands_in(item)]
    if not isinstance(value, dict):
        return []
    if isinstance(value.get("command"), str):
        args = value.get("args")
        quoted_args = [json.dumps(str(word)) for word in args] if isinstance(args, list) else []
        return [" ".join([value["command"], *quoted_args])]
    return commands_in(list(value.values()))


def read_setup(experiment: Experiment, name: str) -> Setup:
    """Read and check the files of the arm with this name."""
    arm = experiment.config.arms[name]
    _refuse_own_flags(arm.args, f"{experiment.file}: arms.{name}.args")
    rules = _read_rules(experiment, arm)
    settings = _read_settings(experiment.path(arm.settings)) if arm.settings else None
    mcp = _read_mcp_config(experiment.path(arm.mcp_config)) if arm.mcp_config else None
    return Setup(rules, settings, mcp, [experiment.path(path) for path in arm.plugin_dir])


def compaction_threshold(experiment: Experiment, name: str, setup: Setup) -> float:
    """Return the tokens of context at which an arm is set to compact, or infinity if it leaves that to Claude Code."""
    arm, settings = experiment.config.arms[name], setup.settings or {}
    env = experiment.config.agent.env | arm.env | settings.get("env", {})
    flag = re.search(r"--autocompact[ =](\S+)", " ".join(arm.args))
    window = _number(env.get(COMPACT_WINDOW) or (flag[1] if flag else settings.get("autoCompactWindow")))
    window = window and max(window, _SMALLEST_WINDOW)
    thresholds = [window - COMPACT_MARGIN] if window else []
    if percentage := _number(env.get("CLAUDE_AUTOCOMPACT_PCT_OVERRIDE")):
        thresholds.append(((window or _SMALLEST_MODEL_WINDOW) - _REPLY_MARGIN) * percentage / 100)
    return min(thresholds, default=math.inf)


def _number(value: Any) -> float:
    """Return a number such as 133000 or 133k, or 0 for anything else."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?)([km]?)", str(value).strip().lower())
    return float(found[1]) * {"": 1, "k": 1e3, "m": 1e6}[found[2]] if found else 0


def files_used(experiment: Experiment, name: str, with_installer: bool = True) -> dict[str, Path]:
    """Return the experiment's files that an arm's commands name, and those beside them that these name in turn."""
    arm, setup, folder = experiment.config.arms[name], read_setup(experiment, name), experiment.folder
    commands = [setup.settings, setup.mcp, arm.env, arm.args, arm.command, arm.proxy, with_installer and arm.install]
    text = json.dumps(commands, ensure_ascii=False)
    found: dict[str, Path] = {}
    unread = list(_named_in(text, folder, folder)) if "ABKIT_EXPERIMENT" in text or str(folder) in text else []
    while unread:
        path = unread.pop()
        if path.is_dir():
            unread += files_in(path)
        elif path not in found.values() and path.suffix not in _WRITTEN_BY_TOOLS:
            found[str(path.relative_to(folder))] = path
            unread += _named_beside(path)
    return dict(sorted(found.items()))


def files_in(folder: Path) -> list[Path]:
    """Return the files of a tool's folder, without what git, Python or the tool itself has left there."""
    files = [path for path in folder.rglob("*") if path.is_file() and path.suffix not in _WRITTEN_BY_TOOLS]
    return sorted(path for path in files if {".git", "__pycache__"}.isdisjoint(path.relative_to(folder).parts))


def _named_in(text: str, folder: Path, root: Path) -> Iterator[Path]:
    """Yield what a folder has whose path from the root stands in the text, however that is quoted."""
    for path in folder.iterdir():
        name = re.escape(str(path.relative_to(root)))
        if path.name in STORED:
            continue
        if re.search(rf"(?<![\w.-]){name}/?(?![\w./-])", text):
            yield path
        elif path.is_dir() and re.search(rf"{name}/", text):
            yield from _named_in(text, path, root)


def _named_beside(script: Path) -> list[Path]:
    """Return what a script uses of its own folder: the files that it names, and the code that it imports."""
    text = script.read_bytes()[:MB].decode(errors="replace")
    others = [path for path in script.parent.glob("[!.]*") if path.name not in STORED]
    imported = re.findall(r"(?:\bimport |\bfrom \.?|\./)([\w-]+)", text)
    return [path for path in others if (path.suffix and path.name in text) or path.stem in imported]


def merged(base: Any, added: Any) -> Any:
    """Return settings with others added. Objects are merged, lists gain what they lack, and other values give way."""
    if isinstance(base, dict) and isinstance(added, dict):
        return base | {key: value if key == "args" else merged(base.get(key), value) for key, value in added.items()}
    if isinstance(base, list) and isinstance(added, list):
        return base + [item for item in added if item not in base]
    return added


def _refuse_own_flags(args: list[str], place: str) -> None:
    for word in args:
        flag = word.partition("=")[0]
        problem = f"{place} has {flag}, which would undo abkit's own."
        if flag in _KEY_FOR_FLAG:
            raise AbkitError(f"{problem} Use the key `{_KEY_FOR_FLAG[flag]}`.")
        if flag in _FIXED_FLAGS:
            raise AbkitError(f"{problem} Remove it.")


def _read_rules(experiment: Experiment, arm: Arm) -> str:
    """Return the arm's text and its rules file as one text, since the CLI would keep only one of them."""
    parts = [arm.append_system_prompt.strip()]
    if arm.append_system_prompt_file:
        path = experiment.path(arm.append_system_prompt_file)
        rules = read_text(path).strip()
        if not rules:
            raise AbkitError(f"{path}: the rules file is empty. Write the rules in it.")
        parts.append(rules)
    return "\n\n".join(part for part in parts if part)


def _read_settings(path: Path) -> dict[str, Any]:
    settings = read_json(path)
    if not isinstance(settings.get("env", {}), dict):
        raise AbkitError(f"{path}: env must be an object of names and values.")
    return settings


def _read_mcp_config(path: Path) -> dict[str, Any]:
    config = read_json(path)
    servers = config.get("mcpServers")
    if not isinstance(servers, dict) or not servers:
        raise AbkitError(f"{path}: no servers. List them under the key mcpServers.")
    return config


def plugin_servers(plugin: Path) -> list[str]:
    """Return the names of the MCP servers that a plugin brings, which --strict-mcp-config drops."""
    names: list[str] = []
    manifest = plugin / ".claude-plugin" / "plugin.json"
    if manifest.is_file():
        servers = read_json(manifest).get("mcpServers")
        if isinstance(servers, dict):
            names += servers
    mcp_file = plugin / ".mcp.json"
    if mcp_file.is_file():
        config = read_json(mcp_file)
        servers = config.get("mcpServers", config)
        if not isinstance(servers, dict):
            raise AbkitError(f"{mcp_file}: mcpServers must be an object of names and servers. Correct it.")
        names += servers
    return names


def plugin_tool_servers(plugin: Path) -> list[str]:
    """Return the names under which Claude Code starts a plugin's MCP servers, where nothing drops them."""
    manifest = plugin / ".claude-plugin" / "plugin.json"
    name = read_json(manifest).get("name") if manifest.is_file() else plugin.name
    return [f"plugin:{name}:{server}" for server in plugin_servers(plugin)]
