"""Price a request again: with the other cache lifetime, with a shorter context, or at a cheaper model's prices."""

import math
from datetime import datetime

from abkit.analysis.costs.tracing import Step
from abkit.claude.prices import Price
from abkit.formats.experiment import TTL_SECONDS

SHORT_CONTEXT = 100_000  # tokens
CHEAPER_MODEL = "claude-sonnet-5-5"


def saved_by_lifetime(step: Step, wrote_for_an_hour: bool) -> tuple[float, float]:
    """Return what a request would save if all cache writes lasted five minutes, and if all lasted an hour.

    `wrote_for_an_hour` is the lifetime of the conversation's last write before it. A miss is taken as an expiry only
    if the pause outlasted that. What another conversation left in the cache is of unknown age, so it is taken to be
    lost at five minutes: a saving must not be overstated.
    """
    request, price = step.turn.request, step.price
    written = request.write_5m + request.write_1h
    paid = request.write_cost(price) * 1e6
    at_5m, at_1h = written * price.write_5m, written * price.write_1h
    pause = _pause_s(step) if wrote_for_an_hour or step.missed else 0
    if wrote_for_an_hour and pause > TTL_SECONDS["5m"]:
        at_5m += request.cache_read * (price.write_5m - price.cache_read)
    if not wrote_for_an_hour and TTL_SECONDS["5m"] < pause <= TTL_SECONDS["1h"]:
        at_1h -= min(step.missed, written) * (price.write_1h - price.cache_read)
    return (paid - at_5m) / 1e6, (paid - at_1h) / 1e6


def _pause_s(step: Step) -> float:
    """Return the seconds since this context was last sent to this model, or infinity if it never was."""
    if step.previous is None or step.previous.turn.request.model != step.turn.request.model:
        return math.inf
    before, after = (datetime.fromisoformat(each.turn.request.at).timestamp() for each in (step.previous, step))
    return after - before


def long_context_usd(step: Step) -> float:
    """Return what a request paid to carry more than a short context."""
    return step.carried_usd * (1 - SHORT_CONTEXT / step.carried) if step.carried > SHORT_CONTEXT else 0


def saved_by_model(step: Step, cheaper: Price) -> float:
    """Return what the same tokens would save at another price, or 0 if it is no cheaper."""
    return max(step.usd - step.turn.request.input_cost(cheaper) - step.output * cheaper.output / 1e6, 0)
