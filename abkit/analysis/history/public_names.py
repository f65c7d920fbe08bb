"""Name tools, commands and models with words that are safe to share. Any other name could hold a secret."""

import re
from collections.abc import Collection
from functools import lru_cache
from pathlib import PurePosixPath

from abkit.analysis.costs.commands import prefix
from abkit.claude.history.fold import Setup
from abkit.claude.prices import plain_model
from abkit.formats.summary import CLI, EFFORT, HOOK

OTHER = "other"
_TOOLS = set(
    "Agent AskUserQuestion Bash BashOutput Edit ExitPlanMode Glob Grep LS LSP MultiEdit NotebookEdit NotebookRead Read "
    "Skill Task TaskCreate TaskList TaskOutput TaskUpdate TodoRead TodoWrite ToolSearch WebFetch WebSearch "
    "Write".split()
)
_PROGRAMS = set(
    "awk aws bash bun bundle cargo cat cmake composer cp curl deno df diff docker dotnet du echo eslint fd find gcc "
    "gcloud gh git glab go gofmt golangci-lint gradle gradlew grep head helm java jest journalctl jq kubectl less ls "
    "make mise mix mkdir mocha mv mvn mypy mysql nl node npm php phpstan phpunit pip pip3 playwright pnpm poetry "
    "prettier ps psql pyright pytest python python3 rails rake rg rm rspec ruby ruff sed seq sh sleep sort sqlite3 ssh "
    "swift tail tar terraform tox tree tsc uv vitest wc wget xcodebuild yarn".split()
)
_SUBCOMMANDS = set(
    "add api apply blame branch build check checkout ci clippy commit compose describe diff exec fetch fmt get grep "
    "install issue lint list log logs merge mod pr ps pull push rebase run show stash status test update vet".split()
)
_MODULES = {"mypy", "pip", "pytest", "ruff", "unittest"}  # of Python
_EFFORTS = {"low", "medium", "high", "xhigh", "max"}
_EVENTS = {"SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "PreCompact", "Stop"}
_VERSION = re.compile(r"\d{1,4}\.\d{1,4}\.\d{1,4}")


@lru_cache(maxsize=256)
def tool(name: str) -> str:
    """Return a built-in tool's name, "MCP tools", or "other"."""
    if name.startswith("mcp__"):
        return "MCP tools"
    return name if name in _TOOLS else OTHER


@lru_cache(maxsize=4096)
def command(line: str) -> str:
    """Return a well-known program, with its subcommand if that is well known too, or else "other"."""
    path, *rest = prefix(line).split() or [""]
    program = PurePosixPath(path).name
    if program not in _PROGRAMS:
        return OTHER
    if rest[:1] == ["-m"] and rest[-1] in _MODULES:
        return f"{program} -m {rest[-1]}"
    return f"{program} {rest[0]}" if rest and rest[0] in _SUBCOMMANDS else program


@lru_cache(maxsize=256)
def model(name: str) -> str:
    """Return a model's plain name, which has no account's id in it."""
    return plain_model(name)[:60] or "unnamed"


def setup(setups: Collection[Setup]) -> dict[str, list[str]]:
    """Return the plain versions, the well-known levels of effort and the well-known events of hooks, by topic."""
    found = {
        CLI: {each.version for each in setups if _VERSION.fullmatch(each.version)},
        EFFORT: {each.effort for each in setups} & _EFFORTS,
        HOOK: {event for each in setups for event in each.hooks} & _EVENTS,
    }
    return {topic: sorted(names) for topic, names in found.items() if names}
