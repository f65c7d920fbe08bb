"""Sum logs into the slices of a summary, counting each request once however many logs hold it."""

import gc
import heapq
import os
import random
import shutil
import signal
import subprocess
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from abkit.analysis import tracing
from abkit.analysis.tracing import Piece, Step
from abkit.claude.prices import (
    SEARCH_USD,
    Price,
    Prices,
    is_priced,
    names_fast_mode,
    price_of,
    with_premiums,
)
from abkit.claude.records import SCRIPTED_ID, Call, PromptItem, Turn
from abkit.experiment.text import MB
from abkit.screen import files, repricing
from abkit.screen.logs import ADVISOR, COMPACT, Log, Setup, base_name, read_log
from abkit.screen.repricing import DIGITS
from abkit.screen.summary import (
    Gaps,
    Owner,
    Person,
    Slice,
    Summary,
    Usage,
    band_of,
    hashed,
    periods_of,
    public_command,
    public_model,
    public_setup,
    public_tool,
    whole_periods,
)

MOST_PROCESSES = 4
LARGE_BYTES = 30 * MB  # less is read in the time that it takes to start processes
# Where a log does not list its prompt, this much of it is taken to be Claude Code's own.
OWN_PROMPT_TOKENS = 20_000
# A fork keeps a request's time, and a parent's copy of a sub-agent's request comes while the reply streams.
_COPY_WITHIN_S = 15 * 60
SAMPLE = 300  # commands that RTK is asked about; each question starts a process
_LONGEST = 10_000  # characters of a command that are shown to RTK
_TIMEOUT_S = 10

_Key = tuple[str, date, str]
_Sums = dict[str, Any]  # by the name of a field


class Wanted(NamedTuple):
    """The days and the work that the user asked about."""

    since: date
    until: date
    folders: set[str]  # the hashes that stand for the project; none for all projects

    def covers(self, day: date) -> bool:
        return self.since <= day <= self.until

    def has(self, project: str, folders: list[str]) -> bool:
        """Return whether some work was done in the project, or below it."""
        return not self.folders or not self.folders.isdisjoint([project, *folders])


@dataclass
class LocalNames:
    """What may be shown on the machine that has the logs, and is never put in a summary."""

    projects: dict[str, str] = field(default_factory=dict)  # base names, by hash
    prompt_usd: dict[tuple[str, str], float] = field(default_factory=partial(defaultdict, float))  # by kind and name
    used: set[tuple[str, str]] = field(default_factory=set)


@dataclass
class _Tally:
    """A slice in the making."""

    facts: dict[str, Any]  # the fields that are no sums
    is_wanted: bool
    setups: set[Setup] = field(default_factory=set)
    sums: _Sums = field(default_factory=partial(defaultdict, int))
    usage: dict[tuple[Price, bool, bool], _Sums] = field(default_factory=dict)  # by price, fast mode and US-only
    parts: dict[str, float] = field(default_factory=partial(defaultdict, float))
    tools: dict[str, float] = field(default_factory=partial(defaultdict, float))
    commands: dict[str, float] = field(default_factory=partial(defaultdict, float))
    by_context: dict[int, float] = field(default_factory=partial(defaultdict, float))


def read_logs(logs: Iterable[Path], new_slicer: Callable[[int], "Slicer"], may_start_processes: bool) -> "Slicer":
    """Return a slicer that has read the logs, projects side by side if it may. `new_slicer` makes one from a seed."""
    by_project = defaultdict(list)
    for log in sorted(logs, key=lambda log: (not files.is_sidechain(log), log)):
        by_project[files.project_of(log, "")].append(log)
    projects = list(by_project.values())
    whole, processes = new_slicer(0), min(os.cpu_count() or 1, len(projects), MOST_PROCESSES)
    size = sum(log.stat().st_size for project in projects for log in project if log.exists())
    if not may_start_processes or processes < 2 or size < LARGE_BYTES:
        return _read(whole, [log for project in projects for log in project])

    pool = ProcessPoolExecutor(processes, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN))
    try:
        slicers = [new_slicer(seed) for seed in range(1, len(projects) + 1)]
        for project, slicer in zip(projects, pool.map(_read, slicers, projects), strict=True):
            if not whole.absorb(slicer):  # a conversation was copied between projects
                _read(whole, project)
    finally:
        pool.shutdown(cancel_futures=True)
    return whole


def _read(slicer: "Slicer", logs: list[Path]) -> "Slicer":
    was_enabled = gc.isenabled()
    gc.disable()  # reading makes no cycles, so looking for them only slows it
    try:
        for log in logs:
            slicer.read(log)
    finally:
        if was_enabled:
            gc.enable()
    return slicer


