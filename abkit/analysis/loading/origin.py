"""Record on a table of runs where it came from, so that its experiment's plan can decide.

The plan itself goes in `attrs`, which pandas drops at a merge, a concat or `to_csv`. So a plain column also gives each
arm's role, which is enough to know the baseline and to withhold the verdict of an unfinished experiment.
"""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from abkit.analysis.evidence import Evidence
from abkit.analysis.judge import deciding_look
from abkit.formats.frozen_plan import Plan
from abkit.formats.table.frame import tidy
from abkit.stats.sequential import schedule

ROLE = "abkit_role"
BASELINE, TREATMENT = "baseline", "treatment"  # of a source that orders its arms, but has no plan
PLANNED_BASELINE, FINISHED, UNFINISHED = "planned baseline", "finished treatment", "unfinished treatment"


def with_origin(
    runs: pd.DataFrame, source: str, plan: Plan | None, config: dict[str, Any], warnings: list[str]
) -> pd.DataFrame:
    """Return the runs with their source, plan, thresholds and warnings in `attrs`, and their arm's role in a column."""
    if plan:
        runs[ROLE] = runs["cond"].map(_planned_roles(runs, plan))
    elif config.get("arms") and ROLE not in runs:
        baseline, *treatments = config["arms"]
        runs[ROLE] = runs["cond"].map({baseline: BASELINE} | dict.fromkeys(treatments, TREATMENT))
    runs.attrs = config | {"source": source, "rows": len(runs), "warnings": warnings}
    if plan:
        runs.attrs["plan"] = plan.model_dump_json()
    return runs


def marked_baselines(runs: pd.DataFrame) -> list[str]:
    """Return the arm that was loaded as the baseline, or nothing if no arm or several were."""
    arms = list(runs.loc[_has_role(runs, [BASELINE, PLANNED_BASELINE]), "cond"].unique())
    return arms if len(arms) == 1 else []


def is_unfinished(runs: pd.DataFrame) -> bool:
    """Return whether any of the runs was loaded before its experiment had reached the look that decides."""
    return bool(_has_role(runs, [UNFINISHED]).any())


def had_plan(runs: pd.DataFrame) -> bool:
    """Return whether any of the runs was loaded with a plan, or has the columns that `abkit collect` writes."""
    was_collected = runs["position"].notna() & runs["first_read"].notna()
    return bool((was_collected | _has_role(runs, [PLANNED_BASELINE, FINISHED, UNFINISHED])).any())


def _has_role(runs: pd.DataFrame, roles: Sequence[str]) -> pd.Series:
    # A merge of two loaded tables gives the column a suffix.
    return runs.filter(regex=f"^{ROLE}").isin(roles).any(axis=1)


def _planned_roles(runs: pd.DataFrame, plan: Plan) -> dict[str, str]:
    arms = list(plan.arms)
    roles = dict.fromkeys(arms[:1], PLANNED_BASELINE)
    for treatment in arms[1:]:
        roles[treatment] = FINISHED if _has_reached_verdict(runs, (arms[0], treatment), plan) else UNFINISHED
    return roles


def _has_reached_verdict(runs: pd.DataFrame, arms: tuple[str, str], plan: Plan) -> bool:
    last_look = schedule(plan)[-1][0]
    planned = runs[runs["cond"].isin(arms) & runs["task"].isin(list(plan.tasks)) & runs["rep"].between(1, last_look)]
    if len(planned) == 2 * len(plan.tasks) * last_look:
        return True  # with no need to apply the rule
    return deciding_look(Evidence(tidy(planned), arms, plan), plan)[2]
