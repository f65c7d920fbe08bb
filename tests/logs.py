"""Write history logs by hand."""

import json
from datetime import UTC, datetime, timedelta

from abkit.screen.summary import hashed
from tests.support import write_events

SONNET = "claude-sonnet-5-5"  # $2 in, $10 out, $0.10 to read the cache, $2.50 or $4 to write it


def time_at(minutes):
    return (datetime(2026, 3, 2, 9, tzinfo=UTC) + timedelta(minutes=minutes)).isoformat()


def reply(id, *content, read=0, write=0, output=0, minutes=0, hour=False, model=SONNET, stop="end_turn", **usage):
    usage |= {"cache_read_input_tokens": read, "cache_creation_input_tokens": write, "output_tokens": output}
    if hour:
        usage["cache_creation"] = {"ephemeral_1h_input_tokens": write}
    message = {"id": id, "model": model, "content": list(content), "stop_reason": stop, "usage": usage}
    return {"type": "assistant", "timestamp": time_at(minutes), "message": message}


def prose(chars):
    return {"type": "text", "text": "x" * chars}


def call(id, tool="Bash", **input):
    return {"type": "tool_use", "id": id, "name": tool, "input": input}


def answer(id, content, **fields):
    block = {"type": "tool_result", "tool_use_id": id, "content": content}
    return {"type": "user", "message": {"content": [block]}, **fields}


def says(text, **fields):
    return {"type": "user", "message": {"content": text}, **fields}


def attached(type, **fields):
    return {"type": "attachment", "attachment": {"type": type, **fields}}


def write_log(path, *lines, cwd="/srv/shop"):
    """Each line follows the one before it, unless it names its parent. Its uuid is its place, from "0"."""
    linked = (
        {"uuid": str(place), "parentUuid": str(place - 1) if place else None, "cwd": cwd} | line
        for place, line in enumerate(lines)
    )
    return write_events(path, *linked)


def bash_session(name, minutes=0, command="pytest -q", **options):
    """Two requests: 10,000 tokens of prompt, a call of 20 and its output of 2,000, and a reply of 10."""
    return [
        reply(f"{name}1", call(f"{name}c", command=command), write=10_000, output=20, minutes=minutes, **options),
        answer(f"{name}c", "x" * 8000),
        reply(f"{name}2", prose(40), read=10_000, write=2020, output=10, minutes=minutes, **options),
    ]


def write_prices(folder, model, **given):
    prices = {"input": 1, "output": 2, "cache_read": 3, "write_5m": 4, "write_1h": 5} | given
    lines = ["format = 1", f'[models."{model}"]', *(f"{name} = {usd}" for name, usd in prices.items())]
    (folder / "prices.toml").write_text("\n".join(lines) + "\n")
    return folder


def before_keys(path, slug="-srv-shop", **fields):
    """Rewrite a summary as one that has no people and no tokens, and whose hashes were made with no key."""
    summary = json.loads(path.read_text())
    del summary["people"]
    for each in summary["slices"]:
        del each["usage"], each["folders"], each["is_sub_agent"]
        each |= {"project": hashed(slug), **fields}
    path.write_text(json.dumps(summary))
    return path
