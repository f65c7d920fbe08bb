"""Choose the size of an experiment, from its baseline's noise and the effect to detect. Warn of what it cannot answer.

Tasks are added first and repetitions last: a repetition tells nothing new about how the tool's effect differs by task.
"""

import math
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd

from abkit.analysis.evidence import measured
from abkit.analysis.power import Ceiling, Option, Outlook, right_chance
from abkit.analysis.verdict import compare_all
from abkit.claude.prices import Prices, is_priced, price_of
from abkit.display import count, dollars, percent, tasks_in
from abkit.experiment.config import Config, Experiment
from abkit.experiment.ledger import WARM_UP, Attempt
from abkit.stats.forecast import GOOD_CHANCE, Chances, Noise, chances

TASKS = (24, 36, 48, 72, 100, 150, 200, 300, 500, 1000)
REPS = (2, 3, 4, 6, 8, 12)
SURE_CHANCE = 0.9  # once a size has this even with high noise, larger ones are not tried
NEAR_BEST = 0.05  # a smaller gain in chance is not worth a larger size
USUAL_EFFECT = 0.2
SMALLEST_EFFECT, LARGEST_EFFECT = 0.01, 0.99
TYPICAL_NOISE = 0.3  # the standard deviation of log cost within a task, assumed when no task was run twice
PRIOR_RUNS = 1  # how many runs' weight the other tasks have in one task's noise
SUCCESS_PRIOR_RUNS = 0.25  # failures cluster by task, so a task's own record counts for most
PAUSE = 10  # times the usual time between two runs; after more than that, collection had stopped
MIN_NOISE = 1e-6  # simulated runs with no variation would have no interval


def outlook(noise: Noise, config: Config, effect: float, left_usd: float, top: Ceiling | None, basis: str) -> Outlook:
    """Return the sizes for a tool that saves `effect`, with one chosen.

    That is the smallest with a good chance that `left_usd` allows, unless the experiment sets `reps`.
    """
    sizing = _Sizing(noise, config, effect, left_usd)
    chosen, warnings = sizing.chosen, list(sizing.size_warnings())
    if top and effect > 0:
        warnings += sizing.ceiling_warnings(top)
    basis += f" Costs are forecasts. Only the budget is a limit, and {dollars(left_usd)} of it is left."
    return Outlook(effect, chosen.tasks, chosen.reps, sizing.options, top, basis, warnings)


