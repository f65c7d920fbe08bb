import re

import abkit
from tests.support import EXAMPLE


def test_the_views_follow_the_controls():
    explorer = abkit.Explorer(EXAMPLE)
    controls, view = explorer.figures().children
    dropdowns, tasks = controls.children
    metric, baseline, treatment = dropdowns.children
    choice, pair = explorer.pair().children
    metric.label = "Re-runs"
    tasks.value = ["stuck-orders"]
    assert "Re-runs per success" in view.value and "csv-last-row" not in view.value
    assert len(choice.options) == 6 and pair.value.count("cat logs/orders.log") >= 2
    treatment.value = baseline.value
    assert "Choose two different arms" in view.value


def test_a_rise_from_nothing_is_shown_as_one():
    controls, view = abkit.Explorer(EXAMPLE).figures().children
    controls.children[0].children[0].label = "Re-runs"
    assert re.search(r"stuck-orders[^;]*from 0 to 1 a run", view.value)
