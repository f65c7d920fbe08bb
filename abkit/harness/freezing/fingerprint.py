"""Describe all that must not change during an experiment.

The keys are stored in plan.json, so they must stay as they are. Anything that might hold a secret or a path is hashed.
"""

import json
from collections.abc import Mapping

from abkit.claude import environment
from abkit.claude.arm_setup import Setup
from abkit.formats.digest import digest
from abkit.formats.experiment import Experiment
from abkit.formats.frozen_plan import Fingerprint, Plan
from abkit.formats.tasks import Task
from abkit.worker.protocol import Inputs, Installation, Installed, Pins

CLI_VERSION = "the version of Claude Code"
TOOL_VERSION = "arm {arm}: the tool's version"
SANDBOX = "the sandbox"
# A fingerprint has these two keys only if there was such a thing to freeze.
_MODEL_VARIABLES = "a model variable, such as ANTHROPIC_DEFAULT_HAIKU_MODEL,"
_RTK_CONFIG = "the RTK config of arm {arm}"


def of_design(experiment: Experiment, setups: Mapping[str, Setup], inputs: Inputs) -> Fingerprint:
    """Return the part that is read once, when a command starts."""
    config = experiment.config
    found = {
        "commit": config.commit,
        "the order of the arms": ", ".join(config.arms),
        "stop_early": json.dumps(config.stop_early),
        "cache": f"{config.cache.regime} {config.cache.ttl}",
        "agent.env": digest(environment.fixed_agent_env(experiment)),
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
        found[f"arm {name}: env and args"] = digest(environment.fixed_part(arm.env), arm.args, arm.placebo)
        if arm.brings_tool:
            found[f"arm {name}: install, command or proxy"] = digest(arm.install, arm.command, arm.proxy)
    if inputs.project_config:
        found["the project's set-up of Claude Code"] = inputs.project_config
    if inputs.model_variables:
        found[_MODEL_VARIABLES] = inputs.model_variables
    return found


def _of_task(experiment: Experiment, task: Task, inputs: Inputs) -> Fingerprint:
    start = "files of the project" if inputs.is_plain_folder else "start commit"
    front, solution, verify = task.front, inputs.solutions[task.name], experiment.verify_of(task)
    return {
        f"task {task.name}: the prompt": digest(task.prompt),
        f"task {task.name}: the {start}": inputs.starts[task.name][:12],
        f"task {task.name}: the front matter": digest(front.kind, solution, verify, front.protect, front.reveal_tests),
    }


def of_installation(installed: Installation) -> Fingerprint:
    """Return the part that depends on the machine, and so can change under a running collection."""
    return {
        CLI_VERSION: installed.cli_version,
        **{TOOL_VERSION.format(arm=arm): version for arm, version in installed.tool_versions.items()},
        **{f"arm {arm}: a hook program or plugin": hashed for arm, hashed in installed.programs.items()},
        **{_RTK_CONFIG.format(arm=arm): hashed for arm, hashed in installed.rtk_configs.items()},
        SANDBOX: "on" if installed.sandboxed else "off",
    }


def of_installed(installed: Mapping[str, Installed]) -> Fingerprint:
    """Return the part that the arms' installers decide."""
    return {f"arm {arm}: the configuration that its installer writes": each.digest for arm, each in installed.items()}


def of_pilot(experiment: Experiment, setups: Mapping[str, Setup]) -> Fingerprint:
    """Return, by task, a hash of what a pilot run's cost depends on.

    The start commit is left out, or any new commit would call for a new pilot.
    """
    arm = experiment.baseline
    shared = [experiment.model_of(arm), experiment.effort_of(arm), setups[arm].rules]
    shared += experiment.config.arms[arm].tool_commands
    if experiment.config.agent.project_config:
        shared.append("project_config")
    return {task.name: digest(task.prompt, *shared) for task in experiment.tasks}


def pins_of(plan: Plan | None, experiment: Experiment) -> Pins:
    """Return what a plan holds the runs to. An experiment that was frozen without a part goes on without it."""
    if plan is None:
        return Pins()
    frozen, config = plan.fingerprint, experiment.config
    return Pins(
        commit=plan.commit if frozen.get("commit") == config.commit else None,
        without_model_variables=_MODEL_VARIABLES not in frozen,
        without_rtk_config=frozenset(arm for arm in config.arms if _RTK_CONFIG.format(arm=arm) not in frozen),
    )
