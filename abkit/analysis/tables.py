"""The DataFrames that users get and plots draw.

First come the ranking of treatments and the tables that set arms side by side, then those that explain a result from
its transcripts, and last what happened inside the runs.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from itertools import zip_longest
from statistics import fmean

import numpy as np
import pandas as pd

from abkit.analysis import cautions
from abkit.analysis.backfires import families
from abkit.analysis.commands import prefix
from abkit.analysis.comparison import Comparison, task_effects
from abkit.analysis.cost_split import Account, AccountPair, Charge, PricedRequest
from abkit.analysis.evidence import Evidence, is_measured, measured, values_by_pair
from abkit.analysis.source import Source
from abkit.display import dollars, duration
from abkit.errors import AbkitError
from abkit.experiment.ledger import Key, read_ledger
from abkit.experiment.schema import nearest
from abkit.stats.estimate import BASELINE, MIN_TASKS, TREATMENT, Interval, Sample
from abkit.stats.verdict_rule import LEAVE_OFF

INTERVAL = ["estimate", "low", "high"]
ARMS = ["baseline_arm", "treatment_arm"]
ONE_RUN = "one run"  # the note of a task that has no interval for that reason
BY_TASK = [
    *("task", *INTERVAL, "share", "ratio_without", "baseline", "treatment"),
    *("baseline_runs", "baseline_successes", "treatment_runs", "treatment_successes", "note"),
]
LEFT_OUT = "left_out"  # in a table's `attrs`: the lines that say which treatments it lacks, and why

WITHHELD = "withheld"  # likewise: true if it lacks them all
_ROLES = ("baseline", "treatment")
# The reasons that a verdict has when its evidence is sound, with their places in the ranking.
_RANKS = {
    "saves": 0,
    "saves_in_scope": 1,
    "success_unproven": 2,
    "saves_on_these_tasks": 2,
    "too_wide": 2,
    **dict.fromkeys(LEAVE_OFF, 3),
}
_NUMBERS = ["estimate", "low", "high", "new_low", "new_high", "most_saved", "success_delta"]
_SMALLEST_PART = 0.005  # of the baseline's cost; parts that change by less are put together
_KEY = ["task", "rep", "cond"]
_CALL = ["turn", "tool", "family", "program", "command", "file", "result_chars"]
_CALL_TRUTHS = ["failed", "filtered", "cut", "is_rerun"]
_ATTEMPT = "id task rep cond purpose position lane started ended cost_usd cost_estimated outcome void worker".split()


@dataclass(frozen=True)
class Metric:
    """A column of numbers in a table of runs."""

    column: str
    name: str

    def show(self, value: float | None) -> str:
        """Return a value with its unit, or "n/a"."""
        if value is None or not math.isfinite(value):
            return "n/a"
        if self.column.endswith("_usd"):
            return dollars(value)
        sign = "−" if value < 0 else ""
        if self.column == "duration_ms":
            return sign + duration(abs(value) / 1000)
        needs_decimal = abs(value) < 100 and value % 1 != 0
        return f"{sign}{abs(value):,.{1 if needs_decimal else 0}f}"


COST = Metric("cost_usd", "Cost")
EFFORT = [
    Metric("turns", "Turns"),
    Metric("tools", "Tool calls"),
    Metric("reruns", "Re-runs"),
    Metric("input", "Input tokens"),
    Metric("output", "Output tokens"),
    Metric("cache_read", "Cache-read tokens"),
    Metric("cache_create", "Cache-write tokens"),
    Metric("duration_ms", "Duration"),
]


def metric_of(column: str) -> Metric:
    """Return the metric in a column. One that abkit does not know goes by the column's name."""
    return next((metric for metric in (COST, *EFFORT) if metric.column == column), Metric(column, column))


def measure_in(runs: pd.DataFrame, column: str) -> Metric:
    """Return the metric in a column that a user named."""
    measures = list(runs.select_dtypes("number"))
    if column != COST.column and column not in measures:
        raise AbkitError(f"The runs have no column of numbers named {column!r}. {nearest(column, measures)}")
    return metric_of(column)


