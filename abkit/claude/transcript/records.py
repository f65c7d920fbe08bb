"""What a transcript holds: the run, its requests and their tool calls."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from abkit.claude.hooks import Hook
from abkit.claude.prices import Price
from abkit.claude.transcript.outcome import Outcome

CHARS_PER_TOKEN = 4
SUMMARY = ("cost_usd", "input", "output", "cache_read", "cache_create", "turns", "tools", "duration_ms", "is_error")
_LEAST_USUAL_PROMPT = 3000  # tokens; with three tools it is about 4,000, and under --bare about 1,000
LAST_EVENT = "result"
WORKING_EVENT = "assistant"
SCRIPTED_ID = "msg_standin_"  # starts every message id of the stand-in, so a scripted run can never pass for a real one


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
