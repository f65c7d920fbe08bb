"""Transcripts of a scripted agent, metered by the stand-in without the CLI, for when thousands are needed."""

import random

from abkit.analysis.costs.cost_split import account
from abkit.analysis.costs.pairs import Pair
from abkit.claude.transcript import parse
from abkit.loopback.server import Reply, StandIn, bash
from tests.support import result, write_events

MARK = {"cache_control": {"type": "ephemeral"}}


def scripted_run(path, steps, rules="", answer="Done.", expire_at=None):
    """`steps` are a command, its output, and whether a hook filtered it."""
    stand_in, events = StandIn(None), []
    system = [{"type": "text", "text": "prompt " * 4000 + rules, **MARK}]
    blocks = [{"type": "text", "text": "The task."}]
    stand_in.cache.meter({"model": "claude-sonnet-5-5", "system": system, "messages": []})
    for turn, step in enumerate([*steps, None]):
        if turn == expire_at:
            stand_in.cache.expires.clear()
        body = {
            "model": "claude-sonnet-5-5",
            "system": system,
            "messages": [{"content": [*blocks[:-1], blocks[-1] | MARK]}],
        }
        message = stand_in.message(body, Reply(calls=[bash(step[0])]) if step else Reply(answer))
        events.append({"type": "assistant", "message": message})
        if step:
            call = message["content"][0]
            blocks += [call, {"type": "tool_result", "tool_use_id": call["id"], "content": step[1]}]
            meta = [{"id": call["id"], "input_changed": step[2]}]
            events.append({"type": "user", "message": {"content": blocks[-1:]}, "tool_result_meta": meta})
    output = sum(event["message"]["usage"]["output_tokens"] for event in events[::2])
    end = result(total_cost_usd=sum(stand_in.served_usd), result=answer, usage={"output_tokens": output})
    return account(parse(write_events(path, *events, end)))


def filter_pairs(path, rates, pairs=30, seed=0, passed=lambda rep: (True, True), **treatment):
    """Each run gives four commands of each kind in `rates`. The treatment cuts them, and re-runs that share."""
    chance, full, cut = random.Random(seed), "output line\n" * 400, "output line\n" * 100 + "[300 lines cut]"
    commands = [(f"{start} {number}", rate) for number in range(4) for start, rate in rates.items()]
    baseline, found = scripted_run(path, [(command, full, False) for command, _ in commands]), []
    for rep in range(pairs):
        steps = []
        for command, rate in commands:
            steps += [(command, cut, True), *([(f"FULL=1 {command}", full, False)] if chance.random() < rate else [])]
        found.append(Pair("t", rep, baseline, scripted_run(path, steps, **treatment), passed(rep)))
    return found
