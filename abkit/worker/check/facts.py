"""Say what an arm's probe shows, and how the arm differs from the baseline."""

import re
from collections.abc import Iterator

from abkit.claude.arm_setup import TOOL_EVENTS
from abkit.display import count, duration, listing
from abkit.worker.check import route_check, servers
from abkit.worker.check.probed_arm import ProbedArm
from abkit.worker.installed import Record

_ANSWER_CHARS = 160
_ONLY_STORED = re.compile(r"~/\.(cache|local|npm)/")  # a program that is installed there, but not set up, does nothing
# The keys of a request that an arm can change, each with the name that users know it by.
_REQUEST_KEYS = {
    "model": "model",
    "output_config": "effort",
    "thinking": "thinking",
    "max_tokens": "max_tokens",
    "tools": "tools",
}


def facts(arm: ProbedArm, verifies: list[str]) -> Iterator[str]:
    """Yield a line for each thing that reaches the model. `verifies` are the verify commands that were probed."""
    probe = arm.probe
    tokens = probe.requests[0].tokens
    size = f"every request starts with about {tokens:,} tokens"
    if not arm.is_baseline and arm.baseline.probe.requests:
        size += f" ({tokens - arm.baseline.probe.requests[0].tokens:+,})"
    yield size
    yield f"instruction files: {', '.join(probe.instruction_files) or 'none'}"
    if arm.setup.rules and arm.setup.rules in probe.first_text:
        yield "the rules reach the model"
    if arm.config.brings_tool and arm.baseline.setup.rules and not arm.setup.rules:
        yield "WARNING: it lacks the baseline's rules, so more than the tool differs. Give it the same rules."
    if probe.run.plugins:
        yield f"plugins loaded: {', '.join(probe.run.plugins)}"
    yield from (f"{text!r} reaches the model" for text in arm.config.expect if text in probe.text_and_answers)
    if arm.installed:
        yield from _install_facts(arm, arm.installed)
    for server in probe.run.mcp_servers:
        yield from _server_facts(arm, server)
    yield from route_check.facts(arm)
    if arm.has_hooks_on_calls:
        yield from _hook_facts(arm, verifies)
    elif any(hook.event in TOOL_EVENTS for hook in probe.run.project_hooks):
        yield "only the project's own hooks run on commands"
    else:
        yield "no hook runs on commands"


def _install_facts(arm: ProbedArm, record: Record) -> Iterator[str]:
    written = [*record.config_files, *record.other_files]
    yield f"the installer took {duration(record.seconds)} for one task, and wrote: {listing(written, 12) or 'nothing'}"
    yield from (f"it adds the {kind} {listing(names)}" for kind, names in arm.own_extensions.items())
    is_set_up = arm.installed_hooks or arm.own_servers or arm.own_extensions or arm.config.proxy or arm.config.command
    if arm.programs and not is_set_up:
        yield f"WARNING: it installed no hook, MCP server or skill. Is an option missing? It said:\n{record.said}"
    for event in dict.fromkeys(arm.installed_hooks.values()):
        responses = [hook for hook in arm.probe.run.hooks if hook.event == event]
        if any(hook.acted for hook in responses):
            yield f"its {event} hook acts"
        elif any(hook.exit_code == 2 for hook in responses):
            yield f"WARNING: its {event} hook turns calls away"
        else:
            yield f"its {event} hook is unproven: {'it changed nothing here' if responses else 'no probe sets it off'}"


