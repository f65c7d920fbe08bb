import os

import pytest

from abkit.files.experiment import read_experiment
from abkit.harness import freeze
from abkit.harness.rig import open_rig
from tests.support import hook, write_files


def fingerprint(project, monkeypatch, level="1", key="a" * 20, program="#!/bin/sh\n", copied="A=1"):
    write_files(project.root, {"bin/squeeze": program, "repo/.env": copied})
    monkeypatch.setenv("PATH", f"{project.root / 'bin'}:{os.environ['PATH']}")
    project.treat(hook("squeeze hook"), env={"TOKEN_SAVER_LEVEL": level, "SQUEEZE_KEY": key})
    project.set(copy=[".env"])
    with open_rig(read_experiment(project.folder)) as rig:
        return freeze.design(rig) | freeze.setups(rig)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"level": "9"}, ["arm B: env and args changed"]),
        ({"program": "#!/bin/sh\n# new"}, ["arm B: a hook program or plugin changed"]),
        ({"copied": "A=2"}, ["a file in copy changed"]),
        ({"key": "b" * 20}, []),
    ],
)
def test_all_that_shapes_an_arm_is_frozen_but_its_keys(project, monkeypatch, change, named):
    assert freeze.changes(fingerprint(project, monkeypatch), fingerprint(project, monkeypatch, **change)) == named
