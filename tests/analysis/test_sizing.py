import re
from types import SimpleNamespace

import numpy as np
import pytest

import abkit
from abkit.analysis.power import Ceiling
from abkit.analysis.sizing import noise_of, outlook, seconds_per_run
from abkit.experiment.config import Config, Decision
from abkit.experiment.table import tidy
from abkit.stats import forecast
from tests.support import made_up_runs

BASELINE_RUNS = tidy(made_up_runs(noise=0.3, reps=30, arms="A"))


def noise_on(tasks, steps=1):
    return noise_of(BASELINE_RUNS, [[f"t{task + step}" for step in range(steps)] for task in range(0, tasks, steps)])


@pytest.mark.slow
def test_the_forecast_matches_what_such_experiments_give():
    def is_kept(seed):
        ratios = 0.8 * np.random.default_rng(seed + 100).lognormal(-(0.22**2) / 2, 0.22, 24)
        return abkit.compare(made_up_runs(ratios, tasks=24, reps=1, noise=0.3, seed=seed)).verdict == "keep"

    kept = np.mean([is_kept(seed) for seed in range(40)])
    assert forecast.chances(noise_on(24), 24, 1, 0.2, Decision()).keep == pytest.approx(kept, abs=0.15)


def test_the_same_pairs_have_a_better_chance_on_more_tasks():
    few, many = (forecast.chances(noise_on(8), *size, 0.2, Decision()).keep for size in ((8, 6), (48, 1)))
    assert many > few + 0.2


@pytest.fixture
def lay_out(monkeypatch):
    monkeypatch.setattr(forecast, "DRAWS", 40)

    def lay_out(effect, budget, top=None, tasks=8, steps=1, **config):
        fields = {"format": 1, "repo": ".", "tasks": ".", "budget_usd": budget, "arms": {"A": {}, "B": {}}, **config}
        return outlook(noise_on(tasks, steps), Config.model_validate(fields), effect, budget, top, "")

    return lay_out


def test_with_many_tasks_the_fewest_that_would_do_run_once_unless_reps_is_set(lay_out):
    found = lay_out(0.4, 1000, tasks=100)
    assert (found.tasks, found.reps, found.warnings) == (24, 1, [])
    assert all(option.low <= option.chances.keep <= option.high for option in found.options)
    found = lay_out(0.4, 5000, tasks=100, reps=2)
    assert (found.tasks, found.reps) == (100, 2)


@pytest.mark.slow
@pytest.mark.parametrize(("have", "steps", "effect"), [(8, 1, 0.2), (10, 5, 0.35)])
def test_with_too_few_tasks_it_says_how_many_to_mine_and_those_are_enough(lay_out, have, steps, effect):
    (warning,) = lay_out(effect, 1000, tasks=have, steps=steps).warnings
    more = int(re.search(rf"mine (\d+) more tasks with `abkit tasks mine --limit \1 --prompts {steps}`", warning)[1])
    found = lay_out(effect, 1000, tasks=have + more, steps=steps)
    assert (found.reps, found.warnings) == (1, [])
    assert all(option.tasks == steps * option.conversations for option in found.options)


def test_the_same_tasks_have_a_worse_chance_in_conversations():
    alone, grouped = (forecast.chances(noise_on(48, steps), 48, 1, 0.2, Decision()).keep for steps in (1, 6))
    assert alone > grouped + 0.2


def test_a_step_with_no_runs_takes_after_the_same_step_of_another_conversation():
    runs = BASELINE_RUNS.assign(cost_usd=np.where(BASELINE_RUNS["task"] == "t1", 5.0, 1.0))
    assert noise_of(runs, [["a", "b", "c"], ["t0", "t1"], ["t2", "d"]]).cost.tolist() == [1, 5, 5, 1, 5, 1, 5]


@pytest.mark.slow
def test_a_budget_that_is_too_small_is_told_the_rise_that_is_enough(lay_out):
    (warning,) = lay_out(0.2, 90, tasks=100).warnings
    rise = float(re.search(r"raise budget_usd by \$([\d.]+\d)", warning)[1])
    assert not lay_out(0.2, 90 + rise, tasks=100).warnings
    assert lay_out(0.2, 90 + rise - 1, tasks=100).warnings


def test_it_says_when_the_ceiling_is_too_low(lay_out):
    said = " ".join(lay_out(0.4, 150, Ceiling(0.03, 0.01), arms={"A": {}, "B": {"settings": "hook.json"}}).warnings)
    assert "only trims Bash output (3%)" in said and "prose" not in said


def test_a_runs_time_is_that_from_its_start_to_the_next_in_its_lane_without_pauses():
    starts = [(0, 0), (1, 5), (0, 240), (1, 245), (0, 480), (0, 90_000)]
    assert seconds_per_run(SimpleNamespace(lane=lane, started=at, purpose="run") for lane, at in starts) == 240
