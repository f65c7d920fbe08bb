"""Read and write plan.json: what was decided before the first measured run, and the order of the runs."""

import re
from collections.abc import Container, Iterable, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, PositiveInt, model_validator

from abkit.experiment.config import Between, Cache, Decision
from abkit.experiment.ledger import Key
from abkit.experiment.schema import Stored, read_stored, write_stored
from abkit.experiment.tasks import Task
from abkit.experiment.text import digest
from abkit.experiment.upgrade import SET_UP_FILE, comparable_keys, plan_in_pairs

NAME = "plan.json"
FORMAT = 2
Fingerprint = dict[str, str]
SET_UP = "the project's set-up of Claude Code"
# What shows in a paid run that a treatment acted: a hook's answer, a call of its tool, or just that it was set up.
# It is "unseen" where a transcript cannot tell, as of a hook that also hands output back unchanged.
ActsBy = Literal["hook", "call", "setup", "unseen", "nothing"]
HOOK_ACTS = "hook"  # among an arm's `calls`: a hook that acts is the tool's, and so is a use of it


class PlannedArm(Stored):
    """What was known of one arm when the plan was frozen."""

    model: str = ""
    effort: str = ""
    tool_version: str = ""
    acts_by: ActsBy = "nothing"  # as `abkit check` found
    placebo: bool = False
    calls: list[str] = []  # how the agent calls its tool: the start of a tool's name, or such as "Bash:rtk"
    caveats: list[str] = []  # why its reported cost is wrong, which leaves it with no verdict
    commands: list[str] = []  # its installer, wrapper and proxy
    installed: list[str] = []  # the configuration files that its installer wrote
    install_s: float | None = None  # the installer's median time for one task
    between: Between | None = None
    files: dict[str, str] | None = None  # a hash of each script and plugin that it uses, by its name


class Extension(Stored):
    """Pairs that were added once collection had begun: those that give the first `tasks` this many `reps` each."""

    tasks: PositiveInt
    reps: PositiveInt
    pairs: PositiveInt  # of the whole experiment, from then on


class Plan(Stored):
    """The content of plan.json. Collection follows `order`, and its looks and its end are numbers of those pairs."""

    format: int = FORMAT
    frozen_at: str = ""
    effect: float | None = None  # the saving that `abkit plan` planned for; None if `collect` froze it
    run_usd: float | None = None  # what `abkit plan` expected a run to cost
    context: int = 0  # the tokens of the largest request among the baseline's runs that `abkit plan` knew
    reps: int = Field(gt=0)
    frozen_tasks: PositiveInt  # how many of `tasks` it had before any was added
    looks: list[PositiveInt] = Field(min_length=1)  # the numbers of pairs after which a verdict may be given
    extensions: list[Extension] = []
    budget_stop: PositiveInt | None = None  # the pairs that were done, with no gap, when the money ran out
    decided: dict[str, tuple[PositiveInt, float]] = {}  # by treatment that no extension reopens: its pairs and level
    stops_on_these_tasks: bool = False  # whether the interval for these very tasks ends collection
    decision: Decision = Decision()
    arms: dict[str, PlannedArm]
    tasks: dict[str, str]  # name: start commit, in the order in which they run
    conversations: dict[str, str] = {}  # by task that is a step of one; its steps are neighbours in `tasks`
    continuing: list[str] = []  # the steps that go on from the agent's own work
    commit: str = ""  # what the experiment's `commit` resolved to
    project_config: bool = False
    cache: Cache = Cache()
    cli_version: str = ""
    abkit_version: str = ""
    sandboxed: bool = False
    payer: str = ""
    notional: bool = False  # a subscription pays, so the dollars are list prices and no bill
    fingerprint: Fingerprint = {}  # all that must not change, by the name a user knows it by

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, stored: Any) -> Any:
        return plan_in_pairs(stored) if isinstance(stored, dict) and stored.get("format") == 1 else stored

    @model_validator(mode="after")
    def _looks_rise(self) -> Self:
        if self.looks != sorted(set(self.looks)) or self.looks[-1] > self.frozen_tasks * self.reps:
            raise ValueError("looks must rise, and end within the plan's pairs. Restore the file as abkit wrote it")
        return self

    @property
    def target(self) -> int:
        """The pairs to collect, extensions included."""
        return self.extensions[-1].pairs if self.extensions else self.looks[-1]

    @property
    def most_reps(self) -> int:
        """The most repetitions that any task has, extensions included."""
        return max([self.reps, *(each.reps for each in self.extensions)])

    def conversation_of(self, task: str) -> str:
        """Return the name of a task's conversation, which is its own if it stands alone."""
        return self.conversations.get(task, task)

    @property
    def ends(self) -> list[int]:
        """The numbers of pairs in `order` after which no conversation is half done. Only these can be looks."""
        turns = [(self.conversation_of(task), rep) for task, rep in self.order]
        return [done for done, turn in enumerate(turns, 1) if turns[done : done + 1] != [turn]]

    @property
    def order(self) -> list[tuple[str, int]]:
        """Each pair's task and repetition: all tasks once before any is repeated. The last may lie beyond `target`."""
        sizes = [(self.frozen_tasks, self.reps), *((each.tasks, each.reps) for each in self.extensions)]
        names = list(self.tasks)
        pairs = ((task, rep) for tasks, reps in sizes for rep in range(1, reps + 1) for task in names[:tasks])
        return list(dict.fromkeys(pairs))


