"""The table of a plan's forecast."""

import pandas as pd

from abkit.analysis.power import Outlook, chosen_option, right_chance


def by_size(outlook: Outlook) -> pd.DataFrame:
    """Return one row for each size that was tried."""
    return pd.DataFrame(
        {
            "tasks": option.tasks,
            "reps": option.reps,
            "chance": right_chance(option.chances, outlook.effect),
            "low": option.low,
            "high": option.high,
            "usd": option.usd,
            "most_usd": option.most_usd,
            "hours": option.hours,
            **{verdict: getattr(option.chances, verdict) for verdict in ("keep", "restrict", "leave_off", "unknown")},
            "chosen": option is chosen_option(outlook),
        }
        for option in outlook.options
    )
