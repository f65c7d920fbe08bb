"""What a transcript holds: the run, its requests, their tool calls and its hooks, and how it ended."""

import json
import re
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

from abkit.claude.prices import Price

Event = dict[str, Any]
_LIMIT_TEXT = re.compile(
    r"prompt is too long|usage policy|content filter|output token maximum|context (window|limit)", re.I
)
_SPEND_CAP_TEXT = re.compile(
    r"API usage (limit|threshold)|spend(ing)?[ _](limit|cap)|budget (has been )?exceeded", re.I
)
_USAGE_LIMIT_TEXT = re.compile(
    r"(?<!not your )usage limit|hit your (?!rate)[\w -]*limit|(hour|weekly) limit reached|out of (extra )?usage", re.I
)
_SUBAGENT_FAILURE = re.compile(r"terminated early due to an API error.*\(error type (\w+)(?:, HTTP (\d+))?", re.S)
PROJECT_MARK = "[project hook]"  # abkit has each of the project's own hooks write this to standard error
_EVENTS_THAT_TAKE_PLAIN_TEXT = ("SessionStart", "UserPromptSubmit")
CHARS_PER_TOKEN = 4
SUMMARY = ("cost_usd", "input", "output", "cache_read", "cache_create", "turns", "tools", "duration_ms", "is_error")
_LEAST_USUAL_PROMPT = 3000  # tokens; with three tools it is about 4,000, and under --bare about 1,000
LAST_EVENT = "result"
WORKING_EVENT = "assistant"
SCRIPTED_ID = "msg_standin_"  # starts every message id of the stand-in, so a scripted run can never pass for a real one


class Outcome(StrEnum):
    """How a run ended. The values are stored in results.csv and the ledger."""

    COMPLETED = "completed"
    LIMIT = "limit"  # of turns, budget or context, or a refusal: the run counts
    INTERRUPTED = "interrupted"
    INFRASTRUCTURE = "infrastructure"  # the API failed, so the run is void


@dataclass(slots=True)
class Call:
    """One tool call and its result."""

    tool: str
    input: dict[str, Any]
    input_chars: int
    result: str = ""  # only with keep_text
    result_chars: int = 0
    images: int = 0  # in its result; only history counts them
    failed: bool = False
    rewritten: bool = False  # it ran with a hook's input
    replaced: bool = False  # its result is a hook's output
    cut: bool = False  # the result says that lines were left out

    @property
    def filtered(self) -> bool:
        """Whether a hook changed the call or its output."""
        return self.rewritten or self.replaced

    @property
    def command(self) -> str:
        """The command of a Bash call; empty for any other tool."""
        return str(self.input.get("command", "")) if self.tool == "Bash" else ""