def read_plan(folder: Path) -> Plan | None:
    """Return the folder's plan, or None if none has been frozen."""
    return read_stored(Plan, folder / NAME)


def write_plan(folder: Path, plan: Plan) -> None:
    """Write the folder's plan.json."""
    write_stored(folder / NAME, plan)


class PlannedRun(NamedTuple):
    position: int  # in its pair, from 1
    arm: str
    task: str


class Pair(NamedTuple):
    """One repetition of one conversation: all its steps in one arm, then in the next. Most often it has one step."""

    conversation: str
    rep: int
    runs: list[PlannedRun]  # those that are still to do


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


def arm_order(arms: list[str], place: int, rep: int) -> list[str]:
    """Return AB, then BA, by conversation and by repetition. More arms also take turns to lead.

    That evens out whatever favours the run that goes second, such as a change in the API's load.
    """
    lead = (place + (rep - 1) // 2) % len(arms) if len(arms) > 2 else 0
    rotated = arms[lead:] + arms[:lead]
    return rotated if (place + rep) % 2 else rotated[::-1]


def changes(frozen: Fingerprint, now: Fingerprint, whole: bool = True) -> list[str]:
    """Return each difference in words. Unless `whole`, `now` is only a part of the fingerprint."""
    keys = {**now, **frozen} if whole else now
    differing = comparable_keys([key for key in keys if frozen.get(key) != now.get(key)], frozen, now)
    if any(key.startswith(SET_UP_FILE) for key in differing):
        differing = [key for key in differing if key != SET_UP]
    return list(dict.fromkeys(_change(key, frozen.get(key), now.get(key)) for key in differing))


def _change(key: str, before: str | None, after: str | None) -> str:
    owner = key.rpartition(": ")[0] or key  # the task or the arm
    if (before is None or after is None) and re.search("install|between", key.rpartition(": ")[2]):
        owner = key  # an arm can gain or lose these
    if before is None:
        return f"{owner} was added"
    if after is None:
        return f"{owner} was removed"
    if re.fullmatch(r"[0-9a-f]{12}", after):
        return f"{key} changed"
    return f"{key} changed from {before or 'none'} to {after or 'none'}"


def shuffled(tasks: list[Task]) -> list[str]:
    """Return the tasks' names in an order that has nothing to do with their sense, so that the first few are a sample.

    A conversation's steps stay together.
    """
    return [task.name for task in sorted(tasks, key=lambda task: digest(task.conversation))]


def shuffled_conversations(tasks: list[Task]) -> list[list[str]]:
    """Return the names of each conversation's tasks, in the order of `shuffled`."""
    conversation = {task.name: task.conversation for task in tasks}
    return [list(steps) for _, steps in groupby(shuffled(tasks), conversation.get)]


def runs_in(pairs: list[Pair]) -> int:
    """Return how many runs these pairs have still to do."""
    return sum(len(pair.runs) for pair in pairs)
