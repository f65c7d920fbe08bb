"""Find out whether the baseline already has a treatment's tool."""

import re
from pathlib import PurePath

from abkit.claude.arm_setup import commands_in
from abkit.worker import shell
from abkit.worker.check.probe import Probe
from abkit.worker.check.probed_arm import ProbedArm

_SHORTEST_TELLING_RULES = 40  # characters; shorter rules could be in the baseline's instructions by chance


def contamination(arm: ProbedArm, baseline_probes: dict[str, Probe]) -> str | None:
    """Return how the baseline already has this arm's tool, if it does. It was probed on each of these tasks."""
    if arm.is_baseline:
        if arm.probe.run.hook_acted and not arm.may_have_hooks:
            return (
                "the baseline is contaminated: a hook acts in it, from managed settings or a wrapper. Remove that hook."
            )
        return None
    if arm.config.placebo:
        return None
    if found := _in_project_settings(arm):
        return f"the baseline is contaminated: the project's own {found}. Remove it, or list that file in `exclude`."
    for task, probe in baseline_probes.items():
        if signs := _in_instructions(arm, probe.instructions):
            return (
                f"the baseline is contaminated: on task {task}, "
                f"its instructions ({', '.join(probe.instruction_files)}) "
                f"already hold {signs[0]!r:.60}. List the file that does in `exclude`."
            )
    return None


def names_program(text: str, program: str) -> bool:
    """Return whether instructions give a program's name as they would a command."""
    return bool(re.search(rf"(^|[\s`]){re.escape(program)}(`| [a-z<])", text))


def _in_project_settings(arm: ProbedArm) -> str | None:
    project = arm.baseline.sources.project
    if project is None:
        return None
    own_servers = {*arm.setup.mcp_servers, *(arm.sources.home.servers if arm.sources.home else ()), *arm.programs}
    rewrote_servers = arm.installed is not None and ".mcp.json" in arm.installed.config_files
    if rewrote_servers and arm.sources.project and arm.sources.project.servers == project.servers:
        own_servers |= set(project.servers)  # it wrote what was already there
    for name, server in project.servers.items():
        if name in own_servers or _starts_one_of(commands_in(server), arm):
            return f".mcp.json already has the server {name}"
    own_hooks = {*arm.own_hooks, *arm.installed_hooks}  # the project's own are marked, so none is left out as shared
    for command in project.hook_commands:
        if command in own_hooks or _starts_one_of([command], arm):
            return f".claude/settings.json already has the hook {command!r:.60}"
    return None


def _starts_one_of(commands: list[str], arm: ProbedArm) -> bool:
    started = {PurePath(name).name for command in commands for name in shell.installed_tools(command, arm.env)}
    return not started.isdisjoint(arm.programs)


def _in_instructions(arm: ProbedArm, instructions: str) -> list[str]:
    """Return the arm's own programs and phrases that these instructions hold."""
    phrases = [phrase for phrase in arm.config.expect if phrase not in arm.baseline.config.expect]
    added_rules = arm.setup.rules.removeprefix(arm.baseline.setup.rules).strip()
    if len(added_rules) > _SHORTEST_TELLING_RULES:
        phrases.append(added_rules)
    as_commands = [name for name in arm.programs if names_program(instructions, name)]
    return as_commands + [phrase for phrase in phrases if phrase in instructions]
