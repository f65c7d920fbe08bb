"""The explore and report notebooks run on every kind of results."""

import re
import shutil
from unittest.mock import Mock

import IPython.display
import matplotlib.pyplot as plt
import nbformat
import pandas as pd
import pytest
import seaborn

from abkit.api import results
from abkit.plot.canvas import BASELINE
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


def run_cells(name, source, **parameters):
    """Run a notebook's code in this process, and return its variables."""
    plt.close("all")
    variables = {}
    for cell in nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", 4).cells:
        if cell.cell_type == "code":
            exec(cell.source, variables)
            variables |= {"source": source, **parameters}
    variables["figures"] = [plt.figure(number).axes[0] for number in plt.get_fignums()]
    plt.close("all")
    return variables


@pytest.mark.slow
def test_explore_answers_its_questions_on_the_example():
    variables = run_cells("explore", EXAMPLE)
    differences = variables["found"].by_pair["difference"].abs()
    assert abs(variables["pairs"]["difference"].iloc[0]) == differences.max()
    assert sorted(variables["runs"]["cond"]) == ["concise", "trim"]
    assert variables["reruns"].size().to_dict() == {("cat", "trim"): 3, ("python3 -m unittest", "trim"): 3}


@pytest.mark.slow
@pytest.mark.parametrize(("baseline", "arms"), [(None, ("A", "C")), ("B", ("B", "C")), ("C", ("C", "A"))])
def test_explore_makes_one_comparison_throughout_and_draws_every_task(tmp_path, capsys, baseline, arms):
    runs = made_up_runs(1.2, tasks=22, reps=2, arms="ABC")
    runs.loc[runs["cond"] == "C", "cost_usd"] *= 0.5
    runs.to_csv(tmp_path / "runs.csv", index=False)
    variables = run_cells("explore", tmp_path / "runs.csv", baseline=baseline)
    by_task, overall, *_ = variables["figures"]
    controls, view = variables["explorer"].figures().children
    assert f"compares {arms[1]} with {arms[0]}" in capsys.readouterr().out
    assert "against" not in repr(variables["results"])
    assert by_task.get_xlabel() == overall.get_xlabel() == f"Change with {arms[1]}, against {arms[0]}"
    assert tuple(control.value for control in controls.children[0].children[1:]) == arms
    assert f"lower with {arms[1]}" in view.value and len(by_task.get_yticklabels()) == 22


@pytest.mark.slow
def test_explore_gives_the_chosen_baseline_its_colour_and_shows_every_call_of_a_pair(monkeypatch):
    shown = []
    monkeypatch.setattr(IPython.display, "display", lambda table: shown.append(repr(pd.concat([table] * 30))))
    legend = run_cells("explore", EXAMPLE, baseline="trim")["figures"][2].get_legend()
    assert (legend.get_texts()[0].get_text(), legend.get_lines()[0].get_color()) == ("trim", BASELINE)
    assert shown[0].count("\n") > 100


@pytest.mark.slow
def test_the_edits_that_the_report_suggests_draw_figures():
    introduction = nbformat.read(ROOT / "notebooks" / "report.ipynb", 4).cells[0].source
    edits, variables = re.findall(r"^abkit\.figure.*", introduction, re.M), run_cells("report", EXAMPLE)
    assert [eval(edit, variables | {"seaborn": seaborn}).body.count("<img") for edit in edits] == [1] * 5


@pytest.mark.slow
@pytest.mark.parametrize("name", ["explore", "report"])
def test_a_notebook_reads_its_data_once(name, tmp_path, monkeypatch):
    read = Mock(wraps=results.read_source)
    monkeypatch.setattr(results, "read_source", read)
    TABLES["one pair"].to_csv(tmp_path / "runs.csv", index=False)
    run_cells(name, tmp_path / "runs.csv")
    assert read.call_count == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["explore", "report"])
@pytest.mark.parametrize("kind", TABLES)
def test_every_cell_runs_on_a_bare_table(name, kind, tmp_path):
    TABLES[kind].to_csv(tmp_path / "runs.csv", index=False)
    assert run_cells(name, tmp_path / "runs.csv")["results"].compare().baseline == "A"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["explore", "report"])
@pytest.mark.parametrize("kept", [0, 1, 60])
def test_every_cell_runs_on_an_unfinished_experiment(name, kept, tmp_path):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    cut_short(tmp_path, kept)
    assert run_cells(name, tmp_path)["results"].compare().reason == "unfinished"
