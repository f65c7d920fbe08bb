"""Read prices.toml, which overrides the built-in prices for the results beside it."""

from pathlib import Path
from typing import Any

from pydantic import NonNegativeFloat, model_validator

from abkit.claude.prices import PRICES, Price, Prices, names_fast_mode, plain_model
from abkit.experiment.schema import Model, read_toml

PRICES_FILE = "prices.toml"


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


def read_prices(folder: Path) -> Prices:
    """Return the built-in prices, overridden by those in the folder's prices.toml if it has one.

    A price holds for every spelling of its model that has none of its own. One for fast mode or for a context size,
    such as "[1m]", holds for that name alone.
    """
    if not (folder / PRICES_FILE).exists():
        return PRICES
    models = read_toml(PriceList, folder / PRICES_FILE).models
    given = {model: Price(**price.model_dump()) for model, price in models.items()}
    plain = {plain_model(name): price for name, price in given.items() if "[" not in name and not names_fast_mode(name)}
    return {**PRICES, **plain, **given}
