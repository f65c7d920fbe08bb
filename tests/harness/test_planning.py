import json

import numpy as np
import pytest

import abkit
from abkit.errors import Stopped
from abkit.experiment.frozen_plan import read_plan
from abkit.stats import forecast
from tests.harness.fake_site import Run
from tests.support import abkit as run_abkit
from tests.support import contents, made_up_runs


@pytest.fixture(autouse=True)
def few_draws(monkeypatch):
    monkeypatch.setattr(forecast, "DRAWS", 10)


@pytest.mark.slow
def test_a_pilot_is_paid_once_and_never_enters_the_verdict(project, site):
    project.task("sum")
    assert abkit.plan(project.folder) is None and site.started == []
    for _ in range(2):
        found = abkit.plan(project.folder, pilot_tasks="1", pilot_reps=3, spend=True)
    assert found.frozen and "<img alt=" in found._repr_html_()
    assert [(job.task, job.arm) for job in site.runs] == [("sum", "A")] * 3

    project.task("add", "Fix add, reworded.")
    with pytest.raises(abkit.AbkitError, match="run `abkit plan` again"):
        abkit.collect(project.folder, spend=True)
    project.task("sum", "Fix add, reworded too.")
    abkit.plan(project.folder, pilot_tasks="sum", spend=True)
    abkit.collect(project.folder, spend=True)
    assert len(abkit.load(project.folder)) == 4 and len(site.runs) == 3 + 2 + 4
    assert sum(attempt.cost_usd for attempt in project.attempts) == pytest.approx(site.spent)


@pytest.mark.parametrize(("run_usd", "runs"), [(0.1, 16), (2, 6)])
def test_a_pilot_takes_a_sample_of_the_tasks_and_a_small_part_of_the_budget(project, site, run_usd, runs):
    for task in range(99):
        project.task(f"t{task}")
    site.agent = lambda job: Run(usd=run_usd)
    abkit.plan(project.folder, spend=True)
    assert len(site.runs) == runs and site.spent <= 0.15 * project.config["budget_usd"]


def add_conversations(project, lengths):
    (project.tasks / "add.md").unlink()
    for number, length in enumerate(lengths):
        for step in range(1, length + 1):
            project.task(f"c{number}s{step}", conversation=f"c{number}", step=step, commit=project.start)


@pytest.mark.parametrize(("wanted", "tasks"), [("", 8), ("1", 4), ("5", 6), ("c1s2", 6), ("c5s3", 4)])
def test_a_pilot_takes_whole_conversations_and_a_longest_first(project, site, wanted, tasks):
    add_conversations(project, [2] * 5 + [4])
    abkit.plan(project.folder, pilot_tasks=wanted, spend=True)
    ran = [job.task for job in site.runs]
    assert ran[:4] == ["c5s1", "c5s2", "c5s3", "c5s4"] and len(ran) == 2 * tasks
    assert all({task[:2] + "s1", task[:2] + "s2"} <= set(ran) for task in ran)


@pytest.mark.slow
def test_rewording_one_step_repeats_the_pilot_of_its_conversation_only(project, site):
    add_conversations(project, [3, 3])
    abkit.plan(project.folder, spend=True)
    project.task("c0s2", "Fix add, reworded.", conversation="c0", step=2, commit=project.start)
    abkit.plan(project.folder, spend=True)
    assert [job.task for job in site.runs[12:]] == ["c0s1", "c0s2", "c0s3"] * 2


@pytest.mark.slow
def test_no_plan_rests_on_half_a_conversation(project, site):
    add_conversations(project, [8])
    site.agent = lambda job: Run(usd=2.5)
    for _ in range(2):
        with pytest.raises(abkit.AbkitError, match="15% of the budget"):
            abkit.plan(project.folder, spend=True)
    assert site.spent <= 15 and read_plan(project.folder) is None
    assert abkit.plan(project.folder, pilot_tasks="1", spend=True).frozen and len(site.runs) == 16


def test_the_default_design_of_12_conversations_is_frozen_for_a_large_saving(project, site):
    add_conversations(project, [3] * 12)
    del project.config["reps"]
    project.set(stop_early=True)
    random = np.random.default_rng(0)
    site.agent = lambda job: Run(usd=0.3 * int(job.task[-1]) * random.lognormal(0, 0.3))
    found, frozen = abkit.plan(project.folder, effect=0.4, spend=True), read_plan(project.folder)
    assert found.frozen and found.reps == 1 and set(frozen.looks) <= set(frozen.ends)
    project.set(reps=2)
    assert abkit.plan(project.folder, effect=0.4, spend=True).frozen
    assert read_plan(project.folder).looks == [33, 42, 48, 57, 66, 72]


def test_a_model_at_half_the_price_is_planned_for_as_such(project, site):
    project.set(arms={"A": {"model": "claude-opus-5-5"}, "B": {"model": "claude-sonnet-5-5"}})
    found = abkit.plan(project.folder, spend=True)
    assert found.effect == 0.5 and "the two models' prices" in found.basis


def test_looking_at_an_edited_design_changes_nothing_that_is_stored(project, site):
    abkit.plan(project.folder, spend=True)
    before = contents(project.folder)
    project.task("add", "Fix add, reworded.")
    assert abkit.plan(project.folder) is None and contents(project.folder) == before


def test_pilot_runs_whose_replacement_never_came_return_when_the_edit_is_undone(project, site):
    abkit.plan(project.folder, spend=True)
    project.task("add", "Fix add, reworded.")
    site.agent = lambda job: Run(error="billing_error")
    with pytest.raises(Stopped):
        abkit.plan(project.folder, spend=True)
    project.task("add")
    assert "From 2 runs" in abkit.plan(project.folder).basis
    assert len(list(project.folder.glob("pilot/raw/*"))) == 2


def test_pilot_runs_that_an_older_ledger_lacks_are_not_paid_for_again(project, site):
    abkit.plan(project.folder, spend=True)
    (project.folder / "ledger.jsonl").unlink()
    (project.folder / "pilot" / "results.csv").unlink()
    assert abkit.plan(project.folder, spend=True).frozen and len(site.runs) == 2


@pytest.mark.slow
def test_earlier_runs_stand_in_for_a_pilot_and_the_chosen_size_is_frozen(project):
    for task in range(39):
        project.task(f"t{task}")
    del project.config["reps"]
    project.set(stop_early=True, budget_usd=1000)
    made_up_runs(noise=0.1).to_csv(project.root / "earlier.csv", index=False)
    done = run_abkit("plan", project.folder, "--from", project.root / "earlier.csv", "--json", "--yes")
    found, frozen = json.loads(done.stdout), read_plan(project.folder)
    assert (found["reps"], found["tasks"]) == (frozen.reps, frozen.target) and frozen.reps == 1
    assert project.attempts == []


@pytest.mark.slow
def test_a_size_that_cannot_answer_is_frozen_only_if_it_was_set_by_hand(project, site):
    made_up_runs(noise=0.5).to_csv(project.root / "earlier.csv", index=False)
    del project.config["reps"]
    project.set(budget_usd=20)
    with pytest.raises(abkit.AbkitError, match=r"nothing was frozen.*only 0%"):
        abkit.plan(project.folder, source=project.root / "earlier.csv", spend=True)
    assert "abkit tasks mine" in abkit.plan(project.folder, source=project.root / "earlier.csv").warnings[0]
    assert read_plan(project.folder) is None
    project.set(reps=2)
    assert abkit.plan(project.folder, source=project.root / "earlier.csv", spend=True).frozen
