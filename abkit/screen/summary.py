"""A summary of history that is safe to share: sums of dollars, under hashes and well-known names.

A field that is None was not counted by whoever wrote the summary, and every figure that needs it says so or goes
without it. The end of this file deals with summaries that name no people or count no tokens.
"""

import contextlib
import hashlib
import hmac
import math
import os
import re
import secrets
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import date, timedelta
from functools import cache, lru_cache
from pathlib import Path, PurePosixPath
from typing import Annotated, NamedTuple, Self

import click
import msgspec
from pydantic import Field, model_validator

from abkit.analysis.commands import prefix
from abkit.claude.prices import (
    CHEAPER_MODEL,
    PRICES,
    Prices,
    plain_model,
)
from abkit.claude.user_prices import PRICES_FILE
from abkit.display import count
from abkit.errors import AbkitError
from abkit.experiment.schema import Stored, read_json, validate
from abkit.experiment.text import FORMAT, MB
from abkit.screen import files
from abkit.screen.logs import Setup

SIZE_LIMIT = 200 * MB
BAND = 2 ** (1 / 8)  # the ratio of the largest context in a band of sizes to the smallest
_BAND_ENDS = [round(1000 * BAND**step) for step in range(128)]
_KEPT_DAYS = 30  # by default, Claude Code deletes a log this long after its last use
_THINNED = 0.5  # of the daily rate since then
DAYS_IN_MONTH = 30
FEW_DAYS = 7  # with fewer, a rate a month is a rough guess
CLI, EFFORT, HOOK = "cli", "effort", "hook"  # the topics of a set-up

# Any name but these could hold a secret.
_OTHER = "other"
_TOOLS = set(
    "Agent AskUserQuestion Bash BashOutput Edit ExitPlanMode Glob Grep LS LSP MultiEdit NotebookEdit NotebookRead Read "
    "Skill Task TaskCreate TaskList TaskOutput TaskUpdate TodoRead TodoWrite ToolSearch WebFetch WebSearch "
    "Write".split()
)
_PROGRAMS = set(
    "awk aws bash bun bundle cargo cat cmake composer cp curl deno df diff docker dotnet du echo eslint fd find gcc "
    "gcloud gh git glab go gofmt golangci-lint gradle gradlew grep head helm java jest journalctl jq kubectl less ls "
    "make mise mix mkdir mocha mv mvn mypy mysql nl node npm php phpstan phpunit pip pip3 playwright pnpm poetry "
    "prettier ps psql pyright pytest python python3 rails rake rg rm rspec ruby ruff sed seq sh sleep sort sqlite3 ssh "
    "swift tail tar terraform tox tree tsc uv vitest wc wget xcodebuild yarn".split()
)
_SUBCOMMANDS = set(
    "add api apply blame branch build check checkout ci clippy commit compose describe diff exec fetch fmt get grep "
    "install issue lint list log logs merge mod pr ps pull push rebase run show stash status test update vet".split()
)
_MODULES = {"mypy", "pip", "pytest", "ruff", "unittest"}  # of Python
_EFFORTS = {"low", "medium", "high", "xhigh", "max"}
_EVENTS = {"SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "PreCompact", "Stop"}
_VERSION = re.compile(r"\d{1,4}\.\d{1,4}\.\d{1,4}")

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


def read_summary(path: Path, owner: "Owner") -> Summary:
    """Return the summary in a file, with its people."""
    if path.is_file() and not path.stat().st_size:
        raise AbkitError(f"{path}: this summary is empty. Write it again with `abkit screen --json`.")
    data = read_json(path, SIZE_LIMIT)
    if "slices" not in data:
        raise AbkitError(f"{path}: not a summary of history. Write one with `abkit screen --json`.")
    summary = validate(Summary, data, path, text="")
    return summary if summary.people or not summary.slices else _as_one_persons(summary, owner)


# The days that a history covers.


def days_in(periods: Iterable[Period]) -> set[date]:
    """Return every day of some periods."""
    return {first + timedelta(days) for first, last in periods for days in range((last - first).days + 1)}


def periods_of(slices: Iterable[Slice]) -> list[Period]:
    """Return the spans of days that some logs cover. After a month with no request, the logs may have expired."""
    periods: list[Period] = []
    for day in sorted({each.day for each in slices}):
        continues = bool(periods) and (day - periods[-1][1]).days <= _KEPT_DAYS
        periods.append((periods.pop()[0] if continues else day, day))
    return periods


def from_day(start: date, periods: Iterable[Period], end: date = date.max) -> list[Period]:
    """Return what is left of some periods without the days before `start` and after `end`."""
    return [(max(first, start), min(last, end)) for first, last in periods if last >= start and first <= end]


def whole_periods(slices: Sequence[Slice], periods: list[Period], first_end: date = date.min) -> list[Period]:
    """Return one history's periods without the days that clean-up has thinned.

    A resumed log outlives the others of its first day. So a day before the last 30 is whole only from `first_end`, on
    which the oldest log that was kept ended. That is not always known, and a stray log can be left behind, so those
    days must also cost at least half as much as the last 30.
    """
    kept_from = max(last for _, last in periods) - timedelta(_KEPT_DAYS - 1)
    periods = from_day(min(first_end, kept_from), periods)
    older = {day for day in days_in(periods) if day < kept_from}
    older_usd = sum(each.total_usd for each in slices if each.day in older)
    daily_usd = sum(each.total_usd for each in slices if each.day >= kept_from) / _KEPT_DAYS
    return from_day(kept_from, periods) if older_usd < _THINNED * daily_usd * len(older) else periods


# What stands in for names and sizes that must not be shared.


@lru_cache(maxsize=256)
def public_tool(name: str) -> str:
    """Return a built-in tool's name, "MCP tools", or "other"."""
    if name.startswith("mcp__"):
        return "MCP tools"
    return name if name in _TOOLS else _OTHER


@lru_cache(maxsize=4096)
def public_command(line: str) -> str:
    """Return a well-known program, with its subcommand if that is well known too, or else "other"."""
    path, *rest = prefix(line).split() or [""]
    program = PurePosixPath(path).name
    if program not in _PROGRAMS:
        return _OTHER
    if rest[:1] == ["-m"] and rest[-1] in _MODULES:
        return f"{program} -m {rest[-1]}"
    return f"{program} {rest[0]}" if rest and rest[0] in _SUBCOMMANDS else program


@lru_cache(maxsize=256)
def public_model(name: str) -> str:
    """Return a model's plain name, which has no account's id in it."""
    return plain_model(name)[:60] or "unnamed"


def public_setup(setups: Collection[Setup]) -> dict[str, list[str]]:
    """Return the plain versions, the well-known levels of effort and the well-known events of hooks, by topic."""
    found = {
        CLI: {each.version for each in setups if _VERSION.fullmatch(each.version)},
        EFFORT: {each.effort for each in setups} & _EFFORTS,
        HOOK: {event for each in setups for event in each.hooks} & _EVENTS,
    }
    return {topic: sorted(names) for topic, names in found.items() if names}


def band_of(context: int) -> int:
    """Return the end of the band of sizes that holds a context, in tokens. A summary gives no context's own size."""
    return _BAND_ENDS[bisect_left(_BAND_ENDS, context, hi=len(_BAND_ENDS) - 1)]


def hashed(name: str) -> str:
    """Return the short hash that stands for a name."""
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:12]