class Slicer:
    """Reads logs one at a time, and keeps only their sums and the ids of their requests."""

    def __init__(self, places: Sequence[Path], prices: Prices, owner: Owner, wanted: Wanted, seed: int = 0) -> None:
        self.names = LocalNames()
        self._places, self._prices, self._owner, self._wanted = places, prices, owner, wanted
        self._tallies: dict[_Key, _Tally] = {}
        # For each request: where it is counted, its time, and its logged and its repaired output.
        self._counted: dict[str, tuple[_Tally, _Sums, float, int, float]] = {}
        self._conversations: dict[str, set[str]] = defaultdict(set)  # by the folder of a person's history
        self._ends: set[tuple[str, date]] = set()  # such a folder, and the last day of a session in it
        self._commands = CommandSample(seed)
        self._compactions: set[str] = set()
        self._counts: Counter[str] = Counter()

    def read(self, path: Path) -> None:
        """Add a log. Of two copies of a request, the first that is read gives its split."""
        try:
            log = read_log(path)
        except OSError:
            self._counts["unreadable_files"] += 1
            return
        slug, history = files.project_of(path, log.working_folder), files.history_of(path, self._places)
        project, folders = self._owner.project(slug), self._owner.folders(log.working_folder)
        if self._wanted.has(project, folders):
            self._counts.update(broken_lines=log.broken_lines, unfinished_files=log.is_unfinished)
            self.names.used |= log.used
            since, until = str(self._wanted.since), str(self._wanted.until)
            self._compactions |= {id for id, at in log.compactions.items() if since <= at[:10] <= until}
        if log.working_folder and (project not in self.names.projects or files.slug(log.working_folder) == slug):
            self.names.projects[project] = base_name(log.working_folder)
        if log.turns and files.is_session(path):
            self._ends.add((history, _time_of(log.turns[-1]).date()))
        for steps in _conversations(tracing.fit(log.turns, [self._price(turn, log) for turn in log.turns])):
            first = steps[0].turn
            conversation = hashed(first.id + first.request.at if first.id in log.reused_ids else first.id)
            self._conversations[history].add(conversation)
            self._add_conversation(steps, conversation, project, folders, log)

    def absorb(self, other: "Slicer") -> bool:
        """Add what another has read, and return True. If the two share a request, add nothing and return False."""
        if not (self._counted.keys().isdisjoint(other._counted) and self._tallies.keys().isdisjoint(other._tallies)):
            return False
        self._tallies |= other._tallies
        self._counted |= other._counted
        for history, conversations in other._conversations.items():
            self._conversations[history] |= conversations
        self._ends |= other._ends
        self._commands.absorb(other._commands)
        self._compactions |= other._compactions
        self._counts += other._counts
        self.names.projects |= other.names.projects
        self.names.used |= other.names.used
        for item, usd in other.names.prompt_usd.items():
            self.names.prompt_usd[item] += usd
        return True

    def finish(self) -> Summary:
        """Return the summary of all that was read, wanted or not: every day and project shows which days are whole."""
        self._counted.clear()  # it is most of the memory, which the slices now need
        rtk_share = self._commands.rtk_share()
        slices = [_slice(key, tally, rtk_share) for key, tally in self._tallies.items()]
        self._tallies.clear()
        periods, persons = [], []
        for history, conversations in self._conversations.items():
            if own := [each for each in slices if each.conversation in conversations]:
                covered = periods_of(own)
                first_end = min((day for folder, day in self._ends if folder == history), default=date.min)
                whole, id = whole_periods(own, covered, first_end), self._owner.person(history)
                persons.append(Person(ids=[id], periods=whole, conversations=sorted(conversations)))
                periods += covered
        unpriced = max(len(self._compactions) - self._counts["priced_compactions"], 0)
        gaps = Gaps(**self._counts, unpriced_compactions=unpriced)
        return Summary.model_construct(periods=periods, people=persons, gaps=gaps, slices=slices)

    def _price(self, turn: Turn, log: Log) -> Price:
        model = turn.request.model
        price = price_of(model, self._prices, turn.request.context)
        if turn.is_fast or turn in log.us_only:  # the price of a name that says "fast" has that premium already
            return with_premiums(price, model, turn.is_fast and not names_fast_mode(model), turn in log.us_only)
        return price

    def _add_conversation(
        self, steps: list[Step], conversation: str, project: str, folders: list[str], log: Log
    ) -> None:
        paying: dict[_Key, set[Step]] = defaultdict(set)
        lasts_an_hour: dict[Step | None, bool] = {None: False}  # its conversation's latest write to the cache
        earlier_prompts_usd = repricing.earlier_prompts_usd(steps)
        for step in steps:
            request, time = step.turn.request, _time_of(step.turn)
            has_written = request.write_1h or request.write_5m
            lasts_an_hour[step] = request.write_1h > request.write_5m if has_written else lasts_an_hour[step.previous]
            # Some relays give every reply the same id, so a copy must also have the same size and about the same time.
            identity, seconds = f"{step.turn.id} {request.context}", time.timestamp()
            if identity in self._counted and abs(self._counted[identity][2] - seconds) > _COPY_WITHIN_S:
                identity += request.at
            if identity in self._counted:
                self._raise_output(identity, step)
                continue
            key = conversation, time.date(), public_model(request.model)
            if (tally := self._tallies.get(key)) is None:
                facts = {
                    "session": hashed(f"session {log.session}"),
                    "project": project,
                    "folders": folders,
                    "is_priced": is_priced(request.model, self._prices),
                    "is_scripted": step.turn.id.startswith(SCRIPTED_ID),
                    "is_sub_agent": bool(request.thread),
                }
                is_wanted = self._wanted.covers(time.date()) and self._wanted.has(project, folders)
                tally = self._tallies[key] = _Tally(facts, is_wanted)
            usage = self._add_usage(tally, step, log, lasts_an_hour[step.previous or step])
            self._counted[identity] = tally, usage, seconds, request.output, step.output
            self._add_reply(tally, step)
            if setup := log.setups.get(step.turn):
                tally.setups.add(setup)
            tally.sums["earlier_prompts_usd"] += earlier_prompts_usd[step]
            if not step.turn.side_call:
                paying[key].add(step)
        for key, payers in paying.items():
            self._add_context(self._tallies[key], steps, payers, log.lists_its_prompt)

    def _add_usage(self, tally: _Tally, step: Step, log: Log, wrote_for_an_hour: bool) -> _Sums:
        """Add a request's tokens and searches, and return the sums that hold them."""
        turn, request = step.turn, step.turn.request
        rate = step.price, turn.is_fast or names_fast_mode(request.model), turn in log.us_only
        if (usage := tally.usage.get(rate)) is None:
            usage = tally.usage[rate] = defaultdict(int)
        lost, kept = repricing.moved_by_lifetime(step, wrote_for_an_hour)
        usage["input"] += request.input
        usage["cache_read"] += request.cache_read
        usage["write_5m"] += request.write_5m
        usage["write_1h"] += request.write_1h
        usage["output"] += request.output
        usage["estimated_output"] += step.output - request.output
        usage["lost_at_5m"] += lost
        usage["kept_at_1h"] += kept
        searches = logged = log.searches.get(turn, 0)
        if not logged:
            for call in request.calls:
                searches += call.tool == "WebSearch" and call.result_chars > 0 and not call.failed
        if searches:
            usage["searches" if logged else "estimated_searches"] += searches
            tally.parts["other_results"] += searches * SEARCH_USD
            tally.tools["WebSearch"] += searches * SEARCH_USD
        return usage

    def _add_reply(self, tally: _Tally, step: Step) -> None:
        """Count a request, and split its reply. A side call has no context to split, so all of it is added here."""
        side_call = step.turn.side_call
        tally.sums["requests"] += side_call != ADVISOR  # that is part of another request
        tally.sums["estimated_requests"] += step.output > step.turn.request.output
        tally.sums["long_context_usd"] += repricing.long_context_usd(step)
        tally.by_context[band_of(step.turn.request.context)] += step.usd
        tally.sums["prompts"] += step.turn.added.has_prompt and not (side_call or tally.facts["is_sub_agent"])
        if not side_call:
            for piece in step.written:
                self._add_piece(tally, piece, piece.tokens * step.price.output / 1e6)
        elif side_call == COMPACT:
            tally.parts["compaction"] += step.usd
            self._counts["priced_compactions"] += step.previous is None and tally.is_wanted
        elif side_call == ADVISOR:
            tally.parts["other_results"] += step.usd
            tally.tools["Advisor"] += step.usd
        else:
            tally.parts["unexplained"] += step.usd

    def _raise_output(self, identity: str, copy: Step) -> None:
        """Count a request's largest output, if a later copy of it has that."""
        tally, usage, seconds, logged, repaired = self._counted[identity]
        if (output := copy.turn.request.output) > logged:
            added = max(output - repaired, 0)
            usage["output"] += output - logged
            usage["estimated_output"] += added - (output - logged)
            tally.parts["unexplained"] += added * copy.price.output / 1e6
            self._counted[identity] = tally, usage, seconds, output, max(output, repaired)

    def _add_context(self, tally: _Tally, steps: list[Step], paying: set[Step], lists_its_prompt: bool) -> None:
        named_usd = unlisted_usd = 0.0
        for piece, rate in tracing.charges(steps, paying):
            usd = piece.tokens * rate
            self._add_piece(tally, piece, usd)
            if isinstance(piece.source, PromptItem):
                if tally.is_wanted:
                    self.names.prompt_usd[piece.source.kind, piece.source.name] += usd
                named_usd += usd
            elif piece.part == "prompt" and not lists_its_prompt:
                unlisted_usd += max(piece.tokens - OWN_PROMPT_TOKENS, 0) * rate
        tally.sums["removable_prompt_usd"] += named_usd + unlisted_usd

    def _add_piece(self, tally: _Tally, piece: Piece, usd: float) -> None:
        tally.parts[piece.part] += usd
        if isinstance(call := piece.source, Call):
            tally.tools[public_tool(call.tool)] += usd
            if piece.part == "bash":
                tally.commands[public_command(call.command)] += usd
                tally.sums["rewritten_usd"] += usd * call.rewritten
                if tally.is_wanted:
                    self._commands.add(call.command, usd)


