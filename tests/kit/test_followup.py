import json
import os
import shutil
import subprocess

import pytest

from abkit.errors import AbkitError
from abkit.experiment.config import read_config, read_experiment
from abkit.harness.free_check import check
from abkit.kit.copies import _tasks_in, followup
from example import demo
from tests.support import RELEASED_EXAMPLE, hook


@pytest.fixture
def example(tmp_path, machine):
    folder = demo.lay_out(tmp_path / "demo")
    shutil.copytree(RELEASED_EXAMPLE, folder, dirs_exist_ok=True)
    return folder


def write_followup(example):
    followup(example, None)
    return example.with_name("example-restricted")


@pytest.mark.slow
def test_the_follow_up_has_the_restricted_arm_and_no_results_and_is_written_once(example):
    restricted = write_followup(example)
    assert list(read_config(restricted).arms) == ["concise", "trim-restricted"]
    assert not (restricted / "raw").exists()
    with pytest.raises(AbkitError, match="must not exist"):
        followup(example, None)


def test_the_restricted_hook_skips_only_the_excluded_commands(example):
    (example / "trim-hook.json").write_text(json.dumps(hook("echo acted")))
    restricted = write_followup(example)
    arm = read_config(restricted).arms["trim-restricted"]
    (entry,) = json.loads((restricted / arm.settings).read_text())["hooks"]["PreToolUse"][0]["hooks"]

    def acts_on(command):
        event = json.dumps({"tool_input": {"command": command}})
        env = os.environ | {"ABKIT_EXPERIMENT": str(restricted)}
        return subprocess.check_output(entry["command"], shell=True, input=event, env=env, text=True) == "acted\n"

    assert arm.probe_excluded[0].startswith("cat logs/")
    assert not acts_on(arm.probe_excluded[0])
    assert acts_on(arm.probe[0])


@pytest.mark.slow
def test_check_proves_that_the_follow_up_excludes_what_the_report_advises(example, capsys):
    restricted = write_followup(example)
    for task in sorted(example.parents[1].glob("tasks/*.md"))[1:]:  # the check would try each of them
        task.unlink()
    check(restricted)
    assert "excluded, and left alone: cat logs/" in capsys.readouterr().out
    (restricted / "restricted" / "excluded.txt").write_text("")
    with pytest.raises(AbkitError, match="still rewrites `cat logs/"):
        check(restricted)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("rtk"), reason="rtk is not on the PATH")
def test_a_real_rtk_honours_the_block_that_the_report_offers(example, capsys):
    (example / "trim-hook.json").write_text(json.dumps(hook("rtk hook claude")))
    restricted = write_followup(example)
    toml = restricted / "experiment.toml"
    toml.write_text(toml.read_text().replace("\nprobe = [", '\nprobe = ["git status"] # '))
    check(restricted)
    assert "excluded, and left alone: cat logs/" in capsys.readouterr().out
    assert json.loads((restricted / "restricted" / "settings.json").read_text()) == hook("rtk hook claude")
    (restricted / "restricted" / "rtk" / "config.toml").write_text("[hooks\n")
    with pytest.raises(AbkitError, match="still rewrites `cat logs/"):
        check(restricted)


def test_a_step_in_the_scope_brings_the_steps_whose_work_it_continues(project):
    project.task("add", kind="bug", conversation="sums", step=1)
    project.task("more", kind="logs", conversation="sums", step=2)
    project.task("last", kind="bug", conversation="sums", step=3)
    assert _tasks_in(read_experiment(project.folder), ["logs"], project.tasks) == ["add.md", "more.md"]
