"""Account for a run: the cost of its fixed prompt, the model's output and each tool call. It is all inferred.

The runs of a conversation are traced together, since each pays again for what the earlier ones left in the context.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

import pandas as pd

from abkit.analysis import commands, tracing
from abkit.analysis.commands import prefix
from abkit.analysis.evidence import values_by_pair
from abkit.analysis.tracing import Step
from abkit.claude.prices import PRICES, Price, Prices, plain_model, price_of
from abkit.claude.records import Added, Call, PromptItem, Request, Transcript, Turn

PARTS = ("prompt", "output", "tool_results", "compaction", "unexplained")
# A cache miss counts if it is larger than both of these.
MISS_TOKENS = 1000
MISS_SHARE = 0.2  # of the context that should have been cached
_ALL_MODELS = ""  # stands for the model where a transcript does not give output by model


@dataclass(slots=True)
class Charge:
    """What one tool call cost."""

    tool: str
    family: str
    command: str
    filtered: bool
    cut: bool
    turn: int = 0  # the place, from 1, of the request whose reply made the call
    file: str = ""  # that it read or changed
    failed: bool = False
    result_chars: int = 0
    call_tokens: float = 0
    result_tokens: float = 0
    rate: float = 0  # dollars for one of its tokens, over the rest of the conversation
    turn_usd: float = 0  # its share of the turn that asked for it
    is_rerun: bool = False
    repeats: int | None = None  # the place of the call that it re-runs

    @property
    def usd(self) -> float:
        """The dollars for having the call and its result in the context."""
        return (self.call_tokens + self.result_tokens) * self.rate

    @property
    def usd_with_turn(self) -> float:
        """The dollars for the call, its result, and its share of the turn."""
        return self.usd + self.turn_usd


class PricedRequest(NamedTuple):
    """One request's tokens and dollars. Its output is inferred from the run's total."""

    is_subagent: bool
    model: str
    input: int
    cache_read: int
    cache_create: int
    output: float
    cost_usd: float

    @property
    def context(self) -> int:
        return self.input + self.cache_read + self.cache_create


@dataclass
class Account:
    """One run's cost in dollars, split into its parts."""

    total: float
    parts: dict[str, float] = field(default_factory=lambda: dict.fromkeys(tracing.PARTS, 0.0))  # they add up to it
    output: float = 0  # writing all replies, and carrying their prose and thinking
    prompt_tokens: int = 0  # in the first request of its conversation
    prompt_rate: float = 0  # dollars for one of those tokens, over the whole run
    output_rate: float = 0  # dollars for writing one token
    misses: int = 0  # of the cache, in mid-run
    miss_usd: float = 0
    asked: bool = False  # its last words are a question
    charges: list[Charge] = field(default_factory=list)  # its own calls
    carrying: list[tuple[Charge, float]] = field(default_factory=list)  # what it paid for calls, earlier runs' too
    requests: list[PricedRequest] = field(default_factory=list)

    @property
    def prompt(self) -> float:
        """The dollars for the fixed prompt."""
        return self.parts["prompt"]

    @property
    def tool_results(self) -> float:
        """The dollars for all tool calls and their results."""
        return sum(usd for _, usd in self.carrying)

    @property
    def compaction(self) -> float:
        """The dollars for writing summaries, and for carrying them."""
        return self.parts["compaction"]

    @property
    def unexplained(self) -> float:
        """The gap between the reported cost and the other parts."""
        return self.total - self.prompt - self.output - self.tool_results - self.compaction


def accounts(runs: Sequence[Transcript], prices: Prices = PRICES, is_cleared: bool = False) -> list[Account]:
    """Return the cost of each run of a conversation, split into the fixed prompt, the model's output and tool calls.

    `is_cleared` says that each run began with an empty context.
    """
    turns = _turns(runs, is_cleared)
    priced = [price for run in runs for price in _prices(run, prices)]
    steps = tracing.fit(turns, priced, [tokens for run in runs for tokens in _output_tokens(run)])
    splits, done = [], 0
    charge_of: dict[int, Charge] = {}  # by the identity of its call
    for run in runs:
        own = steps[done : done + len(run.requests)]
        if run.compactions:
            _leave_out_summaries(own)
        done += len(own)
        split = _replies(run, own, charge_of)
        _charge_context(split, steps[:done], own, charge_of)
        # A compaction's own request is not in the stream. It shows only in the run's total.
        rest = split.total - sum(split.parts.values())
        split.parts["compaction" if run.compactions and rest > 0 else "unexplained"] += rest
        splits.append(split)
    return splits


