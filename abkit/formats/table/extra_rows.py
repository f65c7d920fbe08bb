"""Find the rows of a table that are not runs: totals and averages, and copies of other rows."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from statistics import median
from typing import Any

from abkit.formats.table import cells

Row = dict[str, Any]

_SUMMARY_WORD = re.compile(
    r"\b((grand |sub-?|overall )?(totals?|sums?|averages?|avg|means?|medians?)|overall|all( tasks| runs)?"
    r"|min(imum)?|max(imum)?|count|std ?dev|gesamt(ergebnis)?|summe|mittelwert|durchschnitt|somme|moyenne|promedio"
    r"|totale|totaal|итого|среднее)\b",
    re.I,
)
_DISTINCT_ROWS_BEYOND_CHANCE = 10  # so many different runs do not all happen an even number of times


def has_summary_word(name: str) -> bool:
    return bool(_SUMMARY_WORD.search(name))


def summaries(rows: Sequence[dict[str, str]]) -> list[int]:
    """Return the places of rows that sum up others, in a table whose cells are all text.

    Such a row's task is a word like Total or Average, perhaps beside the name of an arm or a task. A real task of that
    name differs: it has repetitions, or a record of how it ran, or a `rep` in a table of single runs.
    """
    tasks, arms = ({row[column] for row in rows} for column in ("task", "cond"))
    beside = {"", *(name.casefold() for name in tasks | arms)}
    named = {task for task in tasks if has_summary_word(task) and _without_summary_word(task) in beside}
    if not named or named == tasks:
        return []
    runs_of = Counter((row["task"], row["cond"]) for row in rows)
    usual_runs = median(runs for (task, _), runs in runs_of.items() if task not in named)
    distinct = defaultdict(set)
    for row in rows:
        if row["task"] in named:
            distinct[row["task"], row["cond"]].add(tuple(row.values()))
    real = {task for (task, arm), found in distinct.items() if arm and len(found) > 1}
    real |= {task for (task, arm), runs in runs_of.items() if arm and runs >= usual_runs > 1}

    def is_run(row: dict[str, str]) -> bool:
        is_numbered = not cells.is_empty(row.get("rep", ""))
        return bool(
            row["task"] in real or row.get("outcome") or row.get("started") or (is_numbered and usual_runs == 1)
        )

    return [place for place, row in enumerate(rows) if row["task"] in named and not is_run(row)]


def summaries_warning(tasks: Sequence[str]) -> str:
    names = ", ".join(repr(task) for task in list(dict.fromkeys(tasks))[:5])
    return f"Left out, because they look like totals or averages: the rows of {names}. If one is a task, rename it."


def without_copies(rows: Sequence[Row]) -> list[int]:
    """Return the places of the rows that are runs, in a table with no `rep`.

    Runs with round costs are often equal by chance. So an equal row is a copy only if it is too detailed for chance, or
    if the whole table is there several times.
    """
    keys = [tuple(row.values()) for row in rows]
    times, copies = Counter(keys), _copies_of_table(keys)
    seen: Counter[Hashable] = Counter()
    kept = []
    for place, (row, key) in enumerate(zip(rows, keys, strict=True)):
        seen[key] += 1
        if seen[key] == 1 or (seen[key] <= times[key] // copies and not _is_detailed(row)):
            kept.append(place)
    return kept


def copies_warning(dropped: int) -> str:
    return "1 repeated row was dropped." if dropped == 1 else f"{dropped} repeated rows were dropped."


def _without_summary_word(task: str) -> str:
    return _SUMMARY_WORD.sub("", task).strip(" :.()*=").casefold()


def _copies_of_table(keys: Sequence[Hashable]) -> int:
    times = Counter(keys)
    copies = math.gcd(*times.values()) or 1
    first = list(keys[: len(keys) // copies])
    is_appended = len(set(first)) > 2 and first * copies == list(keys)
    return copies if is_appended or len(times) >= _DISTINCT_ROWS_BEYOND_CHANCE else 1


def _is_detailed(row: Row) -> bool:
    """Return whether another run is unlikely to equal this one."""
    cost = round(row["cost_usd"] or 0, 9)
    digits = f"{cost:.9f}".replace(".", "").strip("0")
    return bool((round(cost, 3) != cost and len(digits) >= 4) or row.get("duration_ms") or row.get("output"))
