from collections import Counter

import numpy as np
import pandas as pd
import pytest

import abkit
from abkit.analysis.evidence import Evidence, order_effect
from abkit.analysis.verdict import ruling_on
from abkit.experiment.config import Decision
from abkit.experiment.table import tidy
from tests.support import made_up_runs


def a_third_fail(task, rep, arm):
    return (task + rep) % 3 > 0


def dropped(runs, chosen):
    return runs[~chosen]


def crashed(runs, chosen):
    return runs.assign(cost_usd=runs.cost_usd * ~chosen, ok=runs.ok * ~chosen, is_error=chosen, output=1 - chosen)


def failed_by_the_api(runs, chosen):
    return runs.assign(ok=runs.ok.mask(chosen), outcome=np.where(chosen, "infrastructure", "completed"))


def without_cost(runs, chosen):
    return runs.assign(cost_usd=runs.cost_usd * ~chosen)


def doubled(runs, chosen):
    return pd.concat([runs, runs[chosen]])


def doubled_as_new_repetitions(runs, chosen):
    return pd.concat([runs, runs[chosen].assign(rep=lambda r: r.rep + runs.rep.max())])


def moved_to_the_top(runs, chosen):
    return pd.concat([runs[chosen], runs[~chosen]])


LOSSES = [dropped, crashed, failed_by_the_api]
DAMAGES = [*LOSSES, without_cost, doubled, doubled_as_new_repetitions, moved_to_the_top]


def damaged_placebo(random, damage, arm, ok):
    """Two equal arms, with the damage done to some or all of one arm's successes, or of its failures."""
    tasks, reps = [(8, 6), (8, 6), (30, 2), (60, 1)][random.integers(4)]
    success = random.uniform(0.3, 0.9, tasks)
    runs = made_up_runs(1, tasks, reps, 0.3, random.integers(1e9), lambda t, r, arm: random.random() < success[t])
    runs.loc[runs.ok == 0, "cost_usd"] *= random.choice([0.5, 1, 2])
    chosen = (runs.cond == arm) & (runs.ok == ok) & (random.random(len(runs)) < random.choice([0.3, 0.7, 1]))
    chosen[runs[runs.cond == arm].groupby("rep").sample(random_state=random).index] = False
    return damage(runs, chosen)


@pytest.mark.slow
def test_damage_that_depends_on_success_makes_an_equal_arm_save_at_most_one_time_in_twenty():
    random, draws, saved = np.random.default_rng(0), 5, Counter()
    cases = [(damage, arm, ok) for damage in DAMAGES for arm in "AB" for ok in (0, 1)]
    for case in cases:
        for _ in range(draws):
            evidence = Evidence(tidy(damaged_placebo(random, *case)), ("A", "B"))
            saved[case] += ruling_on(evidence, Decision(), 0.05).reason == "saves"
    assert saved.total() <= 0.05 * draws * len(cases)
    assert max(saved.values()) <= 2, saved.most_common(1)


@pytest.mark.parametrize("lose", LOSSES)
@pytest.mark.parametrize(("arm", "ok"), [("B", 0), ("A", 1)])
def test_a_saving_made_of_lost_runs_is_withheld_and_a_warning_names_the_runs(lose, arm, ok):
    runs = made_up_runs(ok=a_third_fail)
    found = abkit.compare(lose(runs, (runs.cond == arm) & (runs.ok == ok) & ((runs.rep < 5) | (ok == 0))))
    assert (found.verdict, found.reason) == ("unknown", "lost_runs")
    lost, reps = (22, "1, 2 and 4") if ok else (16, "3 and 6")
    assert found.why.endswith(f"Lost: {lost} runs ({lost} in {arm}).")
    assert (f"t0 ({arm}, repetitions {reps})" if lose is dropped else "on t0, t1") in found.warnings[-1]


@pytest.mark.parametrize("lose", LOSSES)
def test_leave_it_off_must_survive_the_baselines_lost_failures(lose):
    runs = made_up_runs(0.9, ok=a_third_fail)
    assert abkit.compare(lose(runs, (runs.cond == "A") & (runs.ok == 0))).reason == "lost_runs"


def test_equal_arms_are_no_keep_when_the_api_failed_the_baselines_last_repetitions():
    runs = made_up_runs()
    found = abkit.compare(failed_by_the_api(runs, (runs.cond == "A") & (runs.rep > 4)))
    assert found.reason in ("too_wide", "saves_too_little", "lost_runs")
    assert found.cost_ratio.estimate == pytest.approx(1, abs=0.03)


def test_a_verdict_that_survives_a_lost_run_stands_and_names_it():
    found = abkit.compare(made_up_runs(0.5).query("not (task == 't3' and rep == 2 and cond == 'B')"))
    assert found.verdict == "keep"
    assert "Lost: 1 run (1 in B), on t3 (B, repetition 2)." in found.warnings


