"""Draw experiments with a known truth, from real control runs if they are beside the checkout, else from a model."""

from concurrent.futures import ProcessPoolExecutor
from functools import cache

import numpy as np

from abkit.formats.table.results import read_results
from abkit.stats.estimate import Sample
from abkit.stats.verdict_rule import LEAVE_OFF
from tests.support import SHARED

REAL = {
    "thol": ("results/thol.csv", "control"),
    "swe50": ("results/swe50.csv", "baseline"),
    "axi-github": ("axi-github/results.csv", "cli"),
}
SETS = list(REAL) if SHARED.is_dir() else ["simulated"]


@cache
def pools(name):
    """For each task, its runs as rows of cost and success."""
    if name == "simulated":
        random = np.random.default_rng(0)
        tasks = zip(random.lognormal(0, 0.6, 40), random.lognormal(-1.4, 0.5, 40), random.beta(3, 0.2, 40), strict=True)
        return [np.c_[cost * random.lognormal(0, sd, 20), random.random(20) < ok] for cost, sd, ok in tasks]
    runs = {}
    for row in read_results(SHARED / REAL[name][0])[0]:
        if row["cond"] == REAL[name][1] and row["cost_usd"]:
            runs.setdefault(row["task"], []).append((row["cost_usd"], row["ok"]))
    return [np.array(each, float) for each in runs.values() if len(each) > 1]


def pick(name, random, tasks=8):
    found = pools(name)
    return [found[index] for index in random.choice(len(found), tasks, replace=tasks > len(found))]


def draw(tasks, reps, random, ratio=1.0, kept=1.0, second=1.0):
    """Both arms resample the same runs. The treatment's cost is multiplied by `ratio` and it keeps `kept` of its
    successes, each a number or one for each task; whichever run goes second costs `second` times as much."""
    task, rep = np.repeat(np.arange(len(tasks)), reps), np.tile(np.arange(1, reps + 1), len(tasks))
    cost, ok = np.concatenate([runs[random.integers(len(runs), size=(2, reps))] for runs in tasks], axis=1).transpose(
        2, 0, 1
    )
    cost[1] *= np.broadcast_to(ratio, len(tasks))[task]
    ok[1] *= random.random(len(task)) < np.broadcast_to(kept, len(tasks))[task]
    cost[(task + rep) % 2, np.arange(len(task))] *= second
    return Sample(task, rep, cost, ok, np.ones(cost.shape))


def true_ratio(tasks, ratio=1.0, kept=1.0):
    cost, ok = np.array([runs.mean(axis=0) for runs in tasks]).T
    return (cost * ratio).sum() / cost.sum() * ok.sum() / (ok * kept).sum()


def is_right(ruling, ratio):
    return ruling.verdict == "keep" if ratio < 1 else ruling.reason in LEAVE_OFF


def in_parallel(function, cells):
    with ProcessPoolExecutor() as pool:
        return dict(zip(cells, pool.map(function, *zip(*cells, strict=True)), strict=True))
