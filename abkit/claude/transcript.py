"""Parse Claude Code's stream-json. No other module knows its events."""

import contextlib
import io
import json
import math
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO, TypedDict

import msgspec

from abkit.claude.hooks import Hook, text_of
from abkit.claude.prices import PRICES, Price, Prices, is_priced, price_of
from abkit.errors import AbkitError
from abkit.formats.text import MB

LINE_LIMIT = 64 * MB
CHARS_PER_TOKEN = 4
SUMMARY = ("cost_usd", "input", "output", "cache_read", "cache_create", "turns", "tools", "duration_ms", "is_error")
LAST_EVENT, WORKING_EVENT = "result", "assistant"
SCRIPTED_ID = "msg_standin_"  # starts every message id of the stand-in, so a scripted run can never pass for a real one

_TOKENS = {
    "input": ("inputTokens", "input_tokens"),
    "output": ("outputTokens", "output_tokens"),
    "cache_read": ("cacheReadInputTokens", "cache_read_input_tokens"),
    "cache_create": ("cacheCreationInputTokens", "cache_creation_input_tokens"),
}
_LIMIT_TEXT = re.compile(
    r"prompt is too long|usage policy|content filter|output token maximum|context (window|limit)", re.I
)
_USAGE_LIMIT_TEXT = re.compile(r"usage limit|hit your [\w -]*limit|limit reached|out of (extra )?usage", re.I)
# The ways in which a filter says that it left something out, RTK's among them.
_CUT = re.compile(
    r"\[(full (output|diff)|see remaining):|rtk (recall|bypass) |\+\d+ (more|hidden)\b|(\.\.\. \(?|\[)\d+ more\b"
    r"|\d+ (more )?(lines|matches|files?(\(s\))?|chars|KB) (cut|omitted|truncated|hidden|elided|not shown)"
    r"|\d+ truncated\)|omitted \d+ frame|(changes|output) truncated|details omitted",
    re.I,
)

Event = dict[str, Any]


def _only(keys: str, **nested: Any) -> Any:
    return TypedDict("Event", dict.fromkeys(keys.split(), Any) | nested, total=False)  # type: ignore[operator]


# Decoding only the keys that are read below halves the time. A line of another shape takes the slow way.
_USAGE = _only("input_tokens output_tokens cache_read_input_tokens cache_creation_input_tokens cache_creation")
_KEYS = (
    "type subtype uuid session_id parent_tool_use_id error timestamp tool_result_meta rate_limit_info "
    "model claude_code_version tools mcp_servers plugins plugin_errors hook_event outcome exit_code stdout stderr "
    "total_cost_usd cost_usd modelUsage num_turns duration_ms is_error result stop_reason terminal_reason "
    "api_error_status permission_denials"
)
_NESTED = {"usage": _USAGE, "message": _only("id model content", usage=_USAGE)}
_TOTALS_DECODER = msgspec.json.Decoder(_only(_KEYS, **_NESTED))
_FULL_DECODER = msgspec.json.Decoder(_only(f"{_KEYS} tool_use_result", **_NESTED))


@dataclass(slots=True)
class Call:
    """One tool call and its result."""

    tool: str
    input: dict[str, Any]
    input_chars: int
    result: str = ""  # only with keep_text
    result_chars: int = 0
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
    at: str = ""
    calls: list[Call] = field(default_factory=list)

    @property
    def context(self) -> int:
        return self.input + self.cache_read + self.write_5m + self.write_1h

    @property
    def output_chars(self) -> int:
        return self.prose_chars + self.thinking_chars + sum(call.input_chars for call in self.calls)

    @property
    def least_output(self) -> int:
        return max(self.output, self.output_chars // CHARS_PER_TOKEN)

    def write_cost(self, price: Price) -> float:
        return (self.write_5m * price.write_5m + self.write_1h * price.write_1h) / 1e6

    def input_cost(self, price: Price) -> float:
        return (self.input * price.input + self.cache_read * price.cache_read) / 1e6 + self.write_cost(price)

    def least_cost(self, price: Price) -> float:
        return self.input_cost(price) + self.least_output * price.output / 1e6


@dataclass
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
    outcome: str = "interrupted"
    cause: str = ""  # of an infrastructure failure
    answer: str = ""  # the last thing the agent said, or the CLI's error
    resets_at: float | None = None  # of a subscription's usage limit
    model: str = ""
    cli_version: str = ""
    offered: list[str] = field(default_factory=list)
    mcp_servers: dict[str, str] = field(default_factory=dict)  # name: status
    plugins: list[str] = field(default_factory=list)
    plugin_errors: list[str] = field(default_factory=list)
    denied: list[str] = field(default_factory=list)
    output_by_model: dict[str, int] = field(default_factory=dict)
    price_guessed: bool = False
    scripted: bool = False
    requests: list[Request] = field(default_factory=list)
    hooks: list[Hook] = field(default_factory=list)
    broken_lines: int = 0
    unknown_events: int = 0

    @property
    def calls(self) -> list[Call]:
        return [call for request in self.requests for call in request.calls]

    @property
    def hook_acted(self) -> bool:
        return any(hook.acted for hook in self.hooks)

    @property
    def bare(self) -> bool:
        """Whether it ran under --bare, where no hook can act."""
        return {tool for tool in self.offered if not tool.startswith("mcp__")} == {"Bash", "Edit", "Read"}

    @property
    def last_request_at(self) -> float | None:
        with contextlib.suppress(ValueError, IndexError):
            return datetime.fromisoformat(self.requests[-1].at).timestamp()
        return None

    def summary(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*SUMMARY, "cost_estimated", "outcome")}


