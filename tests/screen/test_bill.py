"""A team's bill, beside an experiment's plan and its verdict."""

import json

import pandas as pd
import pytest

import abkit
from abkit.analysis.cost_split import Account, PricedRequest
from abkit.analysis.source import read_source
from abkit.analysis.verdict import compare_all
from abkit.experiment.table import tidy
from abkit.screen.bill import part_tested, read_bill, with_bill
from tests import support
from tests.logs import bash_session, reply, says, write_log
from tests.support import EXAMPLE, made_up_runs


@pytest.fixture
def history(tmp_path):
    """A team whose cost is 83% prompt and 16% Bash output."""
    return write_log(tmp_path / "history.jsonl", *bash_session("a"))


@pytest.fixture
def judged(tmp_path):
    def judged(runs, history=None):
        runs.to_csv(tmp_path / "runs.csv", index=False)
        source = read_source(tmp_path / "runs.csv")
        return with_bill(compare_all(source.runs, None, None, {}), source, read_bill(history, 100))[0]

    return judged


@pytest.mark.slow
def test_the_verdict_gives_dollars_a_month_from_the_interval_for_new_tasks(tmp_path):
    history = write_log(tmp_path / "log.jsonl", reply("short", write=1000), reply("long", write=100_000))
    found = json.loads(support.abkit("verdict", EXAMPLE, "--json", "--history", history).stdout)
    bill = abkit.History(history).monthly_usd * found["monthly_usd"].pop("tested_share")
    expected = {bound: bill * (ratio - 1) for bound, ratio in found["cost_ratio_new_tasks"].items()}
    assert found["monthly_usd"] == pytest.approx(expected)
    assert 0 < bill < 1 and "at worst, in about" in found["next_step"] and "only 1 day" in found["warnings"][-1]
    assert "of your $2,000 a month" in abkit.Report(EXAMPLE, history=history, monthly_usd=2000).verdict().body


@pytest.fixture
def long_history(tmp_path):
    """Five prompts at 20,000 tokens, which are a quarter of the dollars, and then one at 300,000."""
    turns = [[says("Go on."), reply(f"m{n}", read=size)] for n, size in enumerate([20_000] * 5 + [300_000])]
    return write_log(tmp_path / "long.jsonl", *(line for turn in turns for line in turn))


def summary_file(history, is_older=False):
    summary = abkit.History(history).to_dict()
    for each in summary["slices"] if is_older else ():
        del each["by_context"]
    path = history.with_suffix(".older.json" if is_older else ".json")
    path.write_text(json.dumps(summary))
    return path


def test_the_change_applies_only_to_the_dollars_at_context_sizes_that_were_tested(judged, long_history):
    runs = made_up_runs(0.5, noise=1e-6).assign(context=60_000, cache_read=200_000, turns=4)
    for place in (long_history, summary_file(long_history)):
        found = judged(runs, place)
        assert (found.monthly_usd.tested_share, found.monthly_usd.estimate) == pytest.approx((0.25, -12.5), rel=1e-4)
        assert (
            "up to 50,000 tokens, at which you spend 25% of your $100.00 a month. The rest is untested. "
            "Using B would change the tested $25.00 a month by −$12.50" in found.next_step
        )
    none = judged(runs.assign(context=5000), long_history)
    assert none.monthly_usd.estimate == 0 and "repay" not in none.next_step


def test_sizes_are_tested_up_to_the_ninetieth_percentile_of_the_baselines_dollars(long_history):
    runs, bill = tidy(made_up_runs(tasks=1, reps=1)[:1]), read_bill(long_history, 100)

    def share(usd_at_the_largest):
        sizes = [(30_000, 1 - usd_at_the_largest), (400_000, usd_at_the_largest)]
        run = Account(1, requests=[PricedRequest(False, "", size, 0, 0, 0, usd) for size, usd in sizes])
        return part_tested(bill, runs, {tuple(runs.loc[0, ["task", "rep", "cond"]]): run}).share

    assert (share(0.09), share(0.11)) == pytest.approx((0.25, 1))


