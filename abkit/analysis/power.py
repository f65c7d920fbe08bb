"""A plan's forecast: what each size of an experiment would cost, and would be likely to answer."""

from dataclasses import asdict, dataclass, field
from typing import Any

import pandas as pd

from abkit.analysis.cost_split import Account
from abkit.display import dollars, duration, percent, printable, tasks_in
from abkit.experiment.text import FORMAT
from abkit.stats.forecast import Chances


@dataclass(frozen=True)
class Option:
    """One size of the experiment."""

    tasks: int
    conversations: int
    reps: int
    chances: Chances
    low: float  # the chance of the right verdict, if the noise is higher than the runs showed
    high: float  # and if it is lower
    usd: float  # on average, with early stopping
    most_usd: float  # on average, if it never stops early and the tool saves nothing
    hours: float | None  # with one job

    @property
    def name(self) -> str:
        return f"{tasks_in(self.tasks, self.conversations)} × {self.reps}"


@dataclass(frozen=True)
class Ceiling:
    """The most that a tool can save directly, as a share of the baseline's spend."""

    bash_output: float
    prose: float


@dataclass(frozen=True)
class Mix:
    """How the cost of some work divides among groups of parts."""

    name: str
    shares: dict[str, float]


@dataclass(frozen=True, repr=False)
class Outlook:
    """What an experiment would cost and would be likely to answer.

    Attributes:
        effect: The saving that was planned for.
        tasks: The number of tasks that was chosen.
        reps: How often each of them is run.
        options: For each size, its `tasks`, `conversations` and `reps`, each verdict's `chances`, `usd` and `hours`.
        ceiling: The most that a tool could save by trimming Bash output or prose, or None without transcripts.
        basis: A sentence on the runs that the forecast rests on.
        warnings: What the chosen size cannot answer.
        frozen: Whether this call wrote plan.json.
        mixes: With a history, the `shares` of cost of the team, of all tasks, and of each task.
    """

    effect: float
    tasks: int
    reps: int
    options: list[Option]
    ceiling: Ceiling | None
    basis: str
    warnings: list[str]
    frozen: bool = False
    mixes: list[Mix] = field(default_factory=list)

    @property
    def by_size(self) -> pd.DataFrame:
        """One row for each size, in `tasks` and `reps`: the `chance` of the right verdict, its range, and `usd`.

        `abkit.plot.power` draws it.
        """
        sizes = pd.DataFrame(self.options).drop(columns=["conversations", "chances"])
        sizes.insert(2, "chance", [right_chance(option.chances, self.effect) for option in self.options])
        verdicts = pd.DataFrame([option.chances for option in self.options]).drop(columns="reps")
        return sizes.join(verdicts).assign(chosen=[option is chosen_option(self) for option in self.options])

    def to_dict(self) -> dict[str, Any]:
        """Return what `abkit plan --json` prints."""
        return {"format": FORMAT, **asdict(self)}

    def __repr__(self) -> str:
        lines = [f"{premise(self.effect)}, the chance of each verdict is:", *_aligned(table(self)), *notes(self)]
        lines += _aligned(mix_table(self))
        lines += [f"WARNING: {warning}" for warning in self.warnings]
        return "\n".join(lines)


def ceiling(accounts: list[Account]) -> Ceiling | None:
    """Return the shares of these runs' spend that went on Bash output and on prose, or None if they cost nothing."""
    total = sum(run.total for run in accounts)
    if not total:
        return None
    return Ceiling(*(sum(run.parts[part] for run in accounts) / total for part in ("bash", "prose")))


def chosen_option(outlook: Outlook) -> Option:
    """Return the size that was chosen."""
    return next(option for option in outlook.options if (option.tasks, option.reps) == (outlook.tasks, outlook.reps))


def right_chance(chances: Chances, effect: float) -> float:
    """Return the chance of the right verdict on a tool that saves `effect`."""
    return chances.keep if effect > 0 else chances.leave_off


def right_verdict(effect: float) -> str:
    """Return the right verdict on a tool that saves `effect`, in words."""
    return "keep" if effect > 0 else "leave it off"


def premise(effect: float) -> str:
    """Return the start of a sentence that states the assumed effect, such as "If the tool saves 20%"."""
    verb = "saves" if effect > 0 else "adds"
    return f"If the tool {verb} {percent(abs(effect))}"


def table(outlook: Outlook) -> list[list[str]]:
    """Return a header, and a row of text for each size."""
    verdicts = ["Keep", "Leave it off", "Don't know", f"Range for {right_verdict(outlook.effect)}"]
    header = ["Tasks × repetitions", *verdicts, "Cost", "If no saving", "Time, one job"]
    return [header, *(_row(option, is_chosen=option is chosen_option(outlook)) for option in outlook.options)]


def _row(option: Option, is_chosen: bool) -> list[str]:
    return [
        f"{option.tasks} × {option.reps}" + (" (chosen)" if is_chosen else ""),
        percent(option.chances.keep),
        percent(option.chances.leave_off),
        percent(option.chances.unknown),
        f"{percent(option.low)} to {percent(option.high)}",
        dollars(option.usd),
        dollars(option.most_usd),
        "n/a" if option.hours is None else duration(3600 * option.hours),
    ]


def mix_table(outlook: Outlook) -> list[list[str]]:
    """Return a header and a row of text for each mix of costs, or nothing if there is none."""
    if not outlook.mixes:
        return []
    rows = [[printable(mix.name), *map(percent, mix.shares.values())] for mix in outlook.mixes]
    return [["Share of cost", *outlook.mixes[0].shares], *rows]


def notes(outlook: Outlook) -> list[str]:
    """Return the sentences that go under the table."""
    if outlook.ceiling is None:
        return [outlook.basis]
    return [
        outlook.basis,
        f"Ceiling (inferred): removing all Bash output would save at most {percent(outlook.ceiling.bash_output)} "
        f"directly, and removing all of the model's prose {percent(outlook.ceiling.prose)}.",
    ]


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)) for row in rows]
