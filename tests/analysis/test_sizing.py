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


def test_it_says_when_more_tasks_would_help_more(lay_out):
    assert any("More tasks would help" in warning for warning in lay_out(0.12, 5000).warnings)
