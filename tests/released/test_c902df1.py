"""What commit c902df1 stored opens and resumes, and programs that use only what its docs name still run."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import abkit
from tests.support import abkit as run_abkit
from tests.support import agent, contents, git

SOLVE = "echo 'a + b' > calc.txt && echo built > app.bin && echo $SHOP_TOKEN > app.conf"
SECTIONS = "verdict success cost tasks distributions differences effort why checks provenance".split()
FLAGS = {
    "screen": "--since --project --json --output",
    "init": "--tool --install --ci terse_prose read_reducer smaller_prompt lower_effort shorter_context cheaper_model",
    "check": "--fail-if-stale",
    "plan": "--history --monthly-usd",
    "collect": "--cluster --insecure",
    "again": "EXPERIMENT",
    "verdict": "--history --monthly-usd",
    "report": "--history --monthly-usd",
}


@pytest.fixture
def shop(tmp_path, machine, monkeypatch):
    """A copy of the repository, with its start commit. Its kit is the working folder."""
    repo = shutil.copytree(Path(__file__).parent / "c902df1", tmp_path / "shop")
    with monkeypatch.context() as patch:
        for name in ("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"):
            patch.setenv(name, "2026-12-01T12:00:00Z")
        git(repo, "init", "-q", "-b", "main")
        git(repo, "add", "CLAUDE.md", "calc.txt")
        git(repo, "commit", "-q", "-m", "Start")
    monkeypatch.setenv("SHOP_TOKEN", "shop-" + "0123456789abcdef")  # the crashed run's work holds it
    monkeypatch.chdir(repo / "ab")
    return repo


@pytest.fixture
def paid(serve):
    """Serve a model that solves both tasks. Returns a function that counts the runs which it has started."""
    stand_in = serve(agent("seq 300", SOLVE))
    return lambda: sum("Fix add" in request.prompt and not request.results for request in stand_in.seen)


@pytest.mark.parametrize(("name", "rows"), [("finished", 8), ("half", 2), ("crashed", 1)])
def test_an_experiment_gives_every_stored_value_and_is_not_changed(shop, name, rows):
    before = contents(shop)
    stored, loaded = pd.read_csv(f"data/{name}/results.csv", keep_default_na=False), abkit.load(f"data/{name}")
    assert len(loaded) == rows
    for column in stored:
        assert loaded[column].tolist() == stored[column].tolist(), column
    report = abkit.Report(f"data/{name}")
    assert "trim 1.0" in "".join(getattr(report, section)().body for section in SECTIONS)
    assert contents(shop) == before


@pytest.mark.slow
def test_the_finished_experiment_gives_its_figures(shop):
    found = json.loads(run_abkit("verdict", "data/finished", "--json").stdout)
    assert (found["verdict"], found["baseline"], found["treatment"]) == ("unknown", "concise", "trim")
    assert found["cost_ratio"]["estimate"] == pytest.approx(0.6439104)
    assert found["success_delta"]["estimate"] == pytest.approx(0.25)
    keys = ("runs", "successes", "total_cost_usd", "cost_per_success", "median")
    assert [found["arms"]["concise"][key] for key in keys] == pytest.approx([4, 3, 0.0233046, 0.0077682, 0.0042547])
    assert [found["arms"]["trim"][key] for key in keys] == pytest.approx([4, 4, 0.0200081, 0.005002025, 0.0033551])
    ratios = {each["task"]: each["cost_ratio"]["estimate"] for each in found["tasks"]}
    assert ratios == pytest.approx({"add": 0.4352893, "build": 0.8030159})
    assert found["cost_share"]["trim"]["tool_results"] == pytest.approx(0.0786189, abs=1e-6)


@pytest.mark.slow
def test_the_finished_experiment_is_not_stale_and_has_nothing_to_resume(shop, paid):
    ledger = Path("data/finished/ledger.jsonl").read_text()
    checked = run_abkit("check", "data/finished", "--fail-if-stale")
    assert checked.returncode == 0, checked.stderr
    abkit.collect("data/finished", spend=True)
    assert paid() == 0 and Path("data/finished/ledger.jsonl").read_text() == ledger


@pytest.mark.slow
def test_the_half_finished_experiment_resumes_with_the_runs_that_are_left(shop, paid):
    before = abkit.load("data/half")
    assert abkit.compare(before).reason == "unfinished"
    abkit.collect("data/half", spend=True)
    runs = abkit.load("data/half")
    assert paid() == 2 and runs.ok.tolist() == [True] * 4
    assert runs.cost_usd[:2].tolist() == before.cost_usd.tolist() == [0.0107338, 0.0032384]
    assert 0.0075944 in abkit.Results("data/half").attempts.cost_usd.round(7).tolist()  # of the run that was cut off


def test_the_work_that_a_crash_left_is_graded_and_not_paid_for_again(shop, paid):
    assert len(list(Path("data/crashed/pending").glob("*.tar"))) == 1
    abkit.collect("data/crashed", spend=True)
    runs = abkit.load("data/crashed")
    assert paid() == 0 and not Path("data/crashed/pending").exists()
    assert (runs.cond.tolist(), runs.ok.tolist()) == (["concise", "trim"], [True, True])
    assert runs.cost_usd.tolist() == pytest.approx([0.0109591, 0.0034718])


def test_the_review_keeps_its_judgement_and_goes_on(shop):
    def shown(widget):
        return str(getattr(widget, "value", "")) + "".join(shown(child) for child in getattr(widget, "children", ()))

    page = shown(abkit.review("data/finished", treatment="trim", pairs=2, seed=0))
    assert "app.conf" in page  # only the second pair's diffs have this file
    (review,) = json.loads(Path("data/finished/review.json").read_text())["reviews"]
    assert [pair["choice"] for pair in review["pairs"]] == ["left", None]


@pytest.mark.slow
def test_the_summary_gives_its_figures(shop):
    found = json.loads(run_abkit("screen", shop / "summary.json", "--json").stdout)
    assert (found["requests"], found["logged_usd"], found["total_usd"]) == pytest.approx((6, 0.09405, 0.09405))
    assert found["monthly_usd"] == pytest.approx(0.28215)
    assert (found["parts"]["prompt"], found["parts"]["bash"]) == pytest.approx((0.8293461, 0.1594896))
    assert {each["lever"]: each["at_most"] for each in found["levers"]}["bash_filter"] == pytest.approx(0.1594896)


def test_a_program_that_screens(shop):
    history = abkit.History(places=shop / "summary.json", since=None, project=None)
    assert history.to_dict()["requests"] == 6
    for table in "parts tools commands models projects weeks prompt levers".split():
        assert isinstance(getattr(history, table), pd.DataFrame), table
    assert len(history.projects) == 2 and abkit.plot.shares(history.parts).patches


def test_a_program_that_uses_the_tables_and_plots(shop):
    results = abkit.Results("data/finished")
    found = results.compare("concise", "trim")
    assert [len(table) for table in (results.runs, found.runs, results.requests, results.calls)] == [8, 8, 24, 16]
    assert len(results.attempts) == 10 and len(results.ranking()) == 1
    assert len(results.runs.merge(results.calls, on=["task", "rep", "cond"])) == 16
    assert [len(table) for table in (found.by_arm, found.by_task, found.by_pair)] == [2, 2, 4]
    for table in (found.overall, found.effort, found.cost_split, found.backfires, found.break_even):
        assert isinstance(table, pd.DataFrame)
    assert len(results.compare("concise", "trim", tasks=["add"]).runs) == 4
    drawn = {
        "distributions": found.runs,
        "by_turn": results.requests,
        "forest": found.by_task,
        "bars": found.by_arm,
        "differences": found.by_pair,
        "waterfall": found.cost_split,
    }
    for name, table in drawn.items():
        ax = getattr(abkit.plot, name)(table)
        assert ax.has_data() and getattr(abkit.plot, name)(table, ax=ax) is ax, name


@pytest.mark.slow
def test_a_program_that_measures_again(shop, paid):
    copy = run_abkit("again", "data/finished").stdout.strip()
    abkit.collect(copy, spend=True, jobs=1, cluster=None, insecure=False)
    assert paid() == len(abkit.load(copy)) > 0
    assert len(abkit.Results(["data/finished", copy]).compare("concise", "trim").by_date) == 2
    found = json.loads(run_abkit("verdict", "data/finished", copy, "--json", "--monthly-usd", "100").stdout)
    keys = "date experiment verdict reason cost_ratio baseline_usd changes shift has_moved baseline_shift".split()
    assert set(keys) <= set(found["dates"][1]) and "monthly_usd" in found
    assert [each["experiment"] for each in found["dates"]] == ["finished", Path(copy).name]
    assert found["dates"][1]["changes"] == []


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_has_its_flags(command):
    shown = run_abkit(command, "--help")
    assert shown.returncode == 0 and [flag for flag in FLAGS[command].split() if flag not in shown.stdout] == []


@pytest.mark.slow
def test_the_laid_makefile_screens_plans_collects_and_reports(shop, paid):
    targets = ["screen", "plan", "collect", "report", f"HISTORY={shop / 'summary.json'}", "EXPERIMENT=half", "YES=1"]
    done = subprocess.run(["make", f"PYTHON={sys.executable}", *targets], capture_output=True, text=True, input="")
    assert done.returncode == 0, done.stderr
    assert paid() == 2 and {"screen.html", "half-plan.html", "half.html"} <= set(os.listdir("reports"))
    assert "trim 1.0" in Path("reports/half.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("explore", ["source=data/finished", "baseline=concise", "treatment=trim"]),
        ("review", ["experiment=data/finished", "treatment=trim", "pairs=2", "seed=0"]),
    ],
)
def test_the_other_laid_notebooks_run(shop, name, parameters):
    done = run_abkit("notebook", f"notebooks/{name}.ipynb", *parameters, "-o", "out.ipynb")
    assert done.returncode == 0, done.stderr
    assert any(cell.get("outputs") for cell in json.loads(Path("out.ipynb").read_text())["cells"])
