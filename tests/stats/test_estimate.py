import numpy as np
import pytest
from scipy import stats

from abkit.stats.estimate import paired


def test_paired_figures_are_seeded_and_need_five_pairs():
    values = np.random.default_rng(0).normal(1, 1, 30)
    assert paired(values) == paired(values)
    assert 0 < paired(values).low < np.median(values) < paired(values).high
    assert paired(values[:4]).median is None


def test_the_interval_and_p_value_agree_with_scipys():
    values = np.random.default_rng(0).normal(0.2, 1, 36)
    interval = stats.bootstrap((values,), np.median, method="percentile", random_state=1).confidence_interval
    flipped = stats.permutation_test((values,), np.median, permutation_type="samples", random_state=1)
    found = paired(values)
    assert (found.low, found.high) == pytest.approx(interval, abs=0.05)
    assert found.p == pytest.approx(flipped.pvalue, abs=0.03)
