"""What a request costs, and which model a name stands for."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

CHEAPER_MODEL = "claude-sonnet-5-5"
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
FAST_PREMIUMS = {
    **dict.fromkeys(["claude-opus-4-6", "claude-opus-4-7"], 6),
    **dict.fromkeys([f"claude-opus-{version}" for version in ("4-8", "5", "5-5", "5-6")], 2),
    **dict.fromkeys(["claude-fable-5-2", "claude-mythos-5-2"], 2),
}
US_ONLY_PREMIUM = 1.1
SEARCH_USD = 0.01  # for one web search

_FAMILY = "(?P<family>opus|sonnet|haiku|fable|mythos)"
_VERSION = r"(?P<version>\d\d?(?:-\d\d?(?![a-z\d]))*)"
_NAMES = [re.compile(rf"\b{_FAMILY}-{_VERSION}(?P<rest>.*)"), re.compile(rf"claude-{_VERSION}-{_FAMILY}(?P<rest>.*)")]
# Any other ending of a name with no minor version, as in "opus-4p6" or "opus-4-next", may stand for a later model.
_SAME_MODEL = re.compile(r"$|[@:\[]|-(20\d\d|v\d|1m|latest|thinking|fast)")


@lru_cache(maxsize=256)
def plain_model(model: str) -> str:
    """Return Anthropic's name, without a date, for a model as any cloud or gateway spells it.

    Of any other name, only the prefix is left out. That may be an account's id.
    """
    spelt = re.sub(r"[._ ]", "-", model.lower())
    for pattern in _NAMES:
        if (found := pattern.search(spelt)) and ("-" in found["version"] or _SAME_MODEL.match(found["rest"])):
            family, version = found["family"], found["version"]
            return f"claude-{version}-{family}" if version.startswith("3") else f"claude-{family}-{version}"
    return re.split(r"[/\\]", model)[-1]


@lru_cache(maxsize=256)
def newest_of_family(model: str) -> str:
    """Return the latest listed model of the same family, such as Opus, or the same name if it is of none."""
    if not (found := re.search(_FAMILY, model)):
        return model
    family = [name for name in PRICES if found["family"] in name]
    return max(family, key=lambda name: [int(number) for number in re.findall(r"\d+", name)])


def names_fast_mode(model: str) -> bool:
    """Return whether a name is that of a model in fast mode, which some gateways list as a model of its own."""
    return "-fast" in model and plain_model(model) in FAST_PREMIUMS


def is_priced(model: str, prices: Prices = PRICES) -> bool:
    """Return whether the model's price is known. If it is not, `price_of` gives a guess."""
    return model in prices or plain_model(model) in prices


def price_of(model: str, prices: Prices = PRICES, context: int = 0) -> Price:
    """Return the price of one request, whose input, cache reads and cache writes add up to `context` tokens.

    A price that the user has changed holds for any context.
    """
    name = plain_model(model)
    price = prices.get(model) or prices.get(name, GUESS)
    if names_fast_mode(model) and model not in prices:
        return with_premiums(price, name, is_fast=True, is_us_only=False)
    if context > LONG_CONTEXT and price == PRICES.get(name):
        return LONG_CONTEXT_PRICES.get(name, price)
    return price


def with_premiums(price: Price, model: str, is_fast: bool, is_us_only: bool) -> Price:
    """Return a model's price in fast mode, with inference kept in the US, or with both."""
    factor = (FAST_PREMIUMS.get(plain_model(model), 1) if is_fast else 1) * (US_ONLY_PREMIUM if is_us_only else 1)
    return Price(*(factor * each for each in price))
