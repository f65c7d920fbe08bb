"""Draw experiments with a known truth, from real studies if they are beside the checkout, else from a model.

A study's tasks are drawn with replacement, and runs from that task's real runs in each arm. So the tool's effect
differs by task as it really did. The treatment's costs are scaled to give the wanted ratio over the whole study.
"""

from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache

import numpy as np

from abkit.experiment.results import read_results
from abkit.stats.estimate import BASELINE, TREATMENT, Sample
from tests.support import SHARED

REAL = {
    "thol rtk": ("results/thol.csv", "control", "rtk"),
    "thol caveman": ("results/thol.csv", "control", "caveman"),
    "swe50": ("results/swe50.csv", "baseline", "lemoncrow"),
    "axi-github": ("axi-github/results.csv", "cli", "axi"),
}
STUDIES = list(REAL) if SHARED.is_dir() else ["simulated"]
COST, OK = 0, 1  # the columns of a task's runs


@cache
def study(name):
    """Return a study's tasks. Each has the baseline's runs and the treatment's, with the columns COST and OK."""
    if name == "simulated":
        return _simulated_tasks()
    file, *arms = REAL[name]
    rows, _ = read_results(SHARED / file)
    by_task = {}
    for row in rows:
        if row["cond"] in arms and row["cost_usd"]:
            by_task.setdefault(row["task"], ([], []))[arms.index(row["cond"])].append((row["cost_usd"], row["ok"]))
    return [[np.array(runs, float) for runs in task] for task in by_task.values() if all(task)]


def _simulated_tasks(tasks=40, runs=20):
    random = np.random.default_rng(0)
    found = []
    for _ in range(tasks):
        cost, noise, success = random.lognormal(0, 0.6), random.lognormal(-1.4, 0.5), random.beta(3, 0.2)
        means = (cost, cost * random.lognormal(0, 0.22))
        found.append([np.c_[mean * random.lognormal(0, noise, runs), random.random(runs) < success] for mean in means])
    return found


@cache
def world(name, effect="real", success="real"):
    """Return a study's tasks, scaled to a ratio of 1 overall.

    With the `effect` "none", both arms have the baseline's runs. With the `success` "same", the treatment's runs pass
    as often as the baseline's of that task, and else as they really did.
    """
    tasks = [[before, before.copy() if effect == "none" else after.copy()] for before, after in study(name)]
    if success == "same":
        for before, after in tasks:
            after[:, OK] = before[:, OK].mean()
    per_success = [np.divide(*np.sum([task[arm].mean(axis=0) for task in tasks], axis=0)) for arm in (0, 1)]
    for _, after in tasks:
        after[:, COST] *= per_success[BASELINE] / per_success[TREATMENT]
    return tasks


def pick(tasks, count, random):
    """Return this many of a world's tasks, with replacement."""
    return [tasks[index] for index in random.integers(len(tasks), size=count)]


def draw(tasks, reps, random, ratio=1.0, kept=1.0):
    """Return an experiment on these tasks.

    The treatment's cost is multiplied by `ratio`, a number or one for each task, and it keeps `kept` of its successes.
    """
    task = np.repeat(np.arange(len(tasks)), reps)
    rep = np.tile(np.arange(1, reps + 1), len(tasks))
    places = random.random((len(tasks), 2, reps))
    drawn = np.array(
        [
            [runs[(at * len(runs)).astype(int)] for runs, at in zip(*each, strict=True)]
            for each in zip(tasks, places, strict=True)
        ]
    )
    cost, chance = (drawn[..., column].transpose(1, 0, 2).reshape(2, -1) for column in (COST, OK))
    cost[TREATMENT] *= np.broadcast_to(ratio, len(tasks))[task]
    chance[TREATMENT] *= kept
    return Sample(
        task, rep, cost, (random.random(cost.shape) < chance).astype(float), np.ones(cost.shape), np.arange(len(tasks))
    )


def draw_conversations(tasks, count, steps, reps, random, ratio=1.0, kept=1.0, share_runs=False):
    """Return an experiment on `count` conversations. All steps of one are like the same task, so they share its effect.

    With `share_runs`, the steps of a repetition also share all of their noise and failures, which is the worst case.
    """
    picked, conversation = pick(tasks, count, random), np.repeat(np.arange(count), steps)
    if not share_runs:
        sample = draw([picked[number] for number in conversation], reps, random, ratio, kept)
        return replace(sample, conversation=conversation)
    once = draw(picked, reps, random, ratio, kept)
    columns = (conversation[:, None] * reps + np.arange(reps)).ravel()
    runs = (rows[:, columns] for rows in (once.cost, once.ok, once.ran))
    return Sample(np.repeat(np.arange(count * steps), reps), once.rep[columns], *runs, conversation)


def is_right(ruling, ratio):
    """Return whether the ruling keeps a tool that saves, or leaves off one that does not."""
    return ruling.verdict == "keep" if ratio < 1 else ruling.leaves_off


def in_parallel(function, cells):
    """Return the function's result for each cell, which is a tuple of its arguments."""
    with ProcessPoolExecutor() as pool:
        futures = {cell: pool.submit(function, *cell) for cell in cells}
        return {cell: future.result() for cell, future in futures.items()}