def is_sound(comparison: Comparison) -> bool:
    """Return whether a comparison's figures can be trusted."""
    return comparison.reason in _RANKS


def unsoundness(comparison: Comparison) -> str:
    """Return a few words on why a comparison's figures cannot be trusted, or nothing if they can."""
    return "" if is_sound(comparison) else f"no verdict: {comparison.reason.replace('_', ' ')}"


def ranked(comparisons: list[Comparison]) -> list[Comparison]:
    """Return those to keep, those to restrict to a scope, the undecided and those to leave off, each cheapest first."""

    def rank(comparison: Comparison) -> tuple[int, float]:
        if not is_sound(comparison):
            return 4, 0
        return _RANKS[comparison.reason], comparison.deciding_ratio.estimate or math.inf

    return sorted(comparisons, key=rank)


def ranking(comparisons: list[Comparison]) -> pd.DataFrame:
    """Return one row for each treatment. One whose evidence is unsound has no figures."""
    rows = []
    for comparison in ranked(comparisons):
        shown = is_sound(comparison)
        ratio = comparison.deciding_ratio if shown else Interval()
        new = comparison.cost_ratio_new_tasks if shown else Interval()
        rows.append(
            {
                "treatment": comparison.treatment,
                "verdict": comparison.verdict,
                "reason": comparison.reason,
                "scope": ", ".join(comparison.scope),
                **asdict(ratio),
                "new_low": new.low,
                "new_high": new.high,
                "most_saved": None if ratio.low is None else max(1 - ratio.low, 0),
                "success_delta": comparison.success_delta.estimate if shown else None,
                "caveats": "; ".join(_caveats(comparison)),
                "baseline_arm": comparison.baseline,
            }
        )
    return pd.DataFrame(rows).astype(dict.fromkeys(_NUMBERS, float))


def _caveats(comparison: Comparison) -> list[str]:
    """Return what most weakens a verdict, each in a few words."""
    if not is_sound(comparison):
        return [unsoundness(comparison)]
    found = []
    if comparison.scope:
        found += ["scope chosen from the data", "the figure is for all tasks"]
    if comparison.reason == "success_unproven":
        found.append("a drop in success is not ruled out")
    if comparison.reason == "success_drops":
        found.append("success drops")
    if comparison.reason == "saves_on_these_tasks":
        found.append("saves on these tasks, but is not shown to on new ones")
    if comparison.rests_on_these_tasks:
        found.append("the interval is for these tasks only")
    if comparison.verdict != "unknown" and cautions.deciding_task(comparison):
        found.append("one task decides the direction")
    evidence = comparison.evidence
    if evidence.unknown.any():
        found.append("some costs unknown")
    if len(evidence.recorded) > 2 * evidence.sample.pairs:
        found.append("some runs missing or set aside")
    return found


def with_arms(table: pd.DataFrame, evidence: Evidence) -> pd.DataFrame:
    """Return the table with the names of the arms that it compares, so that its plot can say them."""
    return table.assign(**dict(zip(ARMS, evidence.arms, strict=True)))


def overall(comparison: Comparison) -> pd.DataFrame:
    """Return the ratio of costs per success with its two intervals: for these tasks, and for new ones like them."""
    is_one_repetition = bool(comparison.tasks) and comparison.evidence.sample.mostly_lone
    rows = [
        {
            "tasks": "These tasks",
            **asdict(comparison.cost_ratio),
            "note": "one repetition" if is_one_repetition else "",
        },
        {"tasks": "New tasks like these", **asdict(comparison.cost_ratio_new_tasks), "note": ""},
    ]
    table = pd.DataFrame(rows).astype(dict.fromkeys(INTERVAL, float)).assign(caveats=unsoundness(comparison))
    return with_arms(table, comparison.evidence)


