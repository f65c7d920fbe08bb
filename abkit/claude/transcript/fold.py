"""Fold events into a Transcript."""

import math
import re
from collections import deque
from pathlib import Path
from typing import Any

from abkit.claude.hooks import Hook, text_of
from abkit.claude.prices import PRICES, Prices, is_priced, price_of
from abkit.claude.transcript.events import FULL_DECODER, TOTALS_DECODER, Event, read_events
from abkit.claude.transcript.records import SCRIPTED_ID, Call, Request, Transcript
from abkit.errors import AbkitError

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


def parse(path: Path, *, keep_text: bool = False, totals_only: bool = False, prices: Prices = PRICES) -> Transcript:
    """Read a transcript line by line. Broken lines and unknown events are counted, never fatal.

    With `totals_only`, the content of calls and hooks is not kept, so that memory stays small.
    """
    reader = _Reader(keep_text, totals_only)
    try:
        with path.open("rb", buffering=1 << 18) as file:
            for event in read_events(file, path, TOTALS_DECODER if totals_only else FULL_DECODER):
                reader.take(event)
    except OSError as error:
        raise AbkitError(f"{path}: cannot read it ({error.strerror}). Give the path of a transcript.") from None
    return reader.finish(prices)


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
