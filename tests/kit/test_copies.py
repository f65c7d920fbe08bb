import html
from datetime import date
from pathlib import Path

import pytest
import tomlkit

import abkit
from abkit.display import dollars
from abkit.experiment.frozen_plan import read_plan
from abkit.worker.folders import cache_folder
from tests.support import FIX, agent, commit, contents, git, write_files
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


@pytest.mark.slow
def test_an_experiment_with_no_runs_is_not_copied(project):
    done = run_abkit("again", project.folder)
    assert (
        done.returncode == 2 and "no runs to repeat" in done.stderr and len(list(project.folder.parent.iterdir())) == 1
    )


def stale(folder):
    done = run_abkit("check", folder, "--fail-if-stale")
    assert done.returncode in (0, 4), done.stderr
    return done.stderr.splitlines()[-1] if done.returncode else ""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("project_config", "start", "named"),
    [(True, "HEAD", "the set-up's file CLAUDE.md changed"), (False, None, "a newer CLAUDE.md or rule was added")],
)
def test_a_new_claude_md_is_stale_and_is_measured_on_the_same_tasks(project, serve, project_config, start, named):
    unsolved = commit(project.repo, {"calc.py": "def add(a, b):\n    return a - b\n"})
    project.set(commit=start or unsolved, reps=2, agent={"project_config": project_config})
    stand_in = serve(agent("cat calc.py; git status --short", FIX))
    abkit.collect(project.folder, spend=True)
    commit(project.repo, {"calc.py": "the branch moves on"})
    assert not stale(project.folder)
    commit(project.repo, {"CLAUDE.md": "Newer rules."})
    assert "the project's set-up changed in CLAUDE.md" in stale(project.folder)

    copy = Path(run_abkit("again", project.folder).stdout.strip()).resolve()
    commit(project.repo, {".claude/rules/style.md": "A rule that comes too late."})
    abkit.collect(copy, spend=True)
    last = stand_in.seen[-1]
    assert "Newer rules." in last.text and "Project rules." not in last.text and "too late" not in last.text
    assert last.results[0].text.endswith("return a - b") and read_plan(copy).tasks == {"add": unsolved}
    assert abkit.Results([project.folder, copy]).compare("A", "B").by_date.changes[1] == named
    assert named in html.unescape(abkit.Report([project.folder, copy]).verdict().body)
    assert "the project's set-up changed in .claude/rules/style.md." in stale(copy)
    git(project.repo, "reset", "-q", "--hard", "HEAD~")
    assert not stale(copy)


@pytest.mark.slow
def test_what_was_removed_since_is_stale_too(project, serve, export, monkeypatch):
    serve(agent(FIX))
    export({"ANTHROPIC_DEFAULT_HAIKU_MODEL": "our-haiku"})
    abkit.collect(project.folder, spend=True)
    monkeypatch.delenv("ANTHROPIC_DEFAULT_HAIKU_MODEL")
    assert "ANTHROPIC_DEFAULT_HAIKU_MODEL, was removed" in stale(project.folder)


@pytest.mark.slow
def test_a_refused_copy_leaves_nothing(project, serve):
    git(project.repo, "switch", "-q", "-c", "feature")
    commit(project.repo, {"calc.py": "def add(a, b):\n    return a - b\n"})
    project.set(commit="HEAD", reps=2)
    serve(agent(FIX))
    abkit.collect(project.folder, spend=True)

    def refusal():
        before = set(cache_folder().iterdir())
        done = run_abkit("again", project.folder)
        assert (done.returncode, done.stdout) == (2, "") and "No copy was made" in done.stderr
        assert list(project.folder.parent.iterdir()) == [project.folder] and set(cache_folder().iterdir()) == before
        return done.stderr

    project.set(verify="true")
    assert "add.md" in refusal()
    project.set(verify="bin/verify")
    git(project.repo, "switch", "-q", "main")
    git(project.repo, "merge", "-q", "--squash", "feature")
    commit(project.repo, {}, "Squashed")
    git(project.root, "clone", "-q", "--no-local", "--single-branch", project.repo, "clone")
    project.set(repo="../../../clone")
    assert f"{project.folder}/experiment.toml: there is no commit" in refusal()
