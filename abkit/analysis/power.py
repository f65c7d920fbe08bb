"""Lay out what each size of experiment would cost and would be likely to answer, and choose one."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from abkit.analysis.costs.cost_split import Account
from abkit.analysis.wording.advice import pairs_to_keep
from abkit.display import count, dollars, duration, percent
from abkit.formats.experiment import Config
from abkit.formats.text import FORMAT
from abkit.stats.forecast import Chances, Noise, chances

SIZES = (2, 4, 6, 8, 12, 16, 24)
GOOD_CHANCE = 0.8


@dataclass(frozen=True)
class Option:
    reps: int
    chances: Chances
    low: float  # the chance of the right verdict, if the noise is higher than the runs showed
    high: float
    usd: float  # on average, with early stopping
    most_usd: float
    hours: float | None


@dataclass(frozen=True)
class Ceiling:
    """The most that a tool can save directly, as a share of the baseline's spend."""

    bash_output: float
    prose: float


def ceiling(accounts: list[Account]) -> Ceiling | None:
    total = sum(run.total for run in accounts)
    return (
        Ceiling(sum(run.bash_output for run in accounts) / total, sum(run.prose for run in accounts) / total)
        if total
        else None
    )


@dataclass(frozen=True, repr=False)
class Outlook:
    """What an experiment would cost and answer. `to_dict()` is its stable form; in a notebook it draws itself."""

    effect: float
    reps: int
    options: list[Option]
    ceiling: Ceiling | None
    basis: str
    warnings: list[str]
    frozen: bool = False

    @property
    def _aim(self) -> str:
        return "keep" if self.effect > 0 else "leave it off"

    @property
    def _premise(self) -> str:
        return f"If the tool {'saves' if self.effect > 0 else 'adds'} {percent(abs(self.effect))}"

    def _right(self, option: Option) -> float:
        return option.chances.keep if self.effect > 0 else option.chances.leave_off

    def _table(self) -> list[list[str]]:
        head = [
            "Repetitions",
            "Keep",
            "Restrict",
            "Leave it off",
            "Don't know",
            f"Range for {self._aim}",
            "Cost",
            "At most",
            "Time",
        ]
        rows = [
            [
                f"{o.reps}{' (chosen)' if o.reps == self.reps else ''}",
                *map(percent, (o.chances.keep, o.chances.restrict, o.chances.leave_off, o.chances.unknown)),
                f"{percent(o.low)} to {percent(o.high)}",
                dollars(o.usd),
                dollars(o.most_usd),
                "n/a" if o.hours is None else duration(3600 * o.hours),
            ]
            for o in self.options
        ]
        return [head, *rows]

    def _notes(self) -> list[str]:
        notes = [self.basis]
        if self.ceiling:
            notes.append(
                f"Ceiling (inferred): removing all Bash output would save at most {percent(self.ceiling.bash_output)} "
                f"directly, and removing all of the model's prose {percent(self.ceiling.prose)}."
            )
        return notes

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self)}

    def __repr__(self) -> str:
        table = self._table()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)) for row in table]
        return "\n".join(
            [
                f"{self._premise}, the chance of each verdict is:",
                *lines,
                *self._notes(),
                *(f"WARNING: {w}" for w in self.warnings),
            ]
        )

    def _repr_html_(self) -> str:
        from abkit.report.planning import outlook_html  # only a notebook asks, and only then are plots imported

        return outlook_html(self)


def outlook(noise: Noise, config: Config, effect: float, left_usd: float, top: Ceiling | None, basis: str) -> Outlook:
    """Choose the smallest size with a good chance that the budget allows, unless `reps` is set."""
    treatments, tasks = len(config.arms) - 1, len(noise.cost)
    fixed = config.reps if "reps" in config.model_fields_set else None

    def simulate(world: Noise, reps: int, saving: float = effect) -> Chances:
        return chances(world, reps, saving, config.decision, stop_early=config.stop_early, treatments=treatments)

    def right(found: Chances) -> float:
        return found.keep if effect > 0 else found.leave_off

    def option(reps: int) -> Option:
        likely, *others = (simulate(world, reps) for world in (noise, noise.scaled(0.9), noise.scaled(0.1)))
        span = [right(each) for each in (likely, *others)]
        per_rep = float(noise.cost.sum())
        hours = noise.seconds and likely.reps * tasks * len(config.arms) * noise.seconds / 3600
        usd = likely.reps * per_rep * (1 + treatments * (1 - effect))
        return Option(
            reps, likely, min(span), max(span), usd, reps * per_rep * (1 + treatments * max(1, 1 - effect)), hours
        )

    options: list[Option] = []
    for reps in sorted({*SIZES, fixed or SIZES[0]}):
        if not options or options[-1].low < 0.9 or reps <= (fixed or 0):
            options.append(option(reps))
    room = left_usd - len(config.arms) * config.agent.max_budget_usd  # the last pair must fit at its worst
    affordable = [o for o in options if o.most_usd <= room] or options[:1]
    best = max(right(o.chances) for o in affordable)
    chosen = next(
        o for o in options if (o.reps == fixed if fixed else right(o.chances) >= min(GOOD_CHANCE, best - 0.02))
    )

    def warnings() -> Iterator[str]:
        good = next((o for o in options if right(o.chances) >= GOOD_CHANCE), None)
        if chosen.most_usd > room:
            yield (
                f"{count(chosen.reps, 'repetition')} may cost {dollars(chosen.most_usd)}, "
                f"and the budget has {dollars(left_usd)} left."
            )
        if right(chosen.chances) < GOOD_CHANCE:
            odds = f"the chance of the right verdict is {percent(right(chosen.chances))}"
            if good and good.most_usd <= room:
                yield f"With reps = {chosen.reps}, {odds}. {good.reps} would give {percent(right(good.chances))}."
            else:
                price = (
                    f"That takes {good.reps} repetitions and up to {dollars(good.most_usd)}"
                    if good
                    else f"Even {options[-1].reps} repetitions would not"
                )
                yield f"The budget cannot answer this question: {odds}. {price}."
        if chosen.reps * tasks < (needed := pairs_to_keep(config.decision.success_margin, 0.05 / treatments)):
            yield f"Keep needs {needed} pairs even when every run passes."
        if chosen.reps > max(noise.reps_worth_having, 4) and tasks < 20:
            yield (
                "More tasks would help more than more repetitions: "
                f"past about {max(noise.reps_worth_having, 2):.0f} repetitions, "
                f"what {count(tasks, 'task')} cannot show is how the effect differs from task to task."
            )
        for name, share in _trimmed(top, config) if top and effect > 0 else ():
            if (chance := simulate(noise, chosen.reps, share).keep) < GOOD_CHANCE and share < 1:
                yield (
                    f"The ceiling for a tool that only trims {name} ({percent(share)}) is below what this experiment "
                    f"can detect: even a perfect one would be kept {percent(chance)} of the time."
                )

    return Outlook(effect, chosen.reps, options, top, basis, list(warnings()))


def _trimmed(top: Ceiling, config: Config) -> Iterator[tuple[str, float]]:
    """What the treatments could be trimming: hooks in settings work on output, and rules and plugins on prose."""
    baseline, *treatments = config.arms.values()
    if any(arm.settings or arm.plugin_dir for arm in treatments):
        yield "Bash output", top.bash_output
    if any(
        arm.plugin_dir or arm.append_system_prompt_file or arm.append_system_prompt != baseline.append_system_prompt
        for arm in treatments
    ):
        yield "the model's prose", top.prose