def _replies(run: Transcript, steps: list[Step], charge_of: dict[int, Charge]) -> Account:
    """Return a run's account with all but the cost of its context, and add its calls to `charge_of`."""
    last_words = run.answer.rstrip(" \n*_`)\"'")
    split = Account(run.cost_usd or 0, asked=last_words.endswith(("?", "？")))
    for step in steps:
        request, output_rate = step.turn.request, step.price.output / 1e6
        tokens = request.input, request.cache_read, request.write_5m + request.write_1h, step.output
        split.requests.append(PricedRequest(bool(request.thread), request.model, *tokens, step.usd))
        turn_usd = step.output * output_rate + request.context * step.price.cache_read / 1e6
        for call in request.calls:
            charge_of[id(call)] = _charge(call, len(split.requests), turn_usd / len(request.calls))
            split.charges.append(charge_of[id(call)])
        split.output += step.output * output_rate
        for piece in step.written:
            split.parts[piece.part] += piece.tokens * output_rate
        _count_miss(split, step)
    for place, repeats in commands.reruns(run).items():
        split.charges[place].is_rerun = True
        split.charges[place].repeats = repeats
    return split


def _turns(runs: Sequence[Transcript], is_cleared: bool) -> list[Turn]:
    """Return the runs' requests, each after the last of its thread. The main thread goes on from run to run."""
    turns = []
    last: Turn | None = None  # of the main thread
    is_compacted = False  # since then
    for run in runs:
        latest: dict[str, Turn] = {}
        if is_cleared:
            last = None
        for place, request in enumerate(run.requests):
            is_compacted |= place in run.compactions
            before = latest.get(request.thread)
            if not request.thread and is_compacted:
                turn = Turn(request, compacted=last)
            elif before and before.request.context > request.context:  # a sub-agent's compaction shows only so
                turn = Turn(request, compacted=before)
            elif last and not before and not request.thread:
                turn = Turn(request, previous=last, added=_next_prompt(last.request, request))
            else:
                turn = Turn(request, previous=before)
            if not request.thread:
                last, is_compacted = turn, False
            latest[request.thread] = turn
            turns.append(turn)
        is_compacted |= len(run.requests) in run.compactions
    return turns


def _next_prompt(last: Request, first: Request) -> Added:
    """Return what came between two runs. A task's own words count with the fixed prompt, as they do in a first run."""
    chars = (first.context - last.context) * tracing.USUAL_CHARS_PER_TOKEN - last.output_chars
    chars -= sum(call.result_chars for call in last.calls)
    return Added(prompt_items=(PromptItem("task", "", max(round(chars), 0)),))


def _charge(call: Call, turn: int, turn_usd: float) -> Charge:
    return Charge(
        call.tool,
        commands.family(call),
        call.command,
        call.filtered,
        call.cut,
        turn=turn,
        file=str(call.input.get("file_path", "")),
        failed=call.failed,
        result_chars=call.result_chars,
        turn_usd=turn_usd,
    )


def _charge_context(split: Account, steps: list[Step], own: list[Step], charge_of: dict[int, Charge]) -> None:
    """Charge the input of a run's own steps to whatever brought each token into the context, in any of the steps."""
    starts = [step for step in steps if not step.turn.request.thread and step.previous is None]
    fixed = {id(piece) for step in starts for piece in step.gained if piece.part == "prompt"}
    if starts:
        split.prompt_tokens, split.output_rate = starts[0].turn.request.context, starts[0].price.output / 1e6
    for piece, rate in tracing.charges(steps, set(own)):
        split.parts[piece.part] += piece.tokens * rate
        if piece.part in ("prose", "thinking"):
            split.output += piece.tokens * rate
        elif id(piece) in fixed:
            split.prompt_rate += rate
        elif charge := charge_of.get(id(piece.source)):
            split.carrying.append((charge, piece.tokens * rate))
            if piece.part == "tool_inputs":
                charge.call_tokens = piece.tokens
                charge.rate += rate
            else:
                charge.result_tokens = piece.tokens


def _count_miss(split: Account, step: Step) -> None:
    """Record a cache miss, if a request paid afresh for many tokens that should have been cached."""
    never_cached = step.previous.turn.request.input if step.previous else 0
    if step.missed - never_cached > max(MISS_TOKENS, MISS_SHARE * step.carried):
        split.misses += 1
        split.miss_usd += step.missed * (step.fresh_rate - step.price.cache_read / 1e6)


def _leave_out_summaries(steps: list[Step]) -> None:
    """Take a run's summaries out of its replies, among which its whole output was shared out.

    They are no longer than what the context gained by them, nor than what the visible replies leave of the output.
    """
    total = sum(step.output for step in steps)
    summaries = sum(piece.tokens for step in steps for piece in step.gained if piece.part == "compaction")
    visible = sum(step.turn.request.output_chars for step in steps) / tracing.USUAL_CHARS_PER_TOKEN
    kept = min(max(total - summaries, visible) / max(total, 1), 1)
    for step in steps:
        step.output *= kept
        for piece in step.written:
            piece.tokens *= kept


