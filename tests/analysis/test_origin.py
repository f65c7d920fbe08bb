import io
import shutil

import pandas as pd
import pytest

import abkit
from abkit.analysis.source import with_origin
from abkit.experiment.frozen_plan import Plan, write_plan
from tests.support import EXAMPLE, made_up_runs


def owners(runs):
    return pd.DataFrame({"task": runs.task.unique(), "owner": "us"})


RESHAPES = {
    "merged": lambda runs: runs.merge(owners(runs)),
    "merged from the right": lambda runs: owners(runs).merge(runs),
    "merged with a copy": lambda runs: runs.merge(
        pd.DataFrame(runs[["task", "rep", "cond", "abkit_role"]].to_dict()), on=["task", "rep", "cond"]
    ),
    "concatenated": lambda runs: pd.concat([runs, pd.DataFrame(runs[:1].to_dict())]),
    "saved and read": lambda runs: pd.read_csv(io.StringIO(runs.to_csv())),
}


def example_cut_to(rows, folder):
    shutil.copy(EXAMPLE / "plan.json", folder)
    pd.read_csv(EXAMPLE / "results.csv")[:rows].to_csv(folder / "results.csv", index=False)
    return abkit.load(folder)


@pytest.mark.parametrize("reshape", RESHAPES.values(), ids=RESHAPES)
@pytest.mark.parametrize(("rows", "reason"), [(60, "unfinished"), (72, "saves")])
def test_runs_that_lose_their_plan_keep_their_baseline_and_say_so(tmp_path, reshape, rows, reason):
    runs = reshape(example_cut_to(rows, tmp_path)).sort_values("cond", ascending=False)
    assert "plan" not in runs.attrs
    found = abkit.compare(runs)
    assert (found.baseline, found.reason) == ("concise", reason)
    assert found.why.startswith("Exploratory") == (reason == "saves")
    assert (found.cost_ratio.estimate is None) == (reason == "unfinished")


def test_an_unfinished_experiment_stays_unfinished_when_saved_elsewhere_and_loaded(tmp_path):
    example_cut_to(60, tmp_path).to_csv(tmp_path / "copy.csv", index=False)
    assert abkit.compare(abkit.load(tmp_path / "copy.csv")).reason == "unfinished"


def test_clearing_attrs_gives_an_exploratory_verdict_on_part_of_a_finished_experiment(tmp_path):
    runs = example_cut_to(72, tmp_path).query("kind == 'bug'")
    assert "attrs.clear()" in abkit.compare(runs).next_step
    runs.attrs.clear()
    found = abkit.compare(runs)
    assert found.why.startswith("Exploratory") and found.cost_ratio.estimate


def test_clearing_attrs_is_not_advised_for_an_unfinished_experiment(tmp_path):
    assert "abkit collect" in abkit.compare(example_cut_to(60, tmp_path).query("kind == 'bug'")).next_step


def test_collected_results_copied_away_from_their_plan_are_exploratory(tmp_path):
    shutil.copy(EXAMPLE / "results.csv", tmp_path)
    found = abkit.compare(abkit.load(tmp_path), "concise")
    assert found.why.startswith("Exploratory") and any("plan.json" in warning for warning in found.warnings)


def test_a_treatment_that_stopped_early_is_finished_while_another_is_not(tmp_path):
    runs = made_up_runs(0.3, reps=6, noise=0.4, seed=1, arms="ABC")
    runs.to_csv(tmp_path / "results.csv", index=False)
    arms, tasks = {arm: {} for arm in "ABC"}, dict.fromkeys(runs.task, "")
    write_plan(tmp_path, Plan(reps=14, frozen_tasks=8, looks=[48, 112], arms=arms, tasks=tasks))
    runs = abkit.load(tmp_path).merge(owners(runs))
    assert [abkit.compare(runs, treatment=arm).reason for arm in "BC"] == ["saves", "unfinished"]


def test_an_order_of_arms_with_no_plan_survives_a_merge_and_is_not_exploratory():
    runs = with_origin(made_up_runs(arms="xy"), "jobs", None, {"arms": ["y", "x"]}, [])
    found = abkit.compare(runs.merge(owners(runs)))
    assert found.baseline == "y" and "guess" not in found.why and "Exploratory" not in found.why