def deciding(comparison: Comparison) -> pd.DataFrame:
    """Return the ratio of costs per success as one row, with the interval that decided."""
    tasks, ratio = "For new tasks like these", comparison.deciding_ratio
    if comparison.rests_on_these_tasks:
        tasks = "On these tasks"
    elif comparison.scope:
        tasks, ratio = "For new tasks in the scope", comparison.ratio_in_scope
    evidence = comparison.evidence
    is_too_few = not comparison.tasks or len(evidence.sample.steps) < MIN_TASKS
    note = f"it takes {MIN_TASKS} {evidence.unit}s" if is_too_few else ""
    row = {"tasks": tasks, **asdict(ratio), "note": note, "caveats": unsoundness(comparison)}
    return with_arms(pd.DataFrame([row]).astype(dict.fromkeys(INTERVAL, float)), comparison.evidence)


def by_arm(*comparisons: Comparison) -> pd.DataFrame:
    """Return each arm's runs, successes and spend, with the two sums whose ratio is its cost per success.

    The baseline is first, as the graded comparison with most of its runs has it.
    """
    fullest = max(comparisons, key=lambda found: (found.evidence.is_graded, len(found.evidence.baseline_runs)))
    table = pd.DataFrame([_arm(fullest, BASELINE), *(_arm(found, TREATMENT) for found in comparisons)])
    return table.astype(dict.fromkeys(table.columns[5:], float) | {"successes": "Int64"})


def _arm(comparison: Comparison, side: int) -> dict[str, object]:
    evidence = comparison.evidence
    arm = evidence.arms[side]
    summary, delta = comparison.arms[arm], comparison.success_delta if side == TREATMENT else Interval()
    has_grades = summary.successes is not None and bool(evidence.tasks)
    return {
        "cond": arm,
        "role": _ROLES[side],
        "runs": summary.runs,
        "set_aside": int((evidence.recorded["cond"] == arm).sum()) - summary.runs,
        "successes": summary.successes,
        "success_rate": comparison.success_rates[side] if has_grades else None,
        "spend_usd": summary.total_cost_usd,
        "sum_of_mean_costs": evidence.sample.mean_costs[side].sum() if evidence.tasks else None,
        "sum_of_success_rates": evidence.sample.success_rates[side].sum() if has_grades else None,
        "cost_per_success": summary.cost_per_success,
        "q1": summary.q1,
        "median": summary.median,
        "q3": summary.q3,
        "success_delta": delta.estimate,
        "success_low": delta.low,
        "success_high": delta.high,
    }


def runs(*evidences: Evidence) -> pd.DataFrame:
    """Return the runs that count, each with its `role`. The baseline's are first, from the evidence with most."""
    baseline = max((evidence.baseline_runs for evidence in evidences), key=len).assign(role="baseline")
    treated = [evidence.treatment_runs.assign(role="treatment") for evidence in evidences]
    return pd.concat([baseline, *treated], ignore_index=True)


def by_pair(evidence: Evidence, accounts: Mapping[Key, Account], metric: Metric = COST) -> pd.DataFrame:
    """Return one row for each complete pair. A value that is unknown, or only a lower bound, is NaN."""
    runs = evidence.runs
    known = runs.assign(value=runs[metric.column].where(is_measured(runs, metric.column)))
    table = values_by_pair(known, evidence.arms, "value").astype(float)
    table["difference"] = table["treatment"] - table["baseline"]
    table[["baseline_ok", "treatment_ok"]] = values_by_pair(runs, evidence.arms, "ok").astype("boolean")
    parted = [_parting_turn(*(accounts.get((task, rep, arm)) for arm in evidence.arms)) for task, rep in table.index]
    table["parted_at"] = pd.array(parted, dtype="Int64")
    return with_arms(table.reset_index(), evidence)


def _parting_turn(first: Account | None, second: Account | None) -> int | None:
    """Return the first turn in which two runs made different calls, or None if they never did or it is not known."""
    if first is None or second is None:
        return None
    for one, other in zip_longest(first.charges, second.charges):
        if _call_of(one) != _call_of(other):
            return min(charge.turn for charge in (one, other) if charge)
    return None


def _call_of(charge: Charge | None) -> tuple[int, str, str, str] | None:
    return (charge.turn, charge.tool, charge.command, charge.file) if charge else None


