import pytest

import abkit
from abkit.claude.transcript import parse
from example import demo
from tests.support import EXAMPLE


def test_the_committed_example_is_small_and_says_that_it_was_scripted():
    assert sum(path.stat().st_size for path in EXAMPLE.rglob("*") if path.is_file()) < 3_000_000
    assert "scripted" in abkit.compare(abkit.load(EXAMPLE)).warnings[0]


@pytest.mark.slow
def test_in_the_demo_the_hook_acts_in_the_treatment_and_never_in_the_baseline(tmp_path):
    experiment = demo.lay_out(tmp_path / "demo")
    toml = experiment / "experiment.toml"
    toml.write_text(toml.read_text().replace("reps = 6", "reps = 1"))
    assert demo.collect(experiment, tmp_path / "home") == 0
    acted = {path.stem: any(call.filtered for call in parse(path).calls) for path in (experiment / "raw").iterdir()}
    assert len(acted) == 12 and all(did == name.endswith("-trim") for name, did in acted.items())
    assert abkit.load(experiment).query("cond == 'concise'").ok.all()
