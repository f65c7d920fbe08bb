"""Describe all that must not change during an experiment, and tell what has.

The keys are stored in plan.json, so they must stay as they are. Anything that might hold a secret or a path is hashed.
"""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from abkit.claude import environment
from abkit.claude.arm_setup import Setup, files_in, files_used, read_setup
from abkit.display import listing
from abkit.experiment.config import HASH, Experiment
from abkit.experiment.frozen_plan import SET_UP, Fingerprint, Plan, changes
from abkit.experiment.tasks import Task
from abkit.experiment.text import digest
from abkit.experiment.upgrade import ENV_VALUES, SET_UP_FILE
from abkit.worker.git import top_level
from abkit.worker.protocol import Inputs, Installation, Installed, Site
from abkit.worker.repository import Repository
from abkit.worker.starts import private_names, read_project_config

CLI_VERSION = "the version of Claude Code"
TOOL_VERSION = "arm {arm}: the tool's version"
PROGRAMS = "arm {arm}: a hook program or plugin"
RTK_CONFIG = "the RTK config of arm {arm}"
INSTALLED = "arm {arm}: the configuration that its installer writes"
SANDBOX = "the sandbox"


@dataclass(frozen=True)
class Design:
    """An experiment, with what its names resolve to at a site."""

    experiment: Experiment
    site: Site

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

    def fingerprint(self, with_installation: bool = True) -> Fingerprint:
        found = _of_design(self.experiment, self.setups, self.site.inputs())
        if with_installation:
            found |= of_installation(self.installation) | of_installed(self.installed)
        return found

    def files_of(self, arm: str) -> dict[str, str]:
        """Return a hash of each of the experiment's files that an arm uses, and of each of its plugins."""
        hashes = {name: digest(path) for name, path in files_used(self.experiment, arm).items()}
        return hashes | {plugin.name: digest(*files_in(plugin)) for plugin in self.setups[arm].plugins}


def _of_design(experiment: Experiment, setups: Mapping[str, Setup], inputs: Inputs) -> Fingerprint:
    """Return the part that is read once, when a command starts."""
    config, agent_env = experiment.config, environment.fixed_agent_env(experiment)
    found = {
        "commit": config.commit,
        "the order of the arms": ", ".join(config.arms),
        "stop_early": json.dumps(config.stop_early),
        "cache": f"{config.cache.regime} {config.cache.ttl}",
        "agent.env": digest(environment.plain_values(agent_env)),
        f"{ENV_VALUES}[agent]": digest(environment.secret_looking_settings(agent_env)),
    }
    for key in ("tools", "max_turns", "max_budget_usd", "timeout_s"):
        found[f"agent.{key}"] = json.dumps(getattr(config.agent, key))
    for key in ("setup", "reset", "exclude", "verify_timeout_s"):
        found[key] = digest(getattr(config, key))
    found["a file in copy"] = inputs.copied_files
    for task in experiment.tasks:
        found |= _of_task(experiment, task, inputs)
    for name, arm in config.arms.items():
        found[f"arm {name}: model"] = experiment.model_of(name)
        found[f"arm {name}: effort"] = experiment.effort_of(name)
        found[f"arm {name}: rules"] = digest(setups[name].rules)
        found[f"arm {name}: settings"] = digest(setups[name].settings, setups[name].mcp)
        found[f"arm {name}: env and args"] = digest(environment.plain_values(arm.env), arm.args, arm.placebo)
        found[f"{ENV_VALUES}arm {name}"] = digest(environment.secret_looking_settings(arm.env))
        if arm.between:
            found[f"arm {name}: between"] = arm.between
        if arm.brings_tool:
            found[f"arm {name}: install, command or proxy"] = digest(arm.install, arm.command, arm.proxy)
    if inputs.project_config:
        found[SET_UP if config.agent.project_config else "a newer CLAUDE.md or rule"] = inputs.project_config
        found |= {SET_UP_FILE + name: hashed for name, hashed in inputs.project_files.items()}
    if inputs.model_variables:
        found["a model variable, such as ANTHROPIC_DEFAULT_HAIKU_MODEL,"] = inputs.model_variables
    return found


def _of_task(experiment: Experiment, task: Task, inputs: Inputs) -> Fingerprint:
    start = "files of the project" if inputs.is_plain_folder else "start commit"
    front, solution, verify = task.front, inputs.solutions[task.name], experiment.verify_of(task)
    fields: list[object] = [front.kind, solution, verify, front.protect, front.reveal_tests]
    if front.conversation:
        fields += [front.conversation, [step.name for step in experiment.steps_before(task)], bool(front.commit)]
    return {
        f"task {task.name}: the prompt": digest(task.prompt),
        f"task {task.name}: the {start}": inputs.starts[task.name][:12],
        f"task {task.name}: the front matter": digest(*fields),
    }


def of_installation(installed: Installation) -> Fingerprint:
    """Return the part that depends on the machine, and so can change under a running collection."""
    return {
        CLI_VERSION: installed.cli_version,
        **{TOOL_VERSION.format(arm=arm): version for arm, version in installed.tool_versions.items()},
        **{PROGRAMS.format(arm=arm): hashed for arm, hashed in installed.programs.items()},
        **{RTK_CONFIG.format(arm=arm): hashed for arm, hashed in installed.rtk_configs.items()},
        SANDBOX: "on" if installed.sandboxed else "off",
    }


def of_installed(installed: Mapping[str, Installed], tasks: Collection[str] | None = None) -> Fingerprint:
    """Return the part that the arms' installers decide, on these tasks or on all."""
    return {
        INSTALLED.format(arm=arm): each.digest_over(tasks) if tasks else each.digest for arm, each in installed.items()
    }


def pinned_commit(plan: Plan | None, experiment: Experiment) -> str | None:
    """Return the hash that stands for the experiment's `commit`, which may be a branch that has moved on."""
    return plan.commit if plan and plan.fingerprint.get("commit") == experiment.config.commit else None


def newer_set_up(experiment: Experiment, plan: Plan) -> tuple[str, list[str]]:
    """Return today's commit, and the files of the project's set-up that differ there from what the plan's runs had.

    Today's commit is that of the branch which the experiment names. If it names a hash, as a dated copy does, HEAD is.
    """
    config, repo = experiment.config, experiment.repo
    if top_level(repo) != repo:  # any change to a plain folder is a change to its tasks
        return "", []
    repository = Repository(repo, private_names(experiment), scratch=repo)
    if HASH.fullmatch(config.commit):
        had, today = config.commit, "HEAD"
    else:
        had, today = pinned_commit(plan, experiment) or config.commit, config.commit
    had, today = (repository.resolve(name, experiment.file) for name in (config.config_commit or had, today))
    before, after = (read_project_config(repository, at, config.agent.project_config).digests for at in (had, today))
    changed = [name for name in sorted(before | after) if before.get(name) != after.get(name)]
    return today, [name for name in changed if not any(map(PurePosixPath(name).is_relative_to, config.exclude))]


def stale_changes(plan: Plan, experiment: Experiment, now: Fingerprint) -> list[str]:
    """Return what has changed since a plan's runs. A task that was written or removed since is no change to them."""
    frozen = plan.fingerprint
    other_tasks = {key for key in frozen.keys() ^ now.keys() if key.startswith("task ")}
    frozen, now = ({key: value for key, value in each.items() if key not in other_tasks} for each in (frozen, now))
    _, files = newer_set_up(experiment, plan)
    return changes(frozen, now) + ([f"the project's set-up changed in {listing(files)}"] if files else [])