@dataclass(slots=True)
class Request:
    """One API call. Its input counts are exact; `output` is the CLI's placeholder, so only a floor."""

    thread: str  # empty for the main agent, else the call that started the sub-agent
    model: str
    input: int = 0
    cache_read: int = 0
    write_5m: int = 0
    write_1h: int = 0
    output: int = 0
    prose_chars: int = 0
    thinking_chars: int = 0
    text: str = ""  # only with keep_text
    at: str = ""  # the time, in ISO format
    calls: list[Call] = field(default_factory=list)

    @property
    def context(self) -> int:
        """All the tokens that were sent, cached or not."""
        return self.input + self.cache_read + self.write_5m + self.write_1h

    @property
    def output_chars(self) -> int:
        """The length of the reply: prose, thinking and tool calls."""
        return self.prose_chars + self.thinking_chars + sum(call.input_chars for call in self.calls)

    @property
    def least_output(self) -> int:
        """A lower bound on the reply's tokens."""
        return max(self.output, self.output_chars // CHARS_PER_TOKEN)

    def write_cost(self, price: Price) -> float:
        """Return the dollars paid for writing to the cache."""
        return (self.write_5m * price.write_5m + self.write_1h * price.write_1h) / 1e6

    def input_cost(self, price: Price) -> float:
        """Return the dollars paid for the whole context."""
        return (self.input * price.input + self.cache_read * price.cache_read) / 1e6 + self.write_cost(price)

    def least_cost(self, price: Price) -> float:
        """Return a lower bound on the request's dollars."""
        return self.input_cost(price) + self.least_output * price.output / 1e6


@dataclass(slots=True, eq=False)
class Hook:
    """One hook's response, and what it asked Claude Code to do. That silently ignores an answer of any other shape."""

    event: str
    outcome: str
    exit_code: int | None
    stdout: str
    stderr: str
    context: str = ""  # text for the model
    blocks: bool = False
    rewrites_input: bool = False
    new_output: Any = None
    was_applied: bool = False  # a tool's result shows the rewrite or the new output

    def __post_init__(self) -> None:
        if self.outcome != "success":
            return
        try:
            answer = json.loads(self.stdout)
        except (ValueError, RecursionError):
            answer = None
        if isinstance(answer, dict):
            self._read(answer)
        elif self.event in _EVENTS_THAT_TAKE_PLAIN_TEXT:
            self.context = self.stdout.strip()

    def _read(self, answer: dict[str, Any]) -> None:
        specific = answer.get("hookSpecificOutput")
        if not isinstance(specific, dict):
            specific = {}
        self.context = str(specific.get("additionalContext") or "").strip()
        self.blocks = answer.get("decision") == "block" or specific.get("permissionDecision") == "deny"
        self.rewrites_input = "updatedInput" in specific
        self.new_output = specific.get("updatedToolOutput", specific.get("updatedMCPToolOutput"))

    @property
    def is_the_projects(self) -> bool:
        """Whether it is one of the team's own hooks, which every arm has."""
        return self.stderr.startswith(PROJECT_MARK)

    @property
    def acted(self) -> bool:
        """Whether it changed what ran, or what the model received."""
        return self.was_applied or self.blocks or bool(self.context)

    def supplied(self, text: str, structured: Any) -> bool:
        """Return whether a tool's result, given as its text and in the tool's own form, is this hook's new output."""
        output = self.new_output
        if isinstance(output, dict) and isinstance(structured, dict):
            common = output.keys() & structured.keys()
            return bool(common) and all(output[key] == structured[key] for key in common)
        if isinstance(output, dict):  # a sub-agent's results come as text alone
            output = output.get("stdout", output.get("content"))
        return output is not None and text_of(output).strip() == text.strip()


@dataclass(eq=False)  # hashed by identity, so that what is worked out from one can be cached
class Transcript:
    """What one run cost and did."""

    cost_usd: float | None = None
    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_create: int = 0
    turns: int = 0
    tools: int = 0
    duration_ms: int | None = None
    is_error: bool = True
    cost_estimated: bool = True
    outcome: Outcome = Outcome.INTERRUPTED
    cause: str = ""  # of an infrastructure failure, or of one that ended only a sub-agent
    error_status: int = 0  # the HTTP status of that failure, if the API or a proxy answered
    waited_s: float = 0  # for the API, before calls were tried again
    answer: str = ""  # the last thing the agent said, or the CLI's error
    resets_at: float | None = None  # of a subscription's usage limit
    model: str = ""
    cli_version: str = ""
    offered: list[str] = field(default_factory=list)  # the tools that the model could call
    mcp_servers: dict[str, str] = field(default_factory=dict)  # name: status
    plugins: list[str] = field(default_factory=list)
    plugin_errors: list[str] = field(default_factory=list)
    extensions: dict[str, list[str]] = field(default_factory=dict)  # the names of its skills, agents and commands
    denied: list[str] = field(default_factory=list)  # the tool of each call that was not permitted
    output_by_model: dict[str, int] = field(default_factory=dict)
    price_guessed: bool = False
    scripted: bool = False
    requests: list[Request] = field(default_factory=list)
    compactions: list[int] = field(default_factory=list)  # of the main agent: how many requests came before each
    hooks: list[Hook] = field(default_factory=list)  # without the project's own
    project_hooks: list[Hook] = field(default_factory=list)
    broken_lines: int = 0
    unknown_events: int = 0

    @property
    def calls(self) -> list[Call]:
        """All tool calls in order, those of sub-agents included."""
        return [call for request in self.requests for call in request.calls]

    @property
    def hook_acted(self) -> bool:
        """Whether any hook changed what ran, or what the model received."""
        return any(hook.acted for hook in self.hooks)

    @property
    def bare(self) -> bool:
        """Whether it ran under --bare, where no hook can act: with three tools, and without the usual prompt."""
        has_usual_prompt = bool(self.requests) and self.requests[0].context >= _LEAST_USUAL_PROMPT
        tools = {tool for tool in self.offered if not tool.startswith("mcp__")}
        return tools == {"Bash", "Edit", "Read"} and not has_usual_prompt

    @property
    def last_request_at(self) -> float | None:
        """The time of the last request, in seconds since the epoch, if it is known."""
        try:
            return datetime.fromisoformat(self.requests[-1].at).timestamp()
        except (ValueError, IndexError):
            return None

    def summary(self) -> dict[str, Any]:
        """Return the totals and the outcome as plain values, under their names in results.csv."""
        totals = {name: getattr(self, name) for name in SUMMARY}
        return totals | {"cost_estimated": self.cost_estimated, "outcome": str(self.outcome)}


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


def answer_of(result: Event) -> str:
    """Return the last thing that the agent said, or the CLI's error."""
    return str(result.get("result") or "")


def reports_error(result: Event) -> bool:
    """Return whether a result line reports an error. Its flag and its subtype can disagree, so either counts."""
    return bool(result.get("is_error")) or str(result.get("subtype")).startswith("error")


def outcome_of(result: Event, api_error: str) -> Outcome:
    """Return how the run ended. `api_error` is the error on the main agent's last message, if it has one."""
    subtype = str(result.get("subtype"))
    if subtype.startswith("error_max") or result.get("stop_reason") == "refusal":
        return Outcome.LIMIT
    if not reports_error(result):
        return Outcome.COMPLETED
    if subtype == "error_during_execution":
        return Outcome.INTERRUPTED
    context_is_full = result.get("terminal_reason") in ("prompt_too_long", "blocking_limit")
    was_refused = api_error == "invalid_request" and not result.get("api_error_status")
    if context_is_full or was_refused or api_error == "max_output_tokens" or _LIMIT_TEXT.search(answer_of(result)):
        return Outcome.LIMIT
    return Outcome.INFRASTRUCTURE


def met_outage(compaction: Event) -> bool:
    """Return whether a /compact failed for a reason that is not its own request. The CLI calls any end a success."""
    return bool(re.search(r"API Error: (?!400|413|422)", answer_of(compaction)))


def subagent_failure(notification: Event) -> tuple[Event, str] | None:
    """Return the API's error that ended a sub-agent, as a result line with the error's name, if one did."""
    said = str(notification.get("summary"))
    if not (found := _SUBAGENT_FAILURE.search(said)):
        return None
    result = {"is_error": True, "result": said, "api_error_status": int(found[2] or 0)}
    return (result, found[1]) if outcome_of(result, found[1]) is Outcome.INFRASTRUCTURE else None


def cause_of(result: Event, api_error: str, resets_at: float | None) -> str:
    """Return the cause of an infrastructure failure: a limit of the account, or the CLI's own name for the error."""
    if _SPEND_CAP_TEXT.search(answer_of(result)):
        return "spend_cap"
    if resets_at or _USAGE_LIMIT_TEXT.search(answer_of(result)):
        return "usage_limit"
    if result.get("api_error_status") == 402:
        return "billing_error"
    return api_error or "unknown"


def text_of(content: Any) -> str:
    """Return the text of a tool's result, which is a string or a list of blocks."""
    if isinstance(content, list):
        return "\n".join(str(block.get("text", "")) for block in content if isinstance(block, dict))
    return content if isinstance(content, str) else ""
