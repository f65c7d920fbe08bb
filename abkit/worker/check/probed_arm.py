"""An arm as it is declared, and as its probe showed it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

from abkit.claude.arm_setup import TOOL_EVENTS, Setup
from abkit.claude.environment import BASE_URL
from abkit.claude.sources import Sources
from abkit.formats.experiment import Arm
from abkit.worker import shell
from abkit.worker.check.probe import Probe
from abkit.worker.installed import Record


@dataclass(frozen=True)
class ProbedArm:
    """One arm beside the baseline."""

    config: Arm
    setup: Setup
    env: dict[str, str]
    probe: Probe
    sources: Sources
    installed: Record | None
    has_instructions: bool  # its workspace has a CLAUDE.md
    other: "ProbedArm | None" = None  # the baseline, unless this is it

    @property
    def is_baseline(self) -> bool:
        return self.other is None

    @property
    def baseline(self) -> "ProbedArm":
        return self.other or self

    @cached_property
    def acted_on(self) -> list[str]:
        """The probe's calls that a hook changed."""
        return self.probe.acted_on(self.baseline.probe)

    @property
    def hooks_act(self) -> bool:
        """Whether any hook changed what ran, or what the model received."""
        return bool(self.acted_on) or self.probe.adds_context or any(hook.blocks for hook in self.probe.run.hooks)

    @property
    def echoes_output(self) -> bool:
        """Whether a hook hands back output that it has not changed. A transcript cannot then show when it acted."""
        return any(call.replaced and name not in self.acted_on for name, call in self.probe.calls.items())

    @property
    def has_hooks_on_calls(self) -> bool:
        """Whether any hook ran before or after a call."""
        return any(hook.event in TOOL_EVENTS for hook in self.probe.run.hooks)

    @property
    def own_hooks(self) -> set[str]:
        """The commands of the hooks that a probe must set off, and that the baseline lacks."""
        return set(self.setup.probed_hooks) - set(self.baseline.setup.probed_hooks)

    @property
    def installed_hooks(self) -> dict[str, str]:
        """The hooks that its installer added, each as its command with its event."""

        def hooks(arm: ProbedArm) -> dict[str, str]:
            return {str(hook.get("command")): event for source in arm.sources.loaded for event, hook in source.hooks}

        return {command: event for command, event in hooks(self).items() if command not in hooks(self.baseline)}

    @property
    def may_have_hooks(self) -> bool:
        """Whether the experiment gives it hooks that a transcript does not show as the project's."""
        return bool(self.setup.settings or self.setup.plugins or self.config.brings_tool or self.has_unmarked_hooks)

    @property
    def has_unmarked_hooks(self) -> bool:
        """Whether the project has hooks that a transcript cannot tell from an arm's."""
        project = self.baseline.sources.project
        return project is not None and project.has_unmarked_hooks

    @property
    def hooks_are_its_own(self) -> bool:
        """Whether any hook that acts in one of its runs, and is not marked as the project's, is the treatment's."""
        return not (self.baseline.probe.run.hook_acted or self.has_unmarked_hooks)

    @property
    def removes_instructions(self) -> bool:
        """Whether it lacks some of the baseline's instructions."""
        return any(line not in self.probe.instructions for line in self.baseline.probe.instructions.splitlines())

    @property
    def installs_address(self) -> bool:
        """Whether its installer points Claude Code at another address."""

        def addresses(arm: ProbedArm) -> set[str]:
            return {str(source.env[BASE_URL]) for source in arm.sources.loaded if BASE_URL in source.env}

        return bool(addresses(self) - addresses(self.baseline))

    @property
    def teams_servers(self) -> list[str]:
        """The project's own MCP servers."""
        project = self.baseline.sources.project
        return list(project.servers) if project else []

    @property
    def own_servers(self) -> list[str]:
        """The MCP servers that its runs have, and the baseline's lack."""
        return [name for name in self.probe.run.mcp_servers if name not in self.baseline.probe.run.mcp_servers]

    @property
    def own_extensions(self) -> dict[str, list[str]]:
        """The skills and agents that its runs have, and the baseline's lack."""
        own, baseline = self.probe.run.extensions, self.baseline.probe.run.extensions
        found = {kind: sorted({*own.get(kind, ())} - {*baseline.get(kind, ())}) for kind in ("skills", "agents")}
        return {kind: names for kind, names in found.items() if names}

    @property
    def programs(self) -> list[str]:
        """The names of the programs that its hooks and commands are about, and the baseline's are not."""

        def of_commands(arm: ProbedArm) -> list[str]:
            return [name for command in arm.config.tool_commands for name in shell.installed_tools(command, arm.env)]

        names = [name for hook in sorted(self.own_hooks) for name in shell.tools(hook, self.env)]
        names += [name for name in of_commands(self) if name not in of_commands(self.baseline)]
        return list(dict.fromkeys(PurePath(name).name for name in names))
