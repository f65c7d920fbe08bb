"""Find what is wrong with an arm. Each fault is a sentence that names the cause and the fix."""

import difflib
import re
from collections.abc import Iterator
from pathlib import PurePath

from abkit.claude.arm_setup import plugin_servers
from abkit.claude.hooks import Hook
from abkit.claude.transcript import Call
from abkit.display import listing
from abkit.worker import shell
from abkit.worker.check.probe import Probe
from abkit.worker.check.probed_arm import ProbedArm
from abkit.worker.ending import Ending

_HOOK_EXITS = {2: "blocks the call (exit 2)", 126: "cannot be run", 127: "is missing"}
_SHORTEST_TELLING_RULES = 40  # characters; shorter rules could be in the baseline's instructions by chance


def no_request(probe: Probe) -> str:
    """Return the fault of an arm whose CLI never reached the stand-in."""
    said = probe.run.answer or probe.exit.tail.strip() or "it said nothing"
    hang = " A hook may be hanging." if probe.exit.ending is Ending.TIMEOUT else ""
    return f"Claude Code sent no request ({said}).{hang} Check agent.command and this arm."


def hook_faults(arm: ProbedArm) -> Iterator[str]:
    """Yield what is wrong with the arm's hooks. One that did not run properly hides any other fault."""
    if (fault := _settings_fault(arm) or _running_fault(arm)) or (fault := _call_fault(arm)):
        yield fault
    else:
        yield from _reach_faults(arm)


def _settings_fault(arm: ProbedArm) -> str | None:
    if arm.setup.settings is None:
        return None
    for key in arm.setup.settings:
        if key != "hooks" and difflib.get_close_matches(key.lower(), ["hooks"]):
            return f"{arm.config.settings} has the key {key!r}, which Claude Code ignores. Spell it `hooks`."
    if not arm.probe.settings_loaded:
        return (
            f"Claude Code ignored all of {arm.config.settings}, as it does when any value has the wrong type. "
            "Correct it."
        )
    return None


def _running_fault(arm: ProbedArm) -> str | None:
    probe, none_ran = arm.probe, f"no hook in {arm.config.settings} ran."
    if probe.exit.ending is Ending.TIMEOUT:
        return "the probe timed out, most likely in a hook that hangs. Make the hook answer at once."
    if arm.setup.commands and probe.run.bare:
        return f"{none_ran} The CLI ran under --bare, which turns hooks off: remove it."
    if arm.setup.probed_hooks and not arm.has_hooks_on_calls:
        return f"{none_ran} Check the event's name and the matcher, which is case-sensitive (`Bash`)."
    return next((_broken_hook(hook) for hook in probe.run.hooks if hook.outcome != "success"), None)


def _broken_hook(hook: Hook) -> str:
    how = "timed out" if hook.outcome == "cancelled" else _HOOK_EXITS.get(hook.exit_code or 0, "fails")
    return (
        f"a {hook.event} hook {how}: {hook.stderr.strip()[-200:] or 'no message'}. "
        "Install or mend it; name a file beside experiment.toml as $ABKIT_EXPERIMENT/FILE."
    )


def _call_fault(arm: ProbedArm) -> str | None:
    """Return the fault of the first call that works in the baseline and not in this arm."""
    for command, call in arm.probe.calls.items():
        unhooked = arm.baseline.probe.calls.get(command, call)
        fails_here_only = call.failed and not unhooked.failed
        if (call.filtered and fails_here_only) or (_cannot_run(call) and not _cannot_run(unhooked)):
            said = " ".join(call.result.split())[:200]
            return (
                f"the hook rewrites `{command}` into a command that does not run: {said}. "
                "Put its program on the PATH, and approve it in agent.tools."
            )
        if fails_here_only and call.tool in arm.probe.run.denied:
            return (
                f"`{command}` is blocked in this arm only: {call.result.strip()[:200]}. Let the hook allow it, "
                "or approve it in agent.tools."
            )
    return None


def _cannot_run(call: Call) -> bool:
    return bool(re.match(r"Exit code 12[67]\b", call.result))


