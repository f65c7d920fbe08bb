import pytest

import abkit
from tests import support
from tests.support import EXAMPLE, ROOT, made_up_runs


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


@pytest.mark.slow
def test_the_notebook_runs_on_a_table_of_four_columns(tmp_path):
    made_up_runs(tasks=2, reps=2).drop(columns="rep").to_csv(tmp_path / "runs.csv", index=False)
    notebook, output = ROOT / "notebooks" / "explore.ipynb", tmp_path / "out.ipynb"
    done = support.abkit("notebook", notebook, f"source={tmp_path / 'runs.csv'}", "-o", output)
    assert done.returncode == 0, done.stderr
    assert "image/png" in output.read_text()
