"""Sum logs into slices, counting each request once however many logs hold it."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path
from typing import Any

from abkit.analysis.costs import tracing
from abkit.analysis.costs.tracing import Piece, Step
from abkit.analysis.history import public_names, repricing
from abkit.analysis.history.rtk_reach import CommandSample
from abkit.claude.history import files
from abkit.claude.history.attachments import base_name
from abkit.claude.history.fold import Log, read_log
from abkit.claude.prices import Prices, is_priced, price_of
from abkit.claude.transcript import SCRIPTED_ID, Call
from abkit.claude.turns import PromptItem
from abkit.formats.summary import Gaps, Slice, hashed

# Where a log does not list its prompt, this much of it is taken to be Claude Code's own.
OWN_PROMPT_TOKENS = 20_000
_DIGITS = 9  # of a dollar

_Key = tuple[str, date, str]


@dataclass
class _Tally:
    """A slice in the making."""

    project: str
    is_priced: bool
    is_scripted: bool
    sums: dict[str, Any] = field(default_factory=partial(defaultdict, int))  # by the name of a slice's field
    parts: dict[str, float] = field(default_factory=partial(defaultdict, float))
    tools: dict[str, float] = field(default_factory=partial(defaultdict, float))
    commands: dict[str, float] = field(default_factory=partial(defaultdict, float))


@dataclass
class LocalNames:
    """What may be shown on the machine that has the logs, and is never put in a summary."""

    projects: dict[str, str] = field(default_factory=dict)  # base names, by hash
    prompt_usd: dict[tuple[str, str], float] = field(default_factory=partial(defaultdict, float))  # by kind and name
    used: set[tuple[str, str]] = field(default_factory=set)


class Slicer:
    """Reads logs one at a time, and keeps only their sums and the ids of their requests."""

    def __init__(self, prices: Prices, since: date | None, project: Path | None, seed: int = 0) -> None:
        self.names = LocalNames()
        self._prices, self._since, self._project = prices, since or date.min, project
        self._tallies: dict[_Key, _Tally] = {}
        self._counted: dict[str, tuple[_Tally, int, float]] = {}  # by id, with its logged and its repaired output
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
        project = files.project_of(path, log.working_folder)
        if not self._is_wanted(project, log):
            return
        self._counts.update(broken_lines=log.broken_lines, unfinished_files=log.is_unfinished)
        self.names.used |= log.used
        self._compactions |= {id for id, at in log.compactions.items() if at >= str(self._since)}
        if log.working_folder and (
            hashed(project) not in self.names.projects or files.slug(log.working_folder) == project
        ):
            self.names.projects[hashed(project)] = base_name(log.working_folder)
        prices = [price_of(turn.request.model, self._prices, turn.request.context) for turn in log.turns]
        for conversation in _conversations(tracing.fit(log.turns, prices)):
            self._add_conversation(conversation, hashed(project), log)

    def absorb(self, other: "Slicer") -> bool:
        """Add what another has read, and return True. If the two share a request, add nothing and return False."""
        if not (self._counted.keys().isdisjoint(other._counted) and self._tallies.keys().isdisjoint(other._tallies)):
            return False
        self._tallies |= other._tallies
        self._counted |= other._counted
        self._commands.absorb(other._commands)
        self._compactions |= other._compactions
        self._counts += other._counts
        self.names.projects |= other.names.projects
        self.names.used |= other.names.used
        for item, usd in other.names.prompt_usd.items():
            self.names.prompt_usd[item] += usd
        return True

    def slices(self) -> list[Slice]:
        """Return the slices of all that was read."""
        rtk_share = self._commands.rtk_share()
        return [
            Slice(
                conversation=conversation,
                day=day,
                model=model,
                project=tally.project,
                is_priced=tally.is_priced,
                is_scripted=tally.is_scripted,
                parts=_rounded(tally.parts),
                tools=_rounded(tally.tools),
                commands=_rounded(tally.commands),
                rtk_usd=None if rtk_share is None else round(rtk_share * tally.parts["bash"], _DIGITS),
                **{name: round(value, _DIGITS) for name, value in tally.sums.items()},
            )
            for (conversation, day, model), tally in self._tallies.items()
        ]

    def gaps(self) -> Gaps:
        """Return what the logs did not hold."""
        unpriced = max(len(self._compactions) - self._counts["priced_compactions"], 0)
        return Gaps(**self._counts, unpriced_compactions=unpriced)

    def _is_wanted(self, project: str, log: Log) -> bool:
        if self._project is None:
            return True
        return project == files.slug(self._project) or Path(log.working_folder).is_relative_to(self._project)

    def _add_conversation(self, steps: list[Step], project: str, log: Log) -> None:
        conversation = hashed(steps[0].turn.id)
        paying: dict[_Key, set[Step]] = defaultdict(set)
        lasts_an_hour: dict[Step | None, bool] = {None: False}  # its conversation's latest write to the cache
        for step in steps:
            request = step.turn.request
            has_written = request.write_1h or request.write_5m
            lasts_an_hour[step] = request.write_1h > request.write_5m if has_written else lasts_an_hour[step.previous]
            day = datetime.fromisoformat(request.at).astimezone(UTC).date()
            if day < self._since:
                continue
            if step.turn.id in self._counted:
                self._raise_output(step)
                continue
            key = conversation, day, public_names.model(request.model)
            if key not in self._tallies:
                is_scripted = step.turn.id.startswith(SCRIPTED_ID)
                self._tallies[key] = _Tally(project, is_priced(request.model, self._prices), is_scripted)
            self._add_request(self._tallies[key], step, lasts_an_hour[step.previous or step])
            if not step.turn.side_call:
                paying[key].add(step)
        for key, payers in paying.items():
            self._add_context(self._tallies[key], steps, payers, log.lists_its_prompt)

    def _add_request(self, tally: _Tally, step: Step, wrote_for_an_hour: bool) -> None:
        request, usd, output_rate = step.turn.request, step.usd, step.price.output / 1e6
        self._counted[step.turn.id] = tally, request.output, step.output
        at_5m, at_1h = repricing.saved_by_lifetime(step, wrote_for_an_hour)
        sums = tally.sums
        sums["requests"] += 1
        sums["estimated_requests"] += step.output > request.output
        sums["logged_usd"] += usd - (step.output - request.output) * output_rate
        sums["total_usd"] += usd
        sums["long_context_usd"] += repricing.long_context_usd(step)
        sums["saved_at_5m_usd"] += at_5m
        sums["saved_at_1h_usd"] += at_1h
        if tally.is_priced:
            sums["cheaper_model_usd"] += repricing.saved_by_model(step, self._prices[repricing.CHEAPER_MODEL])
        self._counts["fast_requests"] += step.turn.is_fast
        if step.turn.side_call:
            tally.parts["compaction" if step.turn.side_call == "compact" else "unexplained"] += usd
            self._counts["priced_compactions"] += step.turn.side_call == "compact" and step.previous is None
        else:
            for piece in step.written:
                self._add_piece(tally, piece, piece.tokens * output_rate)

    def _raise_output(self, copy: Step) -> None:
        """Count a request's largest output, if a later copy of it has that."""
        tally, logged, repaired = self._counted[copy.turn.id]
        output, rate = copy.turn.request.output, copy.price.output / 1e6
        if output > logged:
            added_usd = max(output - repaired, 0) * rate
            tally.sums["logged_usd"] += (output - logged) * rate
            tally.sums["total_usd"] += added_usd
            tally.parts["unexplained"] += added_usd
            self._counted[copy.turn.id] = tally, output, max(output, repaired)

    def _add_context(self, tally: _Tally, steps: list[Step], paying: set[Step], lists_its_prompt: bool) -> None:
        named_usd = unlisted_usd = 0.0
        for piece, rate in tracing.charges(steps, paying):
            usd = piece.tokens * rate
            self._add_piece(tally, piece, usd)
            if isinstance(piece.source, PromptItem):
                self.names.prompt_usd[piece.source.kind, piece.source.name] += usd
                named_usd += usd
            elif piece.part == "prompt" and not lists_its_prompt:
                unlisted_usd += max(piece.tokens - OWN_PROMPT_TOKENS, 0) * rate
        tally.sums["removable_prompt_usd"] += named_usd + unlisted_usd

    def _add_piece(self, tally: _Tally, piece: Piece, usd: float) -> None:
        tally.parts[piece.part] += usd
        if isinstance(call := piece.source, Call):
            tally.tools[public_names.tool(call.tool)] += usd
            if piece.part == "bash":
                tally.commands[public_names.command(call.command)] += usd
                tally.sums["rewritten_usd"] += usd * call.rewritten
                self._commands.add(call.command, usd)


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


def _rounded(dollars: dict[str, float]) -> dict[str, float]:
    return {name: rounded for name, usd in dollars.items() if (rounded := round(usd, _DIGITS))}
