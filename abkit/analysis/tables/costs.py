"""Tables that explain a result from its transcripts. All of it is inferred."""

from collections import Counter
from dataclasses import asdict
from statistics import fmean

import pandas as pd

from abkit.analysis.costs import backfires as signs
from abkit.analysis.costs import break_even as filters
from abkit.analysis.costs.cost_split import Account
from abkit.analysis.costs.pairs import AccountPair

SMALLEST_PART = 0.005  # of the baseline's cost; parts that change by less are put together
MORE_SUCCESSES, FEWER_SUCCESSES = "More successes", "Fewer successes"


def cost_split(pairs: list[AccountPair]) -> pd.DataFrame:
    """Return the dollars per success that each part costs in each arm. Each column adds up to that arm's total.

    Both arms' parts are divided by the baseline's success rate, and a last row has what a change in that rate adds. If
    an arm has no success, the dollars are per run.
    """
    columns = ["part", "baseline", "treatment", "change"]
    if not pairs:
        return pd.DataFrame(columns=columns)
    before, after = _parts([pair.baseline for pair in pairs]), _parts([pair.treatment for pair in pairs])
    table = pd.DataFrame({"baseline": pd.Series(before), "treatment": pd.Series(after)}).fillna(0)
    is_small = (table["treatment"] - table["baseline"]).abs() <= SMALLEST_PART * table["baseline"].sum()
    small = table[is_small].sum()
    table = table[~is_small].sort_values("baseline", ascending=False)
    table.loc["Everything else"] = small
    if is_per_success(pairs):
        rate_before = fmean(pair.baseline_passed for pair in pairs)
        rate_after = fmean(pair.treatment_passed for pair in pairs)
        table /= rate_before
        if rate_after != rate_before:
            name = MORE_SUCCESSES if rate_after > rate_before else FEWER_SUCCESSES
            table.loc[name] = 0, table["treatment"].sum() * (rate_before / rate_after - 1)
    table["change"] = table["treatment"] - table["baseline"]
    return table.rename_axis("part").reset_index()


def is_per_success(pairs: list[AccountPair]) -> bool:
    """Return whether both arms have a success among these pairs."""
    return any(pair.baseline_passed for pair in pairs) and any(pair.treatment_passed for pair in pairs)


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


def backfires(pairs: list[AccountPair]) -> pd.DataFrame:
    """Return one row for each way in which a saving can backfire, with a pair that shows it."""
    rows = []
    for finding in signs.findings(pairs) if pairs else ():
        example = (finding.example.task, finding.example.rep) if finding.example else (None, None)
        rows.append(
            (finding.name, finding.found, finding.baseline, finding.treatment, finding.usd, *example, finding.note)
        )
    columns = ["sign", "found", "baseline", "treatment", "added_usd", "task", "rep", "note"]
    return pd.DataFrame(rows, columns=columns).astype({"rep": "Int64", "added_usd": float, "found": bool})


def break_even(pairs: list[AccountPair]) -> pd.DataFrame:
    """Return one row for all filtered commands together, then one for each family of them."""
    rows = [
        (
            *(family.name, family.filtered, family.saved_usd, family.break_even),
            *asdict(family.rerun_rate).values(),
            *(family.keep, sorted(family.commands)),
        )
        for family in filters.families(pairs)
    ]
    columns = ["family", "filtered", "saved_usd", "break_even", "rerun_rate", "low", "high", "keep", "programs"]
    return pd.DataFrame(rows, columns=columns).astype({"keep": bool})
