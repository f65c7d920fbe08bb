"""`abkit.load`: read runs as a DataFrame."""

from collections.abc import Sequence

import pandas as pd

from abkit.analysis.loading.source import Place, read_source
from abkit.errors import AbkitError


def load(source: Place | Sequence[Place]) -> pd.DataFrame:
    """Read the runs of an experiment, one row each.

    Args:
        source: An experiment folder, a results file, or a list of Harbor job folders with the baseline first.

    Returns:
        A DataFrame with the columns task, rep, cond (the arm), cost_usd and ok, and whatever else the source and its
        transcripts record. Its `attrs` carry the experiment's plan, which `compare` then follows.

    Example:
        >>> runs = abkit.load("data/example")
        >>> runs.groupby("cond")["ok"].count().to_dict()
        {'concise': 36, 'trim': 36}
    """
    found = read_source(source)
    if found.earlier:
        raise AbkitError("Runs of different dates are never pooled. Load each folder, or give them to abkit.Results.")
    return found.runs
