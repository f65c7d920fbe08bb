import json

import pytest

import abkit
from tests.support import made_up_runs, write_files


@pytest.fixture
def load(tmp_path):
    """Load two equal jobs of four trials. The arguments replace fields in the first job's trials, and the second's."""

    def load(first, second=None):
        for job, changes in (("a", first), ("b", second or {})):
            for number in range(4):
                trial = {
                    "task_name": f"t{number % 2}",
                    "agent_info": {"name": "claude-code", "version": "2.1.1"},
                    "agent_result": {"cost_usd": 1 + number / 10},
                    "verifier_result": {"rewards": {"reward": 1}},
                }
                write_files(tmp_path, {f"{job}/{number}/result.json": json.dumps(trial | changes)})
        return abkit.load([tmp_path / "a", tmp_path / "b"])

    return load


def error(name, **fields):
    return {"exception_info": {"exception_type": name, **fields}}


def rewards(**values):
    return {"verifier_result": {"rewards": values}}


@pytest.mark.parametrize(
    ("changes", "counted"),
    [
        (error("ApiRateLimitError") | rewards(reward=0), 0),
        (error("ApiRateLimitError"), 0),
        (error("CancelledError") | {"verifier_result": None}, 0),
        ({"step_results": [error("EnvironmentStartTimeoutError")]}, 0),
        (error("AgentTimeoutError", policy_override={"has_valid_reward": False}), 0),
        (error("LaterError", policy={"has_valid_reward": False}), 0),
        (error("VerifierTimeoutError", policy_override={"has_valid_reward": True}), 4),
        (error("AgentTimeoutError"), 4),
        (error("UnheardOfError") | {"verifier_result": None}, 4),
    ],
)
def test_a_trial_that_harbor_holds_invalid_is_set_aside(load, changes, counted):
    runs = load(changes)
    assert (runs["outcome"] == "infrastructure").sum() == 4 - counted
    assert abkit.compare(runs).arms["a"].runs == counted


@pytest.mark.parametrize(
    ("first", "second", "mixed"),
    [
        (("claude-code", "2.1.1"), ("claude-code", "2.1.2"), True),
        (("wrapper", "1"), ("wrapper", "2"), True),
        (("claude-code", "2.1.1"), ("wrapper", "0.3"), False),
        (("claude-code", "2.1.1"), ("claude-code", "unknown"), False),
    ],
)
def test_versions_are_mixed_only_within_one_agent(load, first, second, mixed):
    runs = load(*({"agent_info": {"name": name, "version": version}} for name, version in (first, second)))
    assert (abkit.compare(runs).reason == "mixed_versions") == mixed


@pytest.mark.parametrize(("costs", "total"), [([0.25, 0.5], 0.75), ([0.25, None], -1)])
def test_a_trial_of_several_steps_costs_their_sum_if_all_are_known(load, costs, total):
    runs = load({"agent_result": None, "step_results": [{"agent_result": {"cost_usd": cost}} for cost in costs]})
    assert runs["cost_usd"].fillna(-1)[0] == total


def test_rewards_that_disagree_need_a_choice(load, tmp_path):
    both = rewards(tests=1, style=0.8)
    with pytest.raises(abkit.AbkitError, match=r"'tests', 'style'.*harbor.toml.*reward = \"tests\""):
        load(both, both)
    for chosen, passed in (("tests", 8), ("style", 0)):
        write_files(tmp_path, {"harbor.toml": f'format = 1\nreward = "{chosen}"\n'})
        assert load(both, both)["ok"].sum() == passed
    write_files(tmp_path, {"harbor.toml": 'format = 1\nreward = "test"\n'})
    with pytest.raises(abkit.AbkitError, match=r"harbor.toml: reward is 'test'.*only 'tests', 'style'"):
        load(both, both)


def test_rewards_that_agree_or_include_reward_need_no_choice(load):
    assert load(rewards(tests=1, style=1), rewards(reward=1, style=0))["ok"].all()


def test_trials_in_a_folder_for_each_task_are_read_by_arm_or_from_above(tmp_path):
    for run in made_up_runs(0.5).replace({"cond": {"A": "control", "B": "a-tool"}}).itertuples():
        trial = {"task_name": run.task, "agent_result": {"cost_usd": run.cost_usd}, **rewards(reward=1)}
        files = {f"{run.rep}/result.json": json.dumps(trial), f"{run.rep}/agent/result.json": "", "result.json": "{}"}
        write_files(tmp_path / run.cond / run.task, files)
    for source in ([tmp_path / "control", tmp_path / "a-tool"], tmp_path):
        found = abkit.compare(abkit.load(source))
        assert (found.baseline, found.verdict, found.arms["a-tool"].runs) == ("control", "keep", 48)
    with pytest.raises(abkit.AbkitError, match="one Harbor job is one arm"):
        abkit.load(tmp_path / "control")