def _slice(key: _Key, tally: _Tally, rtk_share: float | None) -> Slice:
    priced = [
        (Usage(is_fast=is_fast, is_us_only=is_us_only, **_rounded(sums)), price)
        for (price, is_fast, is_us_only), sums in tally.usage.items()
    ]
    conversation, day, model = key
    return Slice(
        conversation=conversation,
        day=day,
        model=model,
        setup=public_setup(tally.setups),
        usage=[usage for usage, _ in priced],
        parts=_rounded(tally.parts),
        tools=_rounded(tally.tools),
        commands=_rounded(tally.commands),
        by_context={end: round(usd, DIGITS) for end, usd in sorted(tally.by_context.items())},
        rtk_usd=None if rtk_share is None else round(rtk_share * tally.parts["bash"], DIGITS),
        **tally.facts,
        **{name: round(value, DIGITS) for name, value in tally.sums.items()},
        **repricing.dollars_of(priced, tally.facts["is_sub_agent"]),
    )


def _time_of(turn: Turn) -> datetime:
    return datetime.fromisoformat(turn.request.at).astimezone(UTC)


def _conversations(steps: list[Step]) -> list[list[Step]]:
    """Return the steps of each tree. A sub-agent starts a new one, and so does a compaction."""
    trees = []
    tree_of: dict[Step, list[Step]] = {}
    for step in steps:
        if step.previous is None:
            trees.append(tree_of.setdefault(step, []))
        else:
            tree_of[step] = tree_of[step.previous]
        tree_of[step].append(step)
    return trees