def parse(path: Path, *, keep_text: bool = False, totals_only: bool = False, prices: Prices = PRICES) -> Transcript:
    """Read a transcript line by line. Broken lines and unknown events are counted, never fatal.

    With `totals_only`, the content of calls and hooks is not kept, so that memory stays small.
    """
    reader = _Reader(keep_text, totals_only)
    try:
        with path.open("rb", buffering=1 << 18) as file:
            for event in _events(file, path, _TOTALS_DECODER if totals_only else _FULL_DECODER):
                reader.take(event)
    except OSError as error:
        raise AbkitError(f"{path}: cannot read it ({error.strerror}). Give the path of a transcript.") from None
    return reader.finish(prices)


def _events(file: BinaryIO, path: Path, decoder: "msgspec.json.Decoder[Any]") -> Iterator[Any]:
    """Each JSON value of a stream, an array or an indented document; None for a broken line."""
    head = file.peek(64)[:64]  # type: ignore[attr-defined]
    encoding = json.detect_encoding(head)
    is_document = re.match(r"\s*(\[\s*[{\]]|\{[ \t]*[\r\n])", head.decode(encoding, "ignore"))
    if is_document or not encoding.startswith("utf-8"):
        text = _within_limit(file.read(LINE_LIMIT + 1), path).decode(encoding, "replace")
        if is_document:
            yield from _documents(text)
            return
        file = io.BytesIO(text.encode())
    decode = decoder.decode
    while line := file.readline(LINE_LIMIT + 1):
        try:
            yield decode(line)
        except (ValueError, msgspec.DecodeError, RecursionError):
            # Only the standard parser takes the half of a surrogate pair that Node writes when it cuts a string.
            for piece in _within_limit(line, path).decode("utf-8-sig", "replace").split("\r"):
                yield from _documents(piece)


def _documents(text: str) -> Iterator[Any]:
    """The values in `text`, one after another. An array is read item by item, so that a cut one keeps its start."""
    decoder, between, at = json.JSONDecoder(), re.compile(r"[\s,\[\]\x1a]*"), 0
    while (gap := between.match(text, at)) and gap.end() < len(text):
        try:
            value, at = decoder.raw_decode(text, gap.end())
        except (ValueError, RecursionError):
            yield None
            return
        yield value


def _within_limit(data: bytes, path: Path) -> bytes:
    if len(data) > LINE_LIMIT:
        raise AbkitError(
            f"{path}: one line or document is over the limit of {LINE_LIMIT // MB} MB. "
            "Save it as UTF-8 with one event per line (--output-format stream-json)."
        )
    return data


def _count(value: Any) -> int:
    return value if type(value) is int and value >= 0 else max(int(value or 0), 0)


