"""Build the flags of one run of Claude Code."""

import json
import re
from pathlib import Path

from abkit.claude.arm_setup import Setup
from abkit.formats.experiment import Experiment
from abkit.formats.schema import read_json


def deny_rules(projects: list[Path]) -> list[str]:
    """The projects' permissions.deny, which `--setting-sources ""` drops along with their hooks."""
    files = [project / ".claude" / name for project in projects for name in ("settings.json", "settings.local.json")]
    rules = [(read_json(file).get("permissions") or {}).get("deny") or [] for file in files if file.is_file()]
    return list(dict.fromkeys(str(rule) for listed in rules for rule in listed))


def arguments(
    experiment: Experiment, arm: str, setup: Setup, workspace: Path, files: Path, *, max_turns: int, max_usd: float
) -> list[str]:
    """The flags of one run. The arm's files are written to `files`, under names that do not tell the arm."""
    tools = experiment.config.agent.tools
    flags = {
        "--setting-sources": "",
        "--model": experiment.model_of(arm),
        "--effort": experiment.effort_of(arm),
        "--permission-mode": "acceptEdits",
        "--tools": ",".join(dict.fromkeys(tool.partition("(")[0] for tool in tools)),
        "--allowedTools": ",".join([*tools, *(f"mcp__{mcp_name(server)}" for server in setup.mcp_servers)]),
        "--max-turns": str(max_turns),
        "--max-budget-usd": str(max_usd),
        "--output-format": "stream-json",
        "--add-dir": str(workspace),  # brings the project's CLAUDE.md without its hooks
    }
    for flag, name, content in (
        ("--append-system-prompt-file", "rules.md", setup.rules),
        ("--settings", "settings.json", setup.settings and json.dumps(setup.settings)),
        ("--mcp-config", "mcp.json", setup.mcp and json.dumps(setup.mcp)),
    ):
        if content:
            (files / name).write_text(str(content), encoding="utf-8")
            flags[flag] = str(files / name)
    denied = deny_rules([workspace, experiment.repo])
    return [
        *(word for pair in flags.items() for word in pair),
        *(["--disallowedTools", *denied] if denied else []),
        *(word for plugin in setup.plugins for word in ("--plugin-dir", str(plugin))),
        *("-p", "--strict-mcp-config", "--include-hook-events", "--no-session-persistence", "--verbose"),
        *experiment.config.arms[arm].args,
    ]


def mcp_name(server: str) -> str:
    return re.sub(r"[^\w-]", "_", server)
