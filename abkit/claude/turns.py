"""A request in its conversation: what came before it, and what was added since."""

from dataclasses import dataclass
from typing import NamedTuple

from abkit.claude.transcript import Request


class PromptItem(NamedTuple):
    """Something that a team, and not Claude Code, put in the prompt."""

    kind: str  # "instructions", "MCP server", "skill" or "hook"
    name: str
    chars: int


class Added(NamedTuple):
    """What entered a conversation between two requests, other than the reply and its tools' results."""

    user_chars: int = 0
    has_prompt: bool = False  # a person typed some of those
    injected_chars: int = 0  # Claude Code's reminders
    summary_chars: int = 0  # a compaction's summary
    images: int = 0
    prompt_items: tuple[PromptItem, ...] = ()


NOTHING_ADDED = Added()


@dataclass(slots=True, eq=False)
class Turn:
    """One request. A conversation is a tree of them, since it can be rewound or forked."""

    request: Request
    previous: "Turn | None" = None  # whose context this one continues
    compacted: "Turn | None" = None  # whose context a summary replaced
    added: Added = NOTHING_ADDED
    id: str = ""
    has_final_output: bool = False  # else the request's output count is a placeholder
    thinks: bool = False  # thinking is often logged empty, and is billed all the same
    is_fast: bool = False  # it was served in fast mode, which costs more
    side_call: str = ""  # why it is outside the conversation, such as "compact"
