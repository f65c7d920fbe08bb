"""Parse a run's stream-json into a Transcript. Its events may be one on each line, an array or indented documents."""

import io
import json
import math
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypedDict

import msgspec

from abkit.claude.prices import PRICES, Prices, is_priced, price_of
from abkit.claude.records import (
    SCRIPTED_ID,
    Call,
    Event,
    Hook,
    Outcome,
    Request,
    Transcript,
    answer_of,
    cause_of,
    met_outage,
    outcome_of,
    reports_error,
    subagent_failure,
    text_of,
)
from abkit.errors import AbkitError
from abkit.experiment.text import MB

LINE_LIMIT = 64 * MB
_BUFFER_BYTES = 256 * 1024
_HEAD_BYTES = 64  # enough to tell the encoding and the layout
_DOCUMENT_START = re.compile(r"\s*(\[\s*[{\]]|\{[ \t]*[\r\n])")  # of an array, or of an indented object
_BETWEEN_VALUES = re.compile(r"[\s,\[\]\x1a]*")
# For speed, only the keys that this module and records.py read are decoded. A new one belongs here.
_KEYS = (
    "type subtype uuid session_id parent_tool_use_id error timestamp tool_result_meta rate_limit_info "
    "model claude_code_version tools mcp_servers plugins plugin_errors hook_event outcome exit_code stdout stderr "
    "total_cost_usd cost_usd modelUsage num_turns duration_ms is_error result stop_reason terminal_reason "
    "api_error_status permission_denials skills agents slash_commands retry_delay_ms subagent_retry summary "
    "local_command"
)
_MOST_PENDING = 20
# The ways in which a filter says that it left something out, RTK's among them.
_CUT = re.compile(
    r"\[(full (output|diff)|see remaining):|rtk (recall|bypass) |\+\d+ (more|hidden)\b|(\.\.\. \(?|\[)\d+ more\b"
    r"|\d+ (more )?(lines|matches|files?(\(s\))?|chars|KB) (cut|omitted|truncated|hidden|elided|not shown)"
    r"|\d+ truncated\)|omitted \d+ frame|(changes|output) truncated|details omitted",
    re.I,
)
# Each of a Transcript's counts, with its key in a result line's `modelUsage` and in its `usage`.
_TOKEN_KEYS = {
    "input": ("inputTokens", "input_tokens"),
    "output": ("outputTokens", "output_tokens"),
    "cache_read": ("cacheReadInputTokens", "cache_read_input_tokens"),
    "cache_create": ("cacheCreationInputTokens", "cache_creation_input_tokens"),
}
_EXTENSION_KEYS = {"skills": "skills", "agents": "agents", "commands": "slash_commands"}
_Totals = dict[str, float]  # by the name of a Transcript's field


def parse(path: Path, *, keep_text: bool = False, totals_only: bool = False, prices: Prices = PRICES) -> Transcript:
    """Return what the run in this file cost and did. Broken lines and unknown events are counted, never fatal.

    With `keep_text`, the agent's words and the tools' results are kept. With `totals_only`, not even the calls' inputs
    and the hooks are, so that memory stays small. `prices` serve for requests that no result line covers.
    """
    reader = _Reader(keep_text, totals_only)
    for event in _read_events(path, totals_only):
        try:
            reader.take(event)
        except (TypeError, KeyError, AttributeError, ValueError, OverflowError):
            reader.run.broken_lines += 1
    return reader.finish(prices)


