import numpy as np
import pytest

from abkit.formats.experiment import Decision
from abkit.stats.estimate import Sample
from abkit.stats.verdict_rule import rule


def experiment(random, tasks, success, ratio=1.0):
    task, rep = np.repeat(np.arange(tasks), 6), np.tile(np.arange(1, 7), tasks)
    cost = random.lognormal(0, 0.3, (2, len(task))) * [[1], [ratio]]
    return Sample(task, rep, cost, (random.random(cost.shape) < success).astype(float), np.ones(cost.shape))


@pytest.mark.parametrize(("tasks", "draws"), [(8, 600), (30, 600), (100, 400), (500, 200)])
def test_a_tool_that_does_nothing_is_said_to_save_at_most_one_time_in_twenty(tasks, draws):
    random = np.random.default_rng(0)
    reasons = [rule(experiment(random, tasks, 0.5), np.arange(tasks), Decision()).reason for _ in range(draws)]
    assert reasons.count("saves") + reasons.count("saves_in_scope") <= 0.05 * draws


@pytest.mark.parametrize("tasks", [8, 30, 100, 500])
def test_two_tasks_that_the_tool_always_breaks_are_found(tasks):
    sample = experiment(np.random.default_rng(0), tasks, 1, ratio=0.6)
    sample.ok[1, sample.task < 2] = 0
    ruling = rule(sample, np.arange(tasks), Decision())
    assert ruling.harmed == (0, 1)
    assert ruling.reason == "saves" or ruling.scope == tuple(range(2, tasks))
