"""Prove for free that each arm does what it claims, and that the arms differ."""

import posixpath
import stat
from functools import cache

from abkit.claude import discovery
from abkit.experiment.frozen_plan import HOOK_ACTS, ActsBy
from abkit.worker import protect
from abkit.worker.check import facts, faults
from abkit.worker.check.faults import names_program
from abkit.worker.check.probe import ProbedArm, prefix, probe
from abkit.worker.git import git_text
from abkit.worker.lane import Lane
from abkit.worker.protocol import ArmCheck
from abkit.worker.starts import Start

_DEFAULT_PROBES = ["git status", "git log -3", "ls"]
_FAILING_PROBES = ["git log no-such-commit", "ls no-such-file"]  # a hook must not hide that they fail
_MOST_VERIFIES = 2  # that are probed, since each may be slow


def check_arms(lane: Lane) -> dict[str, ArmCheck]:
    """Probe each arm, and return what was found of it."""
    experiment, machine, task = lane.experiment, lane.machine, lane.experiment.tasks[0].name
    verifies = []
    if experiment.brings_tools or any(setup.settings or setup.plugins for setup in machine.setups.values()):
        verifies = list(dict.fromkeys(start.verify for start in lane.starts.by_task.values()))[:_MOST_VERIFIES]
    listed = [command for arm in experiment.config.arms.values() for command in (*arm.probe, *arm.probe_excluded)]
    commands = list(dict.fromkeys([*_DEFAULT_PROBES, *listed, *verifies, *(_FAILING_PROBES if verifies else ())]))

    arms: dict[str, ProbedArm] = {}
    for name in experiment.config.arms:
        baseline = arms.get(experiment.baseline)
        arms[name] = arm = probe(lane, task, name, commands, baseline)
        if arm.config.command and arm.run.denied and arm.run.mcp_servers:  # only now are its servers known
            machine.wrappers_servers[name] = list(arm.run.mcp_servers)
            arms[name] = probe(lane, task, name, commands, baseline)
    baselines = _with_each_set_of_instructions(arms[experiment.baseline])
    return {name: _read(arm, verifies, baselines) for name, arm in arms.items()}


def _with_each_set_of_instructions(baseline: ProbedArm) -> list[ProbedArm]:
    """Return the baseline's probe, and one more for each task whose instructions may differ from all those before."""
    lane, probed = baseline.lane, [baseline]
    if lane.experiment.config.agent.project_config:  # every task then has the same
        return probed
    repository = lane.starts.repository
    entries, is_content = cache(repository.entries), protect.matcher(discovery.CONTENT)

    def has_instructions_of(arm: ProbedArm, start: Start) -> bool:
        theirs = entries(arm.start.commit)
        differing = {name for name, _ in entries(start.commit).items() ^ theirs.items()}
        loaded = [name for name in arm.instruction_files if not name.startswith(("/", "~"))]
        if not all(name in theirs for name in loaded):  # `setup` may have made it from anything
            return not differing
        for link in [name for name in loaded if stat.S_ISLNK(int(theirs[name].split()[0], 8))]:
            target = git_text(repository.objects, "cat-file", "blob", theirs[link].split()[2])
            loaded.append(posixpath.normpath(posixpath.join(posixpath.dirname(link), target)))
        return not any(name in loaded or is_content(name) for name in differing)

    for task, start in lane.starts.by_task.items():
        if not any(has_instructions_of(arm, start) for arm in probed):
            probed.append(probe(lane, task, baseline.name, []))
    return probed


def _read(arm: ProbedArm, verifies: list[str], baselines: list[ProbedArm]) -> ArmCheck:
    """Return an arm's facts and faults, and how its paid runs will show that it acted."""
    if not arm.requests:
        return ArmCheck(faults=[faults.no_request(arm)])
    lines, found = list(facts.facts(arm, verifies)), list(faults.faults(arm))
    if arm.lane.experiment.has_conversations and arm.config.between != "/clear" and not found:
        resumed = probe(arm.lane, arm.start.task.name, arm.name, [], earlier=arm.handover)
        found += faults.resuming_faults(arm, resumed)
    if contaminated := faults.contamination(arm, baselines):
        found.append(f"the baseline is contaminated: {contaminated}")
    acts_by: ActsBy = "nothing"
    if not arm.is_baseline and arm.baseline.requests:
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
    commands = list(map(arm.lane.machine.scrubber.text, arm.config.tool_commands))
    return ArmCheck(acts_by, arm.requests[0].tokens, arm.run.cli_version, lines, found, calls, commands)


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
    calls += [f"Bash:{program}" for program in arm.programs if names_program(arm.instructions, program)]
    for kind, tool in (("skills", "Skill"), ("agents", "Agent")):
        calls += [f"{tool}:{name}" for name in arm.own_extensions.get(kind, ())]
    return [*calls, HOOK_ACTS] if calls and arm.hooks_are_its_own else calls
