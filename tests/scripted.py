"""Transcripts of a scripted agent, metered by the stand-in without the CLI, for when thousands are needed."""

import random

from abkit.analysis.cost_split import AccountPair, UsualSizes, accounts
from abkit.claude.stand_in import Reply, StandIn, bash
from abkit.claude.stream import parse
from tests.support import result, write_events

BREAKPOINT = {"cache_control": {"type": "ephemeral"}}
MODEL = "claude-sonnet-5-5"
FULL_OUTPUT = "output line\n" * 400
CUT_OUTPUT = "output line\n" * 100 + "[300 lines cut]"


def scripted_run(path, steps, rules="", answer="Done.", expire_at=None):
    """Return the account of a run. Each step is a command, its output, and whether a hook filtered it.

    The run starts with a warm cache, which is emptied before the turn `expire_at`.
    """
    stand_in = StandIn(None)
    system = [{"type": "text", "text": "prompt " * 4000 + rules, **BREAKPOINT}]
    stand_in.cache.meter({"model": MODEL, "system": system, "messages": []})
    blocks = [{"type": "text", "text": "The task."}]
    messages, events = [], []

    def respond(reply):
        if len(messages) == expire_at:
            stand_in.cache.expires.clear()
        content = [*blocks[:-1], blocks[-1] | BREAKPOINT]
        message = stand_in.message({"model": MODEL, "system": system, "messages": [{"content": content}]}, reply)
        messages.append(message)
        events.append({"type": "assistant", "message": message})
        return message

    for command, output, is_filtered in steps:
        (call,) = respond(Reply(calls=[bash(command)]))["content"]
        tool_result = {"type": "tool_result", "tool_use_id": call["id"], "content": output}
        blocks += [call, tool_result]
        meta = [{"id": call["id"], "input_changed": is_filtered}]
        events.append({"type": "user", "message": {"content": [tool_result]}, "tool_result_meta": meta})
    respond(Reply(answer))
    output_tokens = sum(message["usage"]["output_tokens"] for message in messages)
    end = result(total_cost_usd=sum(stand_in.served_usd), result=answer, usage={"output_tokens": output_tokens})
    return accounts([parse(write_events(path, *events, end))])[0]


def filter_pairs(path, rates, pairs=30, seed=0, passed=lambda rep: (True, True), **treatment):
    """Return pairs of runs that give four commands of each kind in `rates`.

    The treatment's filter cuts every output, and the agent re-runs each command in full at that kind's rate.
    """
    chance = random.Random(seed)
    commands = [(f"{start} {number}", rate) for number in range(4) for start, rate in rates.items()]
    baseline = scripted_run(path, [(command, FULL_OUTPUT, False) for command, _ in commands])
    usual_sizes = UsualSizes([("t", baseline)])
    found = []
    for rep in range(pairs):
        steps = []
        for command, rate in commands:
            steps.append((command, CUT_OUTPUT, True))
            if chance.random() < rate:
                steps.append((f"FULL=1 {command}", FULL_OUTPUT, False))
        treated = scripted_run(path, steps, **treatment)
        found.append(AccountPair("t", rep, baseline, treated, *passed(rep), usual_sizes))
    return found