@dataclass(frozen=True)
class _Sizing:
    noise: Noise
    config: Config
    effect: float
    left_usd: float

    @cached_property
    def task_counts(self) -> list[int]:
        """The usual numbers of tasks, each raised to the end of a conversation."""
        return sorted({int(self.noise.steps_for(tasks).sum()) for tasks in TASKS})

    @cached_property
    def options(self) -> list[Option]:
        """The sizes in order, up to the first that is nearly sure to answer, or to the experiment's own."""
        have, own_reps = len(self.noise.cost), self.config.reps or 0
        sizes = [(tasks, 1) for tasks in self.task_counts if tasks < have]
        sizes += [(have, reps) for reps in sorted({1, *REPS, own_reps} - {0})]
        options: list[Option] = []
        for tasks, reps in sizes:
            is_sure = bool(options) and options[-1].low >= SURE_CHANCE
            if not is_sure or (tasks, reps) == (have, own_reps):
                options.append(self._option(tasks, reps))
        return options

    @cached_property
    def chosen(self) -> Option:
        """The experiment's own size, or else the smallest whose chance is good, or near the best that is affordable."""
        if self.config.reps:
            own_size = len(self.noise.cost), self.config.reps
            return next(option for option in self.options if (option.tasks, option.reps) == own_size)
        affordable = [option for option in self.options if self._shortfall_usd(option) <= 0]
        best = max(self._chance(option) for option in affordable or self.options[:1])
        enough = GOOD_CHANCE if best >= GOOD_CHANCE else best - NEAR_BEST
        return next(option for option in self.options if self._chance(option) >= enough)

    def size_warnings(self) -> Iterator[str]:
        """Yield a warning if the chosen size may cost too much, and say what would make a better one."""
        chosen, have = self.chosen, len(self.noise.cost)
        if self._shortfall_usd(chosen) > 0:
            yield f"{chosen.name} may cost {dollars(chosen.most_usd)}, and only {dollars(self.left_usd)} is left."
        is_good = self._chance(chosen) >= GOOD_CHANCE
        if is_good and chosen.reps == 1:
            return
        odds = f"With {chosen.name}, the chance of the right verdict is {percent(self._chance(chosen))}."
        enough = next(filter(self._are_enough, self.task_counts), None)
        if enough is None:
            yield f"{odds} Even {TASKS[-1]} tasks would not make it {percent(GOOD_CHANCE)}. Plan for a larger effect."
            return
        if is_good and enough > chosen.tasks * chosen.reps:
            return
        better, steps = self._option(enough, 1), []
        if enough > have:
            more = enough - have
            prompts = more // (better.conversations - len(self.noise.steps))  # longer ones would give fewer
            steps.append(f"mine {count(more, 'more task')} with `abkit tasks mine --limit {more} --prompts {prompts}`")
        if (shortfall := self._shortfall_usd(better)) > 0:
            steps.append(f"raise budget_usd by {dollars(math.ceil(shortfall))}")
        if self.config.reps:
            steps.append("leave `reps` out")
        size = tasks_in(enough, better.conversations)
        gain = f"{size}, once each, would give {percent(self._chance(better))} for about {dollars(better.usd)}"
        yield f"{odds} {gain}: {', and '.join(steps)}." if steps else odds

    def ceiling_warnings(self, top: Ceiling) -> Iterator[str]:
        """Yield a warning for each thing that a treatment may trim, if removing all of it would not be detected."""
        for name, share in _trimmed(top, self.config):
            chance = self._chances(self.chosen.tasks, self.chosen.reps, share, self.noise).keep
            if chance < GOOD_CHANCE and share < 1:
                yield (
                    f"The ceiling for a tool that only trims {name} ({percent(share)}) is below what this experiment "
                    f"can detect: even a perfect one would be kept {percent(chance)} of the time."
                )

    @property
    def _treatments(self) -> int:
        return len(self.config.arms) - 1

    def _are_enough(self, tasks: int) -> bool:
        """Return whether this many tasks, run once, have a good chance. Those yet to be mined need some to spare."""
        to_spare = NEAR_BEST if tasks > len(self.noise.cost) else 0
        return self._simulate(tasks, 1, self.noise) >= GOOD_CHANCE + to_spare

    def _chance(self, option: Option) -> float:
        return right_chance(option.chances, self.effect)

    def _shortfall_usd(self, option: Option) -> float:
        """Return how much more money a size needs than is left. Its last pair starts only if its worst case fits."""
        return option.most_usd + len(self.config.arms) * self.config.agent.max_budget_usd - self.left_usd

    def _chances(self, tasks: int, reps: int, saving: float, noise: Noise) -> Chances:
        config = self.config
        return chances(
            noise, tasks, reps, saving, config.decision, stop_early=config.stop_early, treatments=self._treatments
        )

    def _simulate(self, tasks: int, reps: int, noise: Noise) -> float:
        return right_chance(self._chances(tasks, reps, self.effect, noise), self.effect)

    def _option(self, tasks: int, reps: int) -> Option:
        noise, ratio = self.noise, 1 - self.effect
        likely = self._chances(tasks, reps, self.effect, noise)
        right = [self._simulate(tasks, reps, noise.scaled(quantile)) for quantile in (0.9, 0.1)]
        right.append(right_chance(likely, self.effect))
        baseline_usd_per_rep = tasks * float(noise.cost.mean())
        runs = likely.reps * tasks * len(self.config.arms)
        return Option(
            tasks=tasks,
            conversations=len(noise.steps_for(tasks)),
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


def noise_of(
    runs: pd.DataFrame, conversations: list[list[str]], seconds: float | None = None, follow_ups: Container[str] = ()
) -> Noise:
    """Return what the runs tell about these conversations' tasks. Those with no runs take after the others, in turn."""
    tasks = [task for steps in conversations for task in steps]
    known = measured(runs, "cost_usd")
    by_task = known.assign(log=np.log(known["cost_usd"]), ok=known["ok"].fillna(1)).groupby("task")  # ungraded: passed
    seen = by_task.agg(cost=("cost_usd", "mean"), variance=("log", "var"), runs=("log", "size"), passes=("ok", "sum"))
    seen = seen.fillna(0)
    if any(task in seen.index for task in tasks):
        seen = seen[seen.index.isin(tasks)]

    df = int((seen["runs"] - 1).sum())
    pooled_variance = float(((seen["runs"] - 1) * seen["variance"]).sum() / df) if df else TYPICAL_NOISE**2
    pooled_success = seen["passes"].sum() / seen["runs"].sum()

    rows = _one_row_for_each(conversations, seen)
    own_df = rows["runs"] - 1
    variance = (own_df * rows["variance"] + PRIOR_RUNS * pooled_variance) / (own_df + PRIOR_RUNS)
    success = (rows["passes"] + SUCCESS_PRIOR_RUNS * pooled_success) / (rows["runs"] + SUCCESS_PRIOR_RUNS)
    return Noise(
        cost=rows["cost"].to_numpy(),
        sd=np.sqrt(variance).to_numpy() + MIN_NOISE,
        success=success.to_numpy(),
        seconds=seconds,
        df=df,
        steps=np.array([len(steps) for steps in conversations]),
        follow_ups=tuple(number for number, task in enumerate(tasks) if task in follow_ups),
    )


def _one_row_for_each(conversations: list[list[str]], seen: pd.DataFrame) -> pd.DataFrame:
    """Return each task's own row, or else that of the same step elsewhere, since later steps cost more."""
    whole = [steps for steps in conversations if all(task in seen.index for task in steps)]
    models = sorted(whole) or [[task] for task in seen.index]
    shuffled, tasks = np.random.default_rng(0).permutation(len(models)), []
    for number, steps in enumerate(conversations):
        model = models[shuffled[number % len(models)]]
        tasks += [task if task in seen.index else model[min(step, len(model) - 1)] for step, task in enumerate(steps)]
    return seen.loc[tasks]


def seconds_per_run(attempts: Iterable[Attempt]) -> float | None:
    """Return the mean time from the start of one run to the next in its lane, which takes in set-up and verify."""
    starts = sorted((attempt.lane, attempt.started) for attempt in attempts if attempt.purpose != WARM_UP)
    gaps = np.array([later - earlier for (lane, earlier), (next_lane, later) in pairwise(starts) if lane == next_lane])
    return float(gaps[gaps <= PAUSE * np.median(gaps)].mean()) if len(gaps) else None


def known_effect(
    experiment: Experiment, runs: pd.DataFrame, prices: Prices, screened: Callable[[str], float | None] | None
) -> tuple[float, str]:
    """Return the treatments' smallest saving, which takes most runs, and the words for where it comes from.

    `runs` are a pilot's, or earlier ones.
    """
    found = []
    for arm in list(experiment.config.arms)[1:]:
        known = [
            (_measured(runs, experiment.baseline, arm), "which the earlier runs proved"),
            (_by_price(runs, experiment, arm, prices), "going by the two models' prices"),
            (screened(arm) if screened else None, "as the screen priced it"),
            (USUAL_EFFECT, "as nothing is known of it; `effect` sets another"),
        ]
        found.append(next((saving, origin) for saving, origin in known if saving and abs(saving) >= SMALLEST_EFFECT))
    saving, origin = min(found, key=lambda effect: abs(effect[0]))
    return round(min(max(saving, -LARGEST_EFFECT), LARGEST_EFFECT), 2), origin


def _measured(runs: pd.DataFrame, baseline: str, arm: str) -> float | None:
    if not {baseline, arm} <= set(runs["cond"]):
        return None
    (comparison,) = compare_all(runs, baseline, arm, {})
    return 1 - (comparison.cost_ratio.estimate or 1) if comparison.reason in ("saves", "costs_more") else None


def _by_price(runs: pd.DataFrame, experiment: Experiment, arm: str, prices: Prices) -> float | None:
    """Return what the arm's model would save on the runs' tokens, or on its input alone if they have none."""
    models = experiment.model_of(experiment.baseline), experiment.model_of(arm)
    if not all(is_priced(model, prices) for model in models):
        return None
    tokens = runs[["input", "output", "cache_read", "cache_create"]].sum().to_numpy()
    before, after = (price_of(model, prices) for model in models)
    if not tokens.any():
        return 1 - after.input / before.input
    return 1 - float(tokens @ after[:4] / (tokens @ before[:4]))