class _KeyFile(msgspec.Struct):
    format: int
    key: str


class Owner(NamedTuple):
    """Whoever runs the screen, known by a key."""

    key: str
    file: Path

    def sealed(self, plain_hash: str) -> str:
        """Return a hash that only this owner can make, in place of one that anybody can."""
        return hmac.digest(self.key.encode(), plain_hash.encode(errors="replace"), "sha256").hex()[:12]

    def project(self, slug: str) -> str:
        """Return the hash of a project, or of any other folder's slug."""
        return _project(self, slug)

    def folders(self, folder: str) -> list[str]:
        """Return the hashes of a folder and of each one above it."""
        return [self.project(slug) for slug in files.lineage(folder)]

    def person(self, history: str) -> str:
        """Return the id of the person whose history has this name. It starts with a mark of this owner."""
        return f"{self.sealed('')}-{self.sealed(history)}"

    def made(self, person: str) -> bool:
        """Return whether an id was made with this key."""
        return person.startswith(self.sealed(""))

    def keep(self) -> None:
        """Store a new key for the next summary, where only the user can read it."""
        # Where nothing can be written, the summary is still private, and still joins those that it overlaps.
        with contextlib.suppress(OSError):
            self.file.parent.mkdir(parents=True, exist_ok=True)
            with open(self.file, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(msgspec.json.encode(_KeyFile(FORMAT, self.key)) + b"\n")


def read_owner() -> Owner:
    """Return the user, with the stored key or else a new one. It writes nothing."""
    file = Path(click.get_app_dir("abkit"), "summary-key.json")
    try:
        return Owner(msgspec.json.decode(file.read_bytes(), type=_KeyFile).key, file)
    except (FileNotFoundError, NotADirectoryError):
        return Owner(_new_key(file), file)
    except (OSError, msgspec.DecodeError) as error:
        fix = "Restore it, or delete it to start with a new key."
        raise AbkitError(f"{file}: cannot read the key of your summaries ({error}). {fix}") from None


@cache
def _new_key(file: Path) -> str:
    """Return a random key, and the same one until it is stored in this file."""
    return secrets.token_hex(32)


@lru_cache(maxsize=4096)
def _project(owner: Owner, slug: str) -> str:
    return owner.sealed(hashed(slug))


# Summaries that name no people and count no tokens.


def _as_one_persons(summary: Summary, owner: Owner) -> Summary:
    """Return a summary that names no people as one person's, with hashes that nobody else can confirm."""
    slices = [each.model_copy(update={"project": owner.sealed(each.project)}) for each in summary.slices]
    conversations = sorted({each.conversation for each in slices})
    periods = whole_periods(slices, summary.periods)
    person = Person(ids=[owner.person(conversations[0])], periods=periods, conversations=conversations)
    return summary.model_copy(update={"people": [person], "slices": slices})


def require_list_prices(each: Slice, summary: Path | None, prices: Prices) -> None:
    """Refuse the user's own prices for a slice that has no tokens to apply them to."""
    for model in (each.model, CHEAPER_MODEL) if each.cheaper_model_usd else (each.model,):
        if prices.get(model) != PRICES.get(model):
            raise AbkitError(
                f"{summary}: this summary has no token counts, so the price of {model} in {PRICES_FILE} cannot "
                f"be applied. Write it again with `abkit screen --json`, or run this in a folder without that file."
            )


def underpriced(summary: Summary) -> Iterator[str]:
    """Yield a warning if a summary with no tokens had requests in fast mode, which it could not price."""
    if (fast := summary.gaps.fast_requests) and not all(each.usage for each in summary.slices):
        yield f"A summary counts {count(fast, 'request')} in fast mode at the ordinary price. Have it written again."


def fullness(day: list[Slice]) -> tuple[int, bool, bool, bool]:
    """Return a key by which the fuller of two copies of a conversation's day is the greater."""
    return sum(each.requests for each in day), bool(day[0].usage), day[0].by_context is not None, bool(day[0].session)
