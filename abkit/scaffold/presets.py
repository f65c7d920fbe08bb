"""Describe an arm for each of the tools that `abkit init --tool` knows."""

import json
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from abkit.claude.environment import login_folder
from abkit.errors import AbkitError
from abkit.formats.schema import read_json

CONCISE = 'append_system_prompt = "Be concise."'
_MANIFEST = ".claude-plugin/plugin.json"


@dataclass(frozen=True)
class Preset:
    """The arm that tests one tool."""

    toml: list[str]  # the arm's lines in experiment.toml
    files: dict[str, str | Path] = field(default_factory=dict)  # beside experiment.toml: text, or a folder to copy
    todo: str | None = None  # what the user must still do; {folder} stands for the experiment's


def preset(tool: str) -> Preset:
    """Return the arm for a value of `--tool`."""
    builders = {"rtk": _rtk, "caveman": _caveman, "rules": _rules, "placebo": _placebo}
    return builders[tool]()


def _rtk() -> Preset:
    hook = {"matcher": "Bash", "hooks": [{"type": "command", "command": "rtk hook claude"}]}
    settings = {"hooks": {"PreToolUse": [hook]}}
    return Preset(
        toml=[CONCISE, 'settings = "rtk-hook.json"', 'version_command = "rtk --version"', 'probe = ["git status"]'],
        files={"rtk-hook.json": json.dumps(settings, indent=2) + "\n"},
        todo=None if shutil.which("rtk") else "rtk is not on the PATH. Install it; there is no need for `rtk init`.",
    )


def _caveman() -> Preset:
    plugin = _installed_plugin("caveman")
    lines = [
        'plugin_dir = "caveman"  # a copy, so that an update cannot change the experiment',
        'env = { CAVEMAN_DEFAULT_MODE = "full" }',
        'expect = ["CAVEMAN MODE ACTIVE"]',
    ]
    if "version" in read_json(plugin / _MANIFEST):
        lines.append("""version_command = '''grep -o '"version": *"[^"]*"' caveman/.claude-plugin/plugin.json'''""")
    return Preset(toml=lines, files={"caveman": plugin})


def _rules() -> Preset:
    return Preset(
        toml=['append_system_prompt_file = "rules.md"'],
        files={"rules.md": ""},
        todo="Put the rules to test in {folder}/rules.md.",
    )


def _placebo() -> Preset:
    return Preset(toml=[CONCISE, "placebo = true  # the same as the baseline, so any difference is your noise"])


def _installed_plugin(name: str) -> Path:
    """Return a plugin's folder: the one that Claude Code lists, or else its newest copy, or else its marketplace."""
    plugins = login_folder() / "plugins"
    cached = sorted(plugins.glob(f"cache/*/{name}/*"), key=os.path.getmtime, reverse=True)
    for folder in (*_listed_folders(plugins, name), *cached, plugins / "marketplaces" / name):
        if folder.is_absolute() and (folder / _MANIFEST).is_file():
            return folder
    raise AbkitError(
        f"{plugins}: the {name} plugin is not installed here. Install it in Claude Code, and run this again."
    )


def _listed_folders(plugins: Path, name: str) -> list[Path]:
    """Return the folders that Claude Code's list of installed plugins gives for one of them."""
    file = plugins / "installed_plugins.json"
    if not file.exists():
        return []
    folders = []
    for key, listed in read_json(file).get("plugins", {}).items():
        if key.partition("@")[0] == name:  # a key is NAME@MARKETPLACE
            installs = listed if isinstance(listed, list) else [listed]
            folders += [Path(install.get("installPath", "")) for install in installs]
    return folders
