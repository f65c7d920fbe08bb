import pytest

import abkit
from abkit.claude.stream import parse
from example import demo
from tests.support import EXAMPLE, ROOT


def test_the_committed_example_is_small_and_says_that_it_was_scripted():
    assert sum(path.stat().st_size for path in EXAMPLE.rglob("*") if path.is_file()) < 3_000_000
    assert "scripted" in abkit.compare(abkit.load(EXAMPLE)).warnings[0]


def test_the_example_is_a_keep_on_todays_tasks_run_once_each():
    runs = abkit.load(EXAMPLE)
    assert (abkit.compare(runs).reason, set(runs["rep"])) == ("saves", {1})
    assert set(runs["task"]) == {path.stem for path in (ROOT / "tasks").iterdir()}


@pytest.mark.slow
def test_in_the_demo_the_hook_acts_in_the_treatment_and_never_in_the_baseline(tmp_path):
    experiment = demo.lay_out(tmp_path / "demo")
    for task in (tmp_path / "demo" / "tasks").iterdir():
        if task.stem not in ("discount-rounding", "free-shipping", "stuck-sync"):
            task.unlink()
    assert demo.collect(experiment, tmp_path / "home") == 0
    acted = {path.stem: any(call.filtered for call in parse(path).calls) for path in (experiment / "raw").iterdir()}
    assert len(acted) == 6 and all(did == name.endswith("-trim") for name, did in acted.items())
    assert abkit.load(experiment).query("cond == 'concise'").ok.all()
