"""`abkit.collect`: run an experiment."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from abkit.harness import collection


def collect(
    experiment: str | Path,
    *,
    spend: bool | Callable[[], bool] = False,
    jobs: int = 1,
    cluster: Any = None,
    insecure: bool = False,
) -> None:
    """Check an experiment for free and show its price. Then, if you agree to spend, run it or resume it.

    Args:
        experiment: The folder that holds experiment.toml.
        spend: Money is spent only if this is True, or is a function that returns True once the price is shown.
        jobs: How many pairs to run side by side on this machine.
        cluster: A Dask scheduler's address, or a `distributed.Client`. Each thread of its workers then runs one pair
            at a time. This needs `abkit[cluster]`.
        insecure: Allow a cluster whose network is not encrypted.

    Returns:
        Nothing. Each run is stored in the folder as it finishes, and `abkit.load` reads them.

    Example:
        abkit.collect("ab/data/rtk")  # only shows the price
        abkit.collect("ab/data/rtk", spend=True, jobs=4)
        abkit.collect("ab/data/rtk", spend=True, cluster="tls://scheduler:8786")
    """
    collection.collect(experiment, spend=spend, jobs=jobs, cluster=cluster, insecure=insecure)
