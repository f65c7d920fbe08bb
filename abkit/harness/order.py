"""Put the runs in an order in which going first favours no arm."""

from collections.abc import Container, Iterator
from typing import NamedTuple


class Pair(NamedTuple):
    """One repetition of one task: the runs that go back to back. With several treatments there are more than two."""

    task: str
    rep: int
    todo: list[tuple[int, str]]  # position and arm


def arm_order(arms: list[str], task: int, rep: int) -> list[str]:
    """AB then BA, from task to task and from repetition to repetition. Three or more arms also take turns to lead."""
    lead = (task + (rep - 1) // 2) % len(arms) if len(arms) > 2 else 0
    rotated = arms[lead:] + arms[:lead]
    return rotated if (task + rep) % 2 else rotated[::-1]


def pairs_left(tasks: list[str], arms: list[str], reps: int, done: Container[tuple[str, int, str]]) -> Iterator[Pair]:
    for rep in range(1, reps + 1):
        for index, task in enumerate(tasks):
            order = enumerate(arm_order(arms, index, rep), 1)
            if todo := [(position, arm) for position, arm in order if (task, rep, arm) not in done]:
                yield Pair(task, rep, todo)
