"""Read prices.toml, which overrides the built-in prices for the results beside it."""

from pydantic import NonNegativeFloat

from abkit.formats.schema import Model

NAME = "prices.toml"


class ModelPrice(Model):
    """One model's prices, in dollars per million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cache_read: NonNegativeFloat
    write_5m: NonNegativeFloat
    write_1h: NonNegativeFloat


class PriceList(Model):
    """The content of prices.toml."""

    format: int
    models: dict[str, ModelPrice]
