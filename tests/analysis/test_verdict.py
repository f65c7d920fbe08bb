import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import abkit
from abkit.analysis.verdict import choose_baseline, compare_all
from abkit.experiment.frozen_plan import Plan
from tests.support import EXAMPLE, made_up_runs, runs_with_a_scope


def judged(runs, *arms, **thresholds):
    found = abkit.compare(runs, *arms, **thresholds)
    return json.loads(json.dumps(found.to_dict(), allow_nan=False))


def planned(runs, reps=6, looks=None, **fields):
    arms = {arm: {} for arm in runs.cond.unique()}
    fields = {"arms": arms, "tasks": dict.fromkeys(runs.task, ""), **fields}
    plan = Plan(format=1, reps=reps, looks=looks or [reps], **fields)  # which counts in repetitions
    runs = runs.copy()
    runs.attrs["plan"] = plan.model_dump_json()
    return runs


@pytest.mark.parametrize(
    ("runs", "verdict", "reason", "scope"),
    [
        (made_up_runs(0.8), "keep", "saves", []),
        (made_up_runs(1.2), "restrict", "costs_more", []),
        (made_up_runs(1.0), "restrict", "saves_too_little", []),
        (made_up_runs(1.0, noise=0.5), "unknown", "too_wide", []),
        (made_up_runs(0.8, reps=2), "unknown", "success_unproven", []),
        (made_up_runs(0.3, ok=lambda t, r, arm: arm == "A" or r > 2), "restrict", "success_drops", []),
        (runs_with_a_scope(), "restrict", "saves_in_scope", ["logs"]),
        (made_up_runs([0.3] * 2 + [1.05] * 6), "unknown", "saves_on_these_tasks", []),
        (made_up_runs([4.0] + [1.0] * 7), "restrict", "costs_more", []),
        (made_up_runs(0.6, ok=lambda t, r, arm: arm == "A" or t > 1), "restrict", "success_drops", []),
        (made_up_runs(ok=lambda t, r, arm: arm == "A"), "restrict", "success_drops", []),
        (made_up_runs(ok=lambda t, r, arm: arm == "B"), "unknown", "baseline_fails", []),
        (made_up_runs(0.5, tasks=2, reps=2), "unknown", "too_few_runs", []),
        (made_up_runs(0.5, tasks=1, reps=24), "unknown", "saves_on_these_tasks", []),
        (made_up_runs(0.5, noise=0), "unknown", "too_wide", []),
        (made_up_runs(0.5, tasks=19, reps=1), "unknown", "success_unproven", []),
        (made_up_runs(0.5, tasks=30, reps=1), "keep", "saves", []),
        (made_up_runs(0.5).assign(ok=None), "unknown", "ungraded", []),
        (made_up_runs(0.5).assign(acted=False), "unknown", "not_applied", []),
        (made_up_runs(0.5).assign(acted=True), "unknown", "contaminated", []),
        (made_up_runs(0.5).assign(cli_version=lambda r: r.rep // 6), "unknown", "mixed_versions", []),
        (made_up_runs(0.5).assign(model=lambda r: r.cond), "unknown", "mixed_versions", []),
        (made_up_runs(0.0), "unknown", "missing_costs", []),
    ],
)
def test_each_row_of_the_rule(runs, verdict, reason, scope):
    found = judged(runs)
    assert (found["verdict"], found["reason"], found["scope"]) == (verdict, reason, scope)
    assert found["why"] and found["next_step"]


def test_what_cannot_be_computed_is_null():
    found = judged(made_up_runs(ok=lambda t, r, arm: arm == "A"))
    assert found["cost_ratio"] == {"estimate": None, "low": None, "high": None}
    assert (found["arms"]["B"]["cost_per_success"], found["paired"]["p"]) == (None, None)
    assert judged(made_up_runs(tasks=1))["cost_ratio_new_tasks"]["low"] is None


def test_a_missing_costly_run_is_no_saving():
    runs = made_up_runs(noise=0)
    runs.loc[runs.task == "t0", "cost_usd"] = 100
    found = judged(runs.drop(runs.query("task == 't0' and cond == 'B' and rep < 4").index))
    assert found["cost_ratio"]["estimate"] == pytest.approx(1)
    assert "Lost: 3 runs (3 in B)" in found["warnings"][0]


def test_a_verdict_must_survive_unknown_costs():
    runs = made_up_runs(0.9, noise=0.15, seed=1)
    assert judged(runs)["verdict"] == "keep"
    runs.loc[(runs.cond == "B") & (runs.rep <= 3), "cost_usd"] = 0
    assert judged(runs)["reason"] == "missing_costs"
    one_unknown = made_up_runs(0.5).assign(cost_usd=lambda r: r.cost_usd.mask(r.index == 1))
    assert judged(one_unknown)["verdict"] == "keep"


def test_keep_needs_22_pairs_even_when_all_pass():
    assert [judged(made_up_runs(0.5, tasks=tasks, reps=1))["verdict"] for tasks in (21, 22)] == ["unknown", "keep"]


def test_an_accepted_rise_says_that_no_saving_is_proven():
    found = judged(made_up_runs(0.99, noise=0.1, seed=2), max_cost_rise=0.1)
    assert found["verdict"] == "keep" and "No saving is proven" in found["why"]


def test_we_dont_know_comes_with_the_price_of_knowing():
    found = judged(made_up_runs(0.85, noise=0.4))
    assert "not the same as no effect" in found["why"]
    assert all(words in found["next_step"] for words in ("more tasks", "$"))


def test_flat_cost_with_many_more_calls_is_flagged():
    runs = made_up_runs().assign(tools=lambda r: np.where(r.cond == "B", 13, 10))
    assert any("30% more tool calls" in warning for warning in judged(runs)["warnings"])


@pytest.mark.slow
def test_the_answer_ignores_row_order_and_currency_and_mirrors_when_arms_swap():
    for seed in range(3):
        runs = made_up_runs(0.85, noise=0.3, seed=seed, ok=lambda t, r, arm, s=seed: (t + r + s + ord(arm)) % 7)
        runs = runs.assign(ok=runs.ok > 0).sample(frac=0.9, random_state=seed)
        ratio = judged(runs, "A", "B")["cost_ratio"]
        assert judged(runs[::-1].assign(cost_usd=lambda r: r.cost_usd * 7), "A", "B")["cost_ratio"] == pytest.approx(
            ratio
        )
        assert judged(runs, "B", "A")["cost_ratio"]["high"] == pytest.approx(1 / ratio["low"])


def log_ratio(runs):
    sums = runs.groupby(["cond", "task"])[["cost_usd", "ok"]].mean().groupby("cond").sum()
    return np.diff(np.log(sums.cost_usd / sums.ok))[0]


def test_the_interval_for_these_tasks_is_the_jackknife_done_the_slow_way():
    runs = made_up_runs(0.9, tasks=3, reps=4, noise=0.3, ok=lambda t, r, arm: (t, r, arm) != (1, 2, "B"))
    terms = np.array(
        [3 * np.var([log_ratio(runs[(runs.task != t) | (runs.rep != r)]) for r in range(1, 5)]) for t in set(runs.task)]
    )
    half = stats.t.ppf(0.975, terms.sum() ** 2 / (terms**2 / 3).sum()) * np.sqrt(terms.sum())
    assert judged(runs)["cost_ratio"]["high"] == pytest.approx(np.exp(log_ratio(runs) + half))


def test_the_interval_for_new_tasks_is_the_jackknife_done_the_slow_way():
    runs = made_up_runs([0.5, 0.9, 1, 1.2, 0.7], tasks=5, reps=2, noise=0.3, ok=lambda t, r, arm: (t, r) != (1, 2))
    spend = runs.groupby(["cond", "task"])["cost_usd"].sum()
    shares = (spend / spend.groupby("cond").sum()).groupby("task").mean()
    variance = 4 * np.var([log_ratio(runs[runs.task != task]) for task in set(runs.task)])
    half = stats.t.ppf(0.975, 1 / (shares**2).sum() - 1) * np.sqrt(variance)
    assert judged(runs)["cost_ratio_new_tasks"]["high"] == pytest.approx(np.exp(log_ratio(runs) + half))


def test_an_unfinished_experiment_gives_no_verdict():
    found = judged(planned(made_up_runs(0.5)[:-1]))
    assert (found["reason"], found["cost_ratio"]["estimate"], found["paired"]["p"]) == ("unfinished", None, None)


def test_a_subset_of_a_finished_experiment_is_called_a_subset():
    assert "only some of the experiment's runs" in judged(abkit.load(EXAMPLE).query("kind == 'bug'"))["why"]


def test_a_planned_look_decides_with_a_wider_interval_and_later_runs_are_ignored():
    runs = made_up_runs(0.5, reps=5)
    found = judged(planned(runs, 12, [4, 8, 12]))
    assert (found["verdict"], found["arms"]["A"]["runs"]) == ("keep", 32)
    assert found["cost_ratio"]["high"] > judged(runs[runs.rep <= 4])["cost_ratio"]["high"]
    assert judged(planned(made_up_runs(1, reps=4, noise=0.5), 12, [4, 8, 12]))["reason"] == "unfinished"


def test_an_extension_is_paid_for_and_a_second_is_exploratory():
    assert judged(planned(made_up_runs(0.5, reps=8), extensions=[8]))["confidence"] == 0.975
    assert "Exploratory" in judged(planned(made_up_runs(0.5, reps=8), extensions=[7, 8]))["warnings"][0]


def test_the_frozen_thresholds_stay_the_headline():
    found = judged(planned(made_up_runs(0.5)), success_margin=0.01)
    assert found["verdict"] == "keep" and "it would be unknown" in found["warnings"][0]


def test_declared_models_and_placebos_do_not_block():
    runs = made_up_runs(0.5).assign(model=lambda r: r.cond, acted=False)
    assert judged(planned(runs, arms={"A": {"model": "A"}, "B": {"model": "B", "placebo": True}}))["verdict"] == "keep"


def test_several_treatments_share_the_error_rate():
    runs = made_up_runs(0.8, arms="ABCDE")
    assert [(c.treatment, c.confidence) for c in compare_all(runs, None, None, {})] == [(arm, 0.9875) for arm in "BCDE"]
    with pytest.raises(abkit.AbkitError, match="Name one: B, C, D, E"):
        abkit.compare(runs)


@pytest.mark.parametrize(
    ("runs", "options", "message"),
    [
        (made_up_runs(), {"treatment": "b"}, "no arm named 'b'"),
        (made_up_runs(), {"min_saving": 5}, "min_saving is 5"),
        (made_up_runs().drop(columns="ok"), {}, "no column named ok"),
        ("results.csv", {}, "abkit.load"),
        (planned(made_up_runs(), reps=4), {}, "plan.json has no task 't0', repetition 5"),
        (made_up_runs(arms="A"), {}, "second arm"),
        (pd.concat([made_up_runs(), made_up_runs(seed=1)]), {}, "two different rows"),
    ],
)
def test_bad_input_is_named(runs, options, message):
    with pytest.raises(abkit.AbkitError, match=message):
        abkit.compare(runs, **options)


@pytest.mark.parametrize(
    ("source", "arms", "spend", "figures", "reason"),
    [
        ("axi-github", ("cli", "axi"), (4.58, 4.26), (0.799, 0.743, 0.858, 0.648, 0.984), "saves"),
        ("thol", ("control", "rtk"), (92.25, 90.23), (0.978, 0.899, 1.065, 0.699, 1.369), "too_wide"),
        ("thol", ("control", "caveman"), (92.25, 84.47), (0.916, 0.825, 1.016, 0.798, 1.051), "too_wide"),
        ("thol", ("control", "tokenade"), (92.25, 47.94), (0.52, 0.484, 0.558, 0.183, 1.478), "saves_on_these_tasks"),
        ("thol", ("control", "headroom"), (92.25, 255.22), (2.767, 2.493, 3.07, 0.189, 40.4), "costs_more"),
        ("swe50", ("baseline", "lemoncrow"), (234.84, 165.45), (0.594, 0.55, 0.641, 0.541, 0.651), "saves"),
        ("swebench100", ("A0", "rtk"), (147.30, 165.77), (1.188, None, None, 1.001, 1.41), "costs_more"),
        ("swebench100", ("A0", "caveman"), (147.30, 118.99), (0.794, None, None, 0.666, 0.946), "saves"),
    ],
)
def test_real_experiments_give_their_answers(shared, source, arms, spend, figures, reason):
    found = judged(abkit.load(shared / (source if "axi" in source else f"results/{source}.csv")), *arms)
    new = found["cost_ratio_new_tasks"]
    measured = (*found["cost_ratio"].values(), new["low"], new["high"])
    assert tuple(value and round(value, 3 if value < 10 else 1) for value in measured) == figures
    assert tuple(round(arm["total_cost_usd"], 2) for arm in found["arms"].values()) == spend
    assert (found["reason"], found["scope"]) == (reason, [])


def test_the_real_paired_figures_and_cost_shares_match(shared):
    found = judged(abkit.load(shared / "axi-github"), "cli", "axi")
    assert (found["paired"]["pairs"], round(found["paired"]["median"], 4)) == (73, 0.0003)
    assert found["paired"]["p"] == pytest.approx(0.39, abs=0.02)
    shares = {"prompt": 0.69, "output": 0.16, "tool_results": 0.15, "unexplained": 0}
    assert found["cost_share"]["cli"] == pytest.approx(shares, abs=0.02)


def test_a_costly_task_with_no_known_cost_in_one_arm_is_no_saving():
    runs = made_up_runs()
    runs.loc[runs.task == "t0", "cost_usd"] *= np.where(runs[runs.task == "t0"].cond == "A", 10, np.nan)
    found = judged(runs)
    assert found["verdict"] == "unknown" and found["cost_ratio"]["estimate"] == pytest.approx(1, abs=0.02)


def test_a_failure_is_set_aside_only_if_it_is_known_to_have_used_nothing():
    runs = made_up_runs(0.5, ok=lambda t, r, arm: arm == "A" or r > 3).assign(is_error=lambda r: r.ok == 0)
    assert judged(runs.assign(cost_usd=runs.cost_usd.where(runs.ok == 1)))["reason"] == "success_drops"
    assert judged(runs.assign(cost_usd=runs.cost_usd * runs.ok, output=runs.ok))["arms"]["B"]["runs"] == 24


def test_a_scope_is_given_with_its_own_saving():
    found = judged(runs_with_a_scope())
    assert "logs" in found["next_step"] and re.search(r"fell (39|40|41)%", found["why"])


def test_a_task_that_the_tool_always_breaks_is_named_but_is_no_scope():
    found = judged(made_up_runs(0.5, tasks=40, ok=lambda t, r, arm: arm == "A" or t != 7))
    assert found["scope"] == [] and any("t7" in warning for warning in found["warnings"])


def test_equal_costs_are_not_said_to_rise():
    runs = made_up_runs(1.0)
    runs.loc[runs.cond == "B", "cost_usd"] /= judged(runs)["cost_ratio"]["estimate"]
    assert judged(runs)["why"].startswith("Cost per successful task came out the same (")


def test_collection_gives_up_from_half_way_when_going_on_is_futile():
    runs = made_up_runs(noise=0.4)
    runs.loc[runs.cond == "B", "cost_usd"] *= 0.975 / judged(runs)["cost_ratio"]["estimate"]
    found = judged(planned(runs, 12, [6, 12]))
    assert found["reason"] == "too_wide" and "stopped after 48 of 96" in found["warnings"][0]
    assert judged(planned(runs, 14, [6, 14]))["reason"] == "unfinished"


@pytest.mark.parametrize("arm", "AB")
def test_an_arm_in_cents_is_not_judged(arm):
    runs = made_up_runs(0.8, noise=0.3)
    runs.loc[runs.cond == arm, "cost_usd"] *= 100
    found = judged(runs)
    assert (found["verdict"], found["reason"]) == ("unknown", "mixed_units")
    assert found["why"].startswith(f"A typical run of {arm} costs") and "Check the units" in found["next_step"]


def test_a_much_cheaper_model_is_not_taken_for_other_units():
    assert [judged(made_up_runs(ratio, noise=0.3))["reason"] for ratio in (1 / 20, 20)] == ["saves", "costs_more"]
    assert judged(planned(made_up_runs(0.01), arms={"A": {"model": "x"}, "B": {"model": "y"}}))["verdict"] == "keep"


def test_a_tool_that_fails_at_once_is_not_taken_for_other_units():
    assert judged(made_up_runs(0.01, ok=lambda t, r, arm: arm == "A"))["reason"] == "success_drops"


def test_a_stored_arm_whose_tool_hid_a_part_of_the_bill_has_no_verdict():
    runs = abkit.load(EXAMPLE)
    plan = json.loads(runs.attrs["plan"])
    plan["arms"]["trim"]["caveats"] = ["made 3 API calls of its own"]
    runs.attrs["plan"] = json.dumps(plan)
    found = abkit.compare(runs)
    assert (found.verdict, found.reason) == ("unknown", "missing_costs") and "API calls of its own" in found.why


@pytest.mark.parametrize(
    ("arms", "baseline", "is_guess"),
    [
        (["after", "before"], "before", False),
        (["caveman", "Vanilla"], "Vanilla", False),
        (["with", "without"], "without", False),
        (["off", "control"], "control", False),
        (["B", "A"], "A", False),
        (["after", "monday"], "monday", False),
        (["control", "baseline"], "control", True),
        (["rtk", "no-rtk"], "no-rtk", True),
        (["with_rtk", "stream"], "stream", True),
        (["caveman", "rtk"], "caveman", True),
    ],
)
def test_known_names_decide_and_anything_else_is_a_guess(arms, baseline, is_guess):
    assert choose_baseline(arms) == (baseline, is_guess)


def test_a_declared_order_comes_before_the_names():
    assert choose_baseline(["control", "rtk"], ["absent", "rtk"]) == ("rtk", False)


def test_only_a_guessed_baseline_is_named_in_the_first_sentence():
    runs = made_up_runs(arms=["caveman", "rtk"])
    assert abkit.compare(runs).why.startswith("The baseline is taken to be caveman, which is a guess.")
    assert "guess" not in abkit.compare(runs, "caveman").why + abkit.compare(runs, treatment="rtk").why


def test_a_report_on_several_tools_names_a_guessed_baseline_above_them(tmp_path):
    made_up_runs(arms=["x", "y", "z"]).to_csv(tmp_path / "runs.csv", index=False)
    page = abkit.Report(tmp_path / "runs.csv").verdict()._repr_html_()
    assert page.split("<details")[0].count("The baseline is taken to be x") == 1
