"""Read one of Claude Code's history logs as turns: each request, with what entered its context since the one before.

For speed, only the keys that `_Line` names are decoded, and long text is measured where it lies.
"""

import codecs
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from abkit.claude.records import NOTHING_ADDED, Added, Call, PromptItem, Request, Turn
from abkit.errors import AbkitError
from abkit.experiment.text import MB
from abkit.screen import files

INSTRUCTIONS, MCP_SERVER, SKILL, HOOK = "instructions", "MCP server", "skill", "hook"
COMPACT, ADVISOR = "compact", "advisor"  # kinds of side call
LINE_LIMIT = 64 * MB
_NOTHING = Raw()
_Tokens = Annotated[int, msgspec.Meta(ge=0, le=10**8)]  # a line with more is broken
_YEARS = range(2020, 2200)
_SLASH_COMMAND = re.compile(r"<command-name>/([^<\s]+)</command-name>")
_SIDE_CALLS = {"advisor_message": ADVISOR, "compaction": COMPACT}  # the iterations that a request's usage leaves out
_SUB_AGENT = "sub-agent"  # a log does not say which call started one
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


class Setup(NamedTuple):
    """What a log shows of how a request was made. What it does not show is empty."""

    version: str
    effort: str
    hooks: tuple[str, ...]  # the events of those that answered since the request before


@dataclass
class Log:
    """What one log holds. Each turn comes after the one that it continues."""

    turns: list[Turn] = field(default_factory=list)
    working_folder: str = ""
    session: str = ""  # a sub-agent's log has its parent's
    setups: dict[Turn, Setup] = field(default_factory=dict)
    compactions: dict[str, str] = field(default_factory=dict)  # the time of each, by its id
    used: set[tuple[str, str]] = field(default_factory=set)  # the kind and name of each MCP server or skill called
    us_only: set[Turn] = field(default_factory=set)  # those whose inference was kept in the US
    searches: dict[Turn, int] = field(default_factory=dict)  # the web searches that a turn's usage counts
    reused_ids: set[str] = field(default_factory=set)  # some relays give every reply the same id
    lists_its_prompt: bool = False  # only recent versions log all that the prompt holds
    broken_lines: int = 0
    is_unfinished: bool = False


def read_log(path: Path) -> Log:
    """Return the turns in a log. Broken lines are counted, and lines of unknown types are skipped."""
    reader = _Reader(COMPACT if path.name.startswith("agent-acompact") else "", files.is_sidechain(path))
    with io.BufferedReader(io.FileIO(path), MB) as file:
        if json.detect_encoding(file.peek(4)[:4]).startswith(("utf-16", "utf-32")):
            raise AbkitError(f"{path}: this log is not UTF-8, as Claude Code writes it. Copy the original, unchanged.")
        while text := file.readline(LINE_LIMIT + 1):
            if len(text) > LINE_LIMIT:
                raise AbkitError(f"{path}: one line is over the limit of {LINE_LIMIT // MB} MB. Move this log aside.")
            if line := _decoded(text):
                try:
                    reader.take(line)
                except (TypeError, KeyError, AttributeError, ValueError, msgspec.DecodeError):
                    reader.log.broken_lines += 1
            elif text.strip() and text.endswith(b"\n"):
                reader.log.broken_lines += 1
            elif text.strip():  # the last line is still being written
                reader.log.is_unfinished = True
    return reader.log


class _CacheWrites(Struct, gc=False):
    ephemeral_1h_input_tokens: _Tokens | None = 0


class _ServerTools(Struct, gc=False):
    web_search_requests: _Tokens | None = 0


class _Usage(Struct, gc=False):
    input_tokens: _Tokens | None = 0
    output_tokens: _Tokens | None = 0
    cache_read_input_tokens: _Tokens | None = 0
    cache_creation_input_tokens: _Tokens | None = 0
    cache_creation: _CacheWrites | None = None
    server_tool_use: _ServerTools | None = None
    speed: str | None = None
    inference_geo: str | None = None
    iterations: "list[_Usage] | None" = None  # each time that a model ran within the request
    type: str | None = None  # of an iteration
    model: str | None = None  # of an iteration

    @property
    def context(self) -> int:
        """All the tokens that were sent, cached or not."""
        return (self.input_tokens or 0) + (self.cache_read_input_tokens or 0) + (self.cache_creation_input_tokens or 0)


class _Block(Struct, gc=False):
    type: str = ""
    id: str = ""
    name: str = ""
    tool_use_id: str = ""
    text: Raw = _NOTHING
    thinking: Raw = _NOTHING
    input: Raw = _NOTHING
    content: Raw = _NOTHING
    is_error: bool | None = False


