"""The conversation is the unit of a verdict."""

import re

import numpy as np
import pandas as pd
import pytest

import abkit
from abkit.analysis.verdict import compare_all
from abkit.experiment.frozen_plan import Plan
from abkit.report.verdict import first_screen
from tests.support import made_up_runs


def in_threes(runs):
    return runs.assign(conversation=runs["task"].str[1:].astype(int) // 3)


def tripled(runs):
    """Each task becomes a conversation of three steps, which are exactly alike."""
    return pd.concat([runs.assign(conversation=runs["task"], task=runs["task"] + step) for step in "abc"])


def bounds(runs):
    found = abkit.compare(runs).to_dict()
    return [bound for name in ("cost_ratio", "cost_ratio_new_tasks") for bound in found[name].values()]


RUNS = in_threes(made_up_runs(np.repeat(np.linspace(0.4, 0.9, 12), 3), tasks=36, reps=2, noise=0.2))


def test_steps_that_are_alike_narrow_neither_interval_for_cost():
    runs = made_up_runs(0.7, reps=3, noise=0.3, ok=lambda task, rep, arm: (task + rep + (arm == "A")) % 5 > 0)
    runs = runs.drop([3, 8, 10])
    assert bounds(tripled(runs)) == pytest.approx(bounds(runs))


def test_failures_that_a_conversation_shares_prove_less():
    runs = in_threes(made_up_runs(tasks=36, reps=1, ok=lambda task, rep, arm: arm == "A" or task >= 9))
    assert abkit.compare(runs.drop(columns="conversation")).reason == "success_drops"
    assert abkit.compare(runs).reason != "success_drops"


@pytest.mark.parametrize(
    "column",
    [
        "talk " + RUNS["conversation"].astype(str),
        RUNS["conversation"].astype(str) + RUNS["cond"] + RUNS["rep"].astype(str),
        RUNS["conversation"].where(RUNS["cond"] == "A"),
        RUNS["conversation"].astype(str) + np.where(RUNS["task"].str[-1] == "1", ".0", ""),
    ],
    ids=["names", "an id for each time it ran", "in one arm only", "1 and 1.0"],
)
def test_any_way_of_naming_conversations_gives_the_same_verdict(column, tmp_path):
    RUNS.assign(conversation=column).to_csv(tmp_path / "runs.csv", index=False)
    runs = abkit.load(tmp_path / "runs.csv")
    assert bounds(runs) == pytest.approx(bounds(RUNS)) and not abkit.compare(runs).warnings


@pytest.mark.parametrize(
    "column",
    [None, "n/a", RUNS["task"], RUNS.index, "user: fix it. " * 10],
    ids=["blank", "n/a", "task", "run", "chat"],
)
def test_a_column_that_groups_nothing_changes_nothing(column):
    assert bounds(RUNS.assign(conversation=column)) == bounds(RUNS.drop(columns="conversation")) != bounds(RUNS)


def test_a_task_in_two_conversations_joins_them_and_says_so():
    runs = RUNS.copy()
    runs.loc[0, "conversation"] = 1
    (warning,) = abkit.compare(runs).warnings
    assert "36 tasks in 11 conversations" in warning


def test_two_conversations_give_no_verdict():
    runs = made_up_runs(0.5, tasks=36, reps=1, ok=lambda task, rep, arm: arm == "A" or task % 2)
    found = abkit.compare(runs.assign(conversation=runs["task"] < "t3"))
    assert found.reason == "too_few_runs" and "36 tasks in 2 conversations" in found.why


@pytest.mark.parametrize(("inside", "scope"), [(6, []), (18, ["logs"])])
def test_a_scope_needs_three_conversations(inside, scope):
    runs = in_threes(made_up_runs([0.4] * inside + [1.4] * (36 - inside), tasks=36, reps=2))
    runs["kind"] = np.where(runs["task"].str[1:].astype(int) < inside, "logs", "bug")
    assert abkit.compare(runs).scope == scope


def test_later_steps_that_one_arm_lacks_do_not_look_like_a_saving():
    runs = in_threes(made_up_runs(tasks=36, reps=2))
    is_later = runs["task"].str[1:].astype(int) % 3 > 0
    runs.loc[is_later, "cost_usd"] *= 4
    found = abkit.compare(runs[~(is_later & (runs["cond"] == "B") & (runs["rep"] == 2) & (runs["conversation"] < 4))])
    assert found.cost_ratio.estimate == pytest.approx(1, abs=0.03) and found.verdict != "keep"


def test_what_would_settle_it_is_counted_in_conversations():
    runs = in_threes(made_up_runs(np.repeat(np.linspace(0.4, 1.3, 12), 3), tasks=36, reps=1))
    tasks, conversations = re.search(r"(\d+) more tasks in (\d+) conversations", abkit.compare(runs).next_step).groups()
    assert int(tasks) == 3 * int(conversations)


@pytest.mark.parametrize("continuing", [[], ["t1"]])
def test_clearing_is_kept_only_for_unrelated_tasks_unless_a_step_continued(continuing):
    runs = RUNS.copy()
    runs.attrs["plan"] = Plan(
        reps=2,
        frozen_tasks=36,
        looks=[72],
        arms={"A": {}, "B": {"between": "/clear"}},
        tasks=dict.fromkeys(runs["task"], ""),
        conversations=dict(zip(runs["task"], runs["conversation"].astype(str), strict=True)),
        continuing=continuing,
    ).model_dump_json()
    (found,) = compare_all(runs, None, None, {})
    page = first_screen([found]).body
    assert found.verdict == "keep" and "36 tasks in 12 conversations" in page
    for text in (page, repr(found), found.next_step):
        assert ("lear between unrelated tasks" in text) == ("Turn B on" not in text) == (not continuing)
