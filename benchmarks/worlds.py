"""Draw experiments with a known truth, from real control runs if they are beside the checkout, else from a model."""

from concurrent.futures import ProcessPoolExecutor
from functools import cache

import numpy as np

from abkit.formats.table.results import read_results
from abkit.stats.estimate import TREATMENT, Sample
from tests.support import SHARED

REAL = {
    "thol": ("results/thol.csv", "control"),
    "swe50": ("results/swe50.csv", "baseline"),
    "axi-github": ("axi-github/results.csv", "cli"),
}
SETS = list(REAL) if SHARED.is_dir() else ["simulated"]
COST, OK = 0, 1  # the columns of a task's runs


@cache
def pools(name):
    """Return a set's tasks, each as an array of its runs, with the columns COST and OK."""
    if name == "simulated":
        return _simulated_tasks()
    file, control = REAL[name]
    rows, _ = read_results(SHARED / file)
    by_task = {}
    for row in rows:
        if row["cond"] == control and row["cost_usd"]:
            by_task.setdefault(row["task"], []).append((row["cost_usd"], row["ok"]))
    return [np.array(runs, float) for runs in by_task.values() if len(runs) > 1]


def _simulated_tasks(tasks=40, runs=20):
    random = np.random.default_rng(0)
    costs = random.lognormal(0, 0.6, tasks)
    noises = random.lognormal(-1.4, 0.5, tasks)
    successes = random.beta(3, 0.2, tasks)
    return [
        np.c_[cost * random.lognormal(0, noise, runs), random.random(runs) < success]
        for cost, noise, success in zip(costs, noises, successes, strict=True)
    ]


def pick(name, random, tasks=8):
    """Return this many of a set's tasks, repeating some only if it has too few."""
    found = pools(name)
    return [found[index] for index in random.choice(len(found), tasks, replace=tasks > len(found))]


def draw(tasks, reps, random, ratio=1.0, kept=1.0, second=1.0):
    """Return an experiment in which both arms resample the same runs.

    The treatment's cost is multiplied by `ratio` and it keeps `kept` of its successes, each a number or one for each
    task. Whichever run of a pair goes second costs `second` times as much.
    """
    task = np.repeat(np.arange(len(tasks)), reps)
    rep = np.tile(np.arange(1, reps + 1), len(tasks))
    drawn = np.concatenate([runs[random.integers(len(runs), size=(2, reps))] for runs in tasks], axis=1)
    cost, ok = drawn[..., COST], drawn[..., OK]
    cost[TREATMENT] *= np.broadcast_to(ratio, len(tasks))[task]
    ok[TREATMENT] *= random.random(len(task)) < np.broadcast_to(kept, len(tasks))[task]
    second_arm = (task + rep) % 2
    cost[second_arm, np.arange(len(task))] *= second
    return Sample(task, rep, cost, ok, np.ones(cost.shape))


def true_ratio(tasks, ratio=1.0, kept=1.0):
    """Return the ratio of costs per success that endless repetitions of `draw` would show."""
    cost, ok = np.array([runs.mean(axis=0) for runs in tasks]).T
    return (cost * ratio).sum() / cost.sum() * ok.sum() / (ok * kept).sum()


def is_right(ruling, ratio):
    """Return whether the ruling keeps a tool that saves, or leaves off one that does not."""
    return ruling.verdict == "keep" if ratio < 1 else ruling.leaves_off


def in_parallel(function, cells):
    """Return the function's result for each cell, which is a tuple of its arguments."""
    with ProcessPoolExecutor() as pool:
        futures = {cell: pool.submit(function, *cell) for cell in cells}
        return {cell: future.result() for cell, future in futures.items()}