class _Message(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    content: str | list[_Block] | None = None
    stop_reason: str | None = None
    usage: _Usage | None = None


class _Progress(Struct, gc=False):
    message: "_Line | str | None" = None


class _Line(Struct, gc=False, rename="camel"):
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
    message: _Message | str | None = None
    data: _Progress | str | None = None
    parent_tool_use_id: str | None = msgspec.field(default=None, name="parentToolUseID")
    executed_input: Raw = _NOTHING
    attachment: Raw = _NOTHING
    rendered: Raw = _NOTHING
    shape: Raw = _NOTHING


_decode_line = msgspec.json.Decoder(_Line).decode
_decode_blocks = msgspec.json.Decoder(list[_Block]).decode


def _decoded(text: bytes) -> _Line | None:
    try:
        return _decode_line(text)
    except (ValueError, msgspec.DecodeError, RecursionError):
        pass
    try:  # only the standard parser takes the half of a surrogate pair that Node writes when it cuts a string
        value = json.loads(text.removeprefix(codecs.BOM_UTF8).decode(errors="replace"))
        return _decode_line(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None


class _Place(msgspec.Struct, frozen=True, gc=False):
    """Where a conversation stands after some line."""

    previous: Turn | None = None
    compacted: Turn | None = None
    added: Added = NOTHING_ADDED


_START = _Place()


class _Reader:
    """A Log in the making, and what must be remembered from one line to the next."""

    def __init__(self, side_call: str, is_sidechain: bool) -> None:
        self.log = Log()
        self._side_call, self._is_sidechain = side_call, is_sidechain
        self._turns: dict[tuple[str, int], Turn] = {}  # by id and size of context
        self._last_with_id: dict[str, Turn] = {}
        self._turn_on_line: dict[str | None, Turn] = {}  # by uuid
        self._calls: dict[str, Call] = {}
        self._places: dict[str | None, _Place] = {None: _START}  # by the uuid of a line
        self._latest: dict[object, _Place] = {}  # by thread
        self._defined_tools: tuple[PromptItem, ...] = ()
        self._side_call_model = ""
        self._hooks: tuple[str, ...] = ()

    def take(self, line: _Line) -> None:
        """Add one line. One of the wrong shape raises whatever error reading it gives."""
        if line.type == "api-request-shape":
            self._defined_tools = tuple(_tool_definitions(msgspec.json.decode(line.shape)))
            self.log.lists_its_prompt = True
        if line.uuid is None and line.type not in ("assistant", "user"):
            return
        self.log.working_folder = self.log.working_folder or line.cwd or ""
        thread = bool(line.is_sidechain)
        # If its parent is not in the log, the line most likely follows the one before it.
        place = self._places.get(line.parent_uuid) or self._latest.get(thread, _START)
        self._places[line.uuid or ""] = self._latest[thread] = self._after(line, place)

    def _after(self, line: _Line, place: _Place) -> _Place:
        """Return where the conversation stands after a line."""
        if line.type == "assistant" and isinstance(line.message, _Message):
            return self._take_reply(line, line.message, place)
        if line.type == "user" and isinstance(line.message, _Message):
            return self._take_user(line, line.message, place)
        if line.type == "attachment":
            return self._take_attachment(line, place)
        if line.subtype == "compact_boundary":
            self.log.compactions[str(line.uuid)] = line.timestamp or ""
            return _Place(compacted=self._latest.get(bool(line.is_sidechain), place).previous)
        if line.type == "progress" and isinstance(inner := getattr(line.data, "message", None), _Line):
            thread = str(line.parent_tool_use_id)
            inner.timestamp, inner.is_sidechain = inner.timestamp or line.timestamp, True
            self._latest[thread] = self._after(inner, self._latest.get(thread, _START))
        return place

    def _take_reply(self, line: _Line, message: _Message, place: _Place) -> _Place:
        """Add a message to its turn. The CLI repeats a message for each block of its content."""
        if message.model == "<synthetic>" or message.usage is None:  # the CLI's own words, not an API call
            return place
        turn = self._turn(str(message.id or line.uuid), message.model or "", message.usage, line, place)
        self._take_usage(turn, message.usage)
        turn.has_final_output |= message.stop_reason is not None
        for block in message.content if isinstance(message.content, list) else ():
            if block.type == "text":
                turn.request.prose_chars += _length(block.text)
            elif block.type.endswith("thinking"):
                turn.request.thinking_chars += _length(block.thinking)
                turn.thinks = True
            elif block.type == "tool_use" and block.id not in self._calls:
                self._calls[block.id] = self._call(block)
                turn.request.calls.append(self._calls[block.id])
        return _Place(previous=turn)

    def _turn(self, message_id: str, model: str, usage: _Usage, line: _Line, place: _Place) -> Turn:
        """Return the turn that a line belongs to, or a new one.

        An id alone does not tell, since a relay may repeat it. The next request has another size of context, and
        comes after a prompt or a result. A gateway may give the size only in a reply's last line.
        """
        context = (usage.iterations[0] if usage.iterations else usage).context or usage.context
        if turn := self._turns.get((message_id, context)):
            self._turn_on_line[line.uuid or ""] = turn
            return turn
        if last := self._last_with_id.get(message_id):
            if self._turn_on_line.get(line.parent_uuid) is last or not (context and last.request.context):
                turn = last
            else:
                self.log.reused_ids.add(message_id)
        if turn is None:
            at = line.timestamp or ""
            if datetime.fromisoformat(at).year not in _YEARS:
                raise ValueError(f"no request was made at {at}")
            added = place.added
            if place.previous is None:
                added = added._replace(prompt_items=added.prompt_items + self._defined_tools)
            request = Request(_SUB_AGENT if self._is_sidechain or line.is_sidechain else "", model, at=at)
            turn = Turn(request, place.previous, place.compacted, added, message_id, side_call=self._side_call)
            self.log.turns.append(turn)
            self.log.session = str(line.session_id or self.log.session or message_id)
            self.log.setups[turn], self._hooks = Setup(str(line.version or ""), str(line.effort or ""), self._hooks), ()
        if context:
            self._turns[message_id, context] = turn
        self._last_with_id[message_id] = self._turn_on_line[line.uuid or ""] = turn
        return turn

    def _take_usage(self, turn: Turn, usage: _Usage) -> None:
        _raise_usage(turn.request, usage)
        turn.is_fast |= usage.speed == "fast"
        if usage.inference_geo == "us":
            self.log.us_only.add(turn)
        if usage.server_tool_use and usage.server_tool_use.web_search_requests:
            self.log.searches[turn] = usage.server_tool_use.web_search_requests
        if usage.iterations and any(each.type in _SIDE_CALLS for each in usage.iterations):
            self._take_iterations(turn, usage, usage.iterations)

    def _take_iterations(self, turn: Turn, usage: _Usage, iterations: list[_Usage]) -> None:
        """Add a side call for each time that a model ran within a request, unless the request's usage counts it."""
        own = [each for each in iterations if each.type == "message"]
        unpaid = [each for each in iterations if each.type in _SIDE_CALLS]
        if own and usage.context == own[0].context:  # it has the output of all, but only the first one's input
            unpaid += [replace(each, output_tokens=0) for each in own[1:]]
        for number, each in enumerate(unpaid):
            key = f"{turn.id}/{number}", each.context
            if key not in self._turns:
                kind = _SIDE_CALLS.get(each.type or "", ADVISOR)
                request = Request(kind, each.model or turn.request.model, at=turn.request.at)
                is_fast = turn.is_fast and each.type != "advisor_message"
                self._turns[key] = Turn(request, id=key[0], has_final_output=True, is_fast=is_fast, side_call=kind)
                self.log.turns.append(self._turns[key])
            self._take_usage(self._turns[key], replace(each, inference_geo=usage.inference_geo))

    def _call(self, block: _Block) -> Call:
        call = Call(block.name, {}, len(block.input))
        if block.name == "Bash":
            call.input = {"command": msgspec.json.decode(block.input).get("command", "")}
        elif block.name == "Skill":
            arguments = msgspec.json.decode(block.input)
            self.log.used.add((SKILL, str(arguments.get("skill", arguments.get("command")))))
        elif server := _server_of(block.name):
            self.log.used.add((MCP_SERVER, server))
        return call

    def _take_user(self, line: _Line, message: _Message, place: _Place) -> _Place:
        chars = images = 0
        if isinstance(message.content, str):
            chars = len(message.content)
            self.log.used |= {(SKILL, name) for name in _SLASH_COMMAND.findall(message.content[:500])}
        for block in message.content if isinstance(message.content, list) else ():
            if call := self._calls.get(block.tool_use_id):
                call.result_chars, call.images = _measure(block)
                call.rewritten, call.failed = len(line.executed_input) > 0, bool(block.is_error)
            chars += _length(block.text)
            images += block.type in ("image", "document")
        if not chars and not images:
            return place
        added = place.added
        if line.is_compact_summary:
            return replace(place, added=added._replace(summary_chars=added.summary_chars + chars))
        added = added._replace(user_chars=added.user_chars + chars, images=added.images + images)
        return replace(place, added=added._replace(has_prompt=added.has_prompt or not line.is_meta))

    def _take_attachment(self, line: _Line, place: _Place) -> _Place:
        attachment = msgspec.json.decode(line.attachment)
        if attachment.get("type") == "model_call":
            self._take_side_call(line, attachment)
            return place
        if attachment.get("type") in ("hook_success", "hook_additional_context"):
            self._hooks += (str(attachment.get("hookEvent")),)
        items = tuple(_prompt_items(attachment))
        shown = len(line.rendered) or (attachment.get("type") in _SHOWN_TYPES) * len(line.attachment)
        injected = place.added.injected_chars + max(shown - sum(item.chars for item in items), 0)
        added = place.added._replace(injected_chars=injected, prompt_items=place.added.prompt_items + items)
        return replace(place, added=added)

    def _take_side_call(self, line: _Line, call: dict[str, dict[str, object]]) -> None:
        """Add a request that has no assistant line, such as a compaction. One line is sent, and a later one comes."""
        if "sent" in call:
            self._side_call_model = str(call["sent"]["model"])
        elif counts := call["came"].get("usage"):
            usage, request_id = msgspec.convert(counts, _Usage), str(call["came"].get("requestId") or line.uuid)
            turn = self._turn(request_id, self._side_call_model, usage, line, _START)
            turn.side_call, turn.has_final_output = str(call["source"]), True
            self._take_usage(turn, usage)


def _raise_usage(request: Request, usage: _Usage) -> None:
    """Take the counts of the copy with the most output. With no split of the cache writes, they last five minutes."""
    if (usage.output_tokens or 0) <= request.output and request.context:
        return
    request.input = usage.input_tokens or 0
    request.output = usage.output_tokens or 0
    request.cache_read = usage.cache_read_input_tokens or 0
    request.write_1h = (usage.cache_creation.ephemeral_1h_input_tokens or 0) if usage.cache_creation else 0
    request.write_5m = max((usage.cache_creation_input_tokens or 0) - request.write_1h, 0)


def _measure(result: _Block) -> tuple[int, int]:
    """Return the characters and the images of a tool's result, as the model saw it."""
    if bytes(memoryview(result.content)[:1]) != b"[":
        return _length(result.content), 0
    blocks = _decode_blocks(result.content)
    return sum(_length(block.text) for block in blocks), sum(block.type in ("image", "document") for block in blocks)


def _length(text: Raw) -> int:
    """Return the _length of a JSON string, without its quotes."""
    return max(len(text) - 2, 0)


def _prompt_items(attachment: dict[str, Any]) -> Iterator[PromptItem]:
    """Yield the instruction files, MCP servers, skills and hooks in an attachment."""
    match attachment:
        case {"type": "instructions", "files": list(files)}:
            for file in files:
                yield PromptItem(INSTRUCTIONS, base_name(file["path"]), len(file["content"]))
        case {"type": "nested_memory", "path": str(path), "content": {"content": str(text)}}:
            yield PromptItem(INSTRUCTIONS, base_name(path), len(text))
        case {"type": "mcp_instructions_delta", "addedNames": list(names), "addedBlocks": list(blocks)}:
            for name, block in zip(names, blocks, strict=False):
                as_its_tools_spell_it = re.sub(r"[^\w-]", "_", base_name(name))
                yield PromptItem(MCP_SERVER, as_its_tools_spell_it, len(block))
        case {"type": "deferred_tools_delta", "addedNames": list(names)}:
            yield from (PromptItem(MCP_SERVER, server, len(name)) for name in names if (server := _server_of(name)))
        case {"type": "skill_listing", "content": str(listing)}:
            yield from _skills(listing, attachment.get("names"))
        case {"type": "hook_additional_context", "hookEvent": "SessionStart", "content": list(texts)}:
            yield PromptItem(HOOK, "SessionStart", sum(map(len, texts)))


def _tool_definitions(shape: dict[str, Any]) -> Iterator[PromptItem]:
    """Yield the MCP tools that a request's shape defines in full."""
    for tool in shape.get("tools") or ():
        if not tool.get("defer_loading") and (server := _server_of(tool["name"])):
            yield PromptItem(MCP_SERVER, server, len(json.dumps(tool)))


def _skills(listing: str, names: list[str] | None) -> Iterator[PromptItem]:
    """Yield the team's own skills. Each starts a line as "- NAME: ", and runs to the next."""
    name_pattern = "|".join(map(re.escape, names)) if names else r"[\w:.-]+"
    starts = list(re.finditer(rf"^- ({name_pattern})(?:: |$)", listing, re.M))
    ends = [*(start.start() for start in starts[1:]), len(listing)]
    for start, end in zip(starts, ends, strict=False):
        if start[1] not in _BUNDLED_SKILLS:
            yield PromptItem(SKILL, start[1], end - start.start())


def _server_of(tool: str) -> str:
    """Return the MCP server that a tool belongs to, or nothing."""
    return tool.split("__")[1] if tool.startswith("mcp__") else ""


def base_name(path: str) -> str:
    """Return the last part of a path from any system."""
    return re.split(r"[/\\]", path.rstrip("/\\"))[-1]
