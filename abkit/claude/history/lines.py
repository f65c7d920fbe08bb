"""Decode a log's lines. For speed, only the keys named here are decoded, and long text is measured where it lies."""

import codecs
import io
import json
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Raw, Struct

from abkit.errors import AbkitError
from abkit.formats.text import MB

LINE_LIMIT = 64 * MB
_NOTHING = Raw()
_Tokens = Annotated[int, msgspec.Meta(ge=0, le=10**8)]  # a line with more is broken


class CacheWrites(Struct, gc=False):
    ephemeral_1h_input_tokens: _Tokens | None = 0


class ServerTools(Struct, gc=False):
    web_search_requests: _Tokens | None = 0


class Usage(Struct, gc=False):
    input_tokens: _Tokens | None = 0
    output_tokens: _Tokens | None = 0
    cache_read_input_tokens: _Tokens | None = 0
    cache_creation_input_tokens: _Tokens | None = 0
    cache_creation: CacheWrites | None = None
    server_tool_use: ServerTools | None = None
    speed: str | None = None
    inference_geo: str | None = None
    iterations: "list[Usage] | None" = None  # each time that a model ran within the request
    type: str | None = None  # of an iteration
    model: str | None = None  # of an iteration

    @property
    def context(self) -> int:
        """All the tokens that were sent, cached or not."""
        return (self.input_tokens or 0) + (self.cache_read_input_tokens or 0) + (self.cache_creation_input_tokens or 0)


class Block(Struct, gc=False):
    type: str = ""
    id: str = ""
    name: str = ""
    tool_use_id: str = ""
    text: Raw = _NOTHING
    thinking: Raw = _NOTHING
    input: Raw = _NOTHING
    content: Raw = _NOTHING
    is_error: bool | None = False


class Message(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    content: str | list[Block] | None = None
    stop_reason: str | None = None
    usage: Usage | None = None


class Progress(Struct, gc=False):
    message: "Line | str | None" = None


class Line(Struct, gc=False, rename="camel"):
    type: str = ""
    subtype: str | None = None
    uuid: str | None = None
    parent_uuid: str | None = None
    timestamp: str | None = None
    cwd: str | None = None
    session_id: object = None  # a request is counted whatever these three hold
    version: object = None
    effort: object = None
    is_sidechain: bool | None = False
    is_meta: bool | None = False
    is_compact_summary: bool | None = False
    message: Message | str | None = None
    data: Progress | str | None = None
    parent_tool_use_id: str | None = msgspec.field(default=None, name="parentToolUseID")
    executed_input: Raw = _NOTHING
    attachment: Raw = _NOTHING
    rendered: Raw = _NOTHING
    shape: Raw = _NOTHING


class Unreadable(Enum):
    """Why a line could not be decoded."""

    BROKEN = "broken"
    UNFINISHED = "unfinished"  # it is the last, and is still being written


_decode_line = msgspec.json.Decoder(Line).decode
decode_blocks = msgspec.json.Decoder(list[Block]).decode


def read_lines(path: Path) -> Iterator[Line | Unreadable]:
    """Yield each line of a log."""
    with io.BufferedReader(io.FileIO(path), MB) as file:
        if json.detect_encoding(file.peek(4)[:4]).startswith(("utf-16", "utf-32")):
            raise AbkitError(f"{path}: this log is not UTF-8, as Claude Code writes it. Copy the original, unchanged.")
        while line := file.readline(LINE_LIMIT + 1):
            if len(line) > LINE_LIMIT:
                raise AbkitError(f"{path}: one line is over the limit of {LINE_LIMIT // MB} MB. Move this log aside.")
            try:
                yield _decode_line(line)
            except (ValueError, msgspec.DecodeError, RecursionError):
                if line.strip():
                    yield _decode_slowly(line)


def _decode_slowly(line: bytes) -> Line | Unreadable:
    """Only the standard parser takes the half of a surrogate pair that Node writes when it cuts a string."""
    try:
        value = json.loads(line.removeprefix(codecs.BOM_UTF8).decode(errors="replace"))
        return _decode_line(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    except (ValueError, msgspec.DecodeError, RecursionError):
        return Unreadable.BROKEN if line.endswith(b"\n") else Unreadable.UNFINISHED


def length(text: Raw) -> int:
    """Return the length of a JSON string, without its quotes."""
    return max(len(text) - 2, 0)
