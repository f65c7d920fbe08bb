"""Put the runs in an order in which going first favours no arm."""

from collections.abc import Container, Iterable
from typing import NamedTuple

from abkit.formats.digest import digest
from abkit.formats.ledger import Key
from abkit.formats.tasks import Task


class PlannedRun(NamedTuple):
    position: int  # in its pair, from 1
    arm: str


class Pair(NamedTuple):
    """One repetition of one task: the runs that go back to back. With several treatments there are more than two."""

    task: str
    rep: int
    runs: list[PlannedRun]  # those that are still to do


def arm_order(arms: list[str], task: int, rep: int) -> list[str]:
    """Return AB, then BA, from task to task and from repetition to repetition. More arms also take turns to lead."""
    lead = (task + (rep - 1) // 2) % len(arms) if len(arms) > 2 else 0
    rotated = arms[lead:] + arms[:lead]
    return rotated if (task + rep) % 2 else rotated[::-1]


def shuffled(tasks: list[Task]) -> list[str]:
    """Return the tasks' names in an order that has nothing to do with their sense, so that the first few are a sample.

    A conversation's steps stay together.
    """
    return [task.name for task in sorted(tasks, key=lambda task: digest(task.conversation))]


def pairs_left(order: Iterable[tuple[str, int]], tasks: list[str], arms: list[str], done: Container[Key]) -> list[Pair]:
    """Return the pairs, each a task and a repetition in `order`, that still lack a run."""
    pairs, places = [], {task: place for place, task in enumerate(tasks)}
    for task, rep in order:
        planned = [PlannedRun(position, arm) for position, arm in enumerate(arm_order(arms, places[task], rep), 1)]
        if runs := [run for run in planned if (task, rep, run.arm) not in done]:
            pairs.append(Pair(task, rep, runs))
    return pairs


def runs_in(pairs: list[Pair]) -> int:
    """Return how many runs these pairs have still to do."""
    return sum(len(pair.runs) for pair in pairs)
