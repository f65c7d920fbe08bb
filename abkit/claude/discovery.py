"""Read the configuration that Claude Code finds by itself, in a project or in a home folder."""

import contextlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from abkit.claude.arm_setup import commands_in, plugin_tool_servers
from abkit.claude.records import PROJECT_MARK
from abkit.errors import AbkitError
from abkit.experiment.schema import read_json

# The files that it reads, in .gitignore syntax. In a home folder, it keeps its own state beside them.
INSTRUCTIONS = ["CLAUDE.md", "CLAUDE.local.md", "AGENTS.md"]
IN_PROJECT = [*INSTRUCTIONS, ".claude/", "/.mcp.json"]
_FOLDERS = ("rules", "skills", "agents", "commands", "hooks", "output-styles", "plugins/cache")
CONTENT = [
    *INSTRUCTIONS,
    *(f"/.claude/{folder}/" for folder in _FOLDERS),
    *("/.claude/*.md", "/.claude/settings.json", "/.claude/settings.local.json", "/.mcp.json"),
]
_SETTINGS = (".claude/settings.json", ".claude/settings.local.json")
_MARKING = f"echo '{PROJECT_MARK}' >&2; "
_COMMAND_VALUE = re.compile(r'("command"\s*:\s*)("(?:[^"\\]|\\.)*")')


@dataclass(frozen=True)
class Discovered:
    """The settings, MCP servers, skills, agents and commands of one place."""

    settings: list[dict[str, Any]] = field(default_factory=list)
    servers: dict[str, Any] = field(default_factory=dict)
    extensions: dict[str, list[str]] = field(default_factory=dict)  # the names of its skills, agents and commands
    has_hooks_in_extensions: bool = False

    @property
    def env(self) -> dict[str, Any]:
        """The variables that its settings set."""
        return {name: value for each in self.settings for name, value in _table(each, "env").items()}

    @property
    def plugins(self) -> list[str]:
        """The plugins that its settings turn on."""
        return [name for each in self.settings for name, is_on in _table(each, "enabledPlugins").items() if is_on]

    @property
    def hooks(self) -> list[tuple[str, dict[str, Any]]]:
        """Each hook in its settings, with its event."""
        found = []
        for each in self.settings:
            for event, entries in _table(each, "hooks").items():
                found += [(event, hook) for entry in _objects(entries) for hook in _objects(entry.get("hooks"))]
        return found

    @property
    def hook_commands(self) -> list[str]:
        """The commands of its hooks, as they were written."""
        return [command.removeprefix(_MARKING) for command in commands_in([hook for _, hook in self.hooks])]

    @property
    def has_unmarked_hooks(self) -> bool:
        """Whether it has a hook that a transcript cannot tell from an arm's."""
        is_marked = [str(hook.get("command")).startswith(_MARKING) for _, hook in self.hooks]
        return self.has_hooks_in_extensions or not all(is_marked)


def in_project(workspace: Path) -> Discovered:
    """Return the configuration in a project's folder."""
    return _discovered(workspace, _table(_read(workspace / ".mcp.json"), "mcpServers"))


def in_home(home: Path, workspace: Path) -> Discovered:
    """Return the configuration in a home folder that applies to a project."""
    state = _read(home / ".claude.json")
    for_project = _table(_table(state, "projects"), str(workspace))
    servers = _table(state, "mcpServers") | _table(for_project, "mcpServers")
    for plugin in sorted(home.glob(".claude/plugins/cache/*/*/*")):
        servers |= {name: {} for name in plugin_tool_servers(plugin)}
    return _discovered(home, servers)


def servers_above(workspace: Path) -> list[str]:
    """Return the MCP servers of a project's parent folders, which Claude Code would start too."""
    names: list[str] = []
    for parent in workspace.parents:
        with contextlib.suppress(AbkitError, OSError):  # Claude Code cannot read it either
            names += _table(_read(parent / ".mcp.json"), "mcpServers")
    return names


def marked_settings(workspace: Path) -> dict[str, str]:
    """Return the text of each settings file with hooks, changed so that each hook says that it is the project's.

    A transcript does not name the hook that answered, so nothing else tells the team's hooks from the treatment's.
    The rest of the text is kept as it is, since a project may check its formatting.
    A hook that is no shell command, or that is in a skill or an agent, cannot be marked.
    """
    hooks = [hook for _, hook in in_project(workspace).hooks]
    in_shell = {hook.get("command") for hook in hooks if isinstance(hook.get("command"), str) and "args" not in hook}

    def mark(found: re.Match[str]) -> str:
        return f'{found[1]}"{_MARKING}{found[2][1:]}' if json.loads(found[2]) in in_shell else found[0]

    files = [name for name in _SETTINGS if (workspace / name).is_file()]
    texts = {name: (workspace / name).read_bytes().decode(errors="replace") for name in files}
    return {name: marked for name, text in texts.items() if (marked := _COMMAND_VALUE.sub(mark, text)) != text}


def unmarked(settings: bytes) -> bytes:
    """Return a settings file as it was before its hooks were marked."""
    return settings.replace(_MARKING.encode(), b"")


def _discovered(root: Path, servers: dict[str, Any]) -> Discovered:
    skills = _texts(root.glob(".claude/skills/*/SKILL.md"))
    agents = _texts(root.glob(".claude/agents/**/*.md"))
    commands = _texts(root.glob(".claude/commands/**/*.md"))
    extensions = {
        "skills": [path.parent.name for path in skills],
        "agents": [_declared_name(text) or path.stem for path, text in agents.items()],
        "commands": [":".join(path.relative_to(root).with_suffix("").parts[2:]) for path in commands],
    }
    has_hooks = any(re.search(r"^hooks:", text, re.M) for text in (skills | agents | commands).values())
    return Discovered([_read(root / name) for name in _SETTINGS], servers, extensions, has_hooks)


def _texts(paths: Iterable[Path]) -> dict[Path, str]:
    return {path: path.read_bytes().decode(errors="replace") for path in sorted(paths) if path.is_file()}


def _declared_name(text: str) -> str:
    found = re.search(r"""^name: *["']?([^"'\s]+)""", text, re.M)
    return found[1] if found else ""


def _read(path: Path) -> dict[str, Any]:
    return read_json(path) if path.is_file() else {}


def _table(data: dict[str, Any], key: str) -> dict[str, Any]:
    """Return the object under a key. Claude Code ignores a value of any other type."""
    value = data.get(key)
    return value if isinstance(value, dict) else {}


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
