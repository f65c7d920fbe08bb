"""Say what an arm's probe shows: what reaches the model, what is left out, and how it differs from the baseline."""

import re
from collections import Counter
from collections.abc import Iterator

from abkit.claude import discovery, environment
from abkit.claude.arm_setup import TOOL_EVENTS
from abkit.claude.flags import overruled
from abkit.display import count, duration, listing
from abkit.errors import AbkitError
from abkit.experiment.config import Experiment
from abkit.worker.check.probe import ProbedArm, prefix, reads
from abkit.worker.installed import Record
from abkit.worker.lane import Lane
from abkit.worker.starts import ProjectConfig

_ANSWER_CHARS = 160
_PERSONAL = "your own settings, instructions, skills and MCP servers, and those of parent folders"
_ONLY_STORED = re.compile(r"~/\.(cache|local|npm)/")  # a program that is installed there, but not set up, does nothing
_PARTS = {"system": "the system prompt", "tools": "the tools", "model": "the model"}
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
    tokens = arm.requests[0].tokens
    size = f"every request starts with about {tokens:,} tokens"
    if not arm.is_baseline and arm.baseline.requests:
        size += f" ({tokens - arm.baseline.requests[0].tokens:+,})"
    yield size
    yield f"instruction files: {', '.join(arm.instruction_files) or 'none'}"
    if arm.setup.rules and arm.setup.rules in arm.first_text:
        yield "the rules reach the model"
    has_other_changes = arm.config.model_dump(exclude_defaults=True) and not arm.setup.plugins  # which may be rules
    if has_other_changes and arm.baseline.setup.rules and not arm.setup.rules:
        yield "WARNING: it lacks the baseline's rules, so more than the tool differs. Give it the same rules."
    if arm.run.plugins:
        yield f"plugins loaded: {', '.join(arm.run.plugins)}"
    yield from (f"{text!r} reaches the model" for text in arm.config.expect if text in arm.text_and_answers)
    if arm.installed:
        yield from _install_facts(arm, arm.installed)
    for server in arm.run.mcp_servers:
        yield from _server_facts(arm, server)
    yield from _route_facts(arm)
    if arm.has_hooks_on_calls:
        yield from _hook_facts(arm, verifies)
    elif any(hook.event in TOOL_EVENTS for hook in arm.run.project_hooks):
        yield "only the project's own hooks run on commands"
    else:
        yield "no hook runs on commands"
    if arm.is_baseline:
        yield from _project_facts(arm)


def _install_facts(arm: ProbedArm, record: Record) -> Iterator[str]:
    written = [*record.config_files, *record.other_files]
    yield f"the installer took {duration(record.seconds)} for one task, and wrote: {listing(written, 12) or 'nothing'}"
    yield from (f"it adds the {kind} {listing(names)}" for kind, names in arm.own_extensions.items())
    is_set_up = arm.installed_hooks or arm.own_servers or arm.own_extensions or arm.config.proxy or arm.config.command
    if arm.programs and not is_set_up:
        yield f"WARNING: it installed no hook, MCP server or skill. Is an option missing? It said:\n{record.said}"
    for event in dict.fromkeys(arm.installed_hooks.values()):
        responses = [hook for hook in arm.run.hooks if hook.event == event]
        if any(hook.acted for hook in responses):
            yield f"its {event} hook acts"
        elif any(hook.exit_code == 2 for hook in responses):
            yield f"WARNING: its {event} hook turns calls away"
        else:
            yield f"its {event} hook is unproven: {'it changed nothing here' if responses else 'no probe sets it off'}"


