"""Record on a table of runs where it came from, so that its experiment's plan can decide."""

from typing import Any

import pandas as pd

from abkit.files.plan import Plan


def with_origin(
    runs: pd.DataFrame, source: str, plan: Plan | None, config: dict[str, Any], warnings: list[str]
) -> pd.DataFrame:
    """Return the runs with their source, plan, thresholds and warnings in `attrs`."""
    runs.attrs = config | {"source": source, "rows": len(runs), "warnings": warnings}
    if plan:
        runs.attrs["plan"] = plan.model_dump_json()
    return runs
