"""Give each dollar of a conversation to what caused it. It serves both transcripts and history. All of it is inferred.

Each request's input counts are exact. So the growth of the context from one request to the next fixes how many tokens
are new, and characters only share them out. A token is paid for when it enters, and again at every later request.
"""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from msgspec import Struct

from abkit.claude.prices import Price
from abkit.claude.records import Added, Call, PromptItem, Request, Turn

PARTS = {
    "prompt": "The fixed prompt",
    "user": "Your messages, and reminders",
    "prose": "The model's prose",
    "thinking": "Thinking",
    "tool_inputs": "Tool inputs, such as code",
    "bash": "Bash output",
    "reads": "Reads and searches",
    "other_results": "Other tools' results",
    "compaction": "Compaction",
    "unexplained": "Unexplained",
}
FRAMING_TOKENS = 200  # the most that the CLI wraps around one turn; growth beyond the text and this is unexplained
LEAST_CHARS_PER_TOKEN, USUAL_CHARS_PER_TOKEN, MOST_CHARS_PER_TOKEN = 1.5, 3.5, 8
IMAGE_CHARS = 5000  # an image's weight, when growth is shared out
_PRIOR_TOKENS = 200  # the weight of the usual length of a token, against a conversation's own
_tokens_of = attrgetter("tokens")
_RESULT_PARTS = {"Bash": "bash", **dict.fromkeys(["Read", "Grep", "Glob", "LS", "NotebookRead"], "reads")}


class Piece(Struct, gc=False):  # a long history has millions, and a Struct is the quickest to make
    """Some tokens with one cause."""

    part: str
    tokens: float
    source: Call | PromptItem | None = None


@dataclass(slots=True, eq=False)
class Step:
    """A turn, with what its reply and its context are made of."""

    turn: Turn
    price: Price
    previous: "Step | None"
    output: float  # tokens, with a placeholder count repaired
    written: list[Piece] = field(default_factory=list)  # the reply
    gained: list[Piece] = field(default_factory=list)  # what is new in the context
    carried: float = 0  # the tokens that the previous request also sent
    prompt: float = 0  # the tokens of the fixed prompt

    @property
    def usd(self) -> float:
        """The request's whole cost."""
        return self.turn.request.input_cost(self.price) + self.output * self.price.output / 1e6

    @property
    def missed(self) -> float:
        """The carried tokens that the cache did not serve."""
        return max(self.carried - self.turn.request.cache_read, 0)

    @property
    def fresh_rate(self) -> float:
        """The dollars for one token that was not read from the cache."""
        request = self.turn.request
        fresh_usd = request.input * self.price.input / 1e6 + request.write_cost(self.price)
        return fresh_usd / max(request.context - request.cache_read, 1)

    @property
    def carried_usd(self) -> float:
        """What the request paid for the carried tokens."""
        return (self.carried - self.missed) * self.price.cache_read / 1e6 + self.missed * self.fresh_rate


def fit(turns: Sequence[Turn], prices: Sequence[Price], outputs: Sequence[float] | None = None) -> list[Step]:
    """Return a step for each turn. Without `outputs`, placeholder counts are repaired from the context's growth."""
    chars_per_token = _chars_per_output_token(turns)
    steps: dict[Turn | None, Step] = {}
    regrown: dict[Turn, float] = {}  # the tokens of each reply, as the next context shows them
    for turn, price in zip(turns, prices, strict=True):
        step = steps[turn] = Step(turn, price, steps.get(turn.previous), turn.request.output)
        if step.previous is None:
            _fit_start(step, steps.get(turn.compacted))
        else:
            regrown[step.previous.turn] = _fit_growth(step, step.previous, chars_per_token)
    for index, step in enumerate(steps.values()):
        if outputs is not None:
            step.output = outputs[index]
        elif not step.turn.has_final_output:
            by_length = step.turn.request.output_chars / chars_per_token
            step.output = max(step.output, regrown.get(step.turn) or by_length)
        step.written = _reply(step.turn, step.output, chars_per_token)
    return list(steps.values())


def charges(steps: Sequence[Step], paying: Container[Step] | None = None) -> Iterator[tuple[Piece, float]]:
    """Yield each piece of context with the dollars that the `paying` steps, or else all, paid for one of its tokens.

    Together with those steps' replies, that is their whole cost.
    """
    later: dict[Step, tuple[float, float]] = {}  # what later steps pay for a token of the prompt, and for any other
    for step in reversed(steps):
        pays = paying is None or step in paying
        if not pays and step not in later:
            continue
        prompt_rate, other_rate = later.pop(step, (0, 0))
        request, previous = step.turn.request, step.previous
        carried_usd = step.carried_usd if pays else 0
        entry_rate = (request.input_cost(step.price) - carried_usd) / max(request.context - step.carried, 1) * pays
        for piece in step.gained:
            is_fixed = previous is None and piece.part == "prompt"
            yield piece, entry_rate + (prompt_rate if is_fixed else other_rate)
        if previous and step.carried:
            rate = carried_usd / step.carried
            # If the context shrank, only a share of each earlier token is still paid for.
            prompt_kept = step.prompt / max(previous.prompt, 1)
            others_kept = (step.carried - step.prompt) / max(previous.turn.request.context - previous.prompt, 1)
            by_siblings = later.get(previous, (0, 0))
            later[previous] = (
                by_siblings[0] + prompt_kept * (rate + prompt_rate),
                by_siblings[1] + others_kept * (rate + other_rate),
            )