class _Reader:
    """A Transcript in the making, and what must be remembered from one event to the next."""

    def __init__(self, keep_text: bool, totals_only: bool) -> None:
        self.run = Transcript()
        self._keep_text = keep_text
        self._totals_only = totals_only
        self._requests: list[Request] = []
        self._latest: dict[tuple[str, str], Request] = {}  # by thread and message id
        self._subagent_failure: tuple[Event, str] | None = None
        self._calls: dict[str, Call] = {}
        self._pending_hooks = _PendingHooks()
        self._api_error = ""  # on the main agent's latest message
        self._result: Event | None = None  # the line that says how the run ended
        self._results_seen: set[str] = set()
        self._session_totals: dict[str, _Totals] = {}  # several sessions may share a file
        self._billed_requests = 0  # how many the latest result line covers

    def take(self, event: Any) -> None:
        """Add one event. One of the wrong shape raises whatever error reading it gives."""
        is_untyped_result = "type" not in event and "cost_usd" in event  # as the oldest CLIs wrote it
        kind = "result" if is_untyped_result else event["type"]
        match kind:
            case "assistant":
                self._take_assistant(event)
            case "user":
                if not self._totals_only:
                    self._take_tool_results(event)
            case "system":
                self._take_system(event)
            case "result":
                self._take_result(event)
            case "rate_limit_event":
                self.run.resets_at = _resets_at(event["rate_limit_info"])
            case "tool_progress" if retry := event.get("subagent_retry"):
                self.run.waited_s += _count(retry.get("retry_delay_ms")) / 1000
            case _:
                self.run.unknown_events += 1

    def finish(self, prices: Prices) -> Transcript:
        """Return the Transcript, with an estimate for the requests that no result line covers."""
        run = self.run
        run.requests = self._requests
        run.tools = len(self._calls)
        unbilled = run.requests[self._billed_requests :]
        _add_tokens(run, unbilled)
        _add_estimated_cost(run, unbilled if run.cost_usd else run.requests, prices)
        if self._result is not None:
            run.answer = answer_of(self._result)
            run.is_error = reports_error(self._result)
            run.outcome = outcome_of(self._result, self._api_error)
            failure = (self._result, self._api_error) if run.outcome is Outcome.INFRASTRUCTURE else None
            if failure := failure or self._subagent_failure:
                result, api_error = failure
                run.cause = cause_of(result, api_error, run.resets_at)
                run.error_status = _count(result.get("api_error_status"))
        return run

    def _take_assistant(self, event: Event) -> None:
        """Add a message to its request. The CLI repeats a message for each block of its content."""
        message = event["message"]
        thread = str(event.get("parent_tool_use_id") or "")
        if not thread:
            self._api_error = str(event.get("error") or "")
        if message.get("model") == "<synthetic>":  # the CLI's own words, not an API call
            return
        message_id = str(message.get("id") or len(self._requests))
        request = self._latest.get((thread, message_id))
        if request is None or _is_another_reply(request, message):
            request = Request(thread, str(message.get("model") or self.run.model))
            request.at = str(event.get("timestamp", ""))
            self._requests.append(request)
            self._latest[thread, message_id] = request
            self.run.scripted |= message_id.startswith(SCRIPTED_ID)
        if usage := message.get("usage"):
            _set_usage(request, usage)
        for block in message.get("content") or ():
            kind = block.get("type")
            if kind == "text":
                request.prose_chars += len(block["text"])
                if self._keep_text:
                    request.text += block["text"]
            elif kind == "thinking":
                request.thinking_chars += len(block.get("thinking", ""))
            elif kind == "tool_use":
                self._take_call(block, request)

    def _take_call(self, block: Event, request: Request) -> None:
        call_id = str(block.get("id") or len(self._calls))
        if call_id in self._calls:
            return
        tool_input = dict(block.get("input") or {})
        kept_input = {} if self._totals_only else tool_input
        call = Call(str(block.get("name")), kept_input, len(str(tool_input)))
        self._calls[call_id] = call
        request.calls.append(call)

    def _take_tool_results(self, event: Event) -> None:
        content = event["message"]["content"]
        if not isinstance(content, list):
            return
        for block in content:
            call = self._calls.get(block.get("tool_use_id"))
            if call is None:
                continue
            text = text_of(block.get("content"))
            if self._keep_text:
                call.result = text
            call.result_chars = len(text)
            call.failed = bool(block.get("is_error"))
            call.rewritten = self._pending_hooks.match_rewrite(block["tool_use_id"], event.get("tool_result_meta"))
            call.replaced = self._pending_hooks.match_output(text, event.get("tool_use_result"))
            call.cut = call.filtered and _says_it_was_cut(text)

    def _take_system(self, event: Event) -> None:
        subtype = event.get("subtype")
        if subtype == "init":
            _set_start(self.run, event)
        elif subtype == "api_retry":
            self.run.waited_s += _count(event.get("retry_delay_ms")) / 1000
        elif subtype == "compact_boundary" and not event.get("parent_tool_use_id"):
            self.run.compactions.append(len(self._requests))
        elif subtype == "task_notification":
            self._subagent_failure = subagent_failure(event) or self._subagent_failure
        elif subtype == "hook_response" and not self._totals_only:
            hook = Hook(
                event=str(event.get("hook_event")),
                outcome=str(event.get("outcome")),
                exit_code=event.get("exit_code"),
                stdout=str(event.get("stdout", "")),
                stderr=str(event.get("stderr", "")),
            )
            (self.run.project_hooks if hook.is_the_projects else self.run.hooks).append(hook)
            self._pending_hooks.add(hook)

    def _take_result(self, event: Event) -> None:
        """Add a result line. Cost and modelUsage accumulate over those of a session; turns and duration restart."""
        run = self.run
        cost = _reported_cost(event)
        uuid = event.get("uuid")
        if uuid and uuid in self._results_seen:
            return
        session = str(event.get("session_id"))
        before = self._session_totals.get(session, {})
        models = event.get("modelUsage") or {}
        totals = _token_totals(models, event.get("usage") or {}, before)
        if cost is not None:
            totals["cost_usd"] = cost
        turns = _count(event.get("num_turns"))
        duration_ms = _count(event.get("duration_ms"))

        self._session_totals[session] = _raise_totals(run, before, totals)
        run.turns += turns
        run.duration_ms = (run.duration_ms or 0) + duration_ms
        run.output_by_model |= {name: _count(model.get("outputTokens")) for name, model in models.items()}
        run.price_guessed |= any(model.get("costBasis") == "unknown" for model in models.values())
        run.denied += [str(denial.get("tool_name")) for denial in event.get("permission_denials") or ()]

        # The CLI can add an empty error as it shuts down. The result before it then stands.
        was_idle = bool(before) and len(self._requests) == self._billed_requests and not self._api_error
        is_shutdown_error = was_idle and event.get("subtype") == "error_during_execution"
        if event.get("local_command") == "compact":  # the prompt comes after that, unless the API has failed
            self._result = event | {"is_error": True} if met_outage(event) else None
        elif not is_shutdown_error:
            self._result = event
        self._billed_requests = len(self._requests)
        self._results_seen.add(str(uuid))


