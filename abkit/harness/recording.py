"""Decide whether an attempt counts, must be tried again, or stops the collection."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from abkit.analysis.record import graded_row, treatment_acted, was_used
from abkit.claude.records import Transcript
from abkit.errors import Stopped
from abkit.experiment.config import Arm
from abkit.experiment.frozen_plan import PlannedArm
from abkit.experiment.ledger import RUN, UNANSWERED, Attempt, disk_of, void_costs
from abkit.harness.design import CLI_VERSION, Design
from abkit.harness.store import Store
from abkit.worker.command import Ending, Halted
from abkit.worker.protocol import Finished, Graded

STOPPED = "collection stopped"
RATE_LIMIT = "rate_limit"
MOST_WAITING = 0.1  # of a run that reached its time limit; if it waited longer for the API, the time was not its own
_ONLY_FROM_THE_API = (429, 500, 529)  # statuses that a proxy only passes on
_CURES = {
    "authentication_failed": "The API refused the key or the login. Export a valid key, or log in to Claude Code",
    "billing_error": "The account has no credit. Add some",
    "model_not_found": "The API does not know the model. Correct `model` in experiment.toml",
    "spend_cap": "The key or its workspace has reached its spend cap. Raise the cap, or wait until it resets",
    "usage_limit": "The subscription's usage limit is reached. Come back {when}",
}


class AtUsageLimit(Stopped):
    """A subscription may not be used until `resets_at`, if that is known."""

    def __init__(self, message: str, resets_at: float | None) -> None:
        super().__init__(message)
        self.resets_at = resets_at


@dataclass(frozen=True)
class Void:
    """Why an attempt does not count."""

    reason: str  # as the ledger stores it
    stop: Exception | None = None  # to raise, unless the attempt may be tried again


def outcome_of(run: Transcript, finished: Finished, arm: Arm) -> str:
    """Return a run's outcome. One that abkit ended at its time limit has met a limit, as at its cap on turns."""
    if is_arms_failure(run, finished, arm):
        return "interrupted"
    if run.cause or _waited_out_its_time(run, finished):
        return "infrastructure"
    ran_out_of_time = finished.ending is Ending.TIMEOUT and run.outcome == "interrupted" and bool(run.requests)
    return "limit" if ran_out_of_time else run.outcome


def is_arms_failure(run: Transcript, finished: Finished, arm: Arm) -> bool:
    """Return whether the arm's proxy or wrapper broke a run. That must not be tried again until it passes."""
    broke_a_call = run.cause and run.cause not in _CURES and run.error_status not in (0, *_ONLY_FROM_THE_API)
    if broke_a_call and (arm.proxy or arm.command):
        return bool(run.requests) or finished.was_resumed  # the earlier steps show that the way to the API works
    return bool(run.requests) and finished.ending is Ending.PROXY_CRASHED


def find_void(run: Transcript, finished: Finished, arm: Arm, checked_version: str) -> Void | None:
    """Return why an attempt that has just ended does not count, or None if it counts."""
    was_cut_off = run.outcome == "interrupted"
    if finished.disk_is_full and (was_cut_off or finished.mentions_full_disk):
        advice = "The disk filled, so the run in progress is void. Free some space and run the command again."
        return Void("the disk filled", Stopped(advice))
    if finished.ending is Ending.STOPPED and was_cut_off:
        return Void(STOPPED, Halted())
    if checked_version and run.cli_version not in ("", checked_version):
        change = f"{CLI_VERSION} changed from {checked_version} to {run.cli_version}"
        return Void("the CLI changed", changed_meanwhile(change))
    if is_arms_failure(run, finished, arm):
        return None
    if run.cause in _CURES:
        said = f"{_cure(run)}, and run the command again: it resumes. The CLI said: {run.answer}"
        return Void(run.cause, AtUsageLimit(said, run.resets_at) if run.cause == "usage_limit" else Stopped(said))
    if run.cause:
        return Void(run.cause)
    if _waited_out_its_time(run, finished):
        return Void("its time went on waiting for the API")
    if finished.was_resumed and run.outcome == "limit":  # its context is refused, as it would be at every try
        return None
    if not run.requests and (was_cut_off or not run.cost_usd):
        return Void(f"{UNANSWERED}: {finished.log.strip()[-200:]}")
    return None


def changed_meanwhile(change: str) -> Stopped:
    """Return the error for a change to the CLI or a tool in mid-collection."""
    return Stopped(
        f"Stopped: {change}, and runs on either side cannot be compared. Put it back as it was, "
        "and run the command again."
    )


def _waited_out_its_time(run: Transcript, finished: Finished) -> bool:
    return finished.ending is Ending.TIMEOUT and run.waited_s > MOST_WAITING * (run.duration_ms or 0) / 1000


def _cure(run: Transcript) -> str:
    when = "when it resets"
    if run.resets_at:
        when = f"after {datetime.fromtimestamp(run.resets_at).astimezone():%a %d %b %H:%M %Z}"
    return _CURES[run.cause].format(when=when)


# Turn what a worker has graded into a stored row.


SPLIT_S = 600  # a longer pause between the runs of a pair, beyond the wait for a cold cache, is flagged


def record_run(design: Design, store: Store, arms: Mapping[str, PlannedArm], attempt: Attempt, graded: Graded) -> None:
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
