"""Split one run's cost into the fixed prompt, the model's output and its tool calls. All of it is inferred.

Each request's usage is exact. What the context gained between two requests is shared, by length, among the words and
tool calls that came between. Those tokens are paid for once when they are written, and again at every later request.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from abkit.analysis.costs import commands
from abkit.claude.prices import PRICES, Price, Prices, plain_model, price_of
from abkit.claude.transcript import Request, Transcript

PARTS = ("prompt", "output", "tool_results", "unexplained")
FRAMING_TOKENS = 200  # the most that the CLI wraps around one turn; growth beyond the text and this is unexplained
LEAST_CHARS_PER_TOKEN = 1.5
MISS_TOKENS = 1000


@dataclass(slots=True)
class Charge:
    """One tool call."""

    tool: str
    family: str
    command: str
    filtered: bool
    cut: bool
    call_tokens: float = 0
    result_tokens: float = 0
    rate: float = 0  # dollars for one of its tokens, over the rest of the run
    turn_usd: float = 0  # its share of the turn that asked for it
    is_rerun: bool = False
    repeats: int | None = None

    @property
    def usd(self) -> float:
        return (self.call_tokens + self.result_tokens) * self.rate


@dataclass
class Account:
    """One run's money."""

    total: float
    prompt: float = 0
    output: float = 0
    prose: float = 0  # the part of `output` that is neither thinking nor tool calls
    prompt_tokens: int = 0
    prompt_rate: float = 0
    output_rate: float = 0
    misses: int = 0
    miss_usd: float = 0
    asked: bool = False
    charges: list[Charge] = field(default_factory=list)

    @property
    def tool_results(self) -> float:
        return sum(charge.usd for charge in self.charges)

    @property
    def unexplained(self) -> float:
        return self.total - self.prompt - self.output - self.tool_results

    @property
    def bash_output(self) -> float:
        return sum(charge.result_tokens * charge.rate for charge in self.charges if charge.tool == "Bash")


class _Turn(NamedTuple):
    request: Request
    price: Price
    charges: list[Charge]


def account(run: Transcript, prices: Prices = PRICES) -> Account:
    books = Account(run.cost_usd or 0, asked=run.answer.rstrip(" \n*_`)\"'").endswith(("?", "？")))
    threads: dict[str, list[_Turn]] = defaultdict(list)
    for request, price, tokens in zip(run.requests, _prices(run, prices), _output_tokens(run), strict=True):
        usd = tokens * price.output / 1e6
        books.output += usd
        books.prose += usd * request.prose_chars / max(request.output_chars, 1)
        turn = (usd + request.context * price.cache_read / 1e6) / max(len(request.calls), 1)
        charges = [
            Charge(c.tool, commands.family(c), c.command, c.filtered, c.cut, turn_usd=turn) for c in request.calls
        ]
        books.charges += charges
        threads[request.thread].append(_Turn(request, price, charges))
    for place, repeats in commands.reruns(run).items():
        books.charges[place].is_rerun, books.charges[place].repeats = True, repeats
    for turns in threads.values():
        _charge_context(books, turns)
    return books


def _charge_context(books: Account, turns: list[_Turn]) -> None:
    """Walk back from the last request, adding up what one token in the context has yet to cost."""
    later, prompt_tokens = 0.0, turns[0].request.context
    for index in reversed(range(len(turns))):
        request, price, _ = turns[index]
        before, _, charges = turns[index - 1]
        old = before.context if index and before.context <= request.context else 0  # else compacted: it starts anew
        read_rate = price.cache_read / 1e6
        fresh = request.context - request.cache_read
        fresh_rate = (request.input_cost(price) - request.cache_read * read_rate) / max(fresh, 1)
        missed = max(old - request.cache_read, 0)
        old_usd = (old - missed) * read_rate + missed * fresh_rate
        gained = request.context - old
        rate = later + (request.input_cost(price) - old_usd) / max(gained, 1)
        if missed - before.input > max(MISS_TOKENS, 0.2 * old):
            books.misses += 1
            books.miss_usd += missed * (fresh_rate - read_rate)
        if not old:
            books.prompt += min(gained, prompt_tokens) * rate
            if index == 0 and not request.thread:
                books.prompt_tokens, books.prompt_rate, books.output_rate = gained, rate, price.output / 1e6
            later = 0.0
            continue
        chars = max(before.output_chars + sum(call.result_chars for call in before.calls), 1)
        per_char = min(gained, chars / LEAST_CHARS_PER_TOKEN + FRAMING_TOKENS) / chars
        books.output += (before.prose_chars + before.thinking_chars) * per_char * rate
        books.prose += before.prose_chars * per_char * rate
        for call, charge in zip(before.calls, charges, strict=True):
            charge.call_tokens, charge.result_tokens = call.input_chars * per_char, call.result_chars * per_char
            charge.rate = rate
        later += old_usd / old


def _output_tokens(run: Transcript) -> list[float]:
    """Only each model's total is reported, so share it among that model's requests by their length."""
    totals: dict[str, float] = defaultdict(float)
    for model, tokens in run.output_by_model.items():
        totals[plain_model(model)] += tokens
    models = [plain_model(request.model) if totals else "" for request in run.requests]
    totals[""] = run.output
    weights: dict[str, float] = defaultdict(float)
    for model, request in zip(models, run.requests, strict=True):
        weights[model] += request.output_chars + 1
    return [totals[m] * (r.output_chars + 1) / weights[m] for m, r in zip(models, run.requests, strict=True)]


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