def _server_facts(arm: ProbedArm, server: str) -> Iterator[str]:
    status = arm.run.mcp_servers[server]
    if server in arm.teams_servers:
        if arm.is_baseline:
            yield f"{'' if status == 'connected' else 'WARNING: '}the project's MCP server {server}: {status}"
        return
    tried = {name: call for name, call in arm.calls.items() if name.startswith(prefix(server))}
    permission = "denied" if tried.keys() & set(arm.run.denied) else "permitted"
    if not tried:
        permission = "approved (none is safe to try)"
    yield f"MCP server {server}: {status}, and its tools are {permission}"
    for name, call in tried.items():
        answer = " ".join(call.result.split())
        shown = repr(answer if len(answer) <= _ANSWER_CHARS else f"{answer[:_ANSWER_CHARS]}…")
        asked = f"{name.removeprefix(prefix(server))}({', '.join(map(repr, call.input.values()))})"
        if not reads(name):
            yield f"WARNING: no tool of {server} is safe to try in earnest. With no argument, {asked} answers {shown}"
        elif call.failed or not answer:
            yield f"WARNING: {asked} fails with {shown}"
        else:
            yield f"{asked} answers {shown}"


def _route_facts(arm: ProbedArm) -> Iterator[str]:
    """Yield what the proxy did to the requests."""
    if not arm.sent:
        return
    sent, received = arm.sent[-1], arm.requests[-1]
    yield f"{count(len(arm.sent), 'request')} went through the proxy"
    if changed := _proxy_changes(arm):
        sizes = f"from {sent.tokens:,} to {received.tokens:,} tokens"
        yield f"the proxy changed {listing(changed)}: the last request went {sizes}"
    else:
        yield (
            "WARNING: the proxy changed nothing in these requests. "
            "List a command with long output in `probe`, to prove that it changes something."
        )


def _proxy_changes(arm: ProbedArm) -> list[str]:
    """Return the parts of the last request that the proxy changed."""
    if not arm.sent:
        return []
    sent, received = arm.sent[-1], arm.requests[-1]
    found = [name for key, name in _PARTS.items() if sent.body.get(key) != received.body.get(key)]
    found += [f"the result of `{name}`" for name in arm.changed_by_proxy]
    if not found and sent.body["messages"] != received.body["messages"]:
        found.append("the messages")
    return found


def _hook_facts(arm: ProbedArm, verifies: list[str]) -> Iterator[str]:
    yield f"hooks act on: {', '.join(arm.acted_on) or 'nothing'}"
    if arm.acted_on and not arm.changed_by_hooks:
        yield (
            "WARNING: the model received the same results as in the baseline. "
            "List a command with long output in `probe`, to prove that the tool changes something."
        )
    if any(hook.new_output is not None and not hook.was_applied for hook in arm.run.hooks):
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


def _project_facts(baseline: ProbedArm) -> Iterator[str]:
    """Yield what of the repository's own set-up reaches the model in every arm, and what is left out."""
    lane = baseline.lane
    config, project = lane.starts.project_config, baseline.sources.project
    if config is None or project is None:
        yield from _without_project_config(lane)
        return
    reaching, left_out = [], [_PERSONAL]
    if nested := _nested(list(config.files)):
        reaching.append(f"{listing(nested)}, once the agent reads a file beside one")
    for kind, names in project.extensions.items():
        offered = baseline.run.extensions.get(kind, [])
        if loaded := [name for name in names if name in offered]:
            reaching.append(f"{kind} {listing(loaded)}")
        if ignored := [name for name in names if name not in offered]:
            left_out.append(f"{kind} {listing(ignored)}, which Claude Code did not load")
    if hooks := Counter(event for event, _ in project.hooks):
        reaching.append(f"{count(hooks.total(), 'hook')} on {listing(list(hooks))}")
    if project.servers:
        reaching.append(f"MCP servers {listing(list(project.servers))}")
    giving_way = overruled(baseline.sources, lane.experiment, lane.experiment.baseline)
    if variables := [name for name in project.env if name not in giving_way]:
        reaching.append(f"env {listing(variables)}")
    if giving_way:
        left_out.append(f"env {listing(giving_way)}, where your environment and the experiment decide")
    if project.plugins:
        left_out.append(f"plugins {listing(project.plugins)}, which need an `install` in every arm")
    if uncommitted := _uncommitted(config, lane.experiment):
        left_out.append(f"{listing(uncommitted)}, as your checkout has it and that commit does not")

    given = "; ".join(reaching) or "the instruction files above"
    yield f"the project's set-up at {lane.starts.config_commit[:10]} gives every arm: {given}"
    yield f"left out: {'; '.join(left_out)}"
    if project.servers:
        yield (
            f"WARNING: the agent may call any tool of {listing(list(project.servers))} unasked, in every run. "
            "If one can change a real system, deny it in .claude/settings.json, or `exclude` .mcp.json."
        )
    for hook in baseline.run.project_hooks:
        if hook.outcome != "success" and hook.exit_code != 2:
            said = " ".join(hook.stderr.partition("\n")[2].split())[-200:] or "no message"
            yield f"WARNING: a {hook.event} hook of the project fails in every arm: {said}"
            break


