import json
import math
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import abkit
from abkit.analysis.evidence import Evidence
from abkit.experiment.table import tidy
from abkit.stats import estimate
from tests.support import EXAMPLE, cut_short, made_up_runs
from tests.support import abkit as run_abkit


def dated(parent, day, runs, version="1.0"):
    (parent / day).mkdir()
    runs.assign(started=f"{day}T10:00:00", cli_version=version).to_csv(parent / day / "results.csv", index=False)
    return parent / day


@pytest.fixture
def folders(tmp_path):
    """A tool that saves 30% twice, and then no more once the baseline has become half as dear again."""
    dearer = made_up_runs(1.03, seed=3).eval("cost_usd = 1.5 * cost_usd")
    return [
        dated(tmp_path, "2026-01-05", made_up_runs(0.7, seed=1)),
        dated(tmp_path, "2026-02-05", made_up_runs(0.7, seed=2)),
        dated(tmp_path, "2026-03-05", dearer, version="2.0"),
    ]


@pytest.mark.slow
def test_each_date_is_judged_alone_and_then_against_the_one_before(folders):
    found = json.loads(run_abkit("verdict", *reversed(folders), "--json").stdout)
    dates, alone = found.pop("dates"), [abkit.compare(abkit.load(folder)).to_dict() for folder in folders]
    assert found.pop("why").startswith(alone[-1].pop("why")) and found.pop("next_step") != alone[-1].pop("next_step")
    assert found == alone[-1]
    assert [each["cost_ratio"] for each in dates] == [each["cost_ratio_new_tasks"] for each in alone]
    assert [each["has_moved"] for each in dates] == [None, False, True]
    assert dates[2]["shift"]["low"] < 1.03 / 0.7 < dates[2]["shift"]["high"]
    assert dates[2]["baseline_shift"]["low"] < 1.5 < dates[2]["baseline_shift"]["high"]
    assert dates[0]["baseline_usd"]["estimate"] == pytest.approx(alone[0]["arms"]["A"]["cost_per_success"])
    assert [each["changes"] for each in dates] == [[], [], ["the version of Claude Code changed from 1.0 to 2.0"]]


def test_the_report_and_the_tables_show_every_date(folders):
    page = abkit.Report(folders).verdict().body
    assert "The effect has moved since 2026-02-05" in page and "Since 2026-01-05 the effect went" in page
    results = abkit.Results(folders)
    assert len(results.runs) == 96 and results.compare().by_date["verdict"].tolist()[:2] == ["keep", "keep"]
    with pytest.raises(abkit.AbkitError, match="never pooled"):
        abkit.load(folders)


def test_two_collections_of_one_day_are_told_apart_by_their_times(folders, tmp_path):
    evening = tmp_path / "evening"
    evening.mkdir()
    made_up_runs(seed=4).assign(started="2026-03-05T18:30:00").to_csv(evening / "results.csv", index=False)
    dates = abkit.Results([*folders[1:], evening]).compare().by_date["date"]
    assert dates.tolist() == ["2026-02-05", "2026-03-05 10:00", "2026-03-05 18:30"]


def test_an_unfinished_date_shows_no_effect(tmp_path):
    later = shutil.copytree(EXAMPLE, tmp_path / "later")
    cut_short(later, 20)
    for name in ("results.csv", "ledger.jsonl"):
        (later / name).write_text((later / name).read_text().replace("2026-", "2027-"))
    last = abkit.Results([later, EXAMPLE]).compare().by_date.iloc[-1]
    assert last["reason"] == "unfinished" and last[["estimate", "shift", "has_moved"]].isna().all()


@pytest.mark.parametrize(
    ("runs", "message"),
    [(made_up_runs(tasks=7), "differ in the tasks t7"), (made_up_runs(arms="AC"), "differ in the arms B and C")],
)
def test_two_designs_are_not_compared(folders, tmp_path, runs, message):
    with pytest.raises(abkit.AbkitError, match=message):
        abkit.Results([folders[0], dated(tmp_path, "2026-04-05", runs)])


def test_one_date_given_twice_is_refused(folders):
    with pytest.raises(abkit.AbkitError, match="hold the same runs"):
        abkit.Results([folders[0], folders[0]])


def sample(runs):
    return Evidence(tidy(runs), ("A", "B")).sample


