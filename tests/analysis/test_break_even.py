import numpy as np
import pytest

from abkit.analysis.backfires import exclusions, families
from tests.scripted import filter_pairs


def test_the_rate_is_measured_and_the_break_even_is_where_the_saving_ends(tmp_path):
    rates = [0.0, 0.2, 0.5, 0.8]
    runs = [filter_pairs(tmp_path / "run", {"cat": rate, "rg": rate}, pairs=40) for rate in rates]
    losses = [sum(pair.treatment.total - pair.baseline.total for pair in pairs) for pairs in runs]
    for rate, pairs in zip(rates, runs, strict=True):
        overall = families(pairs)[0]
        assert overall.rerun_rate.estimate == pytest.approx(rate, abs=0.05)
        assert overall.break_even == pytest.approx(np.interp(0, losses, rates), abs=0.1)


def test_tests_and_git_are_excluded_at_a_rate_that_search_is_kept_at(tmp_path):
    found = families(filter_pairs(tmp_path / "run", {"rg": 0.3, "git diff": 0.3, "cat": 0.9, "pytest": 0}))
    assert {family.name: family.keep for family in found[1:]} == {
        "search": True,
        "git": False,
        "reads": False,
        "tests": True,
    }
    assert list(exclusions(found)) == ["cat", "git diff"]
