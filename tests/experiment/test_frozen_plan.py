from collections import Counter

import pytest

from abkit.experiment.frozen_plan import arm_order


@pytest.mark.parametrize("arms", ["AB", "ABC", "ABCDE"])
def test_over_a_cycle_no_arm_goes_earlier_than_another(arms):
    for task in range(5):
        places = {arm: sum(arm_order(list(arms), task, rep).index(arm) for rep in (3, 4)) for arm in arms}
        assert set(places.values()) == {len(arms) - 1}
    leads = Counter(arm_order(list(arms), task, rep)[0] for task in range(len(arms)) for rep in (1, 2))
    assert leads == dict.fromkeys(arms, 2)
