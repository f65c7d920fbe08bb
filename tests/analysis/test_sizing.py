import re

import pytest

import abkit
from abkit.analysis.noise import noise_of
from abkit.analysis.power import Ceiling
from abkit.analysis.sizing import outlook
from abkit.formats.experiment import Config, Decision
from abkit.formats.table.frame import tidy
from abkit.stats import forecast
from tests.support import made_up_runs

NOISE = noise_of(tidy(made_up_runs(noise=0.3, reps=30, arms="A")), [f"t{task}" for task in range(8)])


def test_the_forecast_matches_what_such_experiments_give():
    kept = [abkit.compare(made_up_runs(0.85, noise=0.3, seed=seed)).verdict == "keep" for seed in range(60)]
    assert forecast.chances(NOISE, 6, 0.15, Decision()).keep == pytest.approx(sum(kept) / 60, abs=0.15)


@pytest.fixture
def lay_out(monkeypatch):
    monkeypatch.setattr(forecast, "DRAWS", 40)

    def lay_out(effect, budget, top=None, **config):
        fields = {"format": 1, "repo": ".", "tasks": ".", "budget_usd": budget, "arms": {"A": {}, "B": {}}, **config}
        return outlook(NOISE, Config.model_validate(fields), effect, budget, top, "")

    return lay_out


def test_the_smallest_size_with_a_good_chance_is_chosen_unless_reps_is_set(lay_out):
    found = lay_out(0.4, 1000)
    assert (found.reps, found.warnings) == (4, [])
    assert all(option.low <= option.chances.keep <= option.high for option in found.options)
    assert lay_out(0.4, 1000, reps=10).reps == 10


def test_it_says_when_the_budget_cannot_answer_and_when_the_ceiling_is_too_low(lay_out):
    said = " ".join(lay_out(0.1, 150, Ceiling(0.03, 0.01), arms={"A": {}, "B": {"settings": "hook.json"}}).warnings)
    assert "The budget cannot answer" in said and "only trims Bash output (3%)" in said
    assert "prose" not in said


def test_the_same_pairs_have_about_the_same_chance_on_more_tasks():
    more_tasks = noise_of(tidy(made_up_runs(noise=0.3, reps=30, arms="A")), [f"t{task}" for task in range(24)])
    on_few, on_many = forecast.chances(NOISE, 12, 0.1, Decision()), forecast.chances(more_tasks, 4, 0.1, Decision())
    assert 0.3 < on_few.keep < 0.8 and on_many.keep == pytest.approx(on_few.keep, abs=0.1)


def test_a_budget_that_is_too_small_is_told_the_rise_that_is_enough_and_not_to_add_tasks(lay_out):
    (warning,) = lay_out(0.13, 200).warnings
    assert "adding tasks would not make it cheaper" in warning
    rise = float(re.search(r"Raise budget_usd by \$([\d.]+),", warning)[1])
    assert "cannot answer" not in " ".join(lay_out(0.13, 200 + rise).warnings)
    assert "cannot answer" in " ".join(lay_out(0.13, 200 + rise - 1).warnings)


@pytest.mark.parametrize(
    ("budget", "limit", "advice"),
    [(5000, "8 tasks", "Add tasks"), (200, "The budget", "Raise budget_usd and add tasks")],
)
def test_tasks_are_advised_when_the_largest_size_has_too_few_pairs(lay_out, budget, limit, advice):
    (warning,) = lay_out(0.05, budget).warnings
    assert warning.startswith(f"{limit} cannot answer") and advice in warning


def test_a_likely_answer_on_few_tasks_is_told_what_more_tasks_would_buy(lay_out):
    (warning,) = lay_out(0.12, 5000).warnings
    assert "about the same price and chance, and would tell more about your other work" in warning
