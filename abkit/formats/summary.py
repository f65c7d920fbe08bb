"""A summary of history that is safe to share: sums of dollars, under hashes and well-known names."""

import hashlib
import math
from bisect import bisect_left
from datetime import date
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from abkit.errors import AbkitError
from abkit.formats.schema import Stored, read_json, validate
from abkit.formats.text import FORMAT, MB

SIZE_LIMIT = 200 * MB
_START_BYTES = 65_536
BAND = 2 ** (1 / 8)  # the ratio of the largest context in a band of sizes to the smallest
_BAND_ENDS = [round(1000 * BAND**step) for step in range(128)]

CLI, EFFORT, HOOK = "cli", "effort", "hook"  # the topics of a set-up

Count = Annotated[int, Field(ge=0)]
Dollars = Annotated[float, Field(ge=0, le=1e9)]
Tokens = Annotated[float, Field(ge=0, le=1e15)]
Period = tuple[date, date]  # its first and its last day


class Usage(Stored):
    """What some requests at one price used. From it they can be priced again."""

    is_fast: bool = False
    is_us_only: bool = False
    input: Tokens = 0
    cache_read: Tokens = 0
    write_5m: Tokens = 0
    write_1h: Tokens = 0
    output: Tokens = 0  # as logged
    estimated_output: Tokens = 0  # what the repair of placeholders adds
    lost_at_5m: Tokens = 0  # cache reads that would be writes, if the cache lasted five minutes
    kept_at_1h: Tokens = 0  # cache writes that would be reads, if it lasted an hour
    searches: Count = 0  # of the web, as logged
    estimated_searches: Count = 0  # one for each call of the WebSearch tool, whose own request is not logged


class Slice(Stored):
    """What one conversation paid on one day (in UTC) to one model."""

    conversation: str  # a hash of its first message's id, which a fork shares
    session: str = ""  # a hash that its sub-agents and its continuations after a compaction share
    day: date
    model: str
    project: str  # a hash
    folders: list[str] = []  # hashes of the working folder and of each one above it
    requests: Count
    prompts: Count | None = None  # that the user sent, if they were counted
    estimated_requests: Count = 0  # whose output count was a placeholder
    is_priced: bool = True  # else the price is a guess
    is_scripted: bool = False  # no model gave its replies
    is_sub_agent: bool = False  # or an advisor; the main conversation's cache lifetime does not reach it
    setup: dict[str, list[str]] = {}  # by topic: the versions, the levels of effort, and the events of hooks
    usage: list[Usage] = []
    logged_usd: Dollars
    total_usd: Dollars  # with what was estimated
    parts: dict[str, float]  # they add up to total_usd
    tools: dict[str, float] = {}  # for inputs and results
    commands: dict[str, float] = {}  # for Bash output
    by_context: dict[Annotated[int, Field(gt=0)], Dollars] | None = None  # for requests, by `band_of` their context
    rewritten_usd: Dollars = 0  # for the output of commands that a hook already rewrites
    rtk_usd: Dollars | None = None  # for the output of those that RTK would rewrite, if it was there to ask
    removable_prompt_usd: Dollars = 0  # for the prompt, less Claude Code's own
    long_context_usd: Dollars = 0  # for the end of long contexts
    earlier_prompts_usd: Dollars | None = None  # for carrying what came before the latest prompt, if that was counted
    cheaper_model_usd: Dollars = 0  # what the same tokens would save at a cheaper model's prices
    saved_at_5m_usd: float = 0  # with every cache write lasting five minutes; negative if that costs more
    saved_at_1h_usd: float = 0

    @property
    def key(self) -> tuple[str, date]:
        """What tells that two summaries hold the same requests. They may spell the models differently."""
        return self.conversation, self.day


class Person(Stored):
    """Whose some conversations are, and the days on which the logs held all of that person's work."""

    ids: list[str]  # opaque, and one for each config folder
    periods: list[Period]
    conversations: list[str]


class Gaps(Stored):
    """What the logs did not hold."""

    broken_lines: Count = 0
    unfinished_files: Count = 0
    unreadable_files: Count = 0
    unpriced_compactions: Count = 0
    fast_requests: Count = 0  # which a summary without `usage` counts at the ordinary price


class Summary(Stored):
    """All that is needed to add one history to others. Its file also has the headline figures, for people to read."""

    format: int = FORMAT
    periods: list[Period]  # of each history in it
    people: list[Person] = []  # without any, it is one person's, and its hashes were made with no key
    gaps: Gaps = Gaps()
    slices: list[Slice]

    @model_validator(mode="after")
    def _holds_together(self) -> Self:
        owned = {conversation for person in self.people for conversation in person.conversations}
        for each in self.slices:
            if self.people and each.conversation not in owned:
                raise ValueError(f"A slice of {each.day} belongs to none of its people. Write the summary again")
            if not any(first <= each.day <= last for first, last in self.periods):
                raise ValueError(f"A slice of {each.day} lies outside its periods. Write the summary again")
            if not math.isclose(sum(each.parts.values()), each.total_usd, rel_tol=1e-4, abs_tol=1e-6):
                raise ValueError(f"The parts of a slice of {each.day} do not add up. Write the summary again")
            ceilings = (each.long_context_usd, each.cheaper_model_usd, each.removable_prompt_usd, each.rewritten_usd)
            if max(*ceilings, each.earlier_prompts_usd or 0, *map(abs, each.parts.values())) > each.total_usd + 1e-6:
                raise ValueError(f"A slice of {each.day} has an amount above its total. Write the summary again")
        return self


def band_of(context: int) -> int:
    """Return the end of the band of sizes that holds a context, in tokens. A summary gives no context's own size."""
    return _BAND_ENDS[bisect_left(_BAND_ENDS, context, hi=len(_BAND_ENDS) - 1)]


def hashed(name: str) -> str:
    """Return the short hash that stands for a name."""
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:12]


def looks_like_summary(path: Path) -> bool:
    """Return whether a file starts as a summary does, in any encoding. It may still be broken."""
    try:
        with path.open("rb") as file:
            start = file.read(_START_BYTES).replace(b"\0", b"")
    except OSError:
        return True  # reading it will say why it cannot be read
    return b'"logged_usd"' in start or b'"slices"' in start


def read_summary(path: Path) -> Summary:
    """Return the summary in a file."""
    if path.is_file() and not path.stat().st_size:
        raise AbkitError(f"{path}: this summary is empty. Write it again with `abkit screen --json`.")
    data = read_json(path, SIZE_LIMIT)
    if "slices" not in data:
        raise AbkitError(f"{path}: not a summary of history. Write one with `abkit screen --json`.")
    return validate(Summary, data, path, text="")
