"""Prove for free that each arm does what it claims, and that the arms differ."""

import posixpath
import stat
from dataclasses import dataclass
from functools import cache

from abkit.claude import discovery
from abkit.experiment.frozen_plan import HOOK_ACTS, ActsBy
from abkit.worker import protect
from abkit.worker.check import facts, faults
from abkit.worker.check.facts import project_facts, route_faults
from abkit.worker.check.faults import billing_faults, contamination, names_program, resuming_faults
from abkit.worker.check.probe import Probe, ProbedArm, prefix, probe
from abkit.worker.git import git_text
from abkit.worker.lane import Lane
from abkit.worker.protocol import ArmCheck
from abkit.worker.starts import Start

DEFAULT_PROBES = ["git status", "git log -3", "ls"]
FAILING_PROBES = ["git log no-such-commit", "ls no-such-file"]  # a hook must not hide that they fail
MOST_VERIFIES = 2  # that are probed, since each may be slow


@dataclass(frozen=True)
class _Background:
    """What every arm is read against."""

    lane: Lane
    verifies: list[str]  # the verify commands that were probed
    baseline_probes: dict[str, Probe]  # by task, one for each set of instructions


def check_arms(lane: Lane) -> dict[str, ArmCheck]:
    """Probe each arm, and return what was found of it."""
    experiment, machine = lane.experiment, lane.machine
    first, *others = lane.starts.by_task.values()
    verifies = _verifies_to_probe(lane)
    listed = [command for arm in experiment.config.arms.values() for command in (*arm.probe, *arm.probe_excluded)]
    commands = list(dict.fromkeys([*DEFAULT_PROBES, *listed, *verifies, *(FAILING_PROBES if verifies else ())]))

    arms: dict[str, ProbedArm] = {}
    for name, config in experiment.config.arms.items():
        start = lane.starts.of(first.task.name, name)
        probed = probe(lane, start, name, commands)
        if config.command and probed.run.denied and probed.run.mcp_servers:  # only now are its servers known
            machine.wrappers_servers[name] = list(probed.run.mcp_servers)
            probed = probe(lane, start, name, commands)
        instructions = lane.workspace.files_at(start) / "CLAUDE.md"
        arms[name] = ProbedArm(
            config,
            machine.setups[name],
            machine.arm_env(name),
            probed,
            lane.sources(name, start),
            installed=lane.install_record(start) if start.installed_for else None,
            has_instructions=instructions.is_file() and bool(instructions.read_bytes().strip()),
            other=arms.get(experiment.baseline),
        )

    baseline_probes = {first.task.name: arms[experiment.baseline].probe}
    if not experiment.config.agent.project_config:  # the instructions then differ from commit to commit
        _probe_other_instructions(lane, others, baseline_probes)
    background = _Background(lane, verifies, baseline_probes)
    return {name: _read(name, arm, background) for name, arm in arms.items()}


def _probe_other_instructions(lane: Lane, starts: list[Start], probes: dict[str, Probe]) -> None:
    """Add a probe of the baseline for each of these tasks whose instructions may differ from all that were probed."""
    baseline, repository = lane.experiment.baseline, lane.starts.repository
    entries, is_content = cache(repository.entries), protect.matcher(discovery.CONTENT)

    def has_instructions_of(task: str, start: Start) -> bool:
        theirs = entries(lane.starts.by_task[task].commit)
        differing = {name for name, _ in entries(start.commit).items() ^ theirs.items()}
        loaded = [name for name in probes[task].instruction_files if not name.startswith(("/", "~"))]
        if not all(name in theirs for name in loaded):  # `setup` may have made it from anything
            return not differing
        for link in [name for name in loaded if stat.S_ISLNK(int(theirs[name].split()[0], 8))]:
            target = git_text(repository.objects, "cat-file", "blob", theirs[link].split()[2])
            loaded.append(posixpath.normpath(posixpath.join(posixpath.dirname(link), target)))
        return not any(name in loaded or is_content(name) for name in differing)

    for start in starts:
        if not any(has_instructions_of(task, start) for task in probes):
            probes[start.task.name] = probe(lane, lane.starts.of(start.task.name, baseline), baseline, [])


