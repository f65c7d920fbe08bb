"""An arm that cannot act on the tasks is refused before the spend."""

import json
import subprocess
import tomllib

import pytest

import abkit
from abkit.claude.arm_setup import COMPACT_WINDOW, SHORT_CONTEXT, compaction_threshold, read_setup
from abkit.claude.stand_in import Reply
from abkit.errors import AbkitError
from abkit.experiment.config import read_experiment
from abkit.experiment.frozen_plan import read_plan
from abkit.harness import collection
from abkit.harness.free_check import check
from abkit.kit.presets import preset
from abkit.stats import forecast
from tests.harness.fake_site import Run
from tests.support import made_up_runs

AT_100_000 = {"env": {COMPACT_WINDOW: "133000"}}


@pytest.fixture(autouse=True)
def few_draws(monkeypatch):
    monkeypatch.setattr(forecast, "DRAWS", 10)


def test_clearing_is_refused_until_some_conversation_has_two_steps(project, site):
    project.treat(between="/clear")
    project.task("add", conversation="sums", step=1)
    for command in (abkit.plan, abkit.collect):
        with pytest.raises(AbkitError, match=r"arm B: `between`.*abkit tasks mine .*--prompts=3.*tasks-of-3"):
            command(project.folder, spend=True)
    with pytest.raises(AbkitError, match="arm B: `between`"):
        check(project.folder)
    assert site.started == []
    project.task("more", conversation="sums", step=2)
    check(project.folder)


def test_a_threshold_needs_a_pilot_that_reaches_half_of_it(project, site):
    project.treat(**AT_100_000)
    check(project.folder)
    with pytest.raises(AbkitError, match=r"100,000 tokens, and no known run.*abkit plan"):
        abkit.collect(project.folder, spend=True)
    assert site.started == []

    site.agent = lambda job: Run(context=49_999)
    for command in (abkit.plan, abkit.collect, lambda place, spend: check(place)):
        with pytest.raises(AbkitError, match=r"reached 49,999.*abkit tasks mine .*--prompts=6"):
            command(project.folder, spend=True)
    assert {job.arm for job in site.runs} == {"A"} and read_plan(project.folder) is None

    project.task("add", "Fix add, at length.")
    site.agent = lambda job: Run(context=50_000)
    abkit.plan(project.folder, spend=True)
    abkit.collect(project.folder, spend=True)
    assert len(project.rows) == 2


def test_the_baseline_of_earlier_runs_stands_in_for_a_pilot(project, site):
    project.treat(**AT_100_000)
    runs, source = made_up_runs(), project.root / "earlier.csv"
    runs.assign(context=runs["cond"].map({"A": 20_000, "B": 90_000})).to_csv(source, index=False)
    with pytest.raises(AbkitError, match="reached 20,000"):
        abkit.plan(project.folder, source=source, spend=True)
    runs.assign(context=60_000).to_csv(source, index=False)
    abkit.plan(project.folder, source=source, spend=True)
    abkit.collect(project.folder, spend=True)
    assert len(project.rows) == len(site.runs) == 2


def test_a_threshold_that_all_arms_share_is_no_treatment(project, site):
    project.set(agent=AT_100_000)
    abkit.collect(project.folder, spend=True)
    assert len(project.rows) == 2


def test_an_experiment_that_has_begun_goes_on(project, site, monkeypatch):
    project.treat(**AT_100_000)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(collection, "require_able_to_act", lambda *_: None)
        abkit.collect(project.folder, spend=True)
    project.set(reps=2)
    abkit.collect(project.folder, spend=True)
    assert len(project.rows) == 4


@pytest.mark.parametrize(
    ("arm", "threshold"),
    [
        (tomllib.loads("\n".join(preset("shorter_context", None).toml)), SHORT_CONTEXT),
        ({"env": {COMPACT_WINDOW: "50000"}, "settings": {"autoCompactWindow": 150_000}}, 67_000),
        ({"args": ["--autocompact", "120k"], "settings": {"autoCompactWindow": 150_000}}, 87_000),
        ({"settings": {"autoCompactWindow": 150_000, "env": {"CLAUDE_AUTOCOMPACT_PCT_OVERRIDE": "50"}}}, 65_000),
    ],
)
@pytest.mark.slow
def test_the_real_cli_compacts_at_the_threshold(project, serve, monkeypatch, arm, threshold):
    project.treat(**arm)
    experiment = read_experiment(project.folder)
    assert compaction_threshold(experiment, "B", read_setup(experiment, "B")) == threshold

    sizes = [threshold + 500, threshold - 500, 5000]
    read = Reply(calls=[("Read", {"file_path": str(project.repo / "calc.py")})])
    stand_in = serve(lambda _: read if sizes else Reply("<summary>Done.</summary>"))
    monkeypatch.setattr(stand_in.cache, "meter", lambda _: usage_of(sizes.pop() if sizes else 10))
    for name, value in arm.get("env", {}).items():
        monkeypatch.setenv(name, value)
    options = ["--settings", json.dumps(arm.get("settings", {})), *arm.get("args", [])]
    command = ["claude", "-p", "Go.", "--model=claude-sonnet-5-5", "--output-format=stream-json", "--verbose", *options]
    stream = subprocess.run(command, cwd=project.repo, input="", capture_output=True, text=True, check=True).stdout
    (compaction,) = [event for event in map(json.loads, stream.splitlines()) if "compact_metadata" in event]
    assert threshold < compaction["compact_metadata"]["pre_tokens"] < threshold + 1000


def usage_of(tokens):
    lifetimes = {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 0}
    cached = {"cache_read_input_tokens": 0, "cache_creation_input_tokens": 0, "cache_creation": lifetimes}
    return {"input_tokens": tokens} | cached
