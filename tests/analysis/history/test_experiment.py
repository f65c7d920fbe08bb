"""A team's bill, beside an experiment's plan and its verdict."""

import json

import pytest

import abkit
from abkit.analysis.costs.cost_split import Account
from abkit.analysis.history import task_mix
from abkit.analysis.history.monthly import read_bill, with_bill
from abkit.analysis.loading.source import read_source
from abkit.analysis.verdict import compare_all
from tests import support
from tests.logs import bash_session, write_log
from tests.support import EXAMPLE, made_up_runs


@pytest.fixture
def history(tmp_path):
    """A team whose cost is 83% prompt and 16% Bash output."""
    return write_log(tmp_path / "history.jsonl", *bash_session("a"))


@pytest.fixture
def judged(tmp_path):
    def judged(runs):
        runs.to_csv(tmp_path / "runs.csv", index=False)
        source = read_source(tmp_path / "runs.csv")
        return with_bill(compare_all(source.runs, None, None, {}), source, read_bill(None, 100))[0]

    return judged


def test_the_verdict_gives_dollars_a_month_from_the_interval_for_new_tasks(history):
    found = json.loads(support.abkit("verdict", EXAMPLE, "--json", "--history", history).stdout)
    bill = abkit.History(history).monthly_usd
    expected = {bound: bill * (ratio - 1) for bound, ratio in found["cost_ratio_new_tasks"].items()}
    assert found["monthly_usd"] == pytest.approx(expected)
    assert "at worst, in about" in found["next_step"] and "only 1 day" in found["warnings"][-1]
    assert "a bill of $2,000 a month" in abkit.Report(EXAMPLE, history=history, monthly_usd=2000).verdict().body


def test_only_a_keep_repays_the_experiment_and_unsound_evidence_gives_no_dollars(judged):
    assert "repay the experiment's $97.20 in about 2 months" in judged(made_up_runs(0.5, noise=1e-6)).next_step
    assert "repay" not in judged(made_up_runs(1.5)).next_step
    assert judged(made_up_runs(0.5).assign(ok=None)).to_dict()["monthly_usd"]["estimate"] is None


@pytest.mark.parametrize("usd", [0, -5, float("nan"), float("inf")])
def test_a_bill_that_is_no_amount_is_refused(usd):
    with pytest.raises(abkit.AbkitError, match="a number above 0"):
        read_bill(None, usd)


def test_a_plan_sets_each_tasks_mix_beside_the_teams_and_warns_where_they_differ(project, history):
    forecast = abkit.plan(project.folder, source=EXAMPLE, history=history)
    assert (
        "cannot be set beside your history" in forecast.warnings[-1] and "would repay the experiment" in forecast.basis
    )

    def beside(**parts):
        run = Account(sum(parts.values()))
        run.parts |= parts
        return task_mix.with_bill(forecast, [("add", run)], read_bill(history, 500))

    alike, no_bash, all_bash = beside(prompt=8, bash=2), beside(prompt=9.9, bash=0.1), beside(prompt=2, bash=8)
    assert alike.warnings == forecast.warnings and [mix.name for mix in alike.mixes][2:] == ["add"]
    assert "Bash output: 1% of these tasks' cost, against 16% of yours. They cannot show" in repr(no_bash)
    assert "would flatter" in repr(all_bash) and "The costs of add are unlike" in all_bash._repr_html_()


def test_a_plan_takes_the_mixes_from_the_baselines_transcripts(project, history):
    project.task("stuck-sync")
    team, overall, task = abkit.plan(project.folder, source=EXAMPLE, history=history).mixes
    results = abkit.Results(EXAMPLE)
    calls, runs = (table.query("task == 'stuck-sync' and cond == 'concise'") for table in (results.calls, results.runs))
    bash_share = calls.query("tool == 'Bash'")["cost_usd"].sum() / runs["cost_usd"].sum()  # with the commands' own text
    assert task.shares == overall.shares and task.shares["Bash output"] == pytest.approx(bash_share, abs=0.04)
    assert sum(team.shares.values()) == pytest.approx(1)
