"""What one command holds of an experiment, and how it freezes a plan."""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from abkit.claude.prices import price_of
from abkit.errors import INTERRUPTED, AbkitError, Stopped
from abkit.experiment import frozen_plan
from abkit.experiment.config import Experiment
from abkit.experiment.frozen_plan import Fingerprint, Plan, PlannedArm, shuffled
from abkit.experiment.ledger import PILOT, Key
from abkit.experiment.text import digest, read_text, write_text
from abkit.harness.budget import Budget, worst_case
from abkit.harness.fingerprint import Design, of_installed
from abkit.harness.store import Store
from abkit.stats.sequential import looks_for
from abkit.worker import folders
from abkit.worker.command import Halted
from abkit.worker.protocol import Check

_FOLDERS = ("raw", "runs", "void", "pilot/raw", "pilot/runs")
_WHY = "# Transcripts, diffs and logs stay on this machine. The verdict and a resume do not need them."
MOST_CHANGES_SHOWN = 8


@dataclass(frozen=True)
class Session(Design):
    """One command's hold on an experiment: its design at a site, its store, its budget and its plan."""

    store: Store
    budget: Budget
    plan: Plan | None  # the frozen plan, if anything rests on it
    is_on_cluster: bool = False

    @property
    def has_begun(self) -> bool:
        """Whether any measured run has been paid for."""
        return self.store.has_begun

    def worst_case(self, arm: str, check: Check) -> float:
        """Return the most that one run of an arm can cost."""
        context = self.store.largest_context
        price = price_of(self.experiment.model_of(arm), self.store.prices, context)
        config, compacts = self.experiment.config, self.experiment.config.arms[arm].between == "/compact"
        return worst_case(config, price, check.arms[arm].tokens, context, self.store.dearest_usd, compacts)

    def require_unchanged(self, with_installation: bool) -> None:
        """Raise an error if the design departs from the plan. What is installed matters only if more is to be run."""
        if not (self.plan and self.plan.fingerprint):
            return
        now = self.fingerprint(with_installation)
        if self.has_begun:  # a task that was written since takes nothing from its runs, and may extend them
            if with_installation:
                now |= of_installed(self.installed, self.plan.tasks)
            now = {key: value for key, value in now.items() if key in self.plan.fingerprint or key[:5] != "task "}
        changes = frozen_plan.changes(self.plan.fingerprint, now, whole=with_installation)
        if not changes:
            return
        if len(changes) > MOST_CHANGES_SHOWN:
            changes[MOST_CHANGES_SHOWN:] = [f"and {len(changes) - MOST_CHANGES_SHOWN} more"]
        fix = "Nothing is measured yet: undo that, or run `abkit plan` again."
        if self.has_begun:
            fix = "Undo that to resume, or copy experiment.toml to a new folder to start afresh."
        raise AbkitError(f"{self.experiment.file}: since the plan was frozen, {'; '.join(changes)}. {fix}")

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
            frozen_tasks=len(self.experiment.names),
            looks=[pairs],
            decision=config.decision,
            arms=self.planned_arms(check),
            tasks={task: inputs.starts[task] for task in shuffled(tasks)},
            **self.steps_among(self.experiment.names),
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

    @cached_property
    def pilot_hashes(self) -> Fingerprint:
        """By task, a hash of what a pilot run's cost depends on.

        The start commit is left out, or any new commit would call for a new pilot. All prompts of the
        conversation are in, since a step can be run again only after those before it.
        """
        experiment, arm = self.experiment, self.experiment.baseline
        shared = [experiment.model_of(arm), experiment.effort_of(arm), self.setups[arm].rules]
        shared += experiment.config.arms[arm].tool_commands
        if experiment.config.agent.project_config:
            shared.append("project_config")
        if between := experiment.config.arms[arm].between:
            shared.append(between)
        prompts = {name: [step.prompt for step in steps] for name, steps in experiment.conversations.items()}
        for task in experiment.tasks:
            if task.front.conversation:
                prompts[task.conversation] += [task.conversation, task.name, str(task.name in experiment.follow_ups)]
        return {task.name: digest(*prompts[task.conversation], *shared) for task in experiment.tasks}

    @property
    def fitting_pilot_runs(self) -> set[Key]:
        """The pilot runs that were made with today's prompts, model, effort and rules.

        A run that does not say fits too, unless its task is now a step of a conversation.
        """
        alone = {task.name for task in self.experiment.tasks if not task.front.conversation}
        return {
            key
            for key, row in self.store.rows[PILOT].items()
            if (row["design"] == self.pilot_hashes.get(row["task"]) if row.get("design") else row["task"] in alone)
        }


def keep_out_of_git(experiment: Experiment) -> None:
    """Add the folders to the experiment's .gitignore, unless it names them, with or without a `!`."""
    if experiment.folder == experiment.repo:  # that file would be the project's, and a change to the tasks
        for name in _FOLDERS:
            write_text(experiment.folder / name / ".gitignore", "*\n")
        return
    file = experiment.folder / ".gitignore"
    lines = read_text(file).splitlines() if file.exists() else []
    if missing := [f"/{name}/" for name in _FOLDERS if {f"/{name}/", f"!/{name}/"}.isdisjoint(lines)]:
        write_text(file, "\n".join([*lines, _WHY, *missing, ""]))


@contextmanager
def exclusive_use(folder: Path) -> Iterator[None]:
    """Lock an experiment's folder, and turn an interrupt or a failing disk into a stop that can be resumed."""
    try:
        with folders.locked(folder, 2, "another abkit command is working on this experiment"):
            yield
    except (KeyboardInterrupt, Halted):
        raise Stopped(INTERRUPTED) from None
    except OSError as error:
        place = error.filename or folder
        raise Stopped(f"{place}: {error.strerror}. Put that right and run the command again: it resumes.") from None
