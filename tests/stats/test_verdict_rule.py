import numpy as np
import pytest

from abkit.formats.experiment import Decision
from abkit.stats.estimate import Sample
from abkit.stats.verdict_rule import rule


def experiment(random, tasks, success, ratio=1.0):
    task, rep = np.repeat(np.arange(tasks), 6), np.tile(np.arange(1, 7), tasks)
    cost = random.lognormal(0, 0.3, (2, len(task))) * [[1], [ratio]]
    return Sample(task, rep, cost, (random.random(cost.shape) < success).astype(float), np.ones(cost.shape))


def test_tasks_that_fail_by_chance_do_not_make_the_rest_save():
    random = np.random.default_rng(0)
    reasons = [rule(experiment(random, 500, 0.5), np.arange(500), Decision()).reason for _ in range(200)]
    assert reasons.count("saves") + reasons.count("saves_in_scope") <= 10


@pytest.mark.parametrize("tasks", [8, 30, 100, 500])
def test_two_tasks_that_the_tool_always_breaks_are_found(tasks):
    sample = experiment(np.random.default_rng(0), tasks, 1, ratio=0.6)
    sample.ok[1, sample.task < 2] = 0
    ruling = rule(sample, np.arange(tasks), Decision())
    assert ruling.harmed == (0, 1)
    assert ruling.reason == "saves" or ruling.scope == tuple(range(2, tasks))
