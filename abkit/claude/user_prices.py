"""Lay the user's prices over the built-in ones."""

from pathlib import Path

from abkit.claude.prices import PRICES, Price, Prices
from abkit.formats.price_list import NAME, PriceList
from abkit.formats.schema import read_toml


def read_prices(folder: Path) -> Prices:
    if not (folder / NAME).exists():
        return PRICES
    models = read_toml(PriceList, folder / NAME).models
    return {**PRICES, **{model: Price(**price.model_dump()) for model, price in models.items()}}
