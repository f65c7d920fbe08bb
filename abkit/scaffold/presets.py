"""Describe an arm for each of the tools that `abkit init` knows, and for any that installs itself."""

import json
import os
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path, PurePath

import tomlkit

from abkit.analysis.history.repricing import CHEAPER_MODEL, SHORT_CONTEXT
from abkit.claude.arm_setup import COMPACT_MARGIN, COMPACT_WINDOW
from abkit.claude.environment import KEYS, PROVIDERS, login_folder
from abkit.claude.prices import plain_model
from abkit.errors import AbkitError
from abkit.formats.schema import read_json
from abkit.formats.text import read_text
from abkit.worker import shell

TEMPLATES = Path(__file__).parent / "templates"
CONCISE = 'append_system_prompt = "Be concise."'
_MANIFEST = ".claude-plugin/plugin.json"


@dataclass(frozen=True)
class Preset:
    """The arm that tests one tool."""

    toml: list[str]  # the arm's lines in experiment.toml
    files: dict[str, str | Path] = field(default_factory=dict)  # beside experiment.toml: text, or a folder to copy
    todo: str | None = None  # what the user must still do; {folder} stands for the experiment's
    baseline_model: str | None = None


def preset(tool: str, repo: Path, model: str | None = None) -> Preset:
    """Return the arm for a value of `--tool`. `model` is the one that the team uses today, if that is known."""
    builders = {
        "rtk": _rtk,
        "caveman": _caveman,
        "rules": _rules,
        "placebo": _placebo,
        "terse_prose": lambda: _given_rules("terse_prose"),
        "read_reducer": lambda: _given_rules("read_reducer", CONCISE),
        "smaller_prompt": lambda: _smaller_prompt(repo),
        "lower_effort": _lower_effort,
        "shorter_context": _shorter_context,
        "fresh_conversation": lambda: Preset([CONCISE, 'between = "/clear"  # before each prompt but the first']),
        "cheaper_model": lambda: _cheaper_model(model),
    }
    return builders[tool]()


def installing(command: str) -> tuple[str, Preset]:
    """Return the name and the arm for a value of `--install`."""
    if not command.strip():
        raise AbkitError("--install is empty. Give the command with which the tool's README sets it up.")
    tools = [PurePath(name).name for name in shell.installed_tools(command, {})]
    name = re.sub(r"[^A-Za-z_-]", "", PurePath(tools[0]).stem).strip("-")[:30] if tools else ""
    todo = None
    if not any(os.environ.get(variable) for variable in (*KEYS, "CLAUDE_CODE_OAUTH_TOKEN", *PROVIDERS)):
        todo = (
            "A login cannot be used with a tool that configures Claude Code's home folder. On a subscription, run "
            "`claude setup-token` and export the token as CLAUDE_CODE_OAUTH_TOKEN."
        )
    return name or "tool", Preset([CONCISE, f"install = {tomlkit.item(command).as_string()}"], todo=todo)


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


def _given_rules(lever: str, *lines: str) -> Preset:
    rules = (TEMPLATES / f"{lever}.md").read_text(encoding="utf-8")
    return Preset([*lines, f'append_system_prompt_file = "{lever}.md"  # edit it as you like'], {f"{lever}.md": rules})


def _smaller_prompt(repo: Path) -> Preset:
    found = next((name for name in ("CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md") if (repo / name).is_file()), None)
    if found is None:
        raise AbkitError(
            f"{repo}: there is no CLAUDE.md to shorten. To test the set-up without a skill or an MCP server, "
            "remove it in the treatment: abkit init --install 'rm .mcp.json'"
        )
    return Preset(
        toml=[CONCISE, f"""install = 'cp "$ABKIT_EXPERIMENT/shorter.md" {found}'"""],
        files={"shorter.md": read_text(repo / found)},
        todo=f"{{folder}}/shorter.md is a copy of {found}. Cut it down to the version that you want to test.",
    )


def _lower_effort() -> Preset:
    return Preset([CONCISE, 'effort = "low"'], todo="Set agent.effort to the effort that your team uses today.")


def _shorter_context() -> Preset:
    window = SHORT_CONTEXT + COMPACT_MARGIN
    return Preset(
        [CONCISE, f'env = {{ {COMPACT_WINDOW} = "{window}" }}  # it compacts at {SHORT_CONTEXT:,} tokens'],
        todo=f"Only conversations that outgrow {SHORT_CONTEXT:,} tokens can show an effect. Mine long ones, with "
        "`abkit tasks mine --prompts 6 --limit 48`, and raise the caps in [agent].",
    )


def _cheaper_model(model: str | None) -> Preset:
    if model and plain_model(model) == CHEAPER_MODEL:
        raise AbkitError(f"--model is {model}, which is the cheaper model itself. Give the one that it would replace.")
    return Preset(
        [CONCISE, f'model = "{CHEAPER_MODEL}"'],
        todo=None if model else "Set agent.model to the model that your team uses today.",
        baseline_model=model or "claude-opus-5-6",
    )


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