def _output_tokens(run: Transcript) -> list[float]:
    """Return each request's output tokens. Only totals are reported, so they are shared out by length."""
    totals: dict[str, float] = defaultdict(float)
    if run.output_by_model:
        for model, tokens in run.output_by_model.items():
            totals[plain_model(model)] += tokens
        groups = [plain_model(request.model) for request in run.requests]
    else:
        groups = [_ALL_MODELS] * len(run.requests)
    totals[_ALL_MODELS] = run.output
    lengths = [request.output_chars + 1 for request in run.requests]
    group_lengths: dict[str, float] = defaultdict(float)
    for group, length in zip(groups, lengths, strict=True):
        group_lengths[group] += length
    return [totals[group] * length / group_lengths[group] for group, length in zip(groups, lengths, strict=True)]


def _prices(run: Transcript, prices: Prices) -> list[Price]:
    """Return each request's price.

    Older CLIs charged one-hour cache writes at the five-minute price: use whichever gives the reported total.
    """
    listed = [price_of(request.model, prices, request.context) for request in run.requests]
    if run.cost_estimated or not any(request.write_1h for request in run.requests):
        return listed
    older = [price._replace(write_1h=price.write_5m) for price in listed]
    outputs = _output_tokens(run)

    def gap(candidate: list[Price]) -> float:
        parts = zip(run.requests, candidate, outputs, strict=True)
        total = sum(request.input_cost(price) + tokens * price.output / 1e6 for request, price, tokens in parts)
        return abs(total - (run.cost_usd or 0))

    return older if gap(older) < 0.1 * gap(listed) else listed


class UsualSizes:
    """The mean sizes of the baseline's tool results, from which a filtered result's full size is estimated."""

    def __init__(self, baselines: Iterable[tuple[str, Account]]) -> None:
        """Take the baseline's runs, each with its task."""
        sizes = defaultdict(list)
        for task, run in baselines:
            for charge in run.charges:
                for group in _groups(task, charge):
                    sizes[group].append(charge.result_tokens)
        self._means = {group: fmean(tokens) for group, tokens in sizes.items()}

    def tokens(self, task: str, charge: Charge) -> float:
        """Return the mean size of the baseline's results that are most like this call's, or else its own size."""
        for group in _groups(task, charge):
            if group in self._means:
                return self._means[group]
        return charge.result_tokens


@dataclass(frozen=True)
class AccountPair:
    """The accounts of one pair's two runs, and whether each passed."""

    task: str
    rep: int
    baseline: Account
    treatment: Account
    baseline_passed: bool
    treatment_passed: bool
    usual_sizes: UsualSizes  # shared by all the pairs of a comparison

    @property
    def added_prompt_tokens(self) -> int:
        """How much longer the treatment's first request is."""
        return self.treatment.prompt_tokens - self.baseline.prompt_tokens

    def unfiltered_tokens(self, charge: Charge) -> float:
        """Return the tokens that a call's result would probably have without the filter."""
        return self.usual_sizes.tokens(self.task, charge)


def pairs_of(
    runs: pd.DataFrame, arms: tuple[str, str], accounts: Mapping[tuple[str, int, str], Account]
) -> list[AccountPair]:
    """Return the pairs that have both their transcripts. `arms` are the baseline and the treatment."""
    baseline, treatment = arms
    grades = {}
    for (task, rep), baseline_ok, treatment_ok in values_by_pair(runs, arms, "ok").itertuples():
        if (task, rep, baseline) in accounts and (task, rep, treatment) in accounts:
            grades[task, rep] = (baseline_ok, treatment_ok)
    usual_sizes = UsualSizes((task, accounts[task, rep, baseline]) for task, rep in grades)
    return [
        AccountPair(
            task,
            rep,
            baseline=accounts[task, rep, baseline],
            treatment=accounts[task, rep, treatment],
            baseline_passed=baseline_ok == 1,
            treatment_passed=treatment_ok == 1,
            usual_sizes=usual_sizes,
        )
        for (task, rep), (baseline_ok, treatment_ok) in grades.items()
    ]


def _groups(task: str, charge: Charge) -> list[tuple[str, ...]]:
    """Return the groups of similar calls that this one belongs to, the narrowest first."""
    return [
        (task, charge.tool, " ".join(charge.command.split())),
        (task, charge.tool, prefix(charge.command), charge.family),
        (charge.tool, charge.family),
    ]
