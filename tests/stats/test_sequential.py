import numpy as np
import pytest
from scipy.special import ndtri

from abkit.stats.sequential import looks_for, with_levels


def test_looks_fall_on_whole_cycles_and_the_end():
    assert looks_for(12, 8, True) == [4, 6, 8, 10, 12]
    assert looks_for(5, 20, True) == [2, 4, 5]
    assert looks_for(12, 8, False) == [12]


@pytest.mark.parametrize("looks", [(4, 6, 8, 10, 12), (4, 6)], ids=["whole", "stopped at the budget"])
def test_all_looks_together_err_one_time_in_twenty(looks):
    sums = np.random.default_rng(0).standard_normal((200_000, 12)).cumsum(axis=1)[:, np.array(looks) - 1]
    bounds = ndtri(1 - np.array([look.alpha for look in with_levels(looks, 12)]) / 2) * np.sqrt(looks)
    assert (np.abs(sums) > bounds).any(axis=1).mean() == pytest.approx(0.05, abs=0.002)


def test_a_look_with_no_error_rate_left_to_spend_can_decide_nothing():
    assert with_levels((4, 6, 8), 6)[-1].alpha == pytest.approx(0, abs=1e-15)
