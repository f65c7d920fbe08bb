"""How often the interval covers the truth, and how often each verdict is given: 2,000 experiments a cell."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from abkit.formats.experiment import Decision
from abkit.stats.level import ALPHA
from abkit.stats.verdict_rule import rule
from benchmarks.table import table, target
from benchmarks.worlds import COST, OK, SETS, draw, in_parallel, pick, true_ratio

DRAWS = 2000
SIZES = (8, 30, 100, 500)
LONE_SIZES = (20, 50)
GROUPINGS = {"each task": None, "2 kinds": 2, "4 kinds": 4}
NULL = "No effect"
ORDER = "No effect, going second −5%"
DROP = "Cost per success −30%, success −15 points"
UNEVEN = "Two tasks −40%, six +15%"
SPREAD = "Each task its own effect, sd 25%"
BROKEN = "Six tasks −40%, two always broken"
BROKEN_ALONE = "The same, with no other failure"
TWO_BROKEN = {"ratio": 0.6, "kept": np.array([1] * 6 + [0] * 2)}
# The arguments of `draw` for each truth. Those of DROP and SPREAD are made anew for each experiment.
TRUTHS = {
    NULL: {},
    ORDER: {"second": 0.95},
    "Cost −10%": {"ratio": 0.9},
    "Cost −20%": {"ratio": 0.8},
    "Cost −40%": {"ratio": 0.6},
    "Cost +18%": {"ratio": 1.18},
    DROP: {},
    UNEVEN: {"ratio": np.array([0.6] * 2 + [1.15] * 6)},
    SPREAD: {},
    BROKEN: TWO_BROKEN,
    BROKEN_ALONE: TWO_BROKEN,
}


class Rates(NamedTuple):
    """The percent of experiments with each verdict, and with an interval. `covered` is of those with one."""

    keep: float
    scope: float
    leave_off: float
    with_interval: float
    covered: float

    @property
    def said_to_save(self):
        return self.keep + self.scope


def judged(sample, group, ratio):
    """Return what one experiment counts towards each of the Rates, given its true ratio."""
    ruling = rule(sample, group, Decision())
    interval = sample.deciding.interval(ALPHA)
    has_interval = interval.low is not None
    covered = interval.low <= ratio <= interval.high if has_interval else np.nan
    return Rates(ruling.verdict == "keep", ruling.reason == "saves_in_scope", ruling.leaves_off, has_interval, covered)


def in_percent(experiments):
    """Return the Rates over these judged experiments."""
    return Rates(*100 * np.nanmean(np.array(experiments, float), axis=0))


def cell(name, truth):
    """Return the rates for 8 tasks × 6 repetitions under this truth."""
    random = np.random.default_rng(1)
    found = []
    for _ in range(DRAWS):
        tasks, effect = pick(name, random), TRUTHS[truth]
        if truth == DROP:
            success = np.mean([runs[:, OK].mean() for runs in tasks])
            kept = max(1 - 0.15 / success, 0.01)
            effect = {"kept": kept, "ratio": 0.7 * kept}
        elif truth == BROKEN_ALONE:
            tasks = [np.c_[runs[:, COST], np.ones(len(runs))] for runs in tasks]
        elif truth == SPREAD:
            effect = {"ratio": random.lognormal(0, 0.25, 8)}
        ratio = true_ratio(tasks, effect.get("ratio", 1.0), effect.get("kept", 1.0))
        found.append(judged(draw(tasks, 6, random, **effect), np.arange(8), ratio))
    return in_percent(found)


def one_repetition(name, tasks):
    """Return the rates with no effect and one run of each task, where the spread between tasks decides."""
    random = np.random.default_rng(2)
    found = []
    for _ in range(DRAWS):
        sample = draw(pick(name, random, tasks), 1, random)
        found.append(judged(sample, np.arange(tasks), ratio=1))
    return in_percent(found)


def many_tasks(name, tasks):
    """Return the rates for each grouping, with no effect and 50% success."""
    random = np.random.default_rng(6)
    found = {grouping: [] for grouping in GROUPINGS}
    for _ in range(DRAWS):
        sample = draw(pick(name, random, tasks), 6, random)
        sample = replace(sample, ok=(random.random(sample.ok.shape) < 0.5).astype(float))
        for grouping, kinds in GROUPINGS.items():
            found[grouping].append(judged(sample, np.arange(tasks) % (kinds or tasks), ratio=1))
    return {grouping: in_percent(experiments) for grouping, experiments in found.items()}


def show_truths(rates):
    """Print the table for 8 tasks × 6 repetitions."""
    shown = "{0.keep:.0f} / {0.scope:.0f} / {0.leave_off:.0f} ({0.covered:.1f})"
    rows = []
    for truth in TRUTHS:
        rows.append([truth, *(shown.format(rates[name, truth]) for name in SETS)])
    print("\nPercent keep / restrict to a scope / leave it off (percent covered):")
    table(["Truth", *SETS], *rows)


def show_one_repetition(rates):
    """Print the table for one run of each task."""
    shown = "{0.with_interval:.0f} / {0.covered:.1f} / {0.keep:.1f}"
    rows = []
    for tasks in LONE_SIZES:
        rows.append([tasks, *(shown.format(rates[name, tasks]) for name in SETS)])
    print("One repetition, no effect. Percent with an interval / covered / kept:")
    table(["Tasks", *SETS], *rows)


def show_many_tasks(rates):
    """Print the table for each number of tasks and grouping."""
    shown = "{0.keep:.1f} / {0.scope:.1f}"
    rows = []
    for tasks in SIZES:
        for grouping in GROUPINGS:
            rows.append([tasks, grouping, *(shown.format(rates[name, tasks][grouping]) for name in SETS)])
    print("No effect, 50% success, 6 repetitions. Percent keep / restrict to a scope:")
    table(["Tasks", "Groups", *SETS], *rows)


def main():
    """Print the rates, and check the targets."""
    rates = in_parallel(cell, [(name, truth) for name in SETS for truth in TRUTHS])
    show_truths(rates)
    lone = in_parallel(one_repetition, [(name, tasks) for name in SETS for tasks in LONE_SIZES])
    show_one_repetition(lone)
    many = in_parallel(many_tasks, [(name, tasks) for name in SETS for tasks in SIZES])
    show_many_tasks(many)

    def under(*truths):
        return [rates[name, truth] for name in SETS for truth in truths]

    covered = [rate.covered for rate in under(NULL, UNEVEN, SPREAD, ORDER)]
    least, most = min(covered), max(covered)
    target(f"covers 93 to 97%: {least:.1f} to {most:.1f}", round(least) >= 93 and round(most) <= 97)
    kept = max(rate.keep for rate in [*under(NULL, ORDER, DROP), *lone.values()])
    target(f"a tool that does nothing or drops success is kept at most 5%: {kept:.1f}", kept <= 5)
    with_many_tasks = [rate for by_grouping in many.values() for rate in by_grouping.values()]
    said_to_save = max(rate.said_to_save for rate in [*under(NULL, ORDER), *with_many_tasks])
    target(f"a tool that does nothing saves, overall or in a scope, at most 5%: {said_to_save:.1f}", said_to_save <= 5)
