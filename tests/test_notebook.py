import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from abkit import notebook
from abkit.claude.stand_in import StandIn
from abkit.errors import AbkitError
from abkit.kit import packaged
from abkit.report.export import page
from tests.support import EXAMPLE, FIX, ROOT, abkit, agent, contents, made_up_runs, write_files

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_has_one_cell_of_parameters_and_no_outputs_or_functions(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert sum("parameters" in cell.metadata.get("tags", ()) for cell in cells) == 1
    assert not any(cell.outputs or "def " in cell.source for cell in cells)


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_bare_run_all_works_and_spends_nothing(path, serve, monkeypatch):
    stand_in, before = serve(agent()), contents(EXAMPLE)
    monkeypatch.chdir(path.parent)
    main_cell = -2 if path.stem == "collect" else -1
    assert notebook.run(path, {}).notebook.cells[main_cell].outputs
    assert stand_in.seen == [] and contents(EXAMPLE) == before


def test_a_misspelt_parameter_is_an_error():
    with pytest.raises(AbkitError, match=r"no parameter 'basline'\. Did you mean 'baseline'"):
        notebook.run(packaged("report"), {"basline": "A"})


def test_parameters_take_their_declared_type():
    values = notebook.typed(packaged("report"), ["baseline=007", "source={x}", "min_saving=0.1"])
    assert values == {"baseline": "007", "source": "{x}", "min_saving": 0.1}
    with pytest.raises(AbkitError, match="spend is 'no'"):
        notebook.typed(packaged("collect"), ["spend=no"])


@pytest.mark.parametrize(
    ("name", "parameters", "spend", "needs_consent", "runs"),
    [
        ("collect", {}, True, True, [True]),
        ("collect", {}, lambda: True, True, [False, True]),
        ("collect", {}, lambda: False, True, [False]),
        ("collect", {}, lambda: True, False, [False]),
        ("collect", {"spend": False}, True, True, [False]),
        ("report", {}, True, False, [None]),
    ],
    ids=["--yes", "agreed", "refused", "nothing to pay", "spend given", "never spends"],
)
def test_a_notebook_runs_for_free_before_it_asks(monkeypatch, name, parameters, spend, needs_consent, runs):
    seen = []

    def run(path, parameters):
        seen.append(parameters.get("spend"))
        return notebook.Executed(None, needs_consent)

    monkeypatch.setattr(notebook, "run", run)
    notebook.run_with_consent(packaged(name), parameters, spend)
    assert seen == runs


@pytest.mark.parametrize("kit", [ROOT, ROOT / "tests" / "released" / "format-1"], ids=["checkout", "released kit"])
@pytest.mark.parametrize(("name", "place"), [("report", "source"), ("plan", "experiment"), ("collect", "experiment")])
def test_make_runs_its_own_experiment_and_names_an_edit_that_it_overrides(
    tmp_path, monkeypatch, capsys, kit, name, place
):
    ran = []
    monkeypatch.setattr(notebook, "run", lambda path, parameters: ran.append(parameters[place]))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MAKELEVEL", "1")
    makefile = Path(shutil.copy(kit / "Makefile", tmp_path))
    default = re.search(r"EXPERIMENT \?= (\S+)", makefile.read_text())[1]
    path = shutil.copytree(kit / "notebooks", tmp_path / "notebooks") / f"{name}.ipynb"
    notebook.run_with_consent(path, {place: "data/other"}, True)
    path.write_text(path.read_text().replace(f"../data/{default}", "../data/mine"))
    notebook.run_with_consent(path, {place: "data/mine"}, True)
    assert capsys.readouterr().err == ""
    notebook.run_with_consent(path, {place: f"data/{default}"}, True)
    assert re.search(rf"sets {place} to .*data/mine.*this run uses data/{default}", capsys.readouterr().err)
    assert ran == ["data/other", "data/mine", f"data/{default}"]


def test_a_place_that_is_given_twice_is_a_list_and_any_other_parameter_an_error():
    assert notebook.typed(packaged("report"), ["source=a", "source=b"]) == {"source": ["a", "b"]}
    with pytest.raises(AbkitError, match="baseline is given twice"):
        notebook.typed(packaged("report"), ["baseline=a", "baseline=b"])


@pytest.mark.slow
def test_two_sources_give_a_page_on_both_dates(tmp_path):
    for day, ratio in (("2026-01-05", 0.7), ("2026-02-05", 1.2)):
        write_files(tmp_path, {f"{day}/results.csv": made_up_runs(ratio).assign(started=day).to_csv(index=False)})
    done = abkit("notebook", packaged("report"), "source=2026-01-05", "source=2026-02-05", "-o", "o.html", cwd=tmp_path)
    assert done.returncode == 0 and "“Keep” on 2026-01-05" in (tmp_path / "o.html").read_text()


@pytest.mark.slow
def test_explore_lists_the_task_that_carries_a_rise_first(tmp_path):
    made_up_runs([1, 1, 1, 1, 1, 1, 1, 3]).to_csv(tmp_path / "results.csv", index=False)
    cells = notebook.run(packaged("explore"), {"source": str(tmp_path), "baseline": "A"}).notebook.cells
    table = next(cell for cell in cells if cell.cell_type == "code" and "ratio_without" in cell.source)
    assert re.search(r"\bt\d", table.outputs[0].data["text/plain"])[0] == "t7"


@pytest.mark.slow
def test_make_plan_ends_with_a_command_that_works_where_the_user_stands(project):
    kit = project.folder.parent.parent
    shutil.copy(ROOT / "tests" / "released" / "format-1" / "Makefile", kit)
    shutil.copytree(ROOT / "notebooks", kit / "notebooks")
    with StandIn(agent(FIX)) as stand_in:
        env = os.environ | stand_in.env
        options = {"shell": True, "cwd": project.root, "env": env, "capture_output": True, "text": True}
        settings = f" PYTHON={sys.executable} YES=1"
        planned = subprocess.run(f"make -C kit plan EXPERIMENT=trial {settings}", **options)
        command = re.search(r"Next: (.*)", planned.stderr)[1]
        assert subprocess.run(command + settings, **options).returncode == 0 and len(project.rows) == 2


@pytest.mark.slow
def test_a_figure_that_is_given_alt_text_is_shown_once(tmp_path):
    draw = f"import abkit\nax = abkit.plot.forest(abkit.Results({str(EXAMPLE)!r}).compare().by_task)"
    own = "import matplotlib.pyplot as plt\nax = plt.subplots(layout='constrained')[1]\nax.plot([1, 2])"
    cells = [
        nbformat.v4.new_code_cell(f"{code}\ndisplay(ax.figure, metadata={{'alt': 'Mine'}})") for code in (draw, own)
    ]
    metadata = {"kernelspec": {"name": "python3", "display_name": "Python", "language": "python"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=metadata), tmp_path / "alt.ipynb")
    executed = notebook.run(tmp_path / "alt.ipynb", {}).notebook
    assert sum("data" in output for output in executed.cells[0].outputs) == 1
    assert re.findall(r'<img alt="([^"]*)"', page(executed)) == ["Mine", "Mine"]


@pytest.mark.slow
def test_the_plans_table_stands_once_in_the_page_and_in_the_terminal_before_the_question(project):
    made_up_runs().to_csv(project.root / "earlier.csv", index=False)
    parameters = (f"experiment={project.folder}", f"source={project.root / 'earlier.csv'}")
    done = abkit("notebook", packaged("plan"), *parameters, "-o", project.root / "plan.html", input="n\n")
    assert done.stderr.partition("Go on?")[0].count("(chosen)") == 1 and "Go on?" in done.stderr
    assert (project.root / "plan.html").read_text().count("(chosen)") == 1


@pytest.mark.slow
def test_the_collect_notebook_asks_before_it_spends(project, serve):
    serve(agent(FIX))
    args = ("notebook", packaged("collect"), f"experiment={project.folder}", "-o", project.root / "out.ipynb")
    done = abkit(*args)
    assert (done.returncode, project.rows) == (2, []) and "no one to ask" in done.stderr


@pytest.mark.slow
def test_the_page_has_no_code_no_script_and_no_reference(tmp_path):
    done = abkit("report", EXAMPLE, "-o", tmp_path / "{page}.html")
    page = (tmp_path / "{page}.html").read_text()
    assert done.returncode == 0 and "<title>Keep: trim against concise</title>" in page
    assert page.index("The model was scripted") < page.index("<h1>")
    assert not re.search(r"<script|<link|url\(|abkit\.Report|https?://", page) and str(ROOT) not in page
    assert all(re.match(r"data:image/.{99}|#.", link) for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert page.count("<style>") == 1 and page.count("<img alt=") == page.count("<img") == 7
    headings = [heading.split()[0] for heading in re.findall(r"<h2[^>]*>([^<]+)", page)]
    assert headings == ["Does", "What", "Do", "How", "Which", "Does", "Why", "Checks", "Provenance"]
    assert len(page) < 1_000_000


@pytest.mark.slow
def test_the_page_follows_another_plot_order_and_sentence_in_the_notebook(tmp_path):
    text = packaged("report").read_text().replace("A cheaper run is no saving", "Our lead says: no saving")
    edited = nbformat.reads(text, 4)
    (spread,) = (cell for cell in edited.cells if cell.source.startswith("abkit.figure(plot.distributions"))
    spread.source = 'abkit.figure(plot.forest, report.table("by_task", "turns").head(3))'
    edited.cells = [*edited.cells[:4], *edited.cells[-2:], *edited.cells[4:-2]]
    nbformat.write(edited, tmp_path / "report.ipynb")
    html = page(notebook.run(tmp_path / "report.ipynb", {"source": str(EXAMPLE)}).notebook)
    assert "Our lead says" in html and "A cheaper run" not in html
    assert re.search(r"<figcaption>Turns per success: lower with trim on \d of 3 tasks", html)
    assert "The median run" not in html
    assert html.index("<h1>") < html.index("Provenance") < html.index("Reproduce") < html.index("Does the work")


@pytest.mark.slow
@pytest.mark.parametrize(("error", "code"), [("OutOfBudget", 3), ("AbkitError", 2)])
def test_an_error_in_a_notebook_keeps_its_message_and_exit_code(tmp_path, error, code):
    errors = "from abkit.errors import AbkitError, Stopped\nclass OutOfBudget(Stopped): pass"
    cell = nbformat.v4.new_code_cell(f"{errors}\nraise {error}('No money is left.')")
    metadata = {"kernelspec": {"name": "python3", "display_name": "Python", "language": "python"}}
    nbformat.write(nbformat.v4.new_notebook(cells=[cell], metadata=metadata), tmp_path / "stops.ipynb")
    done = abkit("notebook", tmp_path / "stops.ipynb", "-o", tmp_path / "out.ipynb")
    assert (done.returncode, done.stderr.splitlines()[-1]) == (code, "No money is left.")
