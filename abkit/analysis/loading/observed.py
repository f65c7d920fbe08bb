"""Make a run's row in results.csv from its transcript and its entry in the ledger."""

import re
from datetime import UTC, datetime

from abkit.analysis.costs import commands
from abkit.claude.prices import plain_model
from abkit.claude.transcript import Call, Transcript
from abkit.formats.frozen_plan import HOOK_ACTS, PlannedArm
from abkit.formats.ledger import Attempt
from abkit.formats.table.columns import Row


def observed(run: Transcript) -> Row:
    """Return the columns of results.csv that a transcript supplies."""
    shell = [call for call in run.calls if call.tool == "Bash"]
    first = next((request for request in run.requests if not request.thread), None)
    subagent_models = {plain_model(request.model) for request in run.requests if request.thread}
    flags = {
        "scripted": run.scripted,
        "bare": run.bare,
        "denied": bool(run.denied),
        "subagent_model": first is not None and bool(subagent_models - {plain_model(first.model)}),
        "worktree": any(call.input.get("isolation") == "worktree" for call in run.calls),
        "price_guessed": run.price_guessed,
    }
    return run.summary() | {
        "model": run.model,
        "cli_version": run.cli_version,
        "context": max((request.context for request in run.requests if not request.thread), default=None),
        "compactions": len(run.compactions),
        "commands": len(shell),
        "filtered": sum(call.filtered for call in shell),
        "reruns": len(commands.reruns(run)),
        "first_read": first.cache_read if first else None,
        "flags": " ".join(flag for flag, is_raised in flags.items() if is_raised),
    }


def graded_row(attempt: Attempt, run: Transcript, *, ok: bool, kind: str, acted: bool | None, flags: list[str]) -> Row:
    """Return the row of an attempt that verify has judged."""
    row: Row = {"task": attempt.task, "rep": attempt.rep, "cond": attempt.arm, "ok": ok}
    row |= {"kind": kind, "outcome": attempt.outcome, "acted": acted}
    row |= observed(run) | {"outcome": attempt.outcome, "position": attempt.position or None}
    row["flags"] = " ".join([*row["flags"].split(), *flags])
    row["started"] = datetime.fromtimestamp(attempt.started, UTC).isoformat(timespec="seconds")
    seconds = attempt.ended - attempt.started if attempt.ended else 0
    row["duration_ms"] = run.duration_ms or round(1000 * seconds)
    if attempt.design:
        row["design"] = attempt.design
    if attempt.worker:
        row["worker"] = attempt.worker
    return row


def treatment_acted(run: Transcript, arm: PlannedArm) -> bool | None:
    """Return whether a treatment acted in this run, given how the check found it to act. None means unknown."""
    if arm.acts_by == "hook":
        return run.hook_acted
    if arm.acts_by == "call":
        return was_used(run, arm)
    if arm.acts_by == "unseen":
        return None
    return arm.acts_by == "setup"


def was_used(run: Transcript, arm: PlannedArm) -> bool:
    """Return whether the agent called the arm's tool, or the tool's hook acted once the session had begun."""
    if HOOK_ACTS in arm.calls and any(hook.acted and hook.event != "SessionStart" for hook in run.hooks):
        return True
    return any(_is_call_of(call, sign) for call in run.calls for sign in arm.calls)


def _is_call_of(call: Call, sign: str) -> bool:
    tool, _, name = sign.partition(":")
    if not name:
        return call.tool.startswith(tool)
    if tool == "Bash":
        return bool(re.search(rf"(^|[;&|(\n])\s*(\w+=\S+ |npx |uvx )*(\S*/)?{re.escape(name)}(\s|$)", call.command))
    return name in (call.input.get("skill"), call.input.get("subagent_type"))
