"""Tell from a run's result line how it ended, and so whether it counts."""

import re
from enum import StrEnum

from abkit.claude.transcript.events import Event

_LIMIT_TEXT = re.compile(
    r"prompt is too long|usage policy|content filter|output token maximum|context (window|limit)", re.I
)
_SPEND_CAP_TEXT = re.compile(
    r"API usage (limit|threshold)|spend(ing)?[ _](limit|cap)|budget (has been )?exceeded", re.I
)
_USAGE_LIMIT_TEXT = re.compile(
    r"(?<!not your )usage limit|hit your (?!rate)[\w -]*limit|(hour|weekly) limit reached|out of (extra )?usage", re.I
)
_SUBAGENT_FAILURE = re.compile(r"terminated early due to an API error.*\(error type (\w+)(?:, HTTP (\d+))?", re.S)


class Outcome(StrEnum):
    """How a run ended. The values are stored in results.csv and the ledger."""

    COMPLETED = "completed"
    LIMIT = "limit"  # of turns, budget or context, or a refusal: the run counts
    INTERRUPTED = "interrupted"
    INFRASTRUCTURE = "infrastructure"  # the API failed, so the run is void


def answer_of(result: Event) -> str:
    """Return the last thing that the agent said, or the CLI's error."""
    return str(result.get("result") or "")


def reports_error(result: Event) -> bool:
    """Return whether a result line reports an error. Its flag and its subtype can disagree, so either counts."""
    return bool(result.get("is_error")) or str(result.get("subtype")).startswith("error")


def outcome_of(result: Event, api_error: str) -> Outcome:
    """Return how the run ended. `api_error` is the error on the main agent's last message, if it has one."""
    subtype = str(result.get("subtype"))
    if subtype.startswith("error_max") or result.get("stop_reason") == "refusal":
        return Outcome.LIMIT
    if not reports_error(result):
        return Outcome.COMPLETED
    if subtype == "error_during_execution":
        return Outcome.INTERRUPTED
    context_is_full = result.get("terminal_reason") in ("prompt_too_long", "blocking_limit")
    was_refused = api_error == "invalid_request" and not result.get("api_error_status")
    if context_is_full or was_refused or api_error == "max_output_tokens" or _LIMIT_TEXT.search(answer_of(result)):
        return Outcome.LIMIT
    return Outcome.INFRASTRUCTURE


def met_outage(compaction: Event) -> bool:
    """Return whether a /compact failed for a reason that is not its own request. The CLI calls any end a success."""
    return bool(re.search(r"API Error: (?!400|413|422)", answer_of(compaction)))


def subagent_failure(notification: Event) -> tuple[Event, str] | None:
    """Return the API's error that ended a sub-agent, as a result line with the error's name, if one did."""
    said = str(notification.get("summary"))
    if not (found := _SUBAGENT_FAILURE.search(said)):
        return None
    result = {"is_error": True, "result": said, "api_error_status": int(found[2] or 0)}
    return (result, found[1]) if outcome_of(result, found[1]) is Outcome.INFRASTRUCTURE else None


def cause_of(result: Event, api_error: str, resets_at: float | None) -> str:
    """Return the cause of an infrastructure failure: a limit of the account, or the CLI's own name for the error."""
    if _SPEND_CAP_TEXT.search(answer_of(result)):
        return "spend_cap"
    if resets_at or _USAGE_LIMIT_TEXT.search(answer_of(result)):
        return "usage_limit"
    if result.get("api_error_status") == 402:
        return "billing_error"
    return api_error or "unknown"