def _rounded(sums: _Sums) -> _Sums:
    return {name: rounded for name, value in sums.items() if (rounded := round(value, DIGITS))}


class CommandSample:
    """A sample of commands, by which to estimate how much of the spend on Bash output RTK would touch.

    The costlier are likelier to be in it: this is Duffield, Lund and Thorup's priority sampling.
    """

    def __init__(self, seed: int = 0) -> None:
        self._random = random.Random(seed)
        self._heap: list[tuple[float, float, str]] = []  # priority, dollars and command

    def add(self, command: str, usd: float) -> None:
        push = heapq.heappush if len(self._heap) <= SAMPLE else heapq.heappushpop
        push(self._heap, (usd / (1 - self._random.random()), usd, command[:_LONGEST]))

    def absorb(self, other: "CommandSample") -> None:
        self._heap = sorted(heapq.nlargest(SAMPLE + 1, self._heap + other._heap))

    def rtk_share(self) -> float | None:
        """Return the share of the commands' dollars that RTK would rewrite, or None if it cannot be asked."""
        rtk = shutil.which("rtk")
        threshold, sample = (self._heap[0][0], self._heap[1:]) if len(self._heap) > SAMPLE else (0, self._heap)
        weights = [max(usd, threshold) for _, usd, _ in sample]
        if rtk is None or not sum(weights):
            return None
        try:
            with tempfile.TemporaryDirectory() as home, ThreadPoolExecutor(4) as pool:
                if not _rewrites(rtk, "git status", home):  # another program has the same name
                    return None
                answers = list(pool.map(lambda entry: _rewrites(rtk, entry[2], home), sample))
        except (OSError, subprocess.TimeoutExpired):
            return None
        return sum(weight for weight, answer in zip(weights, answers, strict=True) if answer) / sum(weights)


def _rewrites(rtk: str, command: str, home: str) -> bool:
    """Ask RTK, which does not run the command. It has an empty home, so it changes nothing of the user's."""
    env = {"PATH": os.environ["PATH"], "HOME": home, "RTK_TELEMETRY_DISABLED": "1"}
    arguments = [rtk, "rewrite", "--", command.replace("\0", "")]
    answer = subprocess.run(
        arguments, env=env, cwd=home, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_S
    )
    return b"rtk " in answer.stdout
