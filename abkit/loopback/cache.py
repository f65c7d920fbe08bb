"""Meter a request's tokens, and model the API's prefix cache with its time to live."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator
from typing import Any

from abkit.claude.transcript import CHARS_PER_TOKEN
from abkit.formats.experiment import TTL_SECONDS

LEAST_CACHEABLE = 1024


def tokens_in(value: Any) -> int:
    return len(json.dumps(value, ensure_ascii=False)) // CHARS_PER_TOKEN


def blocks_of(content: Any) -> list[dict[str, Any]]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content or ())


def prompt_blocks(body: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """In the order that the cache sees them. The billing header varies with the task, and is no part of the prompt."""
    yield from body.get("tools", ())
    yield from (b for b in blocks_of(body.get("system")) if not b["text"].startswith("x-anthropic-billing-header"))
    for message in body["messages"]:
        yield from blocks_of(message["content"])


class PrefixCache:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.clock = clock
        self.expires: dict[bytes, float] = {}

    def meter(self, body: dict[str, Any]) -> dict[str, Any]:
        """The request's usage. It reads the longest live prefix, and writes on to its last breakpoint."""
        now, digest = self.clock(), hashlib.sha256(body["model"].encode())
        total = live = read = cached = 0
        ttl, marked = "5m", {}
        for block in prompt_blocks(body):
            content = {key: value for key, value in block.items() if key != "cache_control"}
            digest.update(json.dumps(content, sort_keys=True).encode())
            total += tokens_in(content)
            if self.expires.get(digest.digest(), 0) > now:
                live = total
            if "cache_control" in block and total >= LEAST_CACHEABLE:
                ttl, read, cached = block["cache_control"].get("ttl", "5m"), live, total
                marked[digest.digest()] = now + TTL_SECONDS[ttl]
        self.expires |= marked
        return {
            "input_tokens": total - cached + 3,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": cached - read,
            "cache_creation": {
                f"ephemeral_{each}_input_tokens": (cached - read) * (each == ttl) for each in TTL_SECONDS
            },
        }
