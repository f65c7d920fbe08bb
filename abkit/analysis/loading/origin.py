"""Record on a table of runs where it came from, so that its experiment's plan can decide.

The plan itself goes in `attrs`, which pandas drops at a merge, a concat or `to_csv`. So a plain column also gives each
arm's role, which is enough to know the baseline and to withhold the verdict of an unfinished experiment.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from abkit.analysis.progress import undecided_treatments
from abkit.formats.frozen_plan import Plan

ROLE = "abkit_role"
BASELINE, TREATMENT = "baseline", "treatment"  # of a source that orders its arms, but has no plan
PLANNED_BASELINE, FINISHED, UNFINISHED = "planned baseline", "finished treatment", "unfinished treatment"


@dataclass(frozen=True)
class Origin:
    """What a table's `attrs` say of where it came from."""

    name: str
    plan: Plan | None
    arms: list[str]  # in their declared order, the baseline first; empty if there is none
    thresholds: dict[str, float]  # those in experiment.toml
    rows: int  # when it was loaded
    warnings: list[str]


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


def read_origin(runs: pd.DataFrame) -> Origin:
    """Return what `with_origin` recorded, with empty values for a table that was not loaded by abkit."""
    attrs = runs.attrs
    plan = Plan.model_validate_json(attrs["plan"]) if "plan" in attrs else None
    return Origin(
        name=attrs.get("source", "The runs"),
        plan=plan,
        arms=list(plan.arms if plan else attrs.get("arms", ())),
        thresholds=attrs.get("decision", {}),
        rows=attrs.get("rows", 0),
        warnings=list(attrs.get("warnings", ())),
    )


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
    is_role = [str(name).startswith(ROLE) for name in runs.columns]  # a merge gives the column a suffix
    if not any(is_role):
        return pd.Series(False, index=runs.index)
    return runs.loc[:, is_role].isin(roles).any(axis=1)


def _planned_roles(runs: pd.DataFrame, plan: Plan) -> dict[str, str]:
    arms = list(plan.arms)
    undecided = undecided_treatments(runs, plan)
    roles = dict.fromkeys(arms[:1], PLANNED_BASELINE)
    for treatment in arms[1:]:
        roles[treatment] = UNFINISHED if treatment in undecided else FINISHED
    return roles
