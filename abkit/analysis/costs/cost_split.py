"""Split one run's cost into the fixed prompt, the model's output and its tool calls. All of it is inferred.

Each request's usage is exact. What the context gained between two requests is shared, by length, among the words and
tool calls that came between. Those tokens are paid for once when they are written, and again at every later request.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from abkit.analysis.costs import commands
from abkit.claude.prices import PRICES, Price, Prices, plain_model, price_of
from abkit.claude.transcript import Call, Request, Transcript

PARTS = ("prompt", "output", "tool_results", "unexplained")
FRAMING_TOKENS = 200  # the most that the CLI wraps around one turn; growth beyond the text and this is unexplained
LEAST_CHARS_PER_TOKEN = 1.5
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
    prompt: float = 0
    output: float = 0
    prose: float = 0  # the part of `output` that is neither thinking nor tool calls
    prompt_tokens: int = 0  # in the main agent's first request
    prompt_rate: float = 0  # dollars for one of those tokens, over the whole run
    output_rate: float = 0  # dollars for writing one token
    misses: int = 0  # of the cache, in mid-run
    miss_usd: float = 0
    asked: bool = False  # its last words are a question
    charges: list[Charge] = field(default_factory=list)
    requests: list[PricedRequest] = field(default_factory=list)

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
        return sum(charge.result_tokens * charge.rate for charge in self.charges if charge.tool == "Bash")


class _Turn(NamedTuple):
    """One request, with its price and the charges for the calls in its reply."""

    request: Request
    price: Price
    charges: list[Charge]


def account(run: Transcript, prices: Prices = PRICES) -> Account:
    """Return a run's cost, split into the fixed prompt, the model's output and each tool call."""
    split = Account(run.cost_usd or 0, asked=_ends_with_question(run.answer))
    threads: dict[str, list[_Turn]] = defaultdict(list)
    for request, price, output_tokens in zip(run.requests, _prices(run, prices), _output_tokens(run), strict=True):
        output_usd = output_tokens * price.output / 1e6
        split.output += output_usd
        split.prose += output_usd * request.prose_chars / max(request.output_chars, 1)
        turn_usd = output_usd + request.context * price.cache_read / 1e6
        split.requests.append(_priced(request, output_tokens, request.input_cost(price) + output_usd))
        charges = [_charge(call, len(split.requests), turn_usd / len(request.calls)) for call in request.calls]
        split.charges += charges
        threads[request.thread].append(_Turn(request, price, charges))
    for place, repeats in commands.reruns(run).items():
        split.charges[place].is_rerun = True
        split.charges[place].repeats = repeats
    for turns in threads.values():
        _charge_context(split, turns)
    return split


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


def _charge_context(split: Account, turns: list[_Turn]) -> None:
    """Charge the input of one thread's requests to whatever brought each token into the context.

    It goes back from the last request, so that it knows what later requests pay for a token.
    """
    later_rate = 0.0  # dollars for one token, over all later requests
    for index in reversed(range(len(turns))):
        request, price, _ = turns[index]
        previous = turns[index - 1] if index else None
        carried = _carried_tokens(previous, request)
        carried_usd = _charge_carried(split, turns[index], previous, carried) if previous else 0.0
        gained = request.context - carried
        rate = later_rate + (request.input_cost(price) - carried_usd) / max(gained, 1)
        if previous and carried:
            _share_gain(split, previous, gained, rate)
            later_rate += carried_usd / carried
        else:
            split.prompt += min(gained, turns[0].request.context) * rate
            later_rate = 0.0
        if not previous and not request.thread:
            split.prompt_tokens = gained
            split.prompt_rate = rate
            split.output_rate = price.output / 1e6


def _carried_tokens(previous: _Turn | None, request: Request) -> int:
    """Return the tokens that the previous request also sent. A context that shrank was compacted, and starts anew."""
    if previous is None or previous.request.context > request.context:
        return 0
    return previous.request.context


def _charge_carried(split: Account, turn: _Turn, previous: _Turn, carried: int) -> float:
    """Return what a request paid for the carried tokens, and record a cache miss if it paid for many afresh."""
    request = turn.request
    read_rate = turn.price.cache_read / 1e6
    fresh = request.context - request.cache_read
    fresh_rate = (request.input_cost(turn.price) - request.cache_read * read_rate) / max(fresh, 1)
    missed = max(carried - request.cache_read, 0)
    never_cached = previous.request.input
    if missed - never_cached > max(MISS_TOKENS, MISS_SHARE * carried):
        split.misses += 1
        split.miss_usd += missed * (fresh_rate - read_rate)
    return (carried - missed) * read_rate + missed * fresh_rate


def _share_gain(split: Account, turn: _Turn, gained: int, rate: float) -> None:
    """Share the tokens that a turn added to the context among its words and its calls, by their length."""
    request = turn.request
    chars = max(request.output_chars + sum(call.result_chars for call in request.calls), 1)
    tokens_per_char = min(gained, chars / LEAST_CHARS_PER_TOKEN + FRAMING_TOKENS) / chars
    split.output += (request.prose_chars + request.thinking_chars) * tokens_per_char * rate
    split.prose += request.prose_chars * tokens_per_char * rate
    for call, charge in zip(request.calls, turn.charges, strict=True):
        charge.call_tokens = call.input_chars * tokens_per_char
        charge.result_tokens = call.result_chars * tokens_per_char
        charge.rate = rate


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
