"""Hold an experiment as it is written now against its frozen plan, and freeze a new plan."""

from collections.abc import Container
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from importlib.metadata import version
from typing import Any

from abkit.claude.arm_setup import Setup, files_in, files_used, read_setup
from abkit.formats.digest import digest
from abkit.formats.experiment import Experiment
from abkit.formats.frozen_plan import Fingerprint, Plan, PlannedArm
from abkit.harness.freezing import fingerprint
from abkit.harness.order import shuffled
from abkit.stats.sequential import looks_for
from abkit.worker.protocol import Check, Installation, Installed, Site


@dataclass(frozen=True)
class Design:
    """An experiment, with what its names resolve to at a site."""

    experiment: Experiment
    site: Site

    @cached_property
    def tasks(self) -> list[str]:
        return [task.name for task in self.experiment.tasks]

    @cached_property
    def setups(self) -> dict[str, Setup]:
        return {arm: read_setup(self.experiment, arm) for arm in self.experiment.config.arms}

    @cached_property
    def installation(self) -> Installation:
        """What was installed when this was first asked."""
        return self.site.worker(1).installation()

    @cached_property
    def installed(self) -> dict[str, Installed]:
        """What each arm's installer did."""
        return self.site.installed() if any(arm.install for arm in self.experiment.config.arms.values()) else {}

    @cached_property
    def pilot_hashes(self) -> Fingerprint:
        return fingerprint.of_pilot(self.experiment, self.setups)

    def fingerprint(self, with_installation: bool = True) -> Fingerprint:
        found = fingerprint.of_design(self.experiment, self.setups, self.site.inputs())
        if with_installation:
            found |= fingerprint.of_installation(self.installation) | fingerprint.of_installed(self.installed)
        return found

    def files_of(self, arm: str) -> dict[str, str]:
        """Return a hash of each of the experiment's files that an arm uses, and of each of its plugins."""
        hashes = {name: digest(path) for name, path in files_used(self.experiment, arm).items()}
        return hashes | {plugin.name: digest(*files_in(plugin)) for plugin in self.setups[arm].plugins}

    def planned_arms(self, check: Check) -> dict[str, PlannedArm]:
        """Return the arms as a plan records them."""
        return {
            name: PlannedArm(
                model=self.experiment.model_of(name),
                effort=self.experiment.effort_of(name),
                tool_version=self.installation.tool_versions[name],
                acts_by=check.arms[name].acts_by,
                placebo=arm.placebo,
                calls=check.arms[name].calls,
                commands=check.arms[name].commands,
                installed=self.installed[name].config_files if arm.install else [],
                install_s=self.installed[name].median_s if arm.install else None,
                between=arm.between,
                files=self.files_of(name),
            )
            for name, arm in self.experiment.config.arms.items()
        }

    def steps_among(self, names: Container[str]) -> dict[str, Any]:
        """Return the fields in which a plan of these tasks records their conversations."""
        steps = [task for task in self.experiment.tasks if task.name in names and task.front.conversation]
        return {
            "conversations": {task.name: task.conversation for task in steps},
            "continuing": [name for name in self.experiment.follow_ups if name in names],
        }

    def resized(self, plan: Plan, reps: int, pairs: int) -> Plan:
        """Return the plan for its first `pairs` with so many repetitions, with looks at the ends of conversations."""
        config, plan = self.experiment.config, plan.model_copy(update={"reps": reps})
        looks = looks_for(pairs, config.stop_early, config.decision, len(config.arms) - 1, plan.ends)
        return plan.model_copy(update={"looks": looks})

    def freeze(self, check: Check, reps: int, pairs: int, effect: float | None = None) -> Plan:
        """Return the plan for the first `pairs` of this design. It is not yet stored."""
        config, tasks, inputs = self.experiment.config, self.experiment.tasks, self.site.inputs()
        plan = Plan(
            frozen_at=datetime.now(UTC).isoformat(timespec="seconds"),
            effect=effect,
            reps=reps,
            frozen_tasks=len(self.tasks),
            looks=[pairs],
            decision=config.decision,
            arms=self.planned_arms(check),
            tasks={task: inputs.starts[task] for task in shuffled(tasks)},
            **self.steps_among(self.tasks),
            commit=inputs.commit,
            project_config=config.agent.project_config,
            cache=config.cache,
            cli_version=self.installation.cli_version,
            abkit_version=version("abkit"),
            sandboxed=self.installation.sandboxed,
            payer=check.payer.name,
            notional=check.payer.notional,
            fingerprint=self.fingerprint(),
        )
        return self.resized(plan, reps, pairs)
