import abkit
from tests.support import EXAMPLE


def test_the_views_follow_the_controls():
    explorer = abkit.Explorer(EXAMPLE)
    view, (choice, pair) = explorer.figures().children[-1], explorer.pair().children
    explorer._metric.label = "Re-runs"
    explorer._tasks.value = ["stuck-orders"]
    assert "Re-runs per success" in view.value and "csv-last-row" not in view.value
    assert len(choice.options) == 6 and pair.value.count("cat logs/orders.log") >= 2
    explorer._treatment.value = explorer._baseline.value
    assert "Choose two different arms" in view.value
