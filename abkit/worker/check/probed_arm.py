"""An arm as it is declared, and as its probe showed it."""

from dataclasses import dataclass
from functools import cached_property

from abkit.claude.arm_setup import TOOL_EVENTS, Setup
from abkit.formats.experiment import Arm
from abkit.worker.check.probe import Probe


@dataclass(frozen=True)
class ProbedArm:
    """One arm beside the baseline."""

    config: Arm
    setup: Setup
    env: dict[str, str]
    probe: Probe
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
