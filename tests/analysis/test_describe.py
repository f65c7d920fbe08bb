import numpy as np
import pytest

from abkit.analysis.describe import order_effect, paired
from abkit.formats.table.frame import tidy
from tests.support import made_up_runs


def test_the_order_effect_is_told_apart_from_the_tools():
    runs = made_up_runs(0.5, noise=0).assign(position=lambda r: 1 + ((r.rep % 2 == 1) == (r.cond == "B")))
    runs.loc[runs.position == 2, "cost_usd"] *= 0.9
    assert order_effect(tidy(runs), ("A", "B")) == pytest.approx(0.9)


def test_paired_figures_are_seeded_and_need_five_pairs():
    values = np.random.default_rng(0).normal(1, 1, 30)
    assert paired(values) == paired(values)
    assert 0 < paired(values).low < np.median(values) < paired(values).high
    assert paired(values[:4]).median is None
