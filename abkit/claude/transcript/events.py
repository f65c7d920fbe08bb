"""Read the events in a transcript's file: one on each line, or else an array or indented documents."""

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

_BUFFER_BYTES = 256 * 1024
_HEAD_BYTES = 64  # enough to tell the encoding and the layout
_DOCUMENT_START = re.compile(r"\s*(\[\s*[{\]]|\{[ \t]*[\r\n])")  # of an array, or of an indented object
_BETWEEN_VALUES = re.compile(r"[\s,\[\]\x1a]*")


def _object_with(keys: str, **nested: Any) -> Any:
    """Return the type of a JSON object of which only these keys are decoded."""
    return TypedDict("Event", dict.fromkeys(keys.split(), Any) | nested, total=False)  # type: ignore[operator]


# For speed, only the keys that `fold` and `outcome` read are decoded. A key that they start to read belongs here.
_KEYS = (
    "type subtype uuid session_id parent_tool_use_id error timestamp tool_result_meta rate_limit_info "
    "model claude_code_version tools mcp_servers plugins plugin_errors hook_event outcome exit_code stdout stderr "
    "total_cost_usd cost_usd modelUsage num_turns duration_ms is_error result stop_reason terminal_reason "
    "api_error_status permission_denials skills agents slash_commands retry_delay_ms subagent_retry summary "
    "local_command"
)
_USAGE = _object_with("input_tokens output_tokens cache_read_input_tokens cache_creation_input_tokens cache_creation")
_NESTED = {"usage": _USAGE, "message": _object_with("id model content", usage=_USAGE)}
_TOTALS_DECODER = msgspec.json.Decoder(_object_with(_KEYS, **_NESTED))
_FULL_DECODER = msgspec.json.Decoder(_object_with(f"{_KEYS} tool_use_result", **_NESTED))


def read_events(path: Path, totals_only: bool) -> Iterator[Any]:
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
