"""Find the rows of a table that are not runs: totals and averages, and copies of other rows."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from statistics import median

from abkit.formats.table import cells
from abkit.formats.table.columns import Row

_SUMMARY_WORD = re.compile(
    r"\b((grand |sub-?|overall )?(totals?|sums?|averages?|avg|means?|medians?)|overall|all( tasks| runs)?"
    r"|min(imum)?|max(imum)?|count|std ?dev|gesamt(ergebnis)?|summe|mittelwert|durchschnitt|somme|moyenne|promedio"
    r"|totale|totaal|итого|среднее)\b",
    re.I,
)
_DISTINCT_ROWS_BEYOND_CHANCE = 10  # so many different runs do not all happen an even number of times


def has_summary_word(name: str) -> bool:
    """Return whether a task's name holds a word such as Total or Average."""
    return bool(_SUMMARY_WORD.search(name))


def summaries(rows: Sequence[dict[str, str]]) -> list[int]:
    """Return the places of rows that sum up others, in a table whose cells are all text.

    Such a row's task is a word like Total or Average, perhaps beside the name of an arm or a task. A real task of that
    name differs: it has repetitions, or a record of how it ran, or a `rep` in a table of single runs.
    """
    tasks = {row["task"] for row in rows}
    other_names = {"", *(row[column].casefold() for row in rows for column in ("task", "cond"))}
    suspects = {task for task in tasks if has_summary_word(task) and _without_summary_word(task) in other_names}
    if not suspects or suspects == tasks:
        return []
    runs_of = Counter((row["task"], row["cond"]) for row in rows)
    usual_runs = median(runs for (task, _), runs in runs_of.items() if task not in suspects)
    repeated = _repeated_tasks([row for row in rows if row["task"] in suspects], usual_runs)

    def is_run(row: dict[str, str]) -> bool:
        has_record = bool(row.get("outcome") or row.get("started"))
        is_numbered_single_run = usual_runs == 1 and not cells.is_empty(row.get("rep", ""))
        return row["task"] in repeated or has_record or is_numbered_single_run

    return [place for place, row in enumerate(rows) if row["task"] in suspects and not is_run(row)]


def without_copies(rows: Sequence[Row]) -> list[int]:
    """Return the places of the rows that are runs, in a table with no `rep`.

    Runs with round costs are often equal by chance. So an equal row is a copy only if it is too detailed for chance, or
    if the whole table is there several times.
    """
    keys = [tuple(map(str, row.values())) for row in rows]
    times = Counter(keys)
    copies = _copies_of_table(keys)
    seen: Counter[Hashable] = Counter()
    kept = []
    for place, (row, key) in enumerate(zip(rows, keys, strict=True)):
        seen[key] += 1
        times_in_one_copy = times[key] // copies
        if seen[key] == 1 or (seen[key] <= times_in_one_copy and not _is_detailed(row)):
            kept.append(place)
    return kept


def _repeated_tasks(rows: list[dict[str, str]], usual_runs: float) -> set[str]:
    """Return the tasks that have repetitions in some arm: rows that differ, or as many rows as other tasks have."""
    groups = defaultdict(list)
    for row in rows:
        if row["cond"]:
            groups[row["task"], row["cond"]].append(tuple(row.values()))
    return {task for (task, _), runs in groups.items() if len(set(runs)) > 1 or len(runs) >= usual_runs > 1}


def _without_summary_word(task: str) -> str:
    return _SUMMARY_WORD.sub("", task).strip(" :.()*=").casefold()


def _copies_of_table(keys: Sequence[Hashable]) -> int:
    """Return how many times the whole table is there, whether appended to itself or in any order."""
    times = Counter(keys)
    copies = math.gcd(*times.values()) or 1
    first = list(keys[: len(keys) // copies])
    is_appended = len(set(first)) > 2 and first * copies == list(keys)
    return copies if is_appended or len(times) >= _DISTINCT_ROWS_BEYOND_CHANCE else 1


def _is_detailed(row: Row) -> bool:
    """Return whether another run is unlikely to equal this one."""
    cost = round(row["cost_usd"] or 0, 9)
    digits = f"{cost:.9f}".replace(".", "").strip("0")
    has_precise_cost = round(cost, 3) != cost and len(digits) >= 4
    return bool(has_precise_cost or row.get("duration_ms") or row.get("output"))