def _server_facts(arm: ProbedArm, server: str) -> Iterator[str]:
    status = arm.probe.run.mcp_servers[server]
    if server in arm.teams_servers:
        if arm.is_baseline:
            yield f"{'' if status == 'connected' else 'WARNING: '}the project's MCP server {server}: {status}"
        return
    tried = {name: call for name, call in arm.probe.calls.items() if name.startswith(servers.prefix(server))}
    permission = "denied" if tried.keys() & set(arm.probe.run.denied) else "permitted"
    if not tried:
        permission = "approved (none is safe to try)"
    yield f"MCP server {server}: {status}, and its tools are {permission}"
    for name, call in tried.items():
        answer = " ".join(call.result.split())
        shown = repr(answer if len(answer) <= _ANSWER_CHARS else f"{answer[:_ANSWER_CHARS]}…")
        asked = f"{name.removeprefix(servers.prefix(server))}({', '.join(map(repr, call.input.values()))})"
        if not servers.reads(name):
            yield f"WARNING: no tool of {server} is safe to try in earnest. With no argument, {asked} answers {shown}"
        elif call.failed or not answer:
            yield f"WARNING: {asked} fails with {shown}"
        else:
            yield f"{asked} answers {shown}"


def _hook_facts(arm: ProbedArm, verifies: list[str]) -> Iterator[str]:
    yield f"hooks act on: {', '.join(arm.acted_on) or 'nothing'}"
    if arm.acted_on and not arm.probe.changed_from(arm.baseline.probe):
        yield (
            "WARNING: the model received the same results as in the baseline. "
            "List a command with long output in `probe`, to prove that the tool changes something."
        )
    if any(hook.new_output is not None and not hook.was_applied for hook in arm.probe.run.hooks):
        yield "WARNING: Claude Code ignores some of the output that a hook offers. It must have the tool's own shape."
    if arm.echoes_output:
        yield "a hook also hands back output unchanged, so the report cannot say in which runs it acted"
    if left_alone := [command for command in arm.config.probe_excluded if command not in arm.acted_on]:
        yield f"excluded, and left alone: {', '.join(left_alone)}"
    for verify in verifies:
        if verify in arm.acted_on:
            yield f"hooks act on the verify command: {verify}"
        else:
            yield f"WARNING: hooks do not act on the verify command: {verify}"


def shown_differences(arm: ProbedArm) -> list[str]:
    """Return the differences from the baseline that the requests show."""
    probe, baseline = arm.probe, arm.baseline
    request, baseline_request = probe.requests[0].body, baseline.probe.requests[0].body
    found = [name for key, name in _REQUEST_KEYS.items() if request.get(key) != baseline_request.get(key)]
    changed_lines = {"added": probe.lines_beyond(baseline.probe), "removed": baseline.probe.lines_beyond(probe)}
    for verb, lines in changed_lines.items():
        if lines:
            found.append(f"{count(len(lines), 'prompt line')} {verb}, such as {max(lines, key=len)[:60]!r}")
    if calls := set(arm.acted_on) ^ set(baseline.acted_on):
        found.append(f"hooks acting on {count(len(calls), 'probe')}")
    elif arm.acted_on and arm.setup.tool_hooks != baseline.setup.tool_hooks:
        found.append("which hooks act")
    if route_check.changes(arm):
        found.append("what its proxy changes")
    if arm.config.between != baseline.config.between:
        found.append("what happens between prompts")
    return found


def declared_differences(arm: ProbedArm) -> list[str]:
    """Return the differences from the baseline that the arm declares, but that no request can show."""
    own, baseline = _unseen_parts(arm), _unseen_parts(arm.baseline)
    return [name for name in own if own[name] != baseline[name]]


def _unseen_parts(arm: ProbedArm) -> dict[str, object]:
    other_files = arm.installed.other_files if arm.installed else []
    return {
        "env": (arm.config.env, (arm.setup.settings or {}).get("env")),
        "hooks that no probe sets off": set(arm.setup.commands) - set(arm.setup.probed_hooks),
        "args": arm.config.args,
        "command": arm.config.command,
        "proxy": arm.config.proxy,
        "the installer's hooks": arm.installed_hooks,
        "the installer's settings": [source.settings for source in arm.sources.loaded],
        "the installer's other files": [name for name in other_files if not _ONLY_STORED.match(name)],
    }
