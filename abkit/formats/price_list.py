"""Read prices.toml, which overrides the built-in prices for the results beside it."""

from typing import Any

from pydantic import NonNegativeFloat, model_validator

from abkit.formats.schema import Model

NAME = "prices.toml"


class ModelPrice(Model):
    """One model's prices, in dollars per million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cache_read: NonNegativeFloat
    write_5m: NonNegativeFloat
    write_1h: NonNegativeFloat

    @model_validator(mode="before")
    @classmethod
    def _is_one_table(cls, data: Any) -> Any:
        if isinstance(data, dict) and any(isinstance(value, dict) for value in data.values()):
            raise ValueError('Put a name that has a dot in quotes, as in [models."claude-opus-4.6"]')
        return data


class PriceList(Model):
    """The content of prices.toml."""

    format: int
    models: dict[str, ModelPrice]
