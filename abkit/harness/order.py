"""Put the runs in an order in which going first favours no arm."""

from collections.abc import Container, Iterable, Mapping
from itertools import groupby
from typing import NamedTuple

from abkit.experiment.ledger import Key
from abkit.experiment.tasks import Task
from abkit.experiment.text import digest


class PlannedRun(NamedTuple):
    position: int  # in its pair, from 1
    arm: str
    task: str


class Pair(NamedTuple):
    """One repetition of one conversation: all its steps in one arm, then in the next. Most often it has one step."""

    conversation: str
    rep: int
    runs: list[PlannedRun]  # those that are still to do


def arm_order(arms: list[str], place: int, rep: int) -> list[str]:
    """Return AB, then BA, by conversation and by repetition. More arms also take turns to lead."""
    lead = (place + (rep - 1) // 2) % len(arms) if len(arms) > 2 else 0
    rotated = arms[lead:] + arms[:lead]
    return rotated if (place + rep) % 2 else rotated[::-1]


def shuffled(tasks: list[Task]) -> list[str]:
    """Return the tasks' names in an order that has nothing to do with their sense, so that the first few are a sample.

    A conversation's steps stay together.
    """
    return [task.name for task in sorted(tasks, key=lambda task: digest(task.conversation))]


def shuffled_conversations(tasks: list[Task]) -> list[list[str]]:
    """Return the names of each conversation's tasks, in the order of `shuffled`."""
    conversation = {task.name: task.conversation for task in tasks}
    return [list(steps) for _, steps in groupby(shuffled(tasks), conversation.get)]


def pairs_left(
    order: Iterable[tuple[str, int]], conversations: Mapping[str, str], arms: list[str], done: Container[Key]
) -> list[Pair]:
    """Return the pairs that still lack a run. `order` has tasks and repetitions, and `conversations` is by task."""
    pairs, places = [], {name: place for place, name in enumerate(dict.fromkeys(conversations.values()))}
    for (name, rep), group in groupby(order, key=lambda each: (conversations[each[0]], each[1])):
        steps, turns = [task for task, _ in group], enumerate(arm_order(arms, places[name], rep), 1)
        planned = [PlannedRun(position, arm, task) for position, arm in turns for task in steps]
        if runs := [run for run in planned if (run.task, rep, run.arm) not in done]:
            pairs.append(Pair(name, rep, runs))
    return pairs


def runs_in(pairs: list[Pair]) -> int:
    """Return how many runs these pairs have still to do."""
    return sum(len(pair.runs) for pair in pairs)