def by_task(evidence: Evidence, alpha: float, metric: Metric = COST) -> pd.DataFrame:
    """Return each task's ratio of the metric per success, the lowest first. Without grades it is per run."""
    if metric is not COST:
        evidence = replace(evidence, recorded=measured(evidence.recorded, metric.column))
    if not evidence.tasks:
        numbers = dict.fromkeys([*INTERVAL, "share", "ratio_without"], float)
        return pd.DataFrame(columns=[*BY_TASK, *ARMS, "metric"]).astype(numbers)
    sample = (evidence.sample if metric is COST else evidence.sample_of(evidence.shared[metric.column])).apart()
    if not evidence.is_graded:
        sample = replace(sample, ok=sample.ran)
    successes, rows = sample.by_task(sample.ok), []
    for index, effect in enumerate(task_effects(evidence.tasks, sample, alpha)):
        row = {"task": effect.task, **asdict(effect.cost_ratio), "share": effect.share}
        row["ratio_without"] = effect.ratio_without
        for side, role in enumerate(_ROLES):
            row[role] = sample.mean_costs[side, index]
            row[f"{role}_runs"] = int(sample.runs[side, index])
            row[f"{role}_successes"] = int(successes[side, index]) if evidence.is_graded else None
        row["note"] = "" if effect.cost_ratio.low else _why_no_interval(sample, index, evidence.arms, metric)
        rows.append(row)
    types = dict.fromkeys([*INTERVAL, "ratio_without"], float)
    types |= {"baseline_successes": "Int64", "treatment_successes": "Int64"}  # type: ignore[dict-item]
    table = pd.DataFrame(rows, columns=BY_TASK).astype(types).sort_values("estimate", kind="stable", ignore_index=True)
    return with_arms(table, evidence).assign(metric=metric.column)


def _why_no_interval(sample: Sample, task: int, arms: tuple[str, str], metric: Metric) -> str:
    successes = sample.by_task(sample.ok)[:, task]
    before, after = sample.mean_costs[:, task]
    if failing := [arm for arm, passed in zip(arms, successes, strict=True) if not passed]:
        return f"no success in {' or '.join(failing)}"
    if not (before > 0 and after > 0):
        return f"from {metric.show(before)} to {metric.show(after)} a run"
    if sample.lone[task]:
        return ONE_RUN
    if successes.min() == 1:
        return "one success"
    is_from_one_run = (np.count_nonzero(sample.cost[:, sample.task == task], axis=1) == 1).any()
    return "all from one run" if is_from_one_run else "no variation"


def effort(evidence: Evidence) -> pd.DataFrame:
    """Return each arm's mean turns, tool calls, tokens and time per run, with every task weighing the same."""
    columns = [metric.column for metric in EFFORT]
    means = evidence.shared.groupby(["cond", "task"])[columns].mean().groupby("cond").mean().reindex(evidence.arms)
    table = means.T.set_axis(["baseline", "treatment"], axis=1).dropna(how="all").rename_axis("metric").reset_index()
    return table.assign(ratio=table["treatment"] / table["baseline"].where(table["baseline"] > 0))


def cost_split(pairs: list[AccountPair]) -> pd.DataFrame:
    """Return the dollars per success that each part costs in each arm. Each column adds up to that arm's total.

    Both arms' parts are divided by the baseline's success rate, and a last row has what a change in that rate adds. If
    an arm has no success, the dollars are `per` run.
    """
    columns = ["part", "baseline", "treatment", "change", "per", "total_change"]
    if not pairs:
        return pd.DataFrame(columns=columns)
    before, after = _parts([pair.baseline for pair in pairs]), _parts([pair.treatment for pair in pairs])
    table = pd.DataFrame({"baseline": pd.Series(before), "treatment": pd.Series(after)}).fillna(0)
    is_small = (table["treatment"] - table["baseline"]).abs() <= _SMALLEST_PART * table["baseline"].sum()
    small = table[is_small].sum()
    table = table[~is_small].sort_values("baseline", ascending=False)
    table.loc["Everything else"] = small
    rate_before = fmean(pair.baseline_passed for pair in pairs)
    rate_after = fmean(pair.treatment_passed for pair in pairs)
    if is_per_success := rate_before and rate_after:
        table /= rate_before
        if rate_after != rate_before:
            name = "More successes" if rate_after > rate_before else "Fewer successes"
            table.loc[name] = 0, table["treatment"].sum() * (rate_before / rate_after - 1)
    table["change"] = table["treatment"] - table["baseline"]
    table = table.assign(per="success" if is_per_success else "run", total_change=table["change"].sum())
    return table.rename_axis("part").reset_index()


