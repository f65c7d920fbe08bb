"""Describe an arm for each of the tools that `abkit init` knows, and for any that installs itself."""

import json
import os
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial, reduce
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import tomlkit

from abkit import shell
from abkit.claude.arm_setup import COMPACT_MARGIN, COMPACT_WINDOW, SHORT_CONTEXT, Setup, merged
from abkit.claude.environment import KEYS, PROVIDERS, login_folder
from abkit.claude.prices import CHEAPER_MODEL, plain_model
from abkit.display import listing
from abkit.errors import AbkitError
from abkit.experiment.schema import nearest, read_json
from abkit.experiment.text import read_text

TEMPLATES = Path(__file__).parent / "templates"
CONCISE = 'append_system_prompt = "Be concise."'
_JOINED_BY = {"append_system_prompt": "\n\n", "install": " && "}
_LISTS = ("plugin_dir", "args", "probe", "probe_excluded", "expect")
_MANIFEST = ".claude-plugin/plugin.json"


@dataclass(frozen=True)
class Preset:
    """The arm that tests one tool."""

    toml: list[str]  # the arm's lines in experiment.toml
    files: dict[str, str | Path] = field(default_factory=dict)  # beside experiment.toml: text, or a folder to copy
    todo: str | None = None  # what the user must still do; {folder} stands for the experiment's
    baseline_model: str | None = None


class Team(NamedTuple):
    """What a preset may depend on."""

    repo: Path
    model: str | None  # the one that the team uses today, if that is known


def _rtk(team: Team) -> Preset:
    hook = {"matcher": "Bash", "hooks": [{"type": "command", "command": "rtk hook claude"}]}
    settings = {"hooks": {"PreToolUse": [hook]}}
    return Preset(
        toml=[CONCISE, 'settings = "rtk-hook.json"', 'version_command = "rtk --version"', 'probe = ["git status"]'],
        files={"rtk-hook.json": json.dumps(settings, indent=2) + "\n"},
        todo=None if shutil.which("rtk") else "rtk is not on the PATH. Install it; there is no need for `rtk init`.",
    )


def _caveman(team: Team) -> Preset:
    plugin = _installed_plugin("caveman")
    lines = [
        'plugin_dir = "caveman"  # a copy, so that an update cannot change the experiment',
        'env = { CAVEMAN_DEFAULT_MODE = "full" }',
        'expect = ["CAVEMAN MODE ACTIVE"]',
    ]
    if "version" in read_json(plugin / _MANIFEST):
        lines.append("""version_command = '''grep -o '"version": *"[^"]*"' caveman/.claude-plugin/plugin.json'''""")
    return Preset(toml=lines, files={"caveman": plugin})


def _rules(team: Team) -> Preset:
    return Preset(
        toml=['append_system_prompt_file = "rules.md"'],
        files={"rules.md": ""},
        todo="Put the rules to test in {folder}/rules.md.",
    )


def _placebo(team: Team) -> Preset:
    return Preset(toml=[CONCISE, "placebo = true  # the same as the baseline, so any difference is your noise"])


def _given_rules(lever: str, *lines: str) -> Preset:
    rules = (TEMPLATES / f"{lever}.md").read_text(encoding="utf-8")
    return Preset([*lines, f'append_system_prompt_file = "{lever}.md"  # edit it as you like'], {f"{lever}.md": rules})


def _smaller_prompt(team: Team) -> Preset:
    repo = team.repo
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


def _lower_effort(team: Team) -> Preset:
    return Preset([CONCISE, 'effort = "low"'], todo="Set agent.effort to the effort that your team uses today.")


def _cheaper_model(team: Team) -> Preset:
    model = team.model
    if model and plain_model(model) == CHEAPER_MODEL:
        raise AbkitError(f"--model is {model}, which is the cheaper model itself. Give the one that it would replace.")
    return Preset(
        [CONCISE, f'model = "{CHEAPER_MODEL}"'],
        todo=None if model else "Set agent.model to the model that your team uses today.",
        baseline_model=model or "claude-opus-5-6",
    )


def _shorter_context(team: Team) -> Preset:
    window = SHORT_CONTEXT + COMPACT_MARGIN
    return Preset(
        [CONCISE, f'env = {{ {COMPACT_WINDOW} = "{window}" }}  # it compacts at {SHORT_CONTEXT:,} tokens'],
        todo=f"Only conversations that outgrow {SHORT_CONTEXT:,} tokens can show an effect. Mine long ones, with "
        "`abkit tasks mine --prompts 6 --limit 48`, and raise the caps in [agent].",
    )


def _fresh_conversation(team: Team) -> Preset:
    return Preset([CONCISE, 'between = "/clear"  # before each prompt but the first'])


