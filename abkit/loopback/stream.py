"""Write a message as the server-sent events in which the API streams it."""

import json
from collections.abc import Iterator
from typing import Any


def stream_text(message: dict[str, Any]) -> str:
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
