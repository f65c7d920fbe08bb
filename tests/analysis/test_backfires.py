import numpy as np
import pytest

from abkit.analysis.backfires import exclusions, families, signs
from tests.scripted import filter_pairs


@pytest.mark.parametrize(
    ("rate", "planted", "found"),
    [
        (0, {}, []),
        (0.5, {}, ["Re-runs"]),
        (0, {"passed": lambda rep: (True, rep > 5)}, ["Wrong decisions on cut output"]),
        (0, {"passed": lambda rep: (rep != 1, rep not in (2, 3))}, []),
        (0, {"rules": "rule " * 400}, ["The fixed cost of rules"]),
        (0, {"expire_at": 2}, ["Cache misses in mid-run"]),
        (0, {"answer": "Which file do you mean?"}, ["Ending with a question"]),
    ],
)
def test_each_mechanism_is_found_when_planted_and_only_then(tmp_path, rate, planted, found):
    shown = signs(filter_pairs(tmp_path / "run", {"pytest": rate}, pairs=8, **planted)).query("found")
    assert shown["sign"].tolist() == found
    assert (shown["added_usd"] > 0).all() and shown["task"].notna().all()


@pytest.mark.slow
def test_the_rate_is_measured_and_the_break_even_is_where_the_saving_ends(tmp_path):
    rates = [0.0, 0.2, 0.5, 0.8]
    runs = [filter_pairs(tmp_path / "run", {"cat": rate, "rg": rate}, pairs=40) for rate in rates]
    losses = [sum(pair.treatment.total - pair.baseline.total for pair in pairs) for pairs in runs]
    for rate, pairs in zip(rates, runs, strict=True):
        overall = families(pairs)[0]
        assert overall.rerun_rate.estimate == pytest.approx(rate, abs=0.05)
        assert overall.break_even == pytest.approx(np.interp(0, losses, rates), abs=0.1)


@pytest.mark.slow
def test_tests_and_git_are_excluded_at_a_rate_that_search_is_kept_at(tmp_path):
    found = families(filter_pairs(tmp_path / "run", {"rg": 0.3, "git diff": 0.3, "cat": 0.9, "pytest": 0}))
    assert {family.name: family.keep for family in found[1:]} == {
        "search": True,
        "git": False,
        "reads": False,
        "tests": True,
    }
    assert list(exclusions(found)) == ["cat", "git diff"]
