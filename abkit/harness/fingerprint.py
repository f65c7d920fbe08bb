"""Freeze an experiment's design in its plan, and notice when anything in it changes."""

import json
import shutil
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from abkit.claude import environment
from abkit.formats.digest import digest
from abkit.formats.frozen_plan import Plan
from abkit.formats.text import MB
from abkit.stats.sequential import looks_for
from abkit.worker import shell
from abkit.worker.check.arm_check import Check
from abkit.worker.rig import MODELS, RTK_CONFIG, Rig

CLI_VERSION = "the version of Claude Code"


def freeze(rig: Rig, check: Check, reps: int, effect: float | None = None) -> Plan:
    config, fingerprint = rig.config, design(rig) | setups(rig)
    return Plan(
        frozen_at=datetime.now(UTC).isoformat(timespec="seconds"),
        effect=effect,
        reps=reps,
        looks=looks_for(reps, len(rig.starts), config.stop_early),
        decision=config.decision,
        arms={name: arm.planned for name, arm in check.arms.items()},
        tasks={name: start.commit for name, start in rig.starts.items()},
        commit=rig.commit,
        cache=config.cache,
        cli_version=fingerprint[CLI_VERSION],
        abkit_version=version("abkit"),
        sandboxed=rig.sandboxed,
        payer=rig.payer.name,
        notional=rig.payer.notional,
        fingerprint=fingerprint,
    )


def design(rig: Rig) -> dict[str, str]:
    """What is read once, when a command starts. Anything that might hold a secret or a path is hashed."""
    config, agent = rig.config, rig.config.agent
    found = {
        "commit": config.commit,
        "the order of the arms": ", ".join(config.arms),
        "stop_early": json.dumps(config.stop_early),
        "cache": f"{config.cache.regime} {config.cache.ttl}",
        "agent.env": digest(environment.fixed_agent_env(rig.experiment)),
        **{
            f"agent.{key}": json.dumps(getattr(agent, key))
            for key in ("tools", "max_turns", "max_budget_usd", "timeout_s")
        },
        **{key: digest(getattr(config, key)) for key in ("setup", "reset", "exclude", "verify_timeout_s")},
        "a file in copy": rig.copied,
    }
    for name, start in rig.starts.items():
        front = start.task.front
        found[f"task {name}: the prompt"] = digest(start.task.prompt)
        found[f"task {name}: the {'files of the project' if rig.repository.is_plain else 'start commit'}"] = (
            start.commit[:12]
        )
        found[f"task {name}: the front matter"] = digest(
            front.kind, start.solution, start.verify, front.protect, front.reveal_tests
        )
    for name, arm in config.arms.items():
        setup = rig.setups[name]
        found[f"arm {name}: model"] = rig.experiment.model_of(name)
        found[f"arm {name}: effort"] = rig.experiment.effort_of(name)
        found[f"arm {name}: rules"] = digest(setup.rules)
        found[f"arm {name}: settings"] = digest(setup.settings, setup.mcp)
        found[f"arm {name}: env and args"] = digest(environment.fixed_part(arm.env), arm.args, arm.placebo)
    if rig.models:
        found[MODELS] = digest(rig.models)
    return found


def pilot_design(rig: Rig, task: str) -> str:
    """What a pilot run's cost depends on. Its start commit is left out, or any commit would call for a new pilot."""
    arm = rig.experiment.baseline
    return digest(
        rig.starts[task].task.prompt, rig.experiment.model_of(arm), rig.experiment.effort_of(arm), rig.setups[arm].rules
    )


def setups(rig: Rig) -> dict[str, str]:
    """What depends on the machine, and so can change under a running collection."""
    programs = {f"arm {arm}: a hook program or plugin": digest(*_programs(rig, arm)) for arm in rig.config.arms}
    for arm in rig.config.arms:
        if rtk_config := rig.rtk_config(arm):
            programs[RTK_CONFIG.format(arm=arm)] = digest(rtk_config)
    return versions(rig) | programs | {"the sandbox": "on" if rig.sandboxed else "off"}


def versions(rig: Rig) -> dict[str, str]:
    return {CLI_VERSION: rig.cli_version()} | {
        f"arm {arm}: the tool's version": rig.tool_version(arm) for arm in rig.config.arms
    }


def _programs(rig: Rig, arm: str) -> list[Path | int]:
    """A large program counts by its size, since this runs before every pair."""
    setup, env = rig.setups[arm], rig.arm_env(arm)
    named = [name for command in setup.commands for name in shell.tools(command, env)]
    found = [Path(name if "/" in name else shutil.which(name, path=env.get("PATH")) or "") for name in named]
    files = [path for path in found if path.is_absolute() and path.is_file()]
    return [*setup.plugins, *(path if path.stat().st_size < MB else path.stat().st_size for path in files)]


def changes(frozen: dict[str, str], now: dict[str, str], whole: bool = True) -> list[str]:
    """Each difference in words. Unless `whole`, `now` is only a part of the fingerprint."""
    said = []
    for key in dict.fromkeys([*now, *(frozen if whole else ())]):
        before, after = frozen.get(key), now.get(key)
        if before is None or after is None:
            said.append(f"{key.rpartition(': ')[0] or key} was {'added' if before is None else 'removed'}")
        elif before != after:
            is_hash = len(after) == 12 and not after.strip("0123456789abcdef")
            said.append(f"{key} changed" + ("" if is_hash else f" from {before or 'none'} to {after or 'none'}"))
    return list(dict.fromkeys(said))
