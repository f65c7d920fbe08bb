import abkit
from tests import support
from tests.support import EXAMPLE, ROOT, made_up_runs


def test_the_views_follow_the_controls():
    explorer = abkit.Explorer(EXAMPLE)
    view, (choice, pair) = explorer.figures().children[-1], explorer.pair().children
    explorer._metric.label = "Re-runs"
    explorer._tasks.value = ["stuck-orders"]
    assert "Re-runs per success" in view.value and "csv-last-row" not in view.value
    assert len(choice.options) == 6 and pair.value.count("cat logs/orders.log") >= 2
    explorer._treatment.value = explorer._baseline.value
    assert "Choose two different arms" in view.value


def test_the_notebook_runs_on_a_table_of_four_columns(tmp_path):
    made_up_runs(tasks=2, reps=2).drop(columns="rep").to_csv(tmp_path / "runs.csv", index=False)
    notebook, output = ROOT / "notebooks" / "explore.ipynb", tmp_path / "out.ipynb"
    done = support.abkit("notebook", notebook, f"source={tmp_path / 'runs.csv'}", "-o", output)
    assert done.returncode == 0, done.stderr
    assert "image/png" in output.read_text()
