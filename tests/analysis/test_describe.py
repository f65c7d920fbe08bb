import pytest

from abkit.analysis.evidence import order_effect
from abkit.experiment.table import tidy
from tests.support import made_up_runs


def test_the_order_effect_is_told_apart_from_the_tools():
    runs = made_up_runs(0.5, noise=0).assign(position=lambda r: 1 + ((r.rep % 2 == 1) == (r.cond == "B")))
    runs.loc[runs.position == 2, "cost_usd"] *= 0.9
    assert order_effect(tidy(runs), ("A", "B")) == pytest.approx(0.9)
