"""Price requests again: at other prices, with the other cache lifetime, or with a shorter context."""

import math
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from abkit.analysis.tracing import Step
from abkit.claude.arm_setup import SHORT_CONTEXT
from abkit.claude.prices import SEARCH_USD, Price, Prices, price_of, with_premiums
from abkit.experiment.config import TTL_SECONDS
from abkit.screen.summary import Slice, Usage

DIGITS = 9  # of a dollar


def dollars_of(priced: Sequence[tuple[Usage, Price]], is_sub_agent: bool) -> dict[str, Any]:
    """Return the sums of a slice that follow from its usage alone, by the names of their fields."""
    logged = estimated = at_5m = at_1h = 0.0
    for usage, price in priced:
        estimated_usd = usage.estimated_output * price.output / 1e6
        logged += _tokens_usd(usage, price) - estimated_usd + usage.searches * SEARCH_USD
        estimated += estimated_usd + usage.estimated_searches * SEARCH_USD
        if not is_sub_agent:
            premium = price.write_1h - price.write_5m
            at_5m += (usage.write_1h * premium - usage.lost_at_5m * (price.write_5m - price.cache_read)) / 1e6
            at_1h += (usage.kept_at_1h * (price.write_1h - price.cache_read) - usage.write_5m * premium) / 1e6
    sums = {"logged_usd": logged, "total_usd": logged + estimated, "saved_at_5m_usd": at_5m, "saved_at_1h_usd": at_1h}
    return {name: round(usd, DIGITS) for name, usd in sums.items()}


def _tokens_usd(usage: Usage, price: Price) -> float:
    writes = usage.write_5m * price.write_5m + usage.write_1h * price.write_1h
    output = (usage.output + usage.estimated_output) * price.output
    return (usage.input * price.input + usage.cache_read * price.cache_read + writes + output) / 1e6


def _priced(each: Slice, model: str, prices: Prices) -> list[tuple[Usage, Price]]:
    price = price_of(model, prices)
    return [(usage, with_premiums(price, model, usage.is_fast, usage.is_us_only)) for usage in each.usage]


def saved_by_model(each: Slice, model: str, prices: Prices) -> float:
    """Return what a slice's tokens would save at another model's prices, or 0 if that is no cheaper."""
    fees = SEARCH_USD * sum(usage.searches + usage.estimated_searches for usage in each.usage)
    other_usd = fees + sum(_tokens_usd(usage, price) for usage, price in _priced(each, model, prices))
    return max(round(each.total_usd - other_usd, DIGITS), 0)


def at_prices(each: Slice, prices: Prices) -> Slice:
    """Return a slice at other prices. Its parts, tools and commands keep their shares of it."""
    sums = dollars_of(_priced(each, each.model, prices), each.is_sub_agent)
    if not each.total_usd:
        return each.model_copy(update={**sums, "is_priced": True, "parts": {"unexplained": sums["total_usd"]}})
    scale = sums["total_usd"] / each.total_usd
    amounts = ("rewritten_usd", "rtk_usd", "removable_prompt_usd", "long_context_usd", "earlier_prompts_usd")
    scaled = {name: usd * scale for name in amounts if (usd := getattr(each, name))}
    for split in ("parts", "tools", "commands", "by_context"):
        if dollars := getattr(each, split):
            scaled[split] = {name: usd * scale for name, usd in dollars.items()}
    return each.model_copy(update={**sums, **scaled, "is_priced": True})


def moved_by_lifetime(step: Step, wrote_for_an_hour: bool) -> tuple[float, float]:
    """Return the tokens of a request that a cache of five minutes would lose, and those that one of an hour would keep.

    `wrote_for_an_hour` is the lifetime of the conversation's last write before it. A miss is taken as an expiry only
    if the pause outlasted that. What another conversation left in the cache is of unknown age, so it is taken to be
    lost at five minutes: a saving must not be overstated.
    """
    request = step.turn.request
    if wrote_for_an_hour:
        return request.cache_read if _pause_s(step) > TTL_SECONDS["5m"] else 0, 0
    if step.missed and TTL_SECONDS["5m"] < _pause_s(step) <= TTL_SECONDS["1h"]:
        return 0, min(step.missed, request.write_5m + request.write_1h)
    return 0, 0


def _pause_s(step: Step) -> float:
    """Return the seconds since this context was last sent to this model, or infinity if it never was."""
    if step.previous is None or step.previous.turn.request.model != step.turn.request.model:
        return math.inf
    before = datetime.fromisoformat(step.previous.turn.request.at)
    return datetime.fromisoformat(step.turn.request.at).timestamp() - before.timestamp()


def earlier_prompts_usd(steps: Sequence[Step]) -> dict[Step, float]:
    """Return what each request of a conversation paid to carry what `/clear` before its prompt would have dropped."""
    tokens: dict[Step | None, float] = {None: 0}
    for step in steps:
        own = max(step.carried - step.prompt, 0)
        is_new_prompt = step.turn.added.has_prompt and not (step.turn.request.thread or step.turn.side_call)
        tokens[step] = own if is_new_prompt else min(own, tokens[step.previous])
    return {step: step.carried_usd * tokens[step] / max(step.carried, 1) for step in steps}


def long_context_usd(step: Step) -> float:
    """Return what a request paid to carry more than a short context."""
    return step.carried_usd * (1 - SHORT_CONTEXT / step.carried) if step.carried > SHORT_CONTEXT else 0