def test_an_unknown_share_leaves_the_whole_bill_under_a_condition(judged, history, long_history):
    bare = made_up_runs(0.5, noise=1e-6)
    runs, older = bare.assign(context=60_000, cache_read=200_000, turns=4), summary_file(long_history, is_older=True)
    for found, mend in (
        (judged(runs), "`--history`"),
        (judged(runs, [older, history]), "`abkit screen --json`"),
        (judged(bare, history), "transcripts"),
    ):
        assert found.to_dict()["monthly_usd"]["tested_share"] is None
        assert found.monthly_usd.estimate == pytest.approx(-50, rel=1e-4)
        assert "If your work is like these tasks" in found.next_step and mend in found.next_step
    assert judged(runs, [older, summary_file(long_history)]).monthly_usd.tested_share == pytest.approx(0.25)


@pytest.mark.slow
def test_a_plan_values_the_tested_part_and_says_how_many_prompts_would_match(project, long_history):
    forecast = abkit.plan(project.folder, source=EXAMPLE, effect=0.2)
    runs = tidy(made_up_runs().assign(context=60_000, cache_read=200_000, turns=4))

    def basis(conversations):
        return read_bill(long_history, 100).beside(forecast, runs, {}, conversations).basis

    assert "20% of $25.00 a month is $5.00" in basis("abc")
    assert "`abkit tasks mine --prompts 6 --limit 72`" in basis("abc")
    assert "`abkit tasks mine --prompts` more than 8" in basis("a" * 8)  # shorter ones would test even less
    runs[["context", "cache_read"]] *= 10
    assert "tasks mine" not in basis("aaaaaab") and "--prompts 6" in basis("a" * 8)


def test_only_a_keep_repays_the_experiment_and_unsound_evidence_gives_no_dollars(judged):
    assert "repay the experiment's $97.20 in about 2 months" in judged(made_up_runs(0.5, noise=1e-6)).next_step
    assert "repay" not in judged(made_up_runs(1.5)).next_step
    assert judged(made_up_runs(0.5).assign(ok=None)).to_dict()["monthly_usd"]["estimate"] is None


@pytest.mark.parametrize("usd", [0, -5, float("nan"), float("inf")])
def test_a_bill_that_is_no_amount_is_refused(usd):
    with pytest.raises(abkit.AbkitError, match="a number above 0"):
        read_bill(None, usd)


@pytest.mark.slow
def test_a_plan_sets_each_tasks_mix_beside_the_teams_and_warns_where_they_differ(project, history):
    forecast = abkit.plan(project.folder, source=EXAMPLE, history=history)
    assert (
        "cannot be set beside your history" in forecast.warnings[-1] and "would repay the experiment" in forecast.basis
    )

    def beside(**parts):
        run = Account(sum(parts.values()))
        run.parts |= parts
        rows = tidy(pd.DataFrame([{"task": "add", "rep": 1, "cond": "A", "cost_usd": run.total, "ok": 1}]))
        return read_bill(history, 500).beside(forecast, rows, {("add", 1, "A"): run}, ["add"])

    alike, no_bash, all_bash = beside(prompt=8, bash=2), beside(prompt=9.9, bash=0.1), beside(prompt=2, bash=8)
    assert alike.warnings == forecast.warnings and [mix.name for mix in alike.mixes][2:] == ["add"]
    assert "Bash output: 1% of these tasks' cost, against 16% of yours. They cannot show" in repr(no_bash)
    assert "would flatter" in repr(all_bash) and "The costs of add are unlike" in all_bash._repr_html_()


@pytest.mark.slow
def test_a_plan_takes_the_mixes_from_the_baselines_transcripts(project, history):
    project.task("stuck-sync")
    team, overall, task = abkit.plan(project.folder, source=EXAMPLE, history=history).mixes
    results = abkit.Results(EXAMPLE)
    calls, runs = (table.query("task == 'stuck-sync' and cond == 'concise'") for table in (results.calls, results.runs))
    bash_share = calls.query("tool == 'Bash'")["cost_usd"].sum() / runs["cost_usd"].sum()  # with the commands' own text
    assert task.shares == overall.shares and task.shares["Bash output"] == pytest.approx(bash_share, abs=0.04)
    assert sum(team.shares.values()) == pytest.approx(1)
