"""Serve POST /v1/messages on the loopback interface, with a function in place of the model.

It meters tokens, and keeps a prefix cache with a time to live, so that the CLI reports a cost as it would for the API.
"""

import contextlib
import hashlib
import json
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple, Self

from abkit.claude.prices import PRICES, Prices, price_of
from abkit.claude.records import CHARS_PER_TOKEN, SCRIPTED_ID
from abkit.experiment.config import TTL_SECONDS

LEAST_CACHEABLE = 1024  # tokens
_FRAMING_TOKENS = 3  # what follows the last block, and so is never cached
DUMMY_KEY = "stand-in-dummy-key"
_POLL_S = 0.02  # how soon the server notices that it should stop
_BYTES_BEFORE_CUT = 20
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}
ToolCall = tuple[str, dict[str, Any]]  # the tool's name and its input
_OF_ONE_CONNECTION = ("connection", "content-length", "transfer-encoding", "keep-alive", "host")


class Result(NamedTuple):
    """A tool's result, as the model receives it."""

    text: str
    failed: bool


@dataclass(frozen=True)
class ModelInput:
    """One request, as the model would see it."""

    body: dict[str, Any]
    headers: dict[str, str] = field(default_factory=dict)

    @property
    def prompt(self) -> str:
        """The user's first message, without the CLI's reminders."""
        texts = [block.get("text", "") for block in _blocks_of(self.body["messages"][0]["content"])]
        return next((text for text in reversed(texts) if not text.startswith("<system-reminder>")), "").rstrip()

    @property
    def text(self) -> str:
        """All the text that is not a tool's definition, call or result."""
        return "\n".join(block["text"] for block in prompt_blocks(self.body) if "text" in block)

    @property
    def tokens(self) -> int:
        """The size of the whole request."""
        return sum(tokens_in(content_of(block)) for block in prompt_blocks(self.body))

    @property
    def cache_lifetimes(self) -> dict[str, str]:
        """How long the API is asked to cache the system prompt and the messages, if it is asked at all."""
        parts = {
            "system prompt": _blocks_of(self.body.get("system")),
            "messages": [block for message in self.body["messages"] for block in _blocks_of(message["content"])]
            + [self.body],
        }
        return {
            name: block["cache_control"].get("ttl", "5m")
            for name, blocks in parts.items()
            for block in blocks
            if block.get("cache_control")
        }

    @property
    def results(self) -> list[Result]:
        """The results of all tool calls so far."""
        results = []
        for block in prompt_blocks(self.body):
            if block.get("type") == "tool_result":
                text = "".join(part.get("text", "") for part in _blocks_of(block.get("content")))
                results.append(Result(text, failed=bool(block.get("is_error"))))
        return results


@dataclass(frozen=True)
class Reply:
    """What the scripted model answers, or how the API fails."""

    text: str = ""
    calls: Sequence[ToolCall] = ()
    status: int = 200  # with any other, `text` is the error's message
    headers: dict[str, str] = field(default_factory=dict)
    delay_s: float = 0
    cut: bool = False  # drop the connection in mid-stream


def bash(command: str) -> ToolCall:
    """Return a call of the Bash tool."""
    return "Bash", {"command": command}