def test_with_repetitions_the_interval_of_a_shift_is_welchs():
    samples = [sample(made_up_runs(noise=noise, reps=reps)) for noise, reps in ((0.1, 3), (0.3, 8))]
    before, after = (each.these_tasks for each in samples)
    summaries = [(each.value, math.sqrt(each.variance * (each.df + 1)), each.df + 1) for each in (after, before)]
    p = stats.ttest_ind_from_stats(*summaries[0], *summaries[1], equal_var=False).pvalue
    found = estimate.shift(*samples).interval(p)
    assert min(abs(found.low - 1), abs(found.high - 1)) == pytest.approx(0, abs=1e-9)


def test_with_one_repetition_a_shift_is_not_blurred_by_an_effect_that_differs_by_task():
    effects = np.random.default_rng(0).lognormal(0, 0.5, 30)
    earlier, later = (
        sample(made_up_runs(by * effects, tasks=30, reps=1, seed=seed)) for seed, by in enumerate((1, 1.1))
    )
    found = estimate.shift(earlier, later).interval(0.05)
    assert 1 < found.low < 1.1 < found.high


def test_the_baselines_own_cost_ignores_the_treatment():
    runs = tidy(made_up_runs(ok=lambda task, rep, arm: rep != 1 or task > 3))
    other = runs.assign(cost_usd=runs["cost_usd"].where(runs["cond"] == "A", runs["rep"]))
    costs = [estimate.baseline_cost(sample(each)).new_tasks for each in (runs, other)]
    baseline = runs[runs["cond"] == "A"]
    assert costs[0] == costs[1] and math.exp(costs[0].value) == pytest.approx(baseline["cost_usd"].sum() / 44)


def test_a_date_whose_order_would_be_a_guess_is_refused(folders, tmp_path):
    with pytest.raises(abkit.AbkitError, match="dates in the form"):
        abkit.Results([folders[0], dated(tmp_path, "04.05.2026", made_up_runs())])


def reversal(tmp_path, arms):
    """B saves 30% in January, and costs 20% more in February and in March."""
    days = {"2026-01-05": 0.7, "2026-02-05": 1.2, "2026-03-05": 1.2}
    return [dated(tmp_path, day, made_up_runs(days[day], seed=seed, arms=arms)) for seed, day in enumerate(days)]


@pytest.mark.slow
@pytest.mark.parametrize("arms", ["AB", "ABCDE"])
def test_the_first_screen_says_which_verdict_changed_and_to_turn_the_tool_off(tmp_path, arms):
    folders = reversal(tmp_path, arms)
    head = abkit.Report(folders).verdict().body.partition("</section>")[0]
    for shown in (head, run_abkit("verdict", *folders).stdout):
        assert "was “Keep” on 2026-01-05, and changed to “Restrict: leave it off” on 2026-02-05" in shown
        assert "Turn B off" in shown and "<details" not in shown


def test_the_tool_to_turn_off_comes_before_other_changes_of_verdict(tmp_path):
    def runs(ratio_of_b, ratio_of_c):
        third = made_up_runs(ratio_of_c, seed=1).query("cond == 'B'").assign(cond="C")
        return pd.concat([made_up_runs(ratio_of_b), third])

    folders = [dated(tmp_path, "2026-01-05", runs(0.7, 1.3)), dated(tmp_path, "2026-02-05", runs(1.3, 0.7))]
    head = abkit.Report(folders).verdict().body
    assert head.index("<b>B:</b> The verdict was") < head.index("<b>C:</b> The verdict was")


def test_the_first_date_is_set_against_the_last(tmp_path):
    folders = reversal(tmp_path, "AB")
    found = abkit.Results(folders).compare()
    last = found.by_date.iloc[-1]
    assert last["shift_since_first_low"] < 1.2 / 0.7 < last["shift_since_first_high"] and not last["has_moved"]
    assert "The effect has moved since 2026-01-05" in abkit.Report(folders).verdict().body.partition("</section>")[0]
    assert [each.verdict for each in found.dates] == ["keep", "restrict", "restrict"]


def test_a_verdict_that_holds_or_has_unsound_evidence_is_no_change(folders, tmp_path):
    ungraded = dated(tmp_path, "2026-02-20", made_up_runs(1.3).assign(ok=None))
    for source in (folders[:2], [*folders[:2], ungraded]):
        found = abkit.Results(source).compare()
        assert "changed to" not in found.why and "off" not in found.next_step


def test_a_slow_drift_is_a_move_though_no_step_is(tmp_path):
    ratios = {f"2026-0{month}-05": 0.6 * 1.02**month for month in range(1, 9)}
    folders = [dated(tmp_path, day, made_up_runs(ratio, noise=0.1)) for day, ratio in ratios.items()]
    found = abkit.Results(folders).compare()
    assert not found.by_date["has_moved"].any() and "The effect has moved since 2026-01-05" in repr(found)