@pytest.mark.parametrize("arm", "AB")
def test_an_arm_with_fewer_repetitions_throughout_has_lost_nothing(arm):
    found = abkit.compare(made_up_runs(0.7, reps=10).query("cond != @arm or rep <= 4"))
    assert found.verdict == "keep" and not any("Lost" in warning for warning in found.warnings)


def test_tasks_that_the_treatment_always_crashed_on_are_lost_runs():
    runs = made_up_runs(0.7)
    found = abkit.compare(crashed(runs, (runs.cond == "B") & (runs.task == "t0")))
    assert found.reason == "lost_runs" and "6 runs (6 in B)" in found.why


def test_with_one_repetition_a_missing_task_is_a_lost_run():
    runs = made_up_runs(tasks=90, reps=1, ok=a_third_fail).query("cond == 'A' or ok == 1")
    assert abkit.compare(runs).reason == "lost_runs"


@pytest.mark.parametrize("lose", [dropped, without_cost])
@pytest.mark.parametrize(("tasks", "reps"), [(30, 6), (180, 1)])
def test_lost_failures_cost_what_failures_cost(lose, tasks, reps):
    runs = made_up_runs(tasks=tasks, reps=reps, ok=lambda t, r, arm: (t + r + ord(arm)) % 3 > 0)
    runs.loc[runs.ok == 0, "cost_usd"] *= 4
    assert abkit.compare(lose(runs, (runs.cond == "B") & (runs.ok == 0))).verdict == "unknown"


def test_second_tries_in_one_arm_make_no_saving():
    runs = made_up_runs(reps=24, ok=a_third_fail)
    found = abkit.compare(doubled_as_new_repetitions(runs, (runs.cond == "B") & (runs.ok == 1)))
    assert found.reason == "lost_runs" and "Repeated in one arm only" in found.why


def test_there_is_no_keep_when_the_tasks_that_the_treatment_lacks_are_over_a_fifth_of_the_spend():
    runs = made_up_runs(0.7).assign(kind=lambda r: np.where(r.task.isin(["t0", "t7"]), "logs", "bug"))
    assert abkit.compare(runs.query("cond == 'A' or task < 't7'")).verdict == "keep"
    found = abkit.compare(runs.query("cond == 'A' or task < 't6'"))
    assert (found.reason, found.scope) == ("lost_runs", [])
    assert "B has no run of t6 and t7: 30% of the baseline's spend" in found.why


@pytest.mark.parametrize("name", ["missing_failures", "crashes_as_zeros", "missing_dear_tasks"])
def test_tables_with_known_gaps_are_not_kept(shared, name):
    path = shared / "faults" / f"{name}.csv"
    assert [abkit.compare(runs).reason for runs in (abkit.load(path), pd.read_csv(path))] == ["lost_runs"] * 2


def marked(runs, arm, **columns):
    """The runs, with these values in a third of one arm's."""
    chosen = (runs["cond"] == arm) & (runs["rep"] % 3 == 0)
    return runs.assign(**{name: pd.Series(value, runs.index).where(chosen) for name, value in columns.items()})


@pytest.mark.parametrize("columns", [{"flags": "doubt"}, {"void_usd": 0.9}, {"void_usd": 0.0}])
def test_no_keep_rests_on_grades_in_doubt_or_on_voids_in_one_arm(columns):
    runs = made_up_runs(0.8)
    found = abkit.compare(marked(runs, "B", **columns))
    assert found.reason == "lost_runs" and "16 runs (16 in B)" in found.why
    assert "t0 (B, repetitions 3 and 6)" in " ".join(found.warnings)
    assert abkit.compare(marked(runs, "A", **columns)).verdict == "keep"


def test_a_tool_is_not_left_off_for_failures_that_are_in_doubt():
    runs = made_up_runs(0.8, ok=lambda task, rep, arm: arm == "A" or rep % 3 > 0)
    assert abkit.compare(runs).reason == "success_drops"
    assert abkit.compare(marked(runs, "B", flags="doubt")).reason == "lost_runs"


def test_voids_that_fall_on_both_arms_are_the_apis():
    runs = made_up_runs(0.8)
    assert abkit.compare(runs.assign(void_usd=runs["cost_usd"].where(runs["rep"] == 1))).verdict == "keep"


def test_runs_that_a_proxy_broke_are_in_doubt_only_if_the_api_failed_the_baseline_too():
    runs = made_up_runs(0.8, ok=lambda task, rep, arm: arm == "A" or rep % 3 > 0)
    runs = marked(runs, "B", flags="proxy_crashed")
    assert abkit.compare(runs).reason == "success_drops"
    assert abkit.compare(runs.assign(void_usd=pd.Series({0: 0.1}))).reason == "lost_runs"


def test_the_order_effect_is_told_apart_from_the_tools():
    runs = made_up_runs(0.5, noise=0).assign(position=lambda r: 1 + ((r.rep % 2 == 1) == (r.cond == "B")))
    runs.loc[runs.position == 2, "cost_usd"] *= 0.9
    assert order_effect(tidy(runs), ("A", "B")) == pytest.approx(0.9)
