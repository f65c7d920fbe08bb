"""Serve POST /v1/messages on the loopback interface, with a function in place of the model."""

import contextlib
import json
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple, Self

from abkit.claude.prices import price_of
from abkit.claude.transcript import SCRIPTED_ID
from abkit.loopback.cache import PrefixCache, blocks_of, prompt_blocks, tokens_in
from abkit.loopback.stream import events_of

DUMMY_KEY = "stand-in-dummy-key"
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    404: "not_found_error",
    429: "rate_limit_error",
}

ToolCall = tuple[str, dict[str, Any]]


class Result(NamedTuple):
    text: str
    failed: bool


@dataclass(frozen=True)
class Conversation:
    """One request, as the model would see it."""

    body: dict[str, Any]
    headers: dict[str, str] = field(default_factory=dict)

    @property
    def prompt(self) -> str:
        texts = [block.get("text", "") for block in blocks_of(self.body["messages"][0]["content"])]
        return next((text for text in reversed(texts) if not text.startswith("<system-reminder>")), "")

    @property
    def text(self) -> str:
        """All that is not a tool's definition, call or result."""
        return "\n".join(block["text"] for block in prompt_blocks(self.body) if "text" in block)

    @property
    def tokens(self) -> int:
        return sum(tokens_in(block) for block in prompt_blocks(self.body))

    @property
    def results(self) -> list[Result]:
        found = [block for block in prompt_blocks(self.body) if block.get("type") == "tool_result"]
        return [
            Result("".join(b.get("text", "") for b in blocks_of(r.get("content"))), bool(r.get("is_error")))
            for r in found
        ]


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: Sequence[ToolCall] = ()
    status: int = 200  # with any other, `text` is the error's message
    headers: dict[str, str] = field(default_factory=dict)
    delay_s: float = 0
    cut: bool = False  # drop the connection in mid-stream


def bash(command: str) -> ToolCall:
    return "Bash", {"command": command}


class StandIn:
    """A context manager. Point the CLI at it with `env`."""

    def __init__(self, model: Callable[[Conversation], Reply]) -> None:
        self.model = model
        self.cache = PrefixCache()
        self.served_usd: list[float] = []  # the price of each whole reply
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"stand_in": self}))
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    @property
    def env(self) -> dict[str, str]:
        url = f"http://127.0.0.1:{self._server.server_port}"
        return {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": DUMMY_KEY,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def message(self, body: dict[str, Any], reply: Reply) -> dict[str, Any]:
        content: list[dict[str, Any]] = [{"type": "text", "text": reply.text}] if reply.text else []
        content += [
            {"type": "tool_use", "id": f"toolu_{_id()}", "name": name, "input": given} for name, given in reply.calls
        ]
        with self._lock:
            usage: dict[str, Any] = self.cache.meter(body) | {"output_tokens": tokens_in(content) + 1}
        if not reply.cut:
            fresh, read = usage["input_tokens"], usage["cache_read_input_tokens"]
            counts = fresh, usage["output_tokens"], read, *usage["cache_creation"].values()
            context = fresh + read + usage["cache_creation_input_tokens"]
            prices = zip(counts, price_of(body["model"], context=context), strict=True)
            self.served_usd.append(sum(tokens * price for tokens, price in prices) / 1e6)
        return {
            "id": SCRIPTED_ID + _id(),
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": content,
            "stop_reason": "tool_use" if reply.calls else "end_turn",
            "usage": usage,
        }


def _id() -> str:
    return uuid.uuid4().hex[:12]


class _Handler(BaseHTTPRequestHandler):
    stand_in: StandIn

    def log_message(self, *_: Any) -> None:
        pass

    def do_POST(self) -> None:
        with contextlib.suppress(ConnectionError, json.JSONDecodeError):  # the CLI was stopped in mid-call
            body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))))
            reply = Reply("Not found", status=404)
            if self.path.partition("?")[0].endswith("/v1/messages"):
                reply = self.stand_in.model(Conversation(body, {k.lower(): v for k, v in self.headers.items()}))
            time.sleep(reply.delay_s)
            if reply.status != 200:
                error = {"type": _ERROR_TYPES.get(reply.status, "overloaded_error"), "message": reply.text}
                self.send(reply, "application/json", json.dumps({"type": "error", "error": error}))
            elif body.get("stream"):
                events = events_of(self.stand_in.message(body, reply))
                self.send(
                    reply, "text/event-stream", *(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events)
                )
            else:
                self.send(reply, "application/json", json.dumps(self.stand_in.message(body, reply)), "")

    def send(self, reply: Reply, kind: str, *parts: str) -> None:
        data = "".join(parts).encode()
        self.send_response(reply.status)
        for name, value in {"content-type": kind, "content-length": str(len(data)), **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data[:20] if reply.cut else data)
