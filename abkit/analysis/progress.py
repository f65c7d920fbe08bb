import pandas as pd

from abkit.analysis.verdict import compare_all
from abkit.formats.frozen_plan import Plan


def undecided_treatments(runs: pd.DataFrame, plan: Plan) -> list[str]:
    if runs.empty:
        return list(plan.arms)[1:]
    runs.attrs["plan"] = plan.model_dump_json()
    return [c.treatment for c in compare_all(runs, None, None, {}) if c.reason == "unfinished"]