class _Reader:
    """Folds events into a Transcript."""

    def __init__(self, keep_text: bool, totals_only: bool) -> None:
        self.run = Transcript()
        self.keep_text, self.totals_only = keep_text, totals_only
        self.requests: dict[str, Request] = {}
        self.calls: dict[str, Call] = {}
        self.result: Event | None = None
        self.sessions: dict[str, dict[str, float]] = {}  # the totals of each, should several share the file
        self.results_seen: set[str] = set()
        self.billed = 0  # requests that the last result line covers
        self.error = ""
        self.unapplied: deque[Hook] = deque(maxlen=20)  # a response has no tool id, so the next results are searched

    def take(self, event: Any) -> None:
        try:
            match event["type"] if "type" in event or "cost_usd" not in event else "result":
                case "assistant":
                    self.assistant(event)
                case "user" if self.totals_only:
                    pass
                case "user":
                    self.user(event)
                case "system":
                    self.system(event)
                case "result":
                    self.total(event)
                case "rate_limit_event":
                    info = event["rate_limit_info"]
                    rejected = info.get("status") == "rejected"
                    self.run.resets_at = float(info.get("resetsAt") or 0) if rejected else None
                case _:
                    self.run.unknown_events += 1
        except (TypeError, KeyError, AttributeError, ValueError, OverflowError):
            self.run.broken_lines += 1

    def assistant(self, event: Event) -> None:
        message, thread = event["message"], str(event.get("parent_tool_use_id") or "")
        if not thread:
            self.error = str(event.get("error") or "")
        if message.get("model") == "<synthetic>":  # the CLI's own words, not an API call
            return
        key = str(message.get("id") or len(self.requests))
        if (request := self.requests.get(key)) is None:
            request = self.requests[key] = Request(thread, str(message.get("model") or self.run.model))
            request.at = str(event.get("timestamp", ""))
            self.run.scripted |= key.startswith(SCRIPTED_ID)
        if usage := message.get("usage"):
            request.input = _count(usage.get("input_tokens"))
            request.cache_read = _count(usage.get("cache_read_input_tokens"))
            request.write_1h = _count((usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens"))
            request.write_5m = max(_count(usage.get("cache_creation_input_tokens")) - request.write_1h, 0)
            request.output = max(request.output, _count(usage.get("output_tokens")))
        for block in message.get("content") or ():
            kind = block.get("type")
            if kind == "text":
                request.prose_chars += len(block["text"])
                request.text += block["text"] if self.keep_text else ""
            elif kind == "thinking":
                request.thinking_chars += len(block.get("thinking", ""))
            elif kind == "tool_use" and (call_id := str(block.get("id") or len(self.calls))) not in self.calls:
                given = dict(block.get("input") or {})
                call = self.calls[call_id] = Call(
                    str(block.get("name")), {} if self.totals_only else given, len(str(given))
                )
                request.calls.append(call)

    def user(self, event: Event) -> None:
        content = event["message"]["content"]
        metas = event.get("tool_result_meta")
        for block in content if isinstance(content, list) else ():
            if call := self.calls.get(block.get("tool_use_id")):
                text = text_of(block.get("content"))
                call.result_chars, call.failed = len(text), bool(block.get("is_error"))
                call.result = text if self.keep_text else ""
                call.rewritten = self.was_rewritten(block["tool_use_id"], metas)
                call.replaced = self.was_replaced(text, event.get("tool_use_result"))
                call.cut = call.filtered and bool(_CUT.search(text))

    def was_rewritten(self, call_id: str, metas: list[Event] | None) -> bool:
        """Return whether a call ran with a hook's input. Older CLIs do not say, and there the hook's word counts."""
        hook = next((hook for hook in reversed(self.unapplied) if hook.rewrites_input), None)
        if metas is None:
            is_rewritten = hook is not None
        else:
            is_rewritten = any(meta.get("input_changed") and meta.get("id") == call_id for meta in metas)
        if hook and is_rewritten:
            self.apply(hook)
        return is_rewritten

    def was_replaced(self, text: str, structured: Any) -> bool:
        """Return whether a result is the output that a hook offered in its place."""
        hook = next((hook for hook in reversed(self.unapplied) if hook.supplied(text, structured)), None)
        if hook:
            self.apply(hook)
        return hook is not None

    def apply(self, hook: Hook) -> None:
        self.unapplied.remove(hook)
        hook.was_applied = True

    def system(self, event: Event) -> None:
        run = self.run
        if event.get("subtype") == "init":
            run.model, run.cli_version = str(event.get("model", "")), str(event.get("claude_code_version", ""))
            run.offered = [str(tool) for tool in event.get("tools", ())]
            run.mcp_servers = {server["name"]: server["status"] for server in event.get("mcp_servers", ())}
            run.plugins = [p["name"] for p in event.get("plugins", ()) if p.get("path") != "builtin"]
            run.plugin_errors = [str(error.get("message", error)) for error in event.get("plugin_errors", ())]
        elif event.get("subtype") == "hook_response" and not self.totals_only:
            out, err = str(event.get("stdout", "")), str(event.get("stderr", ""))
            hook = Hook(str(event.get("hook_event")), str(event.get("outcome")), event.get("exit_code"), out, err)
            run.hooks.append(hook)
            if hook.rewrites_input or hook.new_output is not None:
                self.unapplied.append(hook)

    def total(self, event: Event) -> None:
        """Cost and modelUsage accumulate over the result lines of a session; turns, duration and usage restart."""
        run, reported = self.run, event.get("total_cost_usd", event.get("cost_usd"))
        cost = None if reported is None else float(reported)
        if cost is not None and not 0 <= cost < math.inf:
            raise ValueError(cost)
        if (uuid := event.get("uuid")) and uuid in self.results_seen:
            return
        models, usage = event.get("modelUsage") or {}, event.get("usage") or {}
        before = self.sessions.get(session := str(event.get("session_id")), {})
        totals: dict[str, float] = {
            name: sum(_count(model.get(new)) for model in models.values())
            if models
            else before.get(name, 0) + _count(usage.get(old))
            for name, (new, old) in _TOKENS.items()
        }
        totals |= {} if cost is None else {"cost_usd": cost}
        turns, duration = _count(event.get("num_turns")), _count(event.get("duration_ms"))
        for name, value in totals.items():
            setattr(run, name, (getattr(run, name) or 0) - before.get(name, 0) + max(value, before.get(name, 0)))
        self.sessions[session] = before | {name: max(value, before.get(name, 0)) for name, value in totals.items()}
        run.turns, run.duration_ms = run.turns + turns, (run.duration_ms or 0) + duration
        run.output_by_model |= {name: _count(model.get("outputTokens")) for name, model in models.items()}
        run.price_guessed |= any(model.get("costBasis") == "unknown" for model in models.values())
        run.denied += [str(denial.get("tool_name")) for denial in event.get("permission_denials") or ()]
        # The CLI can add an empty error as it shuts down. The result before it then stands.
        is_idle = bool(before) and len(self.requests) == self.billed and not self.error
        if not (is_idle and event.get("subtype") == "error_during_execution"):
            self.result = event
        self.billed = len(self.requests)
        self.results_seen.add(str(uuid))

    def finish(self, prices: Prices) -> Transcript:
        run, result = self.run, self.result
        run.requests, run.tools = list(self.requests.values()), len(self.calls)
        unbilled = run.requests[self.billed :]
        for request in unbilled:
            run.input += request.input
            run.output += request.least_output
            run.cache_read += request.cache_read
            run.cache_create += request.write_5m + request.write_1h
            run.turns += not request.thread
        unpriced = unbilled if run.cost_usd else run.requests
        estimate = sum(request.least_cost(price_of(request.model, prices, request.context)) for request in unpriced)
        run.cost_estimated = run.cost_usd is None or estimate > 0
        if estimate:
            run.price_guessed |= not all(is_priced(request.model, prices) for request in unpriced)
            run.cost_usd = round((run.cost_usd or 0) + estimate, 9)
        if result is not None:
            run.answer = str(result.get("result") or "")
            run.is_error = bool(result.get("is_error")) or str(result.get("subtype")).startswith("error")
            run.outcome = self.outcome(result)
        if run.outcome == "infrastructure":
            limited = run.resets_at is not None or _USAGE_LIMIT_TEXT.search(run.answer)
            run.cause = "usage_limit" if limited else self.error or "unknown"
        return run

    def outcome(self, result: Event) -> str:
        subtype = str(result.get("subtype"))
        if subtype.startswith("error_max") or result.get("stop_reason") == "refusal":
            return "limit"
        if not self.run.is_error:
            return "completed"
        if subtype == "error_during_execution":
            return "interrupted"
        if result.get("terminal_reason") in ("prompt_too_long", "blocking_limit") or _LIMIT_TEXT.search(
            self.run.answer
        ):
            return "limit"
        refused = self.error == "invalid_request" and not result.get("api_error_status")
        return "limit" if refused or self.error == "max_output_tokens" else "infrastructure"