class Server:
    """An HTTP server on the loopback interface, which runs for the length of a `with` block."""

    def __init__(self, handler: type["Handler"]) -> None:
        self._handler = type(handler.__name__, (handler,), {"owner": self})

    def __enter__(self) -> Self:
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler)
        threading.Thread(target=self._server.serve_forever, args=(_POLL_S,), daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    @property
    def port(self) -> int:
        return self._server.server_port


class Handler(BaseHTTPRequestHandler):
    """Handles one request for a `Server`, which is its `owner`."""

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # the client was stopped in mid-call
            super().handle()

    def log_message(self, *_: Any) -> None:
        """Log nothing."""

    @property
    def asks_for_message(self) -> bool:
        return self.command == "POST" and self.path.partition("?")[0].endswith("/v1/messages")

    def read_body(self) -> bytes:
        """Return the request's body. A proxy may send it in chunks."""
        if self.headers.get("transfer-encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:size]
        self.rfile.readline()
        return body

    def answer(self, status: int, headers: dict[str, str], data: bytes, cut_after: int | None = None) -> None:
        """Send a response, or only so many bytes of it."""
        self.send_response(status)
        for name, value in {"content-length": str(len(data)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data[:cut_after])


class StandIn(Server):
    """Answers in place of the API. Point the CLI at it with `env`."""

    def __init__(self, model: Callable[[ModelInput], Reply]) -> None:
        self.model = model
        self.cache = PrefixCache()
        self.served_usd: list[float] = []  # the price of each whole reply
        self._lock = threading.Lock()
        super().__init__(_Api)

    @property
    def env(self) -> dict[str, str]:
        """The variables that send the CLI's requests here, with a dummy key."""
        url = f"http://127.0.0.1:{self.port}"
        return {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": DUMMY_KEY,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def message(self, body: dict[str, Any], reply: Reply) -> dict[str, Any]:
        """Return the API's message for a reply to this request, and record its price."""
        content: list[dict[str, Any]] = []
        if reply.text:
            content.append({"type": "text", "text": reply.text})
        for name, tool_input in reply.calls:
            content.append({"type": "tool_use", "id": f"toolu_{_id()}", "name": name, "input": tool_input})
        with self._lock:
            usage: dict[str, Any] = self.cache.meter(body) | {"output_tokens": tokens_in(content) + 1}
        if not reply.cut:
            self.served_usd.append(cost_of(body["model"], usage))
        return {
            "id": SCRIPTED_ID + _id(),
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": content,
            "stop_reason": "tool_use" if reply.calls else "end_turn",
            "usage": usage,
        }


class _Api(Handler):
    owner: StandIn

    def do_POST(self) -> None:
        """Answer one request."""
        with contextlib.suppress(ValueError):  # the request was cut short
            body = json.loads(self.read_body())
            reply = self._reply_to(body)
            time.sleep(reply.delay_s)
            if reply.status != 200:
                error = {"type": _ERROR_TYPES.get(reply.status, "api_error"), "message": reply.text}
                self._send(reply, "application/json", json.dumps({"type": "error", "error": error}))
            elif body.get("stream"):
                self._send(reply, "text/event-stream", _stream_text(self.owner.message(body, reply)))
            else:
                self._send(reply, "application/json", json.dumps(self.owner.message(body, reply)))

    def _reply_to(self, body: dict[str, Any]) -> Reply:
        if not self.asks_for_message:
            return Reply("Not found", status=404)
        headers = {name.lower(): value for name, value in self.headers.items()}
        return self.owner.model(ModelInput(body, headers))

    def _send(self, reply: Reply, content_type: str, text: str) -> None:
        headers = {"content-type": content_type, **reply.headers}
        self.answer(reply.status, headers, text.encode(), _BYTES_BEFORE_CUT if reply.cut else None)


def cost_of(model: str, usage: dict[str, Any], prices: Prices = PRICES) -> float:
    """Return the dollars of one reply."""
    context = usage["input_tokens"] + usage["cache_read_input_tokens"] + usage["cache_creation_input_tokens"]
    price = price_of(model, prices, context)
    return (
        usage["input_tokens"] * price.input
        + usage["output_tokens"] * price.output
        + usage["cache_read_input_tokens"] * price.cache_read
        + usage["cache_creation"]["ephemeral_5m_input_tokens"] * price.write_5m
        + usage["cache_creation"]["ephemeral_1h_input_tokens"] * price.write_1h
    ) / 1e6


def _id() -> str:
    return uuid.uuid4().hex[:12]


class PrefixCache:
    """The prompts' cached prefixes, each with the time at which it expires."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.clock = clock
        self.expires: dict[bytes, float] = {}

    def meter(self, body: dict[str, Any]) -> dict[str, Any]:
        """Return a request's usage. It reads the longest live prefix, and writes from there to its last breakpoint."""
        now = self.clock()
        prefix = hashlib.sha256(body["model"].encode())
        total = 0  # tokens so far
        live = 0  # tokens in the longest prefix so far that has not expired
        read = 0  # as `live`, at the last breakpoint
        cached = 0  # tokens up to the last breakpoint
        ttl = "5m"
        renewed = {}
        for block in prompt_blocks(body):
            content = content_of(block)
            prefix.update(json.dumps(content, sort_keys=True).encode())
            total += tokens_in(content)
            if self.expires.get(prefix.digest(), 0) > now:
                live = total
            if "cache_control" in block and total >= LEAST_CACHEABLE:
                read, cached = live, total
                ttl = block["cache_control"].get("ttl", "5m")
                renewed[prefix.digest()] = now + TTL_SECONDS[ttl]
        self.expires |= renewed
        return _usage(uncached=total - cached + _FRAMING_TOKENS, read=read, written=cached - read, ttl=ttl)


def _usage(uncached: int, read: int, written: int, ttl: str) -> dict[str, Any]:
    written_by_ttl = {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 0}
    written_by_ttl[f"ephemeral_{ttl}_input_tokens"] = written
    return {
        "input_tokens": uncached,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
        "cache_creation": written_by_ttl,
    }


def tokens_in(value: Any) -> int:
    """Return the tokens that the stand-in counts for a JSON value."""
    return len(json.dumps(value, ensure_ascii=False)) // CHARS_PER_TOKEN


def _blocks_of(content: Any) -> list[dict[str, Any]]:
    """Return content as a list of blocks. The API also takes it as one string."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return list(content or ())


def content_of(block: dict[str, Any]) -> dict[str, Any]:
    """Return a block without its mark for the cache, which is no part of the prompt."""
    return {key: value for key, value in block.items() if key != "cache_control"}


def prompt_blocks(body: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield a request's blocks in the order in which the cache sees them."""
    yield from body.get("tools", ())
    for block in _blocks_of(body.get("system")):
        if not block["text"].startswith("x-anthropic-billing-header"):  # it varies, and is no part of the prompt
            yield block
    for message in body["messages"]:
        yield from _blocks_of(message["content"])


def _stream_text(message: dict[str, Any]) -> str:
    """Return the body of a streamed response that carries this message."""
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in _events(message))


def _events(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    opening_usage = message["usage"] | {"output_tokens": 1}  # the API's placeholder
    yield {"type": "message_start", "message": {**message, "content": [], "stop_reason": None, "usage": opening_usage}}
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            empty = block | {"text": ""}
            delta = {"type": "text_delta", "text": block["text"]}
        else:
            empty = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    usage = {"output_tokens": message["usage"]["output_tokens"]}
    yield {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}, "usage": usage}
    yield {"type": "message_stop"}


class Tap(Server):
    """Stands in front of a proxy, to see what the CLI sent before the proxy changed it."""

    def __init__(self, target_port: int) -> None:
        self.target_port = target_port
        self.requests: list[ModelInput] = []
        super().__init__(_Relay)


class _Relay(Handler):
    owner: Tap

    def do_POST(self) -> None:
        """Pass one request on, and its answer back."""
        with contextlib.suppress(OSError, HTTPException, ValueError):  # the CLI then sees a broken connection
            body = self.read_body()
            if self.asks_for_message:
                self.owner.requests.append(ModelInput(json.loads(body)))
            with contextlib.closing(HTTPConnection("127.0.0.1", self.owner.target_port)) as target:
                target.request(self.command, self.path, body, _end_to_end(self.headers.items()))
                answer = target.getresponse()
                self.answer(answer.status, _end_to_end(answer.getheaders()), answer.read())

    do_GET = do_HEAD = do_POST


def _end_to_end(headers: list[tuple[str, str]]) -> dict[str, str]:
    return {name: value for name, value in headers if name.lower() not in _OF_ONE_CONNECTION}
