"""Join the user's prices with the built-in ones."""

from pathlib import Path

from abkit.claude.prices import PRICES, Price, Prices
from abkit.formats.price_list import NAME, PriceList
from abkit.formats.schema import read_toml


def read_prices(folder: Path) -> Prices:
    """Return the built-in prices, overridden by those in the folder's prices.toml if it has one."""
    if not (folder / NAME).exists():
        return PRICES
    models = read_toml(PriceList, folder / NAME).models
    return {**PRICES, **{model: Price(**price.model_dump()) for model, price in models.items()}}
