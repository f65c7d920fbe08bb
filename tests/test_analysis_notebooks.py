"""The explore and report notebooks run on every kind of results."""

import shutil

import matplotlib.pyplot as plt
import nbformat
import pytest

from tests.support import EXAMPLE, ROOT, cut_short, made_up_runs

TABLES = {
    "four columns": made_up_runs(tasks=2, reps=2).drop(columns="rep"),
    "several arms": made_up_runs(tasks=2, reps=2, arms="ABC"),
    "ungraded": made_up_runs(tasks=2, reps=2).assign(ok=None),
    "no success": made_up_runs(tasks=2, reps=2).assign(ok=0),
    "no costs": made_up_runs(tasks=2, reps=2).assign(cost_usd=None),
    "one pair": made_up_runs(tasks=1, reps=1),
    "no shared task": made_up_runs(tasks=2, reps=2).assign(task=lambda runs: runs.task + runs.cond),
}


def run_cells(name, source):
    """Run a notebook's code in this process, and return its variables."""
    variables = {}
    for cell in nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", 4).cells:
        if cell.cell_type == "code":
            exec(cell.source, variables)
            variables["source"] = source
    plt.close("all")
    return variables


def test_explore_answers_its_questions_on_the_example():
    variables = run_cells("explore", EXAMPLE)
    differences = variables["found"].by_pair["difference"].abs()
    assert abs(variables["pairs"]["difference"].iloc[0]) == differences.max()
    assert sorted(variables["runs"]["cond"]) == ["concise", "trim"]
    assert variables["reruns"].size().to_dict() == {("cat", "trim"): 6}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["explore", "report"])
@pytest.mark.parametrize("kind", TABLES)
def test_every_cell_runs_on_a_bare_table(name, kind, tmp_path):
    TABLES[kind].to_csv(tmp_path / "runs.csv", index=False)
    assert run_cells(name, tmp_path / "runs.csv")["found"].baseline == "A"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["explore", "report"])
@pytest.mark.parametrize("kept", [0, 1, 60])
def test_every_cell_runs_on_an_unfinished_experiment(name, kept, tmp_path):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    cut_short(tmp_path, kept)
    assert run_cells(name, tmp_path)["found"].reason == "unfinished"