def _count(value: Any) -> int:
    """Return the value as a whole number of 0 or more."""
    if type(value) is int and value >= 0:  # the usual case, kept quick
        return value
    return max(int(value or 0), 0)


def _set_start(run: Transcript, init: Event) -> None:
    run.model = str(init.get("model", ""))
    run.cli_version = str(init.get("claude_code_version", ""))
    run.offered = [str(tool) for tool in init.get("tools", ())]
    run.mcp_servers = {server["name"]: server["status"] for server in init.get("mcp_servers", ())}
    run.plugins = [plugin["name"] for plugin in init.get("plugins", ()) if plugin.get("path") != "builtin"]
    run.extensions = {kind: list(map(str, init.get(key) or ())) for kind, key in _EXTENSION_KEYS.items()}
    run.plugin_errors = [str(error.get("message", error)) for error in init.get("plugin_errors", ())]


def _is_another_reply(request: Request, message: Event) -> bool:
    """Return whether a message with a request's id answers another context, as when a relay gives all the same id."""
    usage = message.get("usage") or {}
    context = sum(_count(usage.get(key)) for _, key in _TOKEN_KEYS.values() if key != "output_tokens")
    return context != request.context and context > 0 and request.context > 0


def _set_usage(request: Request, usage: Event) -> None:
    request.input = _count(usage.get("input_tokens"))
    request.cache_read = _count(usage.get("cache_read_input_tokens"))
    writes_by_ttl = usage.get("cache_creation") or {}
    request.write_1h = _count(writes_by_ttl.get("ephemeral_1h_input_tokens"))
    request.write_5m = max(_count(usage.get("cache_creation_input_tokens")) - request.write_1h, 0)
    request.output = max(request.output, _count(usage.get("output_tokens")))