def _without_project_config(lane: Lane) -> Iterator[str]:
    try:
        project = discovery.in_project(lane.experiment.repo)
    except AbkitError:  # no run reads the file at fault
        project = discovery.Discovered()
    parts = [f"{kind} {listing(names)}" for kind, names in project.extensions.items() if names]
    if nested := _nested(list(lane.starts.repository.modes(lane.starts.commit))):
        parts.insert(0, listing(nested))
    if project.hooks:
        parts.append(count(len(project.hooks), "hook"))
    if variables := [name for name in project.env if not environment.is_access(name)]:
        parts.append(f"env {listing(variables)}")
    if project.servers:
        parts.append(f"MCP servers {listing(list(project.servers))}")
    fix = "Set agent.project_config = true to give every task the project's set-up as it is today."
    if parts:
        yield f"WARNING: left out of every arm: the project's {'; '.join(parts)}. {fix}"
    elif lane.starts.project_config:
        yield f"every task gets the instructions of {lane.starts.config_commit[:10]}"
    elif any(start.commit != lane.starts.commit for start in lane.starts.by_task.values()):
        yield f"each task gets the instructions of its own start commit. {fix}"


def _nested(names: list[str]) -> list[str]:
    return [name for name in names if name.endswith("/CLAUDE.md") and name != ".claude/CLAUDE.md"]


def _uncommitted(config: ProjectConfig, experiment: Experiment) -> list[str]:
    """Return the configuration files at the root of the user's checkout that no run gets as they are there."""
    repo = experiment.repo
    patterns = [*discovery.INSTRUCTIONS, ".mcp.json", ".claude/*.*"]
    patterns += [f".claude/{folder}/**/*.md" for folder in ("rules", "skills", "agents", "commands")]
    found = []
    for path in sorted({path for pattern in patterns for path in repo.glob(pattern)}):
        name = str(path.relative_to(repo))
        if not path.is_file() or path.resolve() != path or name in experiment.config.copy_files:
            continue
        if name not in config.files or config.files[name].data.split() != path.read_bytes().split():
            found.append(name)
    return found


def shown_differences(arm: ProbedArm) -> list[str]:
    """Return the differences from the baseline that the requests show."""
    baseline = arm.baseline
    request, baseline_request = arm.requests[0].body, baseline.requests[0].body
    found = [name for key, name in _REQUEST_KEYS.items() if request.get(key) != baseline_request.get(key)]
    changed_lines = {"added": arm.lines_beyond(baseline), "removed": baseline.lines_beyond(arm)}
    for verb, lines in changed_lines.items():
        if lines:
            found.append(f"{count(len(lines), 'prompt line')} {verb}, such as {max(lines, key=len)[:60]!r}")
    if calls := set(arm.acted_on) ^ set(baseline.acted_on):
        found.append(f"hooks acting on {count(len(calls), 'probe')}")
    elif arm.acted_on and arm.setup.tool_hooks != baseline.setup.tool_hooks:
        found.append("which hooks act")
    if _proxy_changes(arm):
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
