"""Wire up the tools that `abkit init --tool` knows."""

import json
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from abkit.claude.environment import login_folder
from abkit.errors import AbkitError
from abkit.formats.schema import read_json

CONCISE = 'append_system_prompt = "Be concise."'


@dataclass(frozen=True)
class Preset:
    toml: list[str]  # the arm's lines
    files: dict[str, str | Path] = field(default_factory=dict)  # beside experiment.toml: text, or a folder to copy
    todo: str = ""


def preset(tool: str) -> Preset:
    return {"rtk": _rtk, "caveman": _caveman, "rules": _rules, "placebo": _placebo}[tool]()


def _rtk() -> Preset:
    hooks = {
        "hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "rtk hook claude"}]}]}
    }
    return Preset(
        [CONCISE, 'settings = "rtk-hook.json"', 'version_command = "rtk --version"', 'probe = ["git status"]'],
        {"rtk-hook.json": json.dumps(hooks, indent=2) + "\n"},
        "" if shutil.which("rtk") else "rtk is not on the PATH. Install it; there is no need for `rtk init`.",
    )


def _caveman() -> Preset:
    plugin = _installed_plugin("caveman")
    lines = [
        'plugin_dir = "caveman"  # a copy, so that an update cannot change the experiment',
        'env = { CAVEMAN_DEFAULT_MODE = "full" }',
        'expect = ["CAVEMAN MODE ACTIVE"]',
    ]
    if "version" in read_json(plugin / ".claude-plugin" / "plugin.json"):
        lines.append("""version_command = '''grep -o '"version": *"[^"]*"' caveman/.claude-plugin/plugin.json'''""")
    return Preset(lines, {"caveman": plugin})


def _rules() -> Preset:
    return Preset(
        ['append_system_prompt_file = "rules.md"'], {"rules.md": ""}, "Put the rules to test in {folder}/rules.md."
    )


def _placebo() -> Preset:
    return Preset([CONCISE, "placebo = true  # the same as the baseline, so any difference is your noise"])


def _installed_plugin(name: str) -> Path:
    plugins = login_folder() / "plugins"
    listed = (
        read_json(plugins / "installed_plugins.json").get("plugins", {})
        if (plugins / "installed_plugins.json").exists()
        else {}
    )
    entries = [
        e
        for key, value in listed.items()
        if key.partition("@")[0] == name
        for e in (value if isinstance(value, list) else [value])
    ]
    cached = sorted(plugins.glob(f"cache/*/{name}/*"), key=os.path.getmtime, reverse=True)
    for folder in (
        *(Path(entry.get("installPath", "")) for entry in entries),
        *cached,
        plugins / "marketplaces" / name,
    ):
        if folder.is_absolute() and (folder / ".claude-plugin" / "plugin.json").is_file():
            return folder
    raise AbkitError(
        f"{plugins}: the {name} plugin is not installed here. Install it in Claude Code, and run this again."
    )