def _resets_at(rate_limit: Event) -> float | None:
    if rate_limit.get("status") != "rejected":
        return None
    return float(rate_limit.get("resetsAt") or 0)


def _reported_cost(result: Event) -> float | None:
    reported = result.get("total_cost_usd", result.get("cost_usd"))
    if reported is None:
        return None
    cost = float(reported)
    if not 0 <= cost < math.inf:
        raise ValueError(cost)
    return cost


def _token_totals(models: Event, usage: Event, before: _Totals) -> _Totals:
    """Return a session's tokens so far. `models` covers the whole session, and `usage` only its latest part."""
    totals: _Totals = {}
    for name, (model_key, usage_key) in _TOKEN_KEYS.items():
        if models:
            totals[name] = sum(_count(model.get(model_key)) for model in models.values())
        else:
            totals[name] = before.get(name, 0) + _count(usage.get(usage_key))
    return totals


def _raise_totals(run: Transcript, before: _Totals, reported: _Totals) -> _Totals:
    """Add to the run what one session's totals gained, and return those totals. None of them ever falls."""
    after = dict(before)
    for name, value in reported.items():
        earlier = before.get(name, 0)
        after[name] = max(value, earlier)
        other_sessions = (getattr(run, name) or 0) - earlier
        setattr(run, name, other_sessions + after[name])
    return after


def _add_tokens(run: Transcript, requests: list[Request]) -> None:
    for request in requests:
        run.input += request.input
        run.output += request.least_output
        run.cache_read += request.cache_read
        run.cache_create += request.write_5m + request.write_1h
        if not request.thread:
            run.turns += 1


def _add_estimated_cost(run: Transcript, requests: list[Request], prices: Prices) -> None:
    estimate = sum(request.least_cost(price_of(request.model, prices, request.context)) for request in requests)
    run.cost_estimated = run.cost_usd is None or estimate > 0
    if estimate:
        run.price_guessed |= not all(is_priced(request.model, prices) for request in requests)
        run.cost_usd = round((run.cost_usd or 0) + estimate, 9)


class _PendingHooks:
    """The latest hooks that asked for a change which no result has shown yet. A hook's response names no call."""

    def __init__(self) -> None:
        self._hooks: deque[Hook] = deque(maxlen=_MOST_PENDING)

    def add(self, hook: Hook) -> None:
        """Remember a hook, if it asked to change a call's input or its output."""
        if hook.rewrites_input or hook.new_output is not None:
            self._hooks.append(hook)

    def match_rewrite(self, call_id: str, result_metas: list[Event] | None) -> bool:
        """Return whether a call ran with the input of a hook other than the project's, and mark it as applied."""
        rewriting = [hook for hook in reversed(self._hooks) if hook.rewrites_input]
        hook = next((hook for hook in rewriting if not hook.is_the_projects), None)
        projects_hook = next((hook for hook in rewriting if hook.is_the_projects), None)
        if result_metas is None:  # older CLIs do not say, so the hook's answer is trusted
            is_rewritten = bool(rewriting)
        else:
            is_rewritten = any(meta.get("input_changed") and meta.get("id") == call_id for meta in result_metas)
        if not is_rewritten:
            return False
        for applied in filter(None, (hook, projects_hook)):
            self._mark_applied(applied)
        return hook is not None or projects_hook is None

    def match_output(self, text: str, structured: Any) -> bool:
        """Return whether a result is the output of a hook other than the project's, and mark it as applied."""
        for hook in reversed(self._hooks):
            if hook.supplied(text, structured):
                self._mark_applied(hook)
                return not hook.is_the_projects
        return False

    def _mark_applied(self, hook: Hook) -> None:
        self._hooks.remove(hook)
        hook.was_applied = True


