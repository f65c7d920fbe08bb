"""Parse Claude Code's stream-json. No module outside this package knows its events."""

from abkit.claude.transcript.fold import parse
from abkit.claude.transcript.records import (
    CHARS_PER_TOKEN,
    LAST_EVENT,
    SCRIPTED_ID,
    SUMMARY,
    WORKING_EVENT,
    Call,
    Request,
    Transcript,
)

__all__ = [
    "CHARS_PER_TOKEN",
    "LAST_EVENT",
    "SCRIPTED_ID",
    "SUMMARY",
    "WORKING_EVENT",
    "Call",
    "Request",
    "Transcript",
    "parse",
]
