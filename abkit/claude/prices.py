"""Token prices, for estimating a killed run's cost and for splitting a reported one."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

DATE = "2026-12-25"


class Price(NamedTuple):
    """Dollars per million tokens."""

    input: float
    output: float
    cache_read: float
    write_5m: float
    write_1h: float


Prices = Mapping[str, Price]


def _listed(input: float, cache_read: float) -> Price:
    """Return a list price. Output and cache writes cost a fixed multiple of the input."""
    return Price(input, 5 * input, cache_read, write_5m=1.25 * input, write_1h=2 * input)


# What Claude Code itself charges to `total_cost_usd`.
PRICES: Prices = {
    **dict.fromkeys(["claude-fable-5", "claude-mythos-5"], _listed(10, 1)),
    **dict.fromkeys(["claude-fable-5-1", "claude-mythos-5-1"], _listed(10, 0.25)),
    **dict.fromkeys(["claude-fable-5-2", "claude-mythos-5-2"], _listed(8, 0.2)),
    **dict.fromkeys(["claude-opus-4", "claude-opus-4-0", "claude-opus-4-1"], _listed(15, 1.5)),
    **dict.fromkeys([f"claude-opus-{version}" for version in ("4-5", "4-6", "4-7", "4-8", "5")], _listed(5, 0.5)),
    **dict.fromkeys(["claude-opus-5-5", "claude-opus-5-6"], _listed(4, 0.2)),
    **dict.fromkeys(["claude-3-5-sonnet", "claude-3-7-sonnet"], _listed(3, 0.3)),
    **dict.fromkeys([f"claude-sonnet-{version}" for version in ("4", "4-0", "4-5", "4-6")], _listed(3, 0.3)),
    "claude-sonnet-5": _listed(2, 0.2),
    **dict.fromkeys(["claude-sonnet-5-5", "claude-sonnet-5-6"], _listed(2, 0.1)),
    "claude-3-5-haiku": _listed(0.8, 0.08),
    "claude-haiku-4-5": _listed(1, 0.1),
    "claude-haiku-5-5": _listed(0.1, 0.01),
}
LONG_CONTEXT = 100_000  # tokens; a request with more is charged wholly at the price below
LONG_CONTEXT_PRICES: Prices = {"claude-haiku-5-5": _listed(0.5, 0.05)}
GUESS = _listed(4, 0.2)  # the CLI's own, for a model that it does not know


@lru_cache(maxsize=256)
def plain_model(model: str) -> str:
    """Return the model's name without a cloud's prefix, a date or a context size."""
    found = re.search(r"claude-([a-z]+(-\d{1,2}(?!\d))+|(\d-)+[a-z]+)", model)
    return found.group() if found else model


def is_priced(model: str, prices: Prices = PRICES) -> bool:
    """Return whether the model's price is known. If it is not, `price_of` gives a guess."""
    return model in prices or plain_model(model) in prices


def price_of(model: str, prices: Prices = PRICES, context: int = 0) -> Price:
    """Return the price of one request, whose input, cache reads and cache writes add up to `context` tokens.

    A price that the user has changed holds for any context.
    """
    name = plain_model(model)
    price = prices.get(model) or prices.get(name, GUESS)
    if context > LONG_CONTEXT and price == PRICES.get(name):
        return LONG_CONTEXT_PRICES.get(name, price)
    return price
