from dataclasses import replace

import numpy as np
import pytest

from abkit.experiment.config import Decision
from abkit.stats.estimate import Sample
from abkit.stats.verdict_rule import rule


def experiment(random, tasks, reps, success, ratio=1.0, unevenness=0.0):
    task, rep = np.repeat(np.arange(tasks), reps), np.tile(np.arange(1, reps + 1), tasks)
    cost = random.lognormal(0, 0.3, (2, len(task)))
    cost[1] *= (ratio * random.lognormal(-(unevenness**2) / 2, unevenness, tasks))[task]
    return Sample(
        task, rep, cost, (random.random(cost.shape) < success).astype(float), np.ones(cost.shape), np.arange(tasks)
    )


@pytest.mark.slow
@pytest.mark.parametrize("unevenness", [0, 0.3])
def test_a_tool_that_does_nothing_overall_is_said_to_save_at_most_one_time_in_twenty(unevenness):
    random, reasons = np.random.default_rng(0), []
    for tasks, reps in [(3, 12), (8, 6), (48, 1), (100, 1)] * 300:
        kind = None if unevenness else np.arange(tasks) % 2  # an uneven tool does save on some tasks
        reasons.append(rule(experiment(random, tasks, reps, 0.95, unevenness=unevenness), kind, Decision()).reason)
    assert reasons.count("saves") + reasons.count("saves_in_scope") <= 0.05 * len(reasons)


@pytest.mark.slow
def test_an_effect_that_a_conversation_shares_is_one_piece_of_evidence():
    random, conversation = np.random.default_rng(0), np.repeat(np.arange(12), 3)

    def kept(ratio):
        effects = ratio * random.lognormal(-(0.4**2) / 2, 0.4, (500, 12))
        samples = [
            replace(experiment(random, 36, 1, 1, each[conversation]), conversation=conversation) for each in effects
        ]
        return np.mean(
            [[rule(s, None, Decision()).reason == "saves" for s in (each, each.apart())] for each in samples], 0
        )

    (by_conversation, by_task), (with_saving, _) = kept(1), kept(0.6)
    assert by_conversation <= 0.05 < by_task and with_saving >= 0.8


def test_the_interval_for_new_tasks_covers_an_effect_that_differs_by_task():
    random = np.random.default_rng(0)
    intervals = [experiment(random, 24, 2, 1, 0.8, 0.3).new_tasks.interval(0.05) for _ in range(500)]
    assert 0.92 <= np.mean([each.low < 0.8 < each.high for each in intervals]) <= 0.98


def test_a_few_tasks_must_show_more_than_many_to_leave_a_tool_off():
    def is_left_off(tasks):
        """Each task has its own rise, and the lower bound for new tasks is 1.005."""
        task = np.arange(tasks)
        sample = Sample(task, np.ones(tasks), np.ones((2, tasks)), np.ones((2, tasks)), np.ones((2, tasks)), task)
        uneven = replace(sample, cost=np.vstack([np.ones(tasks), np.linspace(0.5, 1.5, tasks)]))
        dearer = replace(uneven, cost=uneven.cost * [[1], [1.005 / uneven.new_tasks.interval(0.05).low]])
        return rule(dearer, None, Decision()).leaves_off

    assert [is_left_off(tasks) for tasks in (5, 12)] == [False, True]


@pytest.mark.parametrize("tasks", [8, 30, 100])
def test_a_kind_that_the_tool_always_breaks_is_left_out_of_the_scope(tasks):
    sample, kind = experiment(np.random.default_rng(0), tasks, 6, 1, ratio=0.6), np.arange(tasks) % 2
    sample.ok[1, kind[sample.task] == 1] = 0
    assert rule(sample, kind, Decision()).scope == (0,)


def test_a_kind_of_fewer_than_three_tasks_is_never_a_scope():
    sample = experiment(np.random.default_rng(0), 8, 6, 1, ratio=np.r_[0.3, 0.3, [1.3] * 6])
    assert rule(sample, np.r_[0, 0, [1] * 6], Decision()).scope == ()
