"""Join the user's prices with the built-in ones."""

from pathlib import Path

from abkit.claude.prices import PRICES, Price, Prices, names_fast_mode, plain_model
from abkit.formats.price_list import NAME, PriceList
from abkit.formats.schema import read_toml


def read_prices(folder: Path) -> Prices:
    """Return the built-in prices, overridden by those in the folder's prices.toml if it has one.

    A price holds for every spelling of its model that has none of its own. One for fast mode or for a context size,
    such as "[1m]", holds for that name alone.
    """
    if not (folder / NAME).exists():
        return PRICES
    models = read_toml(PriceList, folder / NAME).models
    given = {model: Price(**price.model_dump()) for model, price in models.items()}
    plain = {plain_model(name): price for name, price in given.items() if "[" not in name and not names_fast_mode(name)}
    return {**PRICES, **plain, **given}
