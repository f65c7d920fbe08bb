"""The command that the screen prints tests what the screen priced."""

import shlex

import pytest

import abkit
from abkit.experiment.config import read_config
from abkit.kit.init import init
from tests import support
from tests.logs import reply, write_log


@pytest.mark.slow
def test_the_screens_command_sets_the_cheaper_model_against_the_teams(project, tmp_path, monkeypatch):
    log = write_log(tmp_path / "a.jsonl", reply("a", output=200_000, model="anthropic/claude-opus-4.7"))
    monkeypatch.chdir(project.repo)
    done = support.abkit(*shlex.split(abkit.History(log).to_dict()["next_step"]["command"])[1:])
    config = read_config(project.repo / "ab/data/cheaper_model")
    assert (config.agent.model, config.arms["cheaper_model"].model) == ("claude-opus-4-7", "claude-sonnet-5-5")
    assert "Set agent.model" not in done.stderr


@pytest.mark.parametrize(
    ("model", "why"), [("claude-opus-4-7", "with another model"), ("claude-sonnet-5-5", "the cheaper model itself")]
)
def test_a_model_that_would_not_be_tested_is_refused(project, model, why):
    init(project.repo / "ab", ["cheaper_model"])
    with pytest.raises(abkit.AbkitError, match=why):
        init(project.repo / "ab", ["cheaper_model"], model=model)
