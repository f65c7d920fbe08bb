"""Planning and a paid collection in JupyterLab, against the stand-in."""

import contextlib

import nbformat
import pytest
from playwright.sync_api import expect

from tests.browser.lab import MATH, RED_BOX, command, jupyterlab, run_cells
from tests.support import FIX, ROOT, agent, is_task, made_up_runs, wait_for

pytestmark = pytest.mark.browser


@pytest.fixture
def open_notebook(page, project):
    """Return a function that opens a notebook on the project, with these parameters, in the test's environment."""
    with contextlib.ExitStack() as stack:

        def open_notebook(name, **parameters):
            notebook = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", 4)
            (cell,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
            parameters["experiment"] = str(project.folder)
            cell.source += "".join(f"\n{key} = {value!r}" for key, value in parameters.items())
            nbformat.write(notebook, project.root / f"{name}.ipynb")
            open_in_lab = stack.enter_context(jupyterlab(page, project.root))  # now that the stand-in is set up
            open_in_lab(f"{name}.ipynb")

        yield open_notebook


def test_a_paid_collection_shows_progress_and_resumes_after_an_interrupt(page, project, serve, open_notebook):
    (gate := project.root / "gate").mkdir()
    wait_for_turn = f"touch {gate}/waiting; until rm {gate}/go; do sleep 0.1; done"
    stand_in = serve(agent(wait_for_turn, FIX))
    project.set(sandbox={"mode": "off"})
    outputs, bar = page.locator(".jp-OutputArea"), page.get_by_role("progressbar", name="runs")

    def wait_until_a_run_is_under_way():
        wait_for((gate / "waiting").exists)
        (gate / "waiting").unlink()

    open_notebook("collect", spend=True)
    run_cells(page)
    wait_until_a_run_is_under_way()
    expect(bar).to_have_attribute("value", "0")
    expect(outputs.get_by_role("note").filter(has_text="there is no sandbox")).to_be_visible()
    (gate / "go").touch()
    wait_until_a_run_is_under_way()
    expect(bar).to_have_attribute("value", "1")
    expect(outputs.get_by_text("1/2 runs")).to_contain_text("of $100.00 spent, at most")
    page.screenshot(path=project.root / "running.png")
    assert page.locator(f"{RED_BOX}, {MATH}").count() == 0

    command(page, "notebook:interrupt-kernel")
    expect(page.locator(RED_BOX)).to_have_text("Stopped. Every finished run is kept: run the same command to resume.")
    expect(outputs.get_by_text("1/2 runs")).to_contain_text("spent, stopped")
    page.screenshot(path=project.root / "interrupted.png")
    wait_for(lambda: not project.processes())
    (first_run,) = project.rows

    (gate / "go").touch()
    run_cells(page)
    expect(outputs.get_by_text("Collection is complete")).to_be_visible()
    expect(bar).to_have_attribute("value", "2")
    page.screenshot(path=project.root / "complete.png")
    assert page.locator(f"{RED_BOX}, {MATH}").count() == 0
    assert project.rows[0] == first_run
    assert [(row["cond"], row["ok"]) for row in project.rows] == [("A", True), ("B", True)]
    starts = sum(is_task(request) and not request.results for request in stand_in.seen)
    assert starts == 3  # only the run that was interrupted started twice
    assert sum(attempt.cost_usd for attempt in project.attempts) == pytest.approx(sum(stand_in.served_usd), rel=0.05)


def test_a_plan_shows_its_table_once_and_no_red_box(page, project, open_notebook):
    for task in range(7):
        project.task(f"t{task}")
    del project.config["reps"]
    project.set(budget_usd=1000)
    made_up_runs(noise=0.1).to_csv(project.root / "earlier.csv", index=False)
    open_notebook("plan", source="earlier.csv")
    run_cells(page)
    outputs = page.locator(".jp-OutputArea")
    expect(outputs.locator("img")).to_be_visible()
    expect(outputs.get_by_text("(chosen)")).to_have_count(1)
    expect(outputs.get_by_text("set spend = True")).to_be_visible()
    page.screenshot(path=project.root / "plan.png")
    assert page.locator(f"{RED_BOX}, {MATH}").count() == 0
