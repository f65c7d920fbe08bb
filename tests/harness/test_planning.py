import json

import pytest

import abkit
from abkit.formats.frozen_plan import read_plan
from abkit.stats import forecast
from tests.support import FIX, agent, contents, made_up_runs
from tests.support import abkit as run_abkit


def test_a_pilot_is_paid_once_and_never_enters_the_verdict(project, serve, monkeypatch):
    monkeypatch.setattr(forecast, "DRAWS", 10)
    stand_in = serve(agent("cat calc.py", FIX))
    project.task("sum")
    assert abkit.plan(project.folder) is None and stand_in.seen == []
    found = abkit.plan(project.folder, pilot_tasks="1", pilot_reps=3, spend=True)
    assert found.frozen and found.ceiling.bash_output > 0 and "<img alt=" in found._repr_html_()
    assert [(a.task, a.arm) for a in project.attempts if a.purpose == "pilot"] == [("add", "A")] * 3

    project.task("sum", "Fix add, reworded.")
    with pytest.raises(abkit.AbkitError, match="run `abkit plan` again"):
        abkit.collect(project.folder, spend=True)
    before = contents(project.folder)
    project.task("add", "Fix add, reworded too.")
    assert abkit.plan(project.folder, pilot_tasks="add") is None and contents(project.folder) == before
    abkit.plan(project.folder, pilot_tasks="add", spend=True)
    abkit.collect(project.folder, spend=True)
    assert len(abkit.load(project.folder)) == 4 and sum(a.purpose == "pilot" for a in project.attempts) == 3 + 2
    assert sum(attempt.cost_usd for attempt in project.attempts) == pytest.approx(sum(stand_in.served_usd))


def test_earlier_runs_stand_in_for_a_pilot_and_the_chosen_size_is_frozen(project):
    for task in range(7):
        project.task(f"t{task}")
    del project.config["reps"]
    project.set(stop_early=True, budget_usd=1000)
    made_up_runs(noise=0.1).to_csv(project.root / "earlier.csv", index=False)
    done = run_abkit("plan", project.folder, "--from", project.root / "earlier.csv", "--json", "--yes")
    assert json.loads(done.stdout)["reps"] == read_plan(project.folder).reps == 4
    assert project.attempts == []


def test_a_size_that_cannot_answer_is_frozen_only_if_it_was_set_by_hand(project, monkeypatch):
    monkeypatch.setattr(forecast, "DRAWS", 10)
    made_up_runs(noise=0.5).to_csv(project.root / "earlier.csv", index=False)
    del project.config["reps"]
    project.set(budget_usd=20)
    with pytest.raises(abkit.AbkitError, match=r"nothing was frozen.*only 0%. Raise budget_usd"):
        abkit.plan(project.folder, source=project.root / "earlier.csv", spend=True)
    assert read_plan(project.folder) is None
    project.set(reps=2)
    assert abkit.plan(project.folder, source=project.root / "earlier.csv", spend=True).frozen