# The values of `abkit init --tool`. To add one, write a function like those above and name it here.
PRESETS: dict[str, Callable[[Team], Preset]] = {
    "rtk": _rtk,
    "caveman": _caveman,
    "rules": _rules,
    "placebo": _placebo,
    "terse_prose": lambda team: _given_rules("terse_prose"),
    "read_reducer": lambda team: _given_rules("read_reducer", CONCISE),
    "smaller_prompt": _smaller_prompt,
    "lower_effort": _lower_effort,
    "cheaper_model": _cheaper_model,
    "shorter_context": _shorter_context,
    "fresh_conversation": _fresh_conversation,
}


def preset(tool: str, repo: Path, model: str | None = None) -> Preset:
    """Return the arm for a value of `--tool`. `model` is the one that the team uses today, if that is known."""
    if "+" in tool:
        parts = {name: preset(name, repo, model) for name in parts_of(tool)}
        files = {name: content for part in parts.values() for name, content in part.files.items()}
        tables = {name: tomlkit.parse("\n".join(part.toml)).unwrap() for name, part in parts.items()}
        table, joined_files = joined(tables, lambda name: str(files[name]))
        todo = " ".join(part.todo for part in parts.values() if part.todo)
        baseline_model = next((part.baseline_model for part in parts.values() if part.baseline_model), None)
        lines = [f"{key} = {_inline(value)}" for key, value in table.items()]
        return Preset(lines, files | joined_files, todo or None, baseline_model)
    if tool not in PRESETS:
        raise AbkitError(f"--tool: there is no preset named {tool!r}. {nearest(tool, PRESETS)}")
    return PRESETS[tool](Team(repo, model))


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


def parts_of(tool: str) -> list[str]:
    """Return the names in a value of `--tool` such as a+b."""
    names = [name.strip() for name in tool.split("+")]
    if len(set(names)) < len(names):
        raise AbkitError(f"--tool {tool} names a change twice. Name each once.")
    return names


def joined(arms: dict[str, dict[str, Any]], read: Callable[[str], str]) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the table of one arm with all of these changes, and the files that it needs besides theirs.

    `read` gives the text of a file that an arm names. Raises an error if two of them conflict.
    """
    table: dict[str, Any] = {}
    files = {}

    def conflict(why: str) -> AbkitError:
        return AbkitError(f"{listing(list(arms))} cannot be one arm: {why}. Test them apart, with one --tool each.")

    def both(first: Any, second: Any, key: str) -> Any:
        if clash := _clash(first, second, key):
            raise conflict(f"they set {clash} differently")
        return merged(first, second)

    for key in dict.fromkeys(key for arm in arms.values() for key in arm):
        values = [arm[key] for arm in arms.values() if key in arm]
        values = [value for place, value in enumerate(values) if value not in values[:place]]
        if key == "placebo" and any(values):
            raise conflict("a placebo is no change")
        if len(values) == 1:
            table[key] = values[0]
        elif key in _JOINED_BY:
            table[key] = _JOINED_BY[key].join(values)
        elif key == "version_command":
            table[key] = "echo " + " ".join(f'"$({command})"' for command in values)
        elif key == "append_system_prompt_file":
            if not all(texts := [read(name).strip() for name in values]):
                raise conflict("the rules of one are still to be written, so write them all there")
            table[key], files["together.md"] = "together.md", "\n\n".join(texts) + "\n"
        elif key in ("settings", "mcp_config"):
            contents = [json.loads(read(name)) for name in values]
            if sum(bool(Setup("", each, None, []).probed_hooks) for each in contents) > 1:
                raise conflict("both have a hook on commands, and only one hook's rewrite would run")
            folder = max(PurePath(name).parent for name in values)  # an RTK config lies beside its settings
            table[key] = str(folder / f"together-{key}.json")
            files[table[key]] = json.dumps(reduce(partial(both, key=key), contents), indent=2) + "\n"
        else:
            values = [[value] if key in _LISTS and isinstance(value, str) else value for value in values]
            table[key] = reduce(list.__add__ if key == "args" else partial(both, key=key), values)
    return table, files


def _clash(first: Any, second: Any, key: str) -> str:
    """Return the key of a value that two settings both give, and that cannot be merged."""
    if isinstance(first, dict) and isinstance(second, dict):
        return next(filter(None, (_clash(first[name], second[name], name) for name in first.keys() & second)), "")
    return "" if first == second or (isinstance(first, list) and key != "args") else key


def _inline(value: Any) -> str:
    if not isinstance(value, dict):
        return tomlkit.item(value).as_string()
    table = tomlkit.inline_table()
    table.update(value)
    return table.as_string()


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
