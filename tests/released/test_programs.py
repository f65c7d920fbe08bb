"""Programs, commands and notebooks that were written against format 1's release still run."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import abkit
from tests.support import RELEASED_EXAMPLE, ROOT
from tests.support import abkit as run_abkit

THRESHOLDS = {"max_cost_rise": 0.0, "min_saving": 0.05, "success_margin": 0.15}
COMPARING = "--baseline --treatment --max-cost-rise --min-saving --success-margin"
FLAGS = {
    "init": "--tool rtk caveman rules placebo",
    "tasks mine": "--verify --out --limit",
    "tasks check": "EXPERIMENT",
    "check": "EXPERIMENT",
    "plan": "--from --effect --pilot-tasks --pilot-reps --json --yes",
    "collect": "--jobs --yes",
    "verdict": f"{COMPARING} --json",
    "report": f"{COMPARING} -o, --output",
    "followup": "--treatment",
    "parse": "FILES",
    "notebook": "-o, --output --yes",
}


def test_a_program_that_analyses_runs():
    runs = abkit.load(source=RELEASED_EXAMPLE)
    assert {"plan", "source", "rows", "warnings", "arms", "decision"} <= set(runs.attrs)
    assert json.loads(runs.attrs["plan"])["reps"] == 6
    assert {"prompt_usd", "output_usd", "tool_results_usd", "unexplained_usd"} <= set(runs.columns)

    found = abkit.compare(runs=runs, baseline="concise", treatment="trim", **THRESHOLDS)
    assert (found.verdict, found.reason, found.scope, found.confidence) == ("unknown", "saves_on_these_tasks", [], 0.95)
    assert (found.baseline, found.treatment) == ("concise", "trim")
    assert found.why and found.next_step and "scripted" in found.warnings[0]
    for interval in (found.cost_ratio, found.cost_ratio_new_tasks, found.success_delta):
        assert interval.low < interval.estimate < interval.high
    assert found.cost_ratio.below(1) and not found.cost_ratio.above(1)
    arm = found.arms["concise"]
    assert (arm.runs, arm.successes) == (36, 36) and arm.q1 < arm.median < arm.q3
    assert arm.cost_per_success == pytest.approx(arm.total_cost_usd / 36)
    assert found.paired.low < found.paired.median < found.paired.high and found.paired.p < 1 < found.paired.pairs
    task = found.tasks[0]
    assert task.task == "csv-last-row" and task.cost_ratio.estimate and task.share and task.ratio_without
    assert sum(found.cost_share["trim"].values()) == pytest.approx(1)
    assert found.to_dict()["verdict"] == "unknown" and repr(found).startswith("We don't know")
    assert "We don&#39;t know" in found._repr_html_()


def test_a_program_that_drops_the_plan_to_judge_a_subset():
    subset = abkit.load(RELEASED_EXAMPLE).query("not task.str.startswith('stuck')")
    subset.attrs.clear()
    assert abkit.compare(subset, "concise", "trim").arms["trim"].runs == 24


@pytest.mark.slow
def test_a_program_that_draws():
    report = abkit.Report(source=RELEASED_EXAMPLE, baseline="concise", treatment="trim", **THRESHOLDS)
    for section in "verdict success cost tasks distributions differences effort why checks provenance".split():
        shown = getattr(report, section)()
        assert "trim" in shown.body and shown.body in shown._repr_html_()
    explorer = abkit.Explorer(source=RELEASED_EXAMPLE)
    assert explorer.figures().children and explorer.pair().children
    assert abkit.review(experiment=RELEASED_EXAMPLE, treatment="trim", pairs=10, seed=0).children


def test_a_program_that_plans_and_collects(kit, runs_paid_for):
    outlook = abkit.plan(
        experiment="data/piloted", effect=0.3, source="data/finished", pilot_tasks="", pilot_reps=2, spend=lambda: True
    )
    assert (outlook.effect, outlook.reps, outlook.frozen) == (0.3, 1, True)
    assert outlook.options[0].chances.keep == 0 and outlook.ceiling.bash_output > 0
    assert {"format", "effect", "reps", "options", "ceiling", "basis", "warnings", "frozen"} <= set(outlook.to_dict())
    assert "keep" in repr(outlook) and "keep" in outlook._repr_html_()
    abkit.collect(experiment="data/piloted", spend=False, jobs=1)
    assert runs_paid_for() == 0
    with pytest.raises(abkit.AbkitError, match=r"experiment\.toml") as refused:
        abkit.collect("nowhere")
    assert refused.value.exit_code == 2


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_has_its_flags(command):
    shown = run_abkit(*command.split(), "--help")
    assert shown.returncode == 0 and [flag for flag in FLAGS[command].split() if flag not in shown.stdout] == []


def make(*arguments):
    command = ["make", f"PYTHON={sys.executable}", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, input="")
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_kits_make_targets_plan_collect_and_report(kit, runs_paid_for):
    assert all(f"make {target}" in make("help") for target in ("plan", "collect", "lab", "report"))
    make("plan", "collect", "report", "EXPERIMENT=piloted", "YES=1")
    assert runs_paid_for() == 4 and "only 2 complete pairs" in Path("reports/piloted.html").read_text()


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("explore", ["source=data/finished"]),
        ("review", ["experiment=data/reviewed", "treatment=trim", "pairs=2", "seed=0"]),
    ],
)
def test_the_kits_other_notebooks_run(kit, name, parameters):
    done = run_abkit("notebook", f"notebooks/{name}.ipynb", *parameters, "-o", "out.ipynb")
    assert done.returncode == 0, done.stderr
    assert json.loads(Path("out.ipynb").read_text())["cells"][-1]["outputs"]


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("plan", "experiment effect source pilot_tasks pilot_reps spend"),
        ("collect", "experiment spend jobs"),
        ("explore", "source"),
        ("review", "experiment treatment pairs seed"),
        ("report", "source baseline treatment max_cost_rise min_saving success_margin"),
    ],
)
def test_todays_notebooks_take_the_released_parameters(name, parameters):
    cells = json.loads((ROOT / "notebooks" / f"{name}.ipynb").read_text())["cells"]
    (cell,) = (cell for cell in cells if "parameters" in cell["metadata"].get("tags", ()))
    assert set(parameters.split()) <= set(re.findall(r"^\w+", "".join(cell["source"]), re.M))