def _chars_per_output_token(turns: Sequence[Turn]) -> float:
    """Return the length of an output token, from the replies that are wholly visible and exactly counted."""
    plain = [turn.request for turn in turns if turn.has_final_output and not turn.thinks and not turn.side_call]
    chars = sum(request.output_chars for request in plain) + USUAL_CHARS_PER_TOKEN * _PRIOR_TOKENS
    return chars / (sum(request.output for request in plain) + _PRIOR_TOKENS)


def _fit_start(step: Step, compacted: Step | None) -> None:
    """Fit a context that continues no other. What is not a message or a summary is the fixed prompt."""
    added, context = step.turn.added, step.turn.request.context
    user = min((added.user_chars + added.images * IMAGE_CHARS) / USUAL_CHARS_PER_TOKEN, context)
    step.prompt = max(context - user - added.summary_chars / USUAL_CHARS_PER_TOKEN, 0)
    if compacted:  # the rest is the summary, and the files that came back with it
        step.prompt = min(step.prompt, compacted.prompt)
    named = [Piece("prompt", item.chars, item) for item in added.prompt_items]
    named_tokens = min(_total(named) / USUAL_CHARS_PER_TOKEN, step.prompt)
    step.gained = [
        *_scaled(named, named_tokens),
        Piece("prompt", step.prompt - named_tokens),
        Piece("user", user),
        Piece("compaction", context - user - step.prompt),
    ]


def _fit_growth(step: Step, previous: Step, chars_per_token: float) -> float:
    """Fit what a context gained since the previous request, and return how many of those tokens are its reply."""
    before, context = previous.turn.request, step.turn.request.context
    reply, arrived = _reply_by_length(before), _arrived(before, step.turn.added)
    reply_chars, arrived_chars = _total(reply), _total(arrived)
    step.prompt = min(previous.prompt, context)
    gain: float = context - before.context
    if gain < 0:  # older parts were dropped, so only lengths can say what is new
        gain = min((reply_chars + arrived_chars) / USUAL_CHARS_PER_TOKEN, context - step.prompt)
    step.carried = context - gain

    # An exact count is used if the growth has room for it. If it has not, the thinking was dropped from the context.
    if previous.turn.has_final_output and gain >= before.output + arrived_chars / MOST_CHARS_PER_TOKEN:
        reply_tokens: float = before.output
        reply = _reply(previous.turn, reply_tokens, chars_per_token)
        arrived_tokens = min(gain - reply_tokens, _most_tokens(arrived_chars))
    else:
        explained = min(gain, _most_tokens(reply_chars + arrived_chars))
        reply_tokens = explained * reply_chars / max(reply_chars + arrived_chars, 1)
        reply, arrived_tokens = _scaled(reply, reply_tokens), explained - reply_tokens
    step.gained = reply + _scaled(arrived, arrived_tokens)
    if (rest := gain - _total(step.gained)) > 1e-6:
        step.gained.append(Piece("unexplained", rest))
    return reply_tokens


def _most_tokens(chars: float) -> float:
    return chars / LEAST_CHARS_PER_TOKEN + FRAMING_TOKENS


def _reply_by_length(request: Request) -> list[Piece]:
    """Return a reply's pieces, measured in characters."""
    pieces = [Piece("tool_inputs", call.input_chars, call) for call in request.calls]
    if request.prose_chars:
        pieces.append(Piece("prose", request.prose_chars))
    if request.thinking_chars:
        pieces.append(Piece("thinking", request.thinking_chars))
    return pieces


def _reply(turn: Turn, tokens: float, chars_per_token: float) -> list[Piece]:
    """Return a reply's pieces. Where the count is exact, thinking is whatever the visible blocks leave of it."""
    pieces = _reply_by_length(turn.request)
    if turn.thinks and turn.has_final_output:
        visible = [piece for piece in pieces if piece.part != "thinking"]
        visible_tokens = min(_total(visible) / chars_per_token, tokens)
        return [*_scaled(visible, visible_tokens), Piece("thinking", tokens - visible_tokens)]
    return _scaled(pieces, tokens) or [Piece("thinking" if turn.thinks else "unexplained", tokens)]


def _arrived(before: Request, added: Added) -> list[Piece]:
    """Return what came between two requests, measured in characters."""
    pieces = [
        Piece(_RESULT_PARTS.get(call.tool, "other_results"), call.result_chars + call.images * IMAGE_CHARS, call)
        for call in before.calls
    ]
    pieces += [Piece("prompt", item.chars, item) for item in added.prompt_items]
    if chars := added.user_chars + added.injected_chars + added.images * IMAGE_CHARS:
        pieces.append(Piece("user", chars))
    if added.summary_chars:
        pieces.append(Piece("compaction", added.summary_chars))
    return pieces


def _total(pieces: list[Piece]) -> float:
    return sum(map(_tokens_of, pieces))


def _scaled(pieces: list[Piece], tokens: float) -> list[Piece]:
    """Return the pieces, resized to add up to `tokens`. If they have no size, there are none."""
    total = _total(pieces)
    return [Piece(piece.part, piece.tokens * tokens / total, piece.source) for piece in pieces] if total else []
