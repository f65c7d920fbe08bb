"""Meter a request's tokens, and model the API's prefix cache with its time to live."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator
from typing import Any

from abkit.claude.transcript import CHARS_PER_TOKEN
from abkit.formats.experiment import TTL_SECONDS

LEAST_CACHEABLE = 1024  # tokens
_FRAMING_TOKENS = 3  # what follows the last block, and so is never cached


def tokens_in(value: Any) -> int:
    """Return the tokens that the stand-in counts for a JSON value."""
    return len(json.dumps(value, ensure_ascii=False)) // CHARS_PER_TOKEN


def blocks_of(content: Any) -> list[dict[str, Any]]:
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
    for block in blocks_of(body.get("system")):
        if not block["text"].startswith("x-anthropic-billing-header"):  # it varies, and is no part of the prompt
            yield block
    for message in body["messages"]:
        yield from blocks_of(message["content"])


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
