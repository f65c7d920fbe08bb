"""Measure the text that Claude Code injects, and name the part of it that a team put there."""

import json
import re
from collections.abc import Iterator
from typing import Any

from abkit.claude.turns import PromptItem

INSTRUCTIONS, MCP_SERVER, SKILL, HOOK = "instructions", "MCP server", "skill", "hook"
# Claude Code ships these, so they are part of its own prompt.
_BUNDLED_SKILLS = set(
    "batch claude-api code-review dataviz debug fewer-permission-prompts init keybindings-help less-permission-prompts "
    "loop plugin-authoring review run schedule security-review simplify update-config verify workflow-authoring".split()
)
# Older logs do not say what was rendered. For these types it is nearly the whole attachment.
_SHOWN_TYPES = set(
    "deferred_tools_delta diagnostics edited_text_file file hook_additional_context invoked_skills "
    "mcp_instructions_delta nested_memory queued_command skill_listing task_reminder todo_reminder".split()
)


def is_shown(attachment: dict[str, Any]) -> bool:
    """Return whether the model sees an attachment that has no `rendered` text."""
    return attachment.get("type") in _SHOWN_TYPES


def prompt_items(attachment: dict[str, Any]) -> Iterator[PromptItem]:
    """Yield the instruction files, MCP servers, skills and hooks in an attachment."""
    match attachment:
        case {"type": "instructions", "files": list(files)}:
            for file in files:
                yield PromptItem(INSTRUCTIONS, base_name(file["path"]), len(file["content"]))
        case {"type": "nested_memory", "path": str(path), "content": {"content": str(text)}}:
            yield PromptItem(INSTRUCTIONS, base_name(path), len(text))
        case {"type": "mcp_instructions_delta", "addedNames": list(names), "addedBlocks": list(blocks)}:
            for name, block in zip(names, blocks, strict=False):
                yield PromptItem(
                    MCP_SERVER, re.sub(r"[^\w-]", "_", base_name(name)), len(block)
                )  # as its tools spell it
        case {"type": "deferred_tools_delta", "addedNames": list(names)}:
            yield from (PromptItem(MCP_SERVER, server, len(name)) for name in names if (server := server_of(name)))
        case {"type": "skill_listing", "content": str(listing)}:
            yield from _skills(listing, attachment.get("names"))
        case {"type": "hook_additional_context", "hookEvent": "SessionStart", "content": list(texts)}:
            yield PromptItem(HOOK, "SessionStart", sum(map(len, texts)))


def tool_definitions(shape: dict[str, Any]) -> Iterator[PromptItem]:
    """Yield the MCP tools that a request's shape defines in full."""
    for tool in shape.get("tools") or ():
        if not tool.get("defer_loading") and (server := server_of(tool["name"])):
            yield PromptItem(MCP_SERVER, server, len(json.dumps(tool)))


def server_of(tool: str) -> str:
    """Return the MCP server that a tool belongs to, or nothing."""
    return tool.split("__")[1] if tool.startswith("mcp__") else ""


def base_name(path: str) -> str:
    """Return the last part of a path from any system."""
    return re.split(r"[/\\]", path.rstrip("/\\"))[-1]


def _skills(listing: str, names: list[str] | None) -> Iterator[PromptItem]:
    """Yield the team's own skills. Each starts a line as "- NAME: ", and runs to the next."""
    name_pattern = "|".join(map(re.escape, names)) if names else r"[\w:.-]+"
    starts = list(re.finditer(rf"^- ({name_pattern})(?:: |$)", listing, re.M))
    ends = [*(start.start() for start in starts[1:]), len(listing)]
    for start, end in zip(starts, ends, strict=False):
        if start[1] not in _BUNDLED_SKILLS:
            yield PromptItem(SKILL, start[1], end - start.start())
