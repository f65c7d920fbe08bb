from datetime import date
from pathlib import Path

import pytest
import tomlkit

import abkit
from abkit.display import dollars
from abkit.formats.frozen_plan import read_plan
from tests.support import FIX, agent, commit, contents, write_files
from tests.support import abkit as run_abkit


@pytest.mark.slow
def test_a_dated_copy_has_the_same_tasks_and_todays_tool_and_needs_no_pilot(project, serve, export, monkeypatch):
    commit(project.repo, {"calc.py": "def add(a, b):\n    return a - b\n"})
    project.set(commit="HEAD", reps=2)
    write_files(project.folder, {"rules.md": "Be terse."})
    project.treat(append_system_prompt_file="rules.md", version_command="echo ${TOOL:-1.0}")
    stand_in = serve(agent(FIX))
    assert run_abkit("check", project.folder, "--fail-if-stale").returncode == 4
    abkit.collect(project.folder, spend=True)
    commit(project.repo, {"calc.py": "the branch moves on"})
    project.task("written-since")
    assert run_abkit("check", project.folder, "--fail-if-stale").returncode == 0
    export({"TOOL": "2.0"})
    assert run_abkit("check", project.folder).returncode == 0
    stale = run_abkit("check", project.folder, "--fail-if-stale")
    assert stale.returncode == 4 and "from 1.0 to 2.0" in stale.stderr and "abkit again" in stale.stderr

    before, paid = contents(project.folder), len(stand_in.seen)
    monkeypatch.chdir(project.folder.parent)
    for _ in range(2):  # until it is collected, the copy is the same one
        done = run_abkit("again", project.folder)
        assert (done.returncode, done.stdout) == (0, f"trial-{date.today()}\n"), done.stderr
    copy = project.folder.with_name(done.stdout.strip())
    earlier, later = read_plan(project.folder), read_plan(copy)
    assert (later.tasks, later.arms["B"].tool_version) == (earlier.tasks, "2.0")
    assert sorted(path.name for path in copy.iterdir()) == ["experiment.toml", "plan.json", "rules.md"]
    assert len(stand_in.seen) == paid and contents(project.folder) == before

    quoted = run_abkit("collect", copy).stderr
    assert f"{dollars(4 * later.run_usd)}, as the plan forecast" in quoted
    assert later.run_usd == pytest.approx(abkit.load(project.folder).cost_usd.mean(), rel=0.5)
    abkit.collect(copy, spend=True)
    for command in (["again"], ["check", "--fail-if-stale"]):
        assert f"`abkit check {copy.name} --fail-if-stale`" in run_abkit(*command, project.folder).stderr
    assert "arm B: the tool's version changed from 1.0 to 2.0." in run_abkit("verdict", copy, project.folder).stdout
    assert run_abkit("again", copy).stdout == f"trial-{date.today()}-2\n"


@pytest.mark.slow
def test_a_forecast_from_another_models_runs_says_so(project, serve):
    project.set(reps=2)
    serve(agent(FIX))
    abkit.collect(project.folder, spend=True)
    copy = project.folder.with_name(Path(run_abkit("again", project.folder).stdout.strip()).name)
    assert not any("another price" in warning for warning in abkit.plan(copy, source=project.folder).warnings)
    config = tomlkit.parse((copy / "experiment.toml").read_text())
    config.setdefault("agent", {})["model"] = "claude-opus-5-5"
    (copy / "experiment.toml").write_text(tomlkit.dumps(config))
    assert (
        "claude-opus-5-5, which has another price" in abkit.plan(copy, source=project.folder, spend=True).warnings[-1]
    )
    assert read_plan(copy).run_usd is None


def test_an_experiment_with_no_runs_is_not_copied(project):
    done = run_abkit("again", project.folder)
    assert (
        done.returncode == 2 and "no runs to repeat" in done.stderr and len(list(project.folder.parent.iterdir())) == 1
    )
