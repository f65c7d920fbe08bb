"""`abkit.collect`: run an experiment."""

from collections.abc import Callable
from pathlib import Path

from abkit.harness import collection


def collect(experiment: str | Path, *, spend: bool | Callable[[], bool] = False, jobs: int = 1) -> None:
    """Check an experiment for free and show its price. Then, if you agree to spend, run it or resume it.

    Args:
        experiment: The folder that holds experiment.toml.
        spend: Money is spent only if this is True, or is a function that returns True once the price is shown.
        jobs: How many pairs to run side by side.

    Returns:
        Nothing. Each run is stored in the folder as it finishes, and `abkit.load` reads them.

    Example:
        abkit.collect("ab/data/rtk")  # only shows the price
        abkit.collect("ab/data/rtk", spend=True, jobs=4)
    """
    collection.collect(experiment, spend=spend, jobs=jobs)
