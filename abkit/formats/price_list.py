"""Read prices.toml, which overrides the built-in prices for the results beside it."""

from pathlib import Path

from pydantic import NonNegativeFloat

from abkit.claude.prices import PRICES, Price, Prices
from abkit.formats.schema import Model, read_toml

NAME = "prices.toml"


class ModelPrice(Model):
    input: NonNegativeFloat
    output: NonNegativeFloat
    cache_read: NonNegativeFloat
    write_5m: NonNegativeFloat
    write_1h: NonNegativeFloat


class PriceList(Model):
    format: int
    models: dict[str, ModelPrice]


def read_prices(folder: Path) -> Prices:
    if not (folder / NAME).exists():
        return PRICES
    models = read_toml(PriceList, folder / NAME).models
    return {**PRICES, **{model: Price(**price.model_dump()) for model, price in models.items()}}
