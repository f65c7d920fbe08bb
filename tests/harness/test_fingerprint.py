import os

import pytest

import abkit
from abkit.errors import AbkitError
from abkit.experiment.config import read_experiment
from abkit.experiment.frozen_plan import changes
from abkit.experiment.text import digest
from abkit.harness.fingerprint import Design
from abkit.worker.local import open_lanes
from tests.made_up_secrets import noise
from tests.support import FIX, agent, hook, is_task, write_files


def frozen(project, monkeypatch, level="1", key="a" * 20, program="#!/bin/sh\n", copied="A=1"):
    write_files(project.root, {"bin/squeeze": program, "repo/.env": copied})
    monkeypatch.setenv("PATH", f"{project.root / 'bin'}:{os.environ['PATH']}")
    project.treat(hook("squeeze hook"), env={"TOKEN_SAVER_LEVEL": level, "SQUEEZE_KEY": key})
    project.set(copy=[".env"])
    return fingerprint_of(project)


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


def fingerprint_of(project):
    experiment = read_experiment(project.folder)
    with open_lanes(experiment) as lanes:
        return Design(experiment, lanes).fingerprint()


LONG, LONGER = "aggressive-compression", "conservative-compression"


@pytest.mark.parametrize("table", ["[agent]", "arm B"])
@pytest.mark.parametrize(
    ("before", "after", "is_seen"),
    [
        ({"TOKEN_SAVER_MODE": LONG}, {"TOKEN_SAVER_MODE": LONGER}, True),
        ({}, {"TOKEN_SAVER_MODE": LONG}, True),
        ({"TOKEN_SAVER_MODE": LONG}, {}, True),
        ({"TOKEN_SAVER_MODEL": "claude-haiku-4-5-20251001"}, {"TOKEN_SAVER_MODEL": "claude-sonnet-5-5"}, True),
        ({"CACHE_KEY_STRATEGY": "by_repository_and_branch"}, {"CACHE_KEY_STRATEGY": "by_repository_only"}, True),
        ({"SAVER_TOKEN": noise(32)}, {"SAVER_TOKEN": noise(32)}, False),
        ({"SAVER_API_KEY_PROD": "1" + noise(32)}, {"SAVER_API_KEY_PROD": "2" + noise(32)}, False),
        ({"DB_PASSWORD": LONG}, {"DB_PASSWORD": LONGER}, False),
    ],
)
def test_a_setting_with_a_secrets_word_is_frozen_and_a_key_may_be_rotated(project, table, before, after, is_seen):
    def with_env(env):
        if table == "[agent]":
            project.set(agent={"env": env})
        else:
            project.treat(env=env)
        return fingerprint_of(project)

    assert changes(with_env(before), with_env(after)) == [f"a value in the env of {table} changed"] * is_seen


def choose(project, export, version):
    export({"ANTHROPIC_DEFAULT_HAIKU_MODEL": f"haiku-{version}"})
    write_files(project.folder, {"rtk/config.toml": f"# {version}"})


def test_the_users_models_and_an_arms_rtk_config_are_frozen(project, export):
    project.treat(hook("true"))
    choose(project, export, 1)
    plan = fingerprint_of(project)
    choose(project, export, 2)
    assert changes(plan, fingerprint_of(project)) == [
        "a model variable, such as ANTHROPIC_DEFAULT_HAIKU_MODEL, changed",
        "the RTK config of arm B changed",
    ]


@pytest.mark.slow
def test_a_collection_refuses_what_was_added_since_the_freeze_and_takes_a_new_key(project, serve, export, monkeypatch):
    stand_in = serve(agent(FIX))
    project.treat({}, env={"TOKEN_SAVER_MODE": LONG, "SAVER_KEY": noise(32)})
    abkit.collect(project.folder, spend=True)
    project.set(reps=2)
    project.treat({}, env={"TOKEN_SAVER_MODE": LONGER, "SAVER_KEY": noise(32)})
    choose(project, export, 1)
    named = "env of arm B changed.*ANTHROPIC_DEFAULT_HAIKU_MODEL, was added.*RTK config of arm B was added. Undo"
    with pytest.raises(AbkitError, match=named):
        abkit.collect(project.folder, spend=True)

    project.treat({}, env={"TOKEN_SAVER_MODE": LONG, "SAVER_KEY": noise(32)})
    monkeypatch.delenv("ANTHROPIC_DEFAULT_HAIKU_MODEL")
    (project.folder / "rtk/config.toml").unlink()
    export({"ANTHROPIC_API_KEY": noise(32)})
    abkit.collect(project.folder, spend=True)
    assert len(project.rows) == sum(is_task(request) and not request.results for request in stand_in.seen) == 4


def test_agent_env_is_hashed_as_stored_plans_hashed_it(project):
    frozen = {"ANTHROPIC_PROFILE": "team", "CLAUDE_CODE_CERT_STORE": "system", "URL": "db/$ABKIT_LANE"}
    project.set(agent={"env": frozen | {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1", "TOKEN_SAVER_MODE": LONG}})
    assert fingerprint_of(project)["agent.env"] == digest(frozen)
