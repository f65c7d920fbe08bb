import os
from types import SimpleNamespace

import pytest

from abkit.formats.digest import digest
from abkit.formats.experiment import read_experiment
from abkit.formats.frozen_plan import changes
from abkit.harness.freezing import fingerprint
from abkit.harness.freezing.design import Design
from abkit.worker.local import open_lanes
from tests.support import hook, write_files


def frozen(project, monkeypatch, level="1", key="a" * 20, program="#!/bin/sh\n", copied="A=1"):
    write_files(project.root, {"bin/squeeze": program, "repo/.env": copied})
    monkeypatch.setenv("PATH", f"{project.root / 'bin'}:{os.environ['PATH']}")
    project.treat(hook("squeeze hook"), env={"TOKEN_SAVER_LEVEL": level, "SQUEEZE_KEY": key})
    project.set(copy=[".env"])
    return frozen_parts(project)[0]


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
    assert changes(frozen(project, monkeypatch), frozen(project, monkeypatch, **change)) == named


def frozen_parts(project, plan=None):
    """Return the fingerprint, and the model variable and RTK config that arm B's runs would get."""
    experiment = read_experiment(project.folder)
    pins = fingerprint.pins_of(plan and SimpleNamespace(fingerprint=plan, commit=project.start), experiment)
    with open_lanes(experiment, pins) as lanes:
        given = lanes.machine.arm_env("B").get("ANTHROPIC_DEFAULT_HAIKU_MODEL"), lanes.machine.rtk_config("B")
        return Design(experiment, lanes).fingerprint(), given


def choose(project, export, version):
    export({"ANTHROPIC_DEFAULT_HAIKU_MODEL": f"haiku-{version}"})
    write_files(project.folder, {"rtk/config.toml": f"# {version}"})


def test_the_users_models_and_an_arms_rtk_config_are_frozen(project, export):
    project.treat(hook("true"))
    choose(project, export, 1)
    plan, given = frozen_parts(project)
    assert given == ("haiku-1", project.folder / "rtk/config.toml")
    choose(project, export, 2)
    assert changes(plan, frozen_parts(project, plan)[0]) == [
        "a model variable, such as ANTHROPIC_DEFAULT_HAIKU_MODEL, changed",
        "the RTK config of arm B changed",
    ]


def test_a_plan_frozen_without_them_goes_on_without_them(project, export):
    project.treat(hook("true"))
    plan, _ = frozen_parts(project)
    choose(project, export, 1)
    assert frozen_parts(project, plan) == (plan, (None, None))


def test_agent_env_is_hashed_as_stored_plans_hashed_it(project):
    frozen = {"ANTHROPIC_PROFILE": "team", "CLAUDE_CODE_CERT_STORE": "system", "URL": "db/$ABKIT_LANE"}
    project.set(agent={"env": frozen | {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1"}})
    assert frozen_parts(project)[0]["agent.env"] == digest(frozen)
