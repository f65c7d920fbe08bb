import pytest

import abkit
from tests.support import made_up_runs


def test_arms_that_share_no_task_name_are_told_so():
    found = abkit.compare(made_up_runs().assign(task=lambda runs: runs["cond"] + "/" + runs["task"]))
    assert found.verdict == "unknown" and "share no task name" in found.why and "B has B/t0, B/t1" in found.why
    assert "same name in both arms" in found.next_step


@pytest.mark.parametrize(
    ("column", "usual", "odd"), [("model", "claude-sonnet-5-5", "claude-haiku-5-5"), ("cli_version", "2.1", "2.2")]
)
def test_one_row_of_another_model_or_version_is_named(column, usual, odd):
    runs = made_up_runs(0.5, tasks=25).assign(**{column: usual})
    runs.loc[15, column] = odd
    found = abkit.compare(runs)
    assert found.reason == "mixed_versions" and f"1 run (1 in B) of 300 has {odd}: t1 repetition 2 of B." in found.why


def test_arms_that_declare_two_models_are_each_held_to_their_own():
    runs = made_up_runs(0.5).assign(model=lambda runs: runs["cond"].map({"A": "big", "B": "small"}))
    runs["declared_model"] = runs["model"]
    assert abkit.compare(runs).verdict == "keep"
    runs.loc[1, "model"] = "big"
    assert "has big: t0 repetition 1 of B." in abkit.compare(runs).why
