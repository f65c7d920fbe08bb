"""Parse Claude Code's stream-json. No module outside this package knows its events.

`events` reads them from a file, and `fold` turns them into the types in `records`, with the help of `outcome` and
`hook_effects`. Nothing here may import pandas, numpy or pydantic, so that `abkit parse` starts quickly.
"""

from abkit.claude.transcript.fold import parse
from abkit.claude.transcript.outcome import Outcome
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
    "Outcome",
    "Request",
    "Transcript",
    "parse",
]
