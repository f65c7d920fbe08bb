"""Account for one run: the cost of its fixed prompt, the model's output and each tool call. It is all inferred."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from abkit.analysis.costs import commands, tracing
from abkit.analysis.costs.tracing import Step
from abkit.claude.prices import PRICES, Price, Prices, plain_model, price_of
from abkit.claude.transcript import Call, Request, Transcript
from abkit.claude.turns import Turn

PARTS = ("prompt", "output", "tool_results", "unexplained")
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
    rate: float = 0  # dollars for one of its tokens, over the rest of the run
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


@dataclass
class Account:
    """One run's cost in dollars, split into its parts."""

    total: float
    parts: dict[str, float] = field(default_factory=lambda: dict.fromkeys(tracing.PARTS, 0.0))  # they add up to it
    output: float = 0  # writing all replies, and carrying their prose and thinking
    prompt_tokens: int = 0  # in the main agent's first request
    prompt_rate: float = 0  # dollars for one of those tokens, over the whole run
    output_rate: float = 0  # dollars for writing one token
    misses: int = 0  # of the cache, in mid-run
    miss_usd: float = 0
    asked: bool = False  # its last words are a question
    charges: list[Charge] = field(default_factory=list)
    requests: list[PricedRequest] = field(default_factory=list)

    @property
    def prompt(self) -> float:
        """The dollars for the fixed prompt."""
        return self.parts["prompt"]

    @property
    def prose(self) -> float:
        """The part of `output` that is neither thinking nor tool calls."""
        return self.parts["prose"]

    @property
    def tool_results(self) -> float:
        """The dollars for all tool calls and their results."""
        return sum(charge.usd for charge in self.charges)

    @property
    def unexplained(self) -> float:
        """The gap between the reported cost and the other parts."""
        return self.total - self.prompt - self.output - self.tool_results

    @property
    def bash_output(self) -> float:
        """The dollars for the output of Bash commands."""
        return self.parts["bash"]


def account(run: Transcript, prices: Prices = PRICES) -> Account:
    """Return a run's cost, split into the fixed prompt, the model's output and each tool call."""
    split = Account(run.cost_usd or 0, asked=_ends_with_question(run.answer))
    steps = tracing.fit(_turns(run), _prices(run, prices), _output_tokens(run))
    charge_of = {}  # by the identity of its call
    for step in steps:
        request, output_rate = step.turn.request, step.price.output / 1e6
        split.requests.append(_priced(request, step.output, step.usd))
        turn_usd = step.output * output_rate + request.context * step.price.cache_read / 1e6
        for call in request.calls:
            charge_of[id(call)] = _charge(call, len(split.requests), turn_usd / len(request.calls))
        split.output += step.output * output_rate
        for piece in step.written:
            split.parts[piece.part] += piece.tokens * output_rate
        _count_miss(split, step)
    split.charges = list(charge_of.values())
    for place, repeats in commands.reruns(run).items():
        split.charges[place].is_rerun = True
        split.charges[place].repeats = repeats
    _charge_context(split, steps, charge_of)
    split.parts["unexplained"] += split.total - sum(split.parts.values())
    return split


def _turns(run: Transcript) -> list[Turn]:
    """Return the run's requests, each after the last of its thread. A context that shrank was compacted."""
    turns = []
    latest: dict[str, Turn] = {}
    for request in run.requests:
        before = latest.get(request.thread)
        has_shrunk = before is not None and before.request.context > request.context
        latest[request.thread] = Turn(request, compacted=before) if has_shrunk else Turn(request, previous=before)
        turns.append(latest[request.thread])
    return turns


def _ends_with_question(answer: str) -> bool:
    without_markup = answer.rstrip(" \n*_`)\"'")
    return without_markup.endswith(("?", "？"))


def _priced(request: Request, output_tokens: float, usd: float) -> PricedRequest:
    written = request.write_5m + request.write_1h
    return PricedRequest(
        bool(request.thread), request.model, request.input, request.cache_read, written, output_tokens, usd
    )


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


def _charge_context(split: Account, steps: list[Step], charge_of: dict[int, Charge]) -> None:
    """Charge the input of all requests to whatever brought each token into the context."""
    first = next((step for step in steps if not step.turn.request.thread), None)
    first_pieces = {id(piece) for piece in first.gained} if first else set()
    for piece, rate in tracing.charges(steps):
        split.parts[piece.part] += piece.tokens * rate
        if piece.part in ("prose", "thinking"):
            split.output += piece.tokens * rate
        elif first and piece.part == "prompt" and id(piece) in first_pieces:
            split.prompt_tokens, split.prompt_rate = first.turn.request.context, rate
            split.output_rate = first.price.output / 1e6
        elif charge := charge_of.get(id(piece.source)):
            charge.rate = rate
            if piece.part == "tool_inputs":
                charge.call_tokens = piece.tokens
            else:
                charge.result_tokens = piece.tokens


def _count_miss(split: Account, step: Step) -> None:
    """Record a cache miss, if a request paid afresh for many tokens that should have been cached."""
    never_cached = step.previous.turn.request.input if step.previous else 0
    if step.missed - never_cached > max(MISS_TOKENS, MISS_SHARE * step.carried):
        split.misses += 1
        split.miss_usd += step.missed * (step.fresh_rate - step.price.cache_read / 1e6)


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
