"""Turn what a worker has graded into a stored row."""

from collections.abc import Mapping
from itertools import pairwise

from abkit.analysis.loading.observed import graded_row, treatment_acted, was_used
from abkit.claude.transcript import Transcript
from abkit.formats.frozen_plan import PlannedArm
from abkit.formats.ledger import RUN, Attempt, void_costs
from abkit.harness.freezing.design import Design
from abkit.harness.store import Store
from abkit.worker.protocol import Graded
from abkit.worker.remote.disk import disk_of

SPLIT_S = 600  # a longer pause between the runs of a pair, beyond the wait for a cold cache, is flagged


def record(design: Design, store: Store, arms: Mapping[str, PlannedArm], attempt: Attempt, graded: Graded) -> None:
    """Store the row and the files of a graded attempt."""
    experiment, run = design.experiment, store.transcript(attempt)
    flags = graded.grade.flags
    if attempt.purpose == RUN and _is_split(attempt, store, SPLIT_S + experiment.config.cache.pause_s):
        flags.append("split")
    config = experiment.config.arms[attempt.arm]
    if attempt.outcome == "interrupted" and (config.proxy or config.command):
        flags.append("proxy_crashed")
    if attempt.arm == experiment.baseline:
        acted = _baseline_acted(design, run)
    else:
        arm = arms[attempt.arm]
        acted = treatment_acted(run, arm)
        if arm.calls and not was_used(run, arm):
            flags.append("unused")
    task = next(task for task in experiment.tasks if task.name == attempt.task)
    row = graded_row(attempt, run, ok=graded.grade.passed, kind=task.front.kind, acted=acted, flags=flags)
    row |= {"conversation": task.conversation, "step": task.front.step if task.front.conversation else 1}
    if attempt.purpose == RUN and (void_usd := void_costs(store.of_pair(attempt)).get(attempt.key)) is not None:
        row["void_usd"] = void_usd
    store.record(attempt, graded, row | graded.claims)


def _is_split(attempt: Attempt, store: Store, longest_pause_s: float) -> bool:
    """Return whether a long pause lies between a run and its task's run in the arm before, or another machine."""
    earlier = [other for other in store.of_pair(attempt) if other.purpose == RUN and other.id < attempt.id]
    counting = [other for other in earlier if not other.void]
    partners = [other for other in counting if other.task == attempt.task]
    if not partners:
        return False
    since = [*(other for other in counting if other.id >= partners[-1].id), attempt]
    pause_s = max(later.started - (before.ended or 0) for before, later in pairwise(since))
    return pause_s > longest_pause_s or any(disk_of(other.place) != disk_of(attempt.place) for other in partners)


def _baseline_acted(design: Design, run: Transcript) -> bool | None:
    """Return whether a hook acted in a run of the baseline, or None if it may have been the baseline's own."""
    config, baseline = design.experiment.config, design.experiment.baseline
    setup = design.setups[baseline]
    may_have_hooks = setup.settings or setup.plugins or config.agent.project_config or config.arms[baseline].brings_tool
    if run.hook_acted and may_have_hooks:
        return None
    return run.hook_acted