def _reach_faults(arm: ProbedArm) -> Iterator[str]:
    """Yield a fault if the hooks miss a command that they must act on, and if they act on an excluded one."""
    offers = [hook for hook in arm.probe.run.hooks if hook.new_output is not None]
    missed = [command for command in arm.config.probe if command not in arm.acted_on]
    if offers and not any(hook.was_applied for hook in offers):
        yield (
            "a hook offers new output, but Claude Code ignores it and the model receives the original. "
            "Give updatedToolOutput the shape of the tool's own result: for Bash, an object with stdout, stderr "
            "and interrupted."
        )
    elif missed:
        yield f"no hook acted on `{missed[0]}`, which `probe` lists. Mend the hook, or list commands that it handles."
    elif arm.own_hooks and not arm.config.placebo and not arm.hooks_act:
        yield f"its hooks acted on none of {', '.join(arm.probe.calls)}. List commands that they handle in `probe`."
    if leaking := [command for command in arm.config.probe_excluded if command in arm.acted_on]:
        yield (
            f"the hook still rewrites `{leaking[0]}`, which is excluded. "
            "Check the tool's list of exclusions and its version."
        )


def delivery_faults(arm: ProbedArm, has_instructions: bool) -> Iterator[str]:
    """Yield a fault for each part of the arm, or of the project's instructions, that does not reach the model."""
    probe, setup = arm.probe, arm.setup
    if setup.rules not in probe.text:
        yield "its rules do not reach the model. Remove any flag in `args` or agent.command that replaces the prompt."
    if absent := [expected for expected in arm.config.expect if expected not in probe.text]:
        yield f"{absent[0]!r}, which `expect` lists, does not reach the model. Check that the tool is on and can run."
    if probe.run.plugin_errors or len(probe.run.plugins) < len(setup.plugins):
        said = "; ".join(probe.run.plugin_errors) or "no message"
        yield f"a plugin did not load ({said}). Point plugin_dir at its root."
    yield from _server_faults(arm)
    if has_instructions and "CLAUDE.md" not in probe.instruction_files:
        yield "the project's CLAUDE.md does not reach the model. Remove the flag or variable that turns it off."


def _server_faults(arm: ProbedArm) -> Iterator[str]:
    brought = [server for plugin in arm.setup.plugins for server in plugin_servers(plugin)]
    if dropped := [server for server in brought if server not in arm.setup.mcp_servers]:
        yield f"its plugin brings the MCP server {listing(dropped)}, which isolation drops. List it in `mcp_config`."
    for server in arm.setup.mcp_servers:
        status = arm.probe.run.mcp_servers.get(server, "absent")
        if status != "connected":
            yield f"the MCP server {server} is {status}. Check its command in {arm.config.mcp_config}."
    if denied := [tool for tool in arm.probe.run.denied if tool.startswith("mcp__")]:
        yield f"{denied[0]} is denied. Remove the rule that denies it."


def contamination(arm: ProbedArm, baseline_probes: dict[str, Probe]) -> str | None:
    """Return how the baseline already has this arm's tool, if it does. It was probed on each of these tasks."""
    if arm.is_baseline:
        if arm.probe.run.hook_acted and not (arm.setup.settings or arm.setup.plugins):
            return (
                "the baseline is contaminated: a hook acts in it, from managed settings or a wrapper. Remove that hook."
            )
        return None
    if arm.config.placebo:
        return None
    for task, probe in baseline_probes.items():
        if signs := _signs_of_tool(arm, probe.instructions):
            return (
                f"the baseline is contaminated: on task {task}, "
                f"its instructions ({', '.join(probe.instruction_files)}) "
                f"already hold {signs[0]!r:.60}. List the file that does in `exclude`."
            )
    return None


def _signs_of_tool(arm: ProbedArm, instructions: str) -> list[str]:
    """Return the arm's own programs and phrases that these instructions hold."""
    programs = [PurePath(name).name for hook in arm.own_hooks for name in shell.tools(hook, arm.env)]
    phrases = [phrase for phrase in arm.config.expect if phrase not in arm.baseline.config.expect]
    added_rules = arm.setup.rules.removeprefix(arm.baseline.setup.rules).strip()
    if len(added_rules) > _SHORTEST_TELLING_RULES:
        phrases.append(added_rules)
    as_commands = [name for name in programs if re.search(rf"(^|[\s`]){re.escape(name)}(`| [a-z<])", instructions)]
    return as_commands + [phrase for phrase in phrases if phrase in instructions]