def _verifies_to_probe(lane: Lane) -> list[str]:
    declares_hooks = any(setup.settings or setup.plugins for setup in lane.machine.setups.values())
    if not (declares_hooks or lane.experiment.brings_tools):
        return []
    return list(dict.fromkeys(start.verify for start in lane.starts.by_task.values()))[:MOST_VERIFIES]


def _read(name: str, arm: ProbedArm, background: _Background) -> ArmCheck:
    if not arm.probe.requests:
        return ArmCheck(faults=[faults.no_request(arm)])
    lines = list(facts.facts(arm, background.verifies))
    if arm.is_baseline:
        lines += project_facts(arm, background.lane)
    found = [*faults.hook_faults(arm), *faults.delivery_faults(arm), *billing_faults(arm, background.lane.experiment)]
    if arm.config.brings_tool:
        payer = background.lane.machine.payer
        found += [*faults.installer_faults(arm, payer), *route_faults(arm, payer)]
    if background.lane.experiment.has_conversations and arm.config.between != "/clear" and not found:
        start = background.lane.starts.of(background.lane.experiment.tasks[0].name, name)
        found += resuming_faults(arm, probe(background.lane, start, name, [], arm.probe.handover))
    if contaminated := contamination(arm, background.baseline_probes):
        found.append(contaminated)
    acts_by: ActsBy = "nothing"
    if not arm.is_baseline and arm.baseline.probe.requests:
        shown, declared = facts.shown_differences(arm), facts.declared_differences(arm)
        unproven = [f"{difference} (declared, but the requests cannot show an effect)" for difference in declared]
        lines.append(f"differs from the baseline in: {'; '.join(shown or unproven) or 'nothing'}")
        if not (shown or declared or found or arm.config.placebo):
            found.append(
                "it does not differ from the baseline. Correct its set-up, or set `placebo = true` to measure noise."
            )
        acts_by = _acts_by(arm, is_shown=bool(shown), is_declared=bool(declared))
    acts_uncalled = arm.config.proxy or arm.config.command or arm.removes_instructions
    calls = _calls(arm) if acts_by in ("call", "setup") and not acts_uncalled else []
    tokens, version = arm.probe.requests[0].tokens, arm.probe.run.cli_version
    commands = list(map(background.lane.machine.scrubber.text, arm.config.tool_commands))
    return ArmCheck(acts_by, tokens, version, lines, found, calls, commands)


def _acts_by(arm: ProbedArm, is_shown: bool, is_declared: bool) -> ActsBy:
    """Return how a paid run will show that the treatment acted."""
    if arm.config.proxy or arm.config.command:
        return "setup"  # no run can pass it by
    if arm.own_servers:
        return "call" if _only_adds_a_tool(arm) else "setup"
    if arm.hooks_act and arm.hooks_are_its_own:
        return "unseen" if arm.echoes_output else "hook"
    if arm.acted_on and arm.has_unmarked_hooks:
        return "unseen"
    if is_shown:
        return "setup"
    return "unseen" if is_declared else "nothing"


def _only_adds_a_tool(arm: ProbedArm) -> bool:
    """Return whether the arm has the baseline's rules, model and effort, so that it does nothing until it is used."""
    own, baseline = arm.config, arm.baseline.config
    has_same_text = arm.setup.rules == arm.baseline.setup.rules and not arm.removes_instructions
    hides_a_hook = bool(arm.acted_on) and not arm.hooks_are_its_own
    return has_same_text and (own.model, own.effort) == (baseline.model, baseline.effort) and not hides_a_hook


def _calls(arm: ProbedArm) -> list[str]:
    """Return the calls by which an agent would use the arm's tool, if it is one that must be called."""
    calls = [prefix(server) for server in arm.own_servers]
    calls += [f"Bash:{program}" for program in arm.programs if names_program(arm.probe.instructions, program)]
    for kind, tool in (("skills", "Skill"), ("agents", "Agent")):
        calls += [f"{tool}:{name}" for name in arm.own_extensions.get(kind, ())]
    return [*calls, HOOK_ACTS] if calls and arm.hooks_are_its_own else calls