def _parts(runs: list[Account]) -> dict[str, float]:
    """Return the mean dollars per run of each part."""
    sums: Counter[str] = Counter()
    for run in runs:
        sums.update({"Fixed prompt": run.prompt, "Model's output": run.output, "Unexplained": run.unexplained})
        if run.compaction:
            sums.update({"Compaction": run.compaction})
        for call, usd in run.carrying:
            sums.update({f"Bash: {call.family}" if call.tool == "Bash" else f"{call.tool} tool": usd})
    return {part: usd / len(runs) for part, usd in sums.items()}


def break_even(pairs: list[AccountPair]) -> pd.DataFrame:
    """Return one row for all filtered commands together, then one for each family of them."""
    rows = [
        (
            *(family.name, family.filtered, family.saved_usd, family.break_even),
            *asdict(family.rerun_rate).values(),
            *(family.keep, sorted(family.commands)),
        )
        for family in families(pairs)
    ]
    columns = ["family", "filtered", "saved_usd", "break_even", "rerun_rate", "low", "high", "keep", "programs"]
    return pd.DataFrame(rows, columns=columns).astype({"keep": bool})


def requests(source: Source) -> pd.DataFrame:
    """Return one row for each API request of each run that has a transcript."""
    rows = [
        (*key, turn, *request)
        for key, account in source.accounts.items()
        for turn, request in enumerate(account.requests, 1)
    ]
    table = pd.DataFrame(rows, columns=[*_KEY, "turn", *PricedRequest._fields])
    table = table.astype({"rep": int, "turn": int, "is_subagent": bool, "cost_usd": float})
    table["context"] = table["input"] + table["cache_read"] + table["cache_create"]
    table["cumulative_usd"] = table.groupby(_KEY)["cost_usd"].cumsum()
    return table


def calls(source: Source) -> pd.DataFrame:
    """Return one row for each tool call of each run that has a transcript."""
    rows = []
    for key, account in source.accounts.items():
        for call in account.charges:
            program = prefix(call.command) if call.command else call.tool
            what = (call.turn, call.tool, call.family, program, call.command, call.file, call.result_chars)
            rows.append((*key, *what, call.failed, call.filtered, call.cut, call.is_rerun, call.usd))
    table = pd.DataFrame(rows, columns=[*_KEY, *_CALL, *_CALL_TRUTHS, "cost_usd"])
    return table.astype({"rep": int, "turn": int, "cost_usd": float, **dict.fromkeys(_CALL_TRUTHS, bool)})


def along_conversations(runs: pd.DataFrame, column: str) -> pd.DataFrame:
    """Return the runs that have this measure and are steps of a longer conversation, with their `prompt`, from 1."""
    runs = runs.reset_index(drop=True)
    steps = runs[runs["conversation"].fillna("").ne("") & runs["step"].notna()]
    steps = steps.assign(prompt=steps.groupby("conversation")["step"].rank(method="dense").astype(int))
    steps = steps[steps.groupby("conversation")["prompt"].transform("max") > 1]
    return steps[is_measured(steps, column)].sort_values("prompt")


def attempts(source: Source) -> pd.DataFrame:
    """Return one row for each start of the agent in the ledger: runs, pilot runs and warm-ups, void or not."""
    entries = read_ledger(source.folder).values() if source.folder else ()
    table = pd.DataFrame([asdict(attempt) | {"cond": attempt.arm} for attempt in entries], columns=_ATTEMPT)
    for column in ("started", "ended"):
        table[column] = pd.to_datetime(table[column].astype(float), unit="s", utc=True)
    return table.astype({"rep": int, "cost_usd": float})
