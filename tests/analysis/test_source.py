import json
import subprocess
import sys

import pytest

import abkit
from tests.support import assistant, made_up_runs, result, write_events, write_files


@pytest.fixture
def script_results(tmp_path):
    """What a bash and jq script leaves: the first run crashed, so it has zeros."""
    runs = made_up_runs(0.7).assign(input=10, tools=1, is_error=False)
    runs.loc[0, ["cost_usd", "input", "tools", "is_error", "ok"]] = 0, 0, 0, True, 0
    runs.to_csv(tmp_path / "results.csv", index=False)
    return tmp_path


def test_a_crashed_run_takes_its_cost_from_its_transcript(script_results):
    assert abkit.compare(abkit.load(script_results)).arms["A"].runs == 47
    write_events(script_results / "raw" / "t0-1-A.jsonl", assistant(input_tokens=1000))
    runs = abkit.load(script_results)
    assert (runs.cost_usd[0], runs.cost_estimated[0], abkit.compare(runs).arms["A"].runs) == (0.002, True, 48)


def test_a_run_that_the_api_failed_is_not_a_failed_task(script_results):
    write_events(script_results / "raw" / "t0-1-A.jsonl", result(is_error=True, api_error_status=529))
    comparison = abkit.compare(abkit.load(script_results))
    assert (comparison.arms["A"].runs, comparison.arms["A"].successes) == (47, 47)


def test_a_bare_run_warns_that_no_hook_can_have_acted(script_results):
    init = {"type": "system", "subtype": "init", "tools": ["Bash", "Edit", "Read"]}
    write_events(
        script_results / "raw" / "t1-1-B.jsonl", init, result(total_cost_usd=abkit.load(script_results).cost_usd[13])
    )
    assert any("no hook can have acted" in warning for warning in abkit.compare(abkit.load(script_results)).warnings)


def test_prices_can_be_overridden(script_results):
    write_events(script_results / "raw" / "t0-1-A.jsonl", assistant(model="ours", input_tokens=10**6))
    prices = "format = 1\n[models.ours]\ninput = 7\noutput = 0\ncache_read = 0\nwrite_5m = 0\nwrite_1h = 0\n"
    (script_results / "prices.toml").write_text(prices)
    assert abkit.load(script_results).cost_usd[0] == 7


def trial(reward, cost, exception=None, started="1"):
    rewards = None if reward is None else {"rewards": {"reward": reward}}
    fields = {"agent_result": {"cost_usd": cost}, "verifier_result": rewards, "exception_info": exception}
    return json.dumps({"task_name": "suite/t", "started_at": started, **fields})


def test_harbor_jobs_are_arms(tmp_path):
    timeout = {"exception_type": "AgentTimeoutError"}
    files = {"a/x/result.json": trial(1, 2.0, timeout, "2"), "a/y/result.json": trial(None, None, timeout)}
    write_files(tmp_path, files | {"b/x/result.json": trial(0, 1.0), "a/result.json": "{}"})
    write_events(tmp_path / "b/x/agent/claude-code.txt", result(total_cost_usd=1), result(total_cost_usd=3))
    runs = abkit.load([tmp_path / "a", tmp_path / "b"]).fillna({"cost_usd": -1})
    assert runs[["cond", "rep", "cost_usd", "ok"]].to_numpy().tolist() == [
        ["a", 1, -1, False],
        ["a", 2, 2, True],
        ["b", 1, 3, False],
    ]
    with pytest.raises(abkit.AbkitError, match="two or more job folders"):
        abkit.load(tmp_path / "a")


def test_the_real_harbor_jobs_give_their_answers(shared):
    runs = abkit.load(sorted((shared / "harbor").iterdir()))
    comparison = abkit.compare(runs)
    assert [(arm.successes, round(arm.total_cost_usd, 2)) for arm in comparison.arms.values()] == [
        (64, 66.09),
        (70, 69.55),
    ]
    assert runs.cost_usd.fillna(0).eq(0).groupby(runs.cond).sum().tolist() == [15, 5]
    assert comparison.verdict == "unknown"


def test_a_transcript_of_some_other_run_is_ignored(script_results):
    write_events(script_results / "raw" / "t1-1-B.jsonl", result(total_cost_usd=50, is_error=True))
    comparison = abkit.compare(abkit.load(script_results))
    assert comparison.arms["B"].runs == 48 and "another cost than their row" in comparison.warnings[-1]


@pytest.mark.parametrize("fault", ["rate-limit", "cancelled"])
def test_trials_that_the_infrastructure_failed_decide_nothing(shared, tmp_path, fault):
    subprocess.run([sys.executable, shared / "faults" / "make_harbor.py", tmp_path], check=True)
    comparison = abkit.compare(abkit.load([tmp_path / fault / "baseline", tmp_path / fault / "tool"]))
    assert (comparison.verdict, comparison.reason, comparison.arms["baseline"].runs) == ("unknown", "lost_runs", 32)