def _object_with(keys: str, **nested: Any) -> Any:
    """Return the type of a JSON object of which only these keys are decoded."""
    return TypedDict("Event", dict.fromkeys(keys.split(), Any) | nested, total=False)  # type: ignore[operator]


_USAGE = _object_with("input_tokens output_tokens cache_read_input_tokens cache_creation_input_tokens cache_creation")


_NESTED = {"usage": _USAGE, "message": _object_with("id model content", usage=_USAGE)}


_TOTALS_DECODER = msgspec.json.Decoder(_object_with(_KEYS, **_NESTED))


_FULL_DECODER = msgspec.json.Decoder(_object_with(f"{_KEYS} tool_use_result", **_NESTED))


def _read_events(path: Path, totals_only: bool) -> Iterator[Any]:
    """Yield each JSON value in the file, and None for each line that is not JSON."""
    decoder = _TOTALS_DECODER if totals_only else _FULL_DECODER
    try:
        with io.BufferedReader(io.FileIO(path), _BUFFER_BYTES) as file:
            head = file.peek(_HEAD_BYTES)[:_HEAD_BYTES]
            encoding = json.detect_encoding(head)
            if _DOCUMENT_START.match(head.decode(encoding, "ignore")):
                yield from _values_in(_whole_text(file, encoding, path))
            elif encoding.startswith("utf-8"):
                yield from _values_by_line(file, decoder, path)
            else:
                as_utf8 = io.BytesIO(_whole_text(file, encoding, path).encode())
                yield from _values_by_line(as_utf8, decoder, path)
    except OSError as error:
        raise AbkitError(f"{path}: cannot read it ({error.strerror}). Give the path of a transcript.") from None


def _whole_text(file: BinaryIO, encoding: str, path: Path) -> str:
    data = file.read(LINE_LIMIT + 1)
    _check_size(data, path)
    return data.decode(encoding, "replace")


def _values_by_line(file: BinaryIO, decoder: "msgspec.json.Decoder[Any]", path: Path) -> Iterator[Any]:
    while line := file.readline(LINE_LIMIT + 1):
        try:
            yield decoder.decode(line)
        except (ValueError, msgspec.DecodeError, RecursionError):
            _check_size(line, path)
            # Only the standard parser takes the half of a surrogate pair that Node writes when it cuts a string.
            for piece in line.decode("utf-8-sig", "replace").split("\r"):
                yield from _values_in(piece)


def _values_in(text: str) -> Iterator[Any]:
    """Yield the values in `text`. An array is read item by item, so that one that was cut off keeps its start."""
    decoder = json.JSONDecoder()
    start = _next_value(text, 0)
    while start < len(text):
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            yield None
            return
        yield value
        start = _next_value(text, end)


def _next_value(text: str, start: int) -> int:
    gap = _BETWEEN_VALUES.match(text, start)
    return gap.end() if gap else start


def _check_size(data: bytes, path: Path) -> None:
    if len(data) > LINE_LIMIT:
        raise AbkitError(
            f"{path}: one line or document is over the limit of {LINE_LIMIT // MB} MB. "
            "Save it as UTF-8 with one event per line (--output-format stream-json)."
        )


def _says_it_was_cut(result: str) -> bool:
    """Return whether a tool's result says that a part of it was left out."""
    return bool(_CUT.search(result))
