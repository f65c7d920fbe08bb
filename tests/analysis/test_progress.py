import pandas as pd
import pytest

from abkit.analysis.verdict import undecided_treatments
from abkit.experiment.config import Decision
from abkit.experiment.frozen_plan import Plan, read_plan
from abkit.experiment.results import read_results
from abkit.stats.sequential import looks_for
from tests.support import EXAMPLE, made_up_runs

# After 6 repetitions, B clearly saves and C, which does nothing, is too noisy to call.
RUNS = made_up_runs(0.3, reps=14, noise=0.4, seed=1, arms="ABC")


def plan_with(**fields):
    defaults = {"format": 1, "reps": 14, "looks": [6, 14], "arms": {arm: {} for arm in "ABC"}}
    return Plan(tasks=dict.fromkeys(RUNS.task, ""), **defaults | fields)


def test_with_no_runs_every_treatment_is_undecided():
    assert undecided_treatments(pd.DataFrame([]), plan_with()) == ["B", "C"]


@pytest.mark.parametrize(("reps", "undecided"), [(5, ["B", "C"]), (6, ["C"]), (13, ["C"]), (14, [])])
def test_a_treatment_is_decided_at_a_decisive_look_or_at_the_last(reps, undecided):
    assert undecided_treatments(RUNS[RUNS.rep <= reps], plan_with()) == undecided


def test_a_look_needs_every_one_of_its_runs_and_unplanned_rows_do_not_count():
    runs = RUNS[RUNS.rep <= 6]
    assert undecided_treatments(runs.assign(task=runs.task.mask(runs.index == 0, "other")), plan_with()) == ["B", "C"]


def test_a_stop_at_the_budget_decides_and_an_extension_opens_every_treatment_again():
    assert undecided_treatments(RUNS[RUNS.rep <= 4], plan_with(budget_stop=4)) == []
    assert undecided_treatments(RUNS, plan_with(extensions=[16])) == ["B", "C"]


def test_a_hundred_tasks_that_run_once_stop_at_the_first_look_that_decides():
    runs = made_up_runs(0.6, tasks=100, reps=1, noise=0.3)
    looks = looks_for(100, True, Decision())
    plan = Plan(reps=1, frozen_tasks=100, looks=looks, arms={"A": {}, "B": {}}, tasks=dict.fromkeys(runs.task, ""))
    assert looks[0] <= 40
    assert undecided_treatments(runs[: 2 * looks[0]], plan) == []
    assert undecided_treatments(runs[: 2 * looks[0] - 1], plan) == ["B"]


def test_a_plan_that_was_frozen_to_stop_on_its_own_tasks_has_ended_where_they_are_settled():
    runs = made_up_runs([0.3] * 2 + [1.05] * 6, reps=6)
    assert undecided_treatments(runs, plan_with()) == ["C"]
    assert undecided_treatments(runs, plan_with().model_copy(update={"stops_on_these_tasks": False})) == ["B", "C"]


def test_a_plan_that_counted_repetitions_is_read_in_pairs():
    plan = plan_with(extensions=[16], budget_stop=15)
    assert (plan.format, plan.looks, plan.target, plan.budget_stop) == (2, [48, 112], 128, 120)
    assert plan.order == [(f"t{task}", rep) for rep in range(1, 17) for task in range(8)]


def test_stored_rows_need_no_loading():
    rows, _ = read_results(EXAMPLE / "results.csv")
    assert undecided_treatments(pd.DataFrame(rows), read_plan(EXAMPLE)) == []
    assert undecided_treatments(pd.DataFrame(rows[:-1]), read_plan(EXAMPLE)) == ["trim"]
