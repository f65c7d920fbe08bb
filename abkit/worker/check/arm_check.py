"""Prove for free that each arm does what it claims, and that the arms differ."""

from dataclasses import dataclass

from abkit.worker.check import facts, faults
from abkit.worker.check.probe import Probe, probe
from abkit.worker.check.probed_arm import ProbedArm
from abkit.worker.lane import Lane
from abkit.worker.protocol import ActsBy, ArmCheck

DEFAULT_PROBES = ["git status", "git log -3", "ls"]
MOST_VERIFIES = 2  # that are probed, since each may be slow


@dataclass(frozen=True)
class _Background:
    """What every arm is read against."""

    verifies: list[str]  # the verify commands that were probed
    has_instructions: bool  # the project has a CLAUDE.md
    baseline_probes: dict[str, Probe]  # by task, one for each start commit


def check_arms(lane: Lane) -> dict[str, ArmCheck]:
    """Probe each arm, and return what was found of it."""
    experiment, machine = lane.experiment, lane.machine
    start, *other_starts = lane.starts.by_task.values()
    verifies = _verifies_to_probe(lane)
    listed = [command for arm in experiment.config.arms.values() for command in (*arm.probe, *arm.probe_excluded)]
    commands = list(dict.fromkeys([*DEFAULT_PROBES, *listed, *verifies]))

    arms: dict[str, ProbedArm] = {}
    for name, config in experiment.config.arms.items():
        probed = probe(lane, start, name, commands)
        arms[name] = ProbedArm(
            config, machine.setups[name], machine.arm_env(name), probed, arms.get(experiment.baseline)
        )

    # Instruction files differ from commit to commit, so the baseline is read at each.
    baseline_probes = {start.task.name: arms[experiment.baseline].probe}
    for other in {other.commit: other for other in other_starts if other.commit != start.commit}.values():
        baseline_probes[other.task.name] = probe(lane, other, experiment.baseline, [])
    background = _Background(verifies, (lane.workspace.files_at(start) / "CLAUDE.md").is_file(), baseline_probes)
    return {name: _read(arm, background) for name, arm in arms.items()}


def _verifies_to_probe(lane: Lane) -> list[str]:
    if not any(setup.settings or setup.plugins for setup in lane.machine.setups.values()):
        return []  # no arm can have a hook
    return list(dict.fromkeys(start.verify for start in lane.starts.by_task.values()))[:MOST_VERIFIES]


def _read(arm: ProbedArm, background: _Background) -> ArmCheck:
    if not arm.probe.requests:
        return ArmCheck(faults=[faults.no_request(arm.probe)])
    lines = list(facts.facts(arm, background.verifies))
    found = [*faults.hook_faults(arm), *faults.delivery_faults(arm, background.has_instructions)]
    if contamination := faults.contamination(arm, background.baseline_probes):
        found.append(contamination)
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
    return ArmCheck(acts_by, arm.probe.requests[0].tokens, arm.probe.run.cli_version, lines, found)


def _acts_by(arm: ProbedArm, is_shown: bool, is_declared: bool) -> ActsBy:
    """Return how a paid run will show that the treatment acted."""
    if arm.hooks_act and not arm.baseline.probe.run.hook_acted:
        return "unseen" if arm.echoes_output else "hook"
    if is_shown:
        return "setup"
    return "unseen" if is_declared else "nothing"
