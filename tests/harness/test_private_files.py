"""Transcripts, diffs and logs stay out of git, and a clone does without them."""

import json
import shutil

import pytest

import abkit
from abkit.claude.stand_in import Reply
from abkit.errors import Stopped
from tests.support import EXAMPLE, FIX, ROOT, agent, commit, git, is_task, write_files
from tests.support import abkit as run_abkit

RECORD = [".gitignore", "experiment.toml", "ledger.jsonl", "plan.json", "results.csv"]


@pytest.fixture
def kit(project):
    """The experiment in a kit inside the repository, with nothing that has git ignore its files."""
    shutil.move(project.root / "kit", project.repo / "ab")
    project.folder, project.tasks = project.repo / "ab/data/trial", project.repo / "ab/tasks"
    project.set(repo="../../..")
    return project


def staged(project):
    git(project.repo, "add", "-A")
    return git(project.folder, "ls-files").split()


def verdict(folder):
    found = json.loads(run_abkit("verdict", folder, "--json").stdout)
    return {key: value for key, value in found.items() if key != "cost_share"}  # which the transcripts give


@pytest.mark.slow
def test_a_clone_has_no_transcript_gives_the_same_verdict_and_pays_nothing_twice(kit, serve):
    def starts():
        return sum(is_task(request) and not request.results for request in stand_in.seen)

    is_down = [True]
    stand_in = serve(lambda request: Reply(status=401) if is_down and starts() > 9 else agent(FIX)(request))
    kit.set(reps=6)
    abkit.plan(kit.folder, spend=True)
    with pytest.raises(Stopped):
        abkit.collect(kit.folder, spend=True)
    assert all(any((kit.folder / name).iterdir()) for name in ("raw", "runs", "void", "pilot/raw", "pilot/runs"))
    assert staged(kit) == sorted([*RECORD, "pilot/results.csv"])

    commit(kit.repo, {})
    git(kit.root, "clone", "-q", kit.repo, "clone")
    clone, paid = kit.root / "clone/ab/data/trial", starts()
    assert verdict(clone) == verdict(kit.folder)
    is_down.clear()
    abkit.plan(clone, spend=True)
    abkit.collect(clone, spend=True)
    assert starts() - paid == 12 - len(kit.rows) == 5

    commit(kit.root / "clone", {})
    git(kit.root, "clone", "-q", "clone", "third")
    third = kit.root / "third/ab/data/trial"
    assert verdict(third) == verdict(clone) and verdict(third)["reason"] != "unfinished"
    assert run_abkit("report", third, "-o", kit.root / "page.html").returncode == 0
    assert run_abkit("again", third).returncode == 0


@pytest.mark.slow
def test_a_finished_experiment_gains_the_rules_once_and_keeps_the_users_own(kit, serve):
    serve(agent(FIX))
    abkit.collect(kit.folder, spend=True)
    write_files(kit.folder, {".gitignore": "notes.txt", "notes.txt": "mine"})
    for _ in range(2):
        abkit.collect(kit.folder)
    assert staged(kit) == RECORD and (kit.folder / ".gitignore").read_text().count("/void/") == 1


@pytest.mark.slow
def test_an_experiment_at_the_projects_root_leaves_the_projects_files_alone(project, serve):
    serve(agent(FIX))
    project.folder = project.repo
    project.set(repo=".", tasks=str(project.tasks))
    abkit.collect(project.folder, spend=True)
    assert sorted(git(project.repo, "ls-files", "--others", "--exclude-standard").split()) == RECORD[1:]


def test_the_example_stays_committed_whole(project):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a checkout")
    ignored = git(EXAMPLE, "ls-files", "--cached", "--others", "--ignored", "--exclude-standard").split()
    assert [name for name in ignored if "__pycache__" not in name] == [] and git(EXAMPLE, "ls-files", "raw")
