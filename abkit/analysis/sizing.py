"""Choose how many repetitions an experiment needs, and warn of what that size cannot answer.

The chance of a verdict grows with the number of pairs, whether they come from more tasks or from more repetitions. So
adding tasks never mends a budget that is too small. It is advised in two cases only: when the largest size has too few
pairs, and when the same money could also tell more about other tasks.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from abkit.analysis.power import Ceiling, Option, Outlook, right_chance
from abkit.display import count, dollars, percent
from abkit.formats.experiment import Config
from abkit.stats.forecast import Chances, Noise, chances
from abkit.stats.level import alpha_per_treatment
from abkit.stats.verdict_rule import pairs_to_keep

SIZES = (2, 4, 6, 8, 12, 16, 24)
GOOD_CHANCE = 0.8
SURE_CHANCE = 0.9  # once a size has this even with high noise, larger ones are not tried
NEAR_BEST = 0.02  # a smaller gain in chance is not worth a larger size
ENOUGH_TASKS = 20  # with this many, more tasks are no longer advised


def outlook(noise: Noise, config: Config, effect: float, left_usd: float, top: Ceiling | None, basis: str) -> Outlook:
    """Return the sizes for a tool that saves `effect`, with one chosen.

    That is the smallest with a good chance that `left_usd` allows, unless the experiment sets `reps`.
    """
    sizing = _Sizing(noise, config, effect, left_usd)
    warnings = [*sizing.budget_warnings(), *sizing.design_warnings()]
    if top and effect > 0:
        warnings += sizing.ceiling_warnings(top)
    return Outlook(effect, sizing.chosen.reps, sizing.options, top, basis, warnings)


def remedy(options: list[Option], effect: float, config: Config, left_usd: float) -> str:
    """Return what to do when no size that fits the budget has a good chance."""
    if good := _first_good(options, effect):
        more_usd = math.ceil(_shortfall_usd(good, config, left_usd))
        return f"Raise budget_usd by {dollars(more_usd)}, or plan for a larger effect."
    if _shortfall_usd(options[-1], config, left_usd) > 0:
        return "Raise budget_usd and add tasks to spend it on, or plan for a larger effect."
    return "Add tasks, or plan for a larger effect."


def _first_good(options: list[Option], effect: float) -> Option | None:
    return next((option for option in options if right_chance(option.chances, effect) >= GOOD_CHANCE), None)


def _shortfall_usd(option: Option, config: Config, left_usd: float) -> float:
    """Return how much more money a size needs than is left. Its last pair starts only if its worst case fits."""
    last_pair_at_worst = len(config.arms) * config.agent.max_budget_usd
    return option.most_usd + last_pair_at_worst - left_usd


@dataclass(frozen=True)
class _Sizing:
    noise: Noise
    config: Config
    effect: float
    left_usd: float

    @cached_property
    def options(self) -> list[Option]:
        """The sizes in order, up to the first that is nearly sure to answer, or to the experiment's own."""
        sizes = set(SIZES)
        if self._fixed_reps:
            sizes.add(self._fixed_reps)
        options: list[Option] = []
        for reps in sorted(sizes):
            is_sure = bool(options) and options[-1].low >= SURE_CHANCE
            if is_sure and reps > (self._fixed_reps or 0):
                break
            options.append(self._option(reps))
        return options

    @cached_property
    def chosen(self) -> Option:
        """The experiment's own size, or else the smallest whose chance is good, or near the best that is affordable."""
        if self._fixed_reps:
            return next(option for option in self.options if option.reps == self._fixed_reps)
        affordable = [option for option in self.options if self._is_affordable(option)]
        best = max(self._chance(option) for option in affordable or self.options[:1])
        enough = min(GOOD_CHANCE, best - NEAR_BEST)
        return next(option for option in self.options if self._chance(option) >= enough)

    def budget_warnings(self) -> Iterator[str]:
        """Yield a warning if the chosen size may cost too much, and one if it is unlikely to answer."""
        chosen = self.chosen
        if not self._is_affordable(chosen):
            yield (
                f"{count(chosen.reps, 'repetition')} may cost {dollars(chosen.most_usd)}, "
                f"and the budget has {dollars(self.left_usd)} left."
            )
        if self._chance(chosen) >= GOOD_CHANCE:
            return
        odds = f"the chance of the right verdict is {percent(self._chance(chosen))}"
        good = _first_good(self.options, self.effect)
        if good and self._is_affordable(good):
            yield f"With reps = {chosen.reps}, {odds}. {good.reps} would give {percent(self._chance(good))}."
            return
        advice = remedy(self.options, self.effect, self.config, self.left_usd)
        largest = self.options[-1]
        if good:
            yield (
                f"The budget cannot answer this question: {odds}. That takes {good.reps} repetitions and up to "
                f"{dollars(good.most_usd)}, and adding tasks would not make it cheaper. {advice}"
            )
            return
        limit = count(len(self.noise.cost), "task") if self._is_affordable(largest) else "The budget"
        yield (
            f"{limit} cannot answer this question: {odds}. Even {largest.reps} repetitions, for up to "
            f"{dollars(largest.most_usd)}, would give only {percent(self._chance(largest))}. {advice}"
        )

    def design_warnings(self) -> Iterator[str]:
        """Yield a warning if there are too few pairs to keep a tool, and one if a likely answer rests on few tasks."""
        reps, tasks = self.chosen.reps, len(self.noise.cost)
        needed = pairs_to_keep(self.config.decision.success_margin, alpha_per_treatment(self._treatments))
        if reps * tasks < needed:
            yield f"Keep needs {needed} pairs even when every run passes."
        has_many_reps = reps > max(self.noise.reps_worth_having, 4)
        if has_many_reps and tasks < ENOUGH_TASKS and self._chance(self.chosen) >= GOOD_CHANCE:
            yield (
                f"The verdict will rest on only {count(tasks, 'task')}. As many pairs, on more tasks with 4 "
                "repetitions each, would have about the same price and chance, and would tell more about your other "
                "work."
            )

    def ceiling_warnings(self, top: Ceiling) -> Iterator[str]:
        """Yield a warning for each thing that a treatment may trim, if removing all of it would not be detected."""
        for name, share in _trimmed(top, self.config):
            chance = self._simulate(self.noise, self.chosen.reps, share).keep
            if chance < GOOD_CHANCE and share < 1:
                yield (
                    f"The ceiling for a tool that only trims {name} ({percent(share)}) is below what this experiment "
                    f"can detect: even a perfect one would be kept {percent(chance)} of the time."
                )

    @property
    def _fixed_reps(self) -> int | None:
        return self.config.reps if "reps" in self.config.model_fields_set else None

    @property
    def _treatments(self) -> int:
        return len(self.config.arms) - 1

    def _chance(self, option: Option) -> float:
        return right_chance(option.chances, self.effect)

    def _is_affordable(self, option: Option) -> bool:
        return _shortfall_usd(option, self.config, self.left_usd) <= 0

    def _simulate(self, noise: Noise, reps: int, saving: float) -> Chances:
        config = self.config
        return chances(noise, reps, saving, config.decision, stop_early=config.stop_early, treatments=self._treatments)

    def _option(self, reps: int) -> Option:
        noise, ratio = self.noise, 1 - self.effect
        likely = self._simulate(noise, reps, self.effect)
        at_extremes = [self._simulate(noise.scaled(quantile), reps, self.effect) for quantile in (0.9, 0.1)]
        right = [right_chance(found, self.effect) for found in (likely, *at_extremes)]
        baseline_usd_per_rep = float(noise.cost.sum())
        runs = likely.reps * len(noise.cost) * len(self.config.arms)
        return Option(
            reps=reps,
            chances=likely,
            low=min(right),
            high=max(right),
            usd=likely.reps * baseline_usd_per_rep * (1 + self._treatments * ratio),
            most_usd=reps * baseline_usd_per_rep * (1 + self._treatments * max(1, ratio)),
            hours=None if noise.seconds is None else runs * noise.seconds / 3600,
        )


def _trimmed(top: Ceiling, config: Config) -> Iterator[tuple[str, float]]:
    """Yield what the treatments could be trimming, with its share: hooks work on output, and rules on prose.

    A plugin can hold either.
    """
    baseline, *treatments = config.arms.values()
    has_plugin = any(arm.plugin_dir for arm in treatments)
    has_hooks = any(arm.settings for arm in treatments)
    has_rules = any(
        arm.append_system_prompt_file or arm.append_system_prompt != baseline.append_system_prompt for arm in treatments
    )
    if has_hooks or has_plugin:
        yield "Bash output", top.bash_output
    if has_rules or has_plugin:
        yield "the model's prose", top.prose
