"""Read the events in a file."""

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypedDict

import msgspec

from abkit.errors import AbkitError
from abkit.formats.text import MB

LINE_LIMIT = 64 * MB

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
TOTALS_DECODER = msgspec.json.Decoder(_only(_KEYS, **_NESTED))
FULL_DECODER = msgspec.json.Decoder(_only(f"{_KEYS} tool_use_result", **_NESTED))


def read_events(file: BinaryIO, path: Path, decoder: "msgspec.json.Decoder[Any]") -> Iterator[Any]:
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
