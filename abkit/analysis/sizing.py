"""Choose how many repetitions an experiment needs, and warn of what that size cannot answer."""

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
        cannot_answer = f"The budget cannot answer this question: {odds}."
        good = next((option for option in self.options if self._chance(option) >= GOOD_CHANCE), None)
        if good is None:
            yield f"{cannot_answer} Even {self.options[-1].reps} repetitions would not."
        elif self._is_affordable(good):
            yield f"With reps = {chosen.reps}, {odds}. {good.reps} would give {percent(self._chance(good))}."
        else:
            yield f"{cannot_answer} That takes {good.reps} repetitions and up to {dollars(good.most_usd)}."

    def design_warnings(self) -> Iterator[str]:
        """Yield a warning if there are too few pairs to keep a tool, and one if there are too few tasks."""
        reps, tasks = self.chosen.reps, len(self.noise.cost)
        needed = pairs_to_keep(self.config.decision.success_margin, alpha_per_treatment(self._treatments))
        if reps * tasks < needed:
            yield f"Keep needs {needed} pairs even when every run passes."
        worth_having = self.noise.reps_worth_having
        if reps > max(worth_having, 4) and tasks < ENOUGH_TASKS:
            yield (
                f"More tasks would help more than more repetitions: past about {max(worth_having, 2):.0f} repetitions, "
                f"what {count(tasks, 'task')} cannot show is how the effect differs from task to task."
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
        last_pair_at_worst = len(self.config.arms) * self.config.agent.max_budget_usd
        return option.most_usd <= self.left_usd - last_pair_at_worst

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
