import numpy as np
import pytest
from scipy.special import ndtri

from abkit.experiment.config import Decision
from abkit.stats.sequential import looks_for, with_levels


def test_looks_start_once_success_can_hold_and_end_with_the_last_pair():
    assert looks_for(48, True, Decision()) == [28, 36, 44, 48]
    assert looks_for(20, True, Decision()) == [20]
    assert looks_for(96, False, Decision()) == [96]
    assert all(len(looks_for(pairs, True, Decision())) <= 13 for pairs in range(1, 3000, 37))


@pytest.mark.parametrize("looks", [(4, 6, 8, 10, 12), (4, 6)], ids=["whole", "stopped at the budget"])
def test_all_looks_together_err_one_time_in_twenty(looks):
    sums = np.random.default_rng(0).standard_normal((200_000, 12)).cumsum(axis=1)[:, np.array(looks) - 1]
    bounds = ndtri(1 - np.array([look.alpha for look in with_levels(looks, 12)]) / 2) * np.sqrt(looks)
    assert (np.abs(sums) > bounds).any(axis=1).mean() == pytest.approx(0.05, abs=0.002)


def test_a_look_with_no_error_rate_left_to_spend_can_decide_nothing():
    assert with_levels((4, 6, 8), 6)[-1].alpha == pytest.approx(0, abs=1e-15)
