import pytest

from abkit.experiment.config import read_experiment
from abkit.worker import workspace
from abkit.worker.local import open_lanes
from tests.support import commit, git

LOCK = {"package-lock.json": "one", ".gitignore": "node_modules/\ndist/\n"}
DOWNLOAD = "mkdir node_modules && cp package-lock.json node_modules/library && echo >> {downloads}"
INSTALL = f"test -d node_modules || {{{{ {DOWNLOAD}; }}}}"


@pytest.fixture
def history(project):
    """Tasks t0 to t5 on a line of commits, each of which has its number in `version`."""
    commits = [commit(project.repo, LOCK | {"version": str(number)}) for number in range(7)]
    for number in range(6):
        project.task(f"t{number}", commit=commits[number], solution=commits[number + 1])
    return commits


def visit(project, setup, tasks, then=lambda _: None):
    """Prepare these tasks in one lane. Returns each one's files that git ignores, and how many downloads there were."""
    downloads, found = project.root / "downloads", []
    downloads.write_text("")
    project.set(setup=setup.format(downloads=downloads))
    with open_lanes(read_experiment(project.folder)) as lanes:
        lane = lanes.lane()
        for task in tasks:
            lane.prepare(lanes.starts.by_task[task])
            ignored = git(lane.workspace.path, "ls-files", "--others").split()
            found.append({name: (lane.workspace.path / name).read_text() for name in ignored})
            then(lane.workspace.path)
    return found, len(downloads.read_text())


def test_dependencies_are_installed_once_and_setup_still_builds_each_commit(project, history):
    found, downloads = visit(project, f"{INSTALL}; mkdir dist; cp version dist", ["t0", "t3", "t1", "t5", "t2"])
    assert found == [{"node_modules/library": "one", "dist/version": number} for number in "03152"]
    assert downloads == 1


def test_nothing_that_was_built_from_a_later_commit_reaches_an_earlier_one(project, history):
    cache = f"{INSTALL}; touch node_modules/built-from-$(cat version)"
    found, downloads = visit(project, cache, ["t5", "t4", "t3", "t2", "t1"])
    for number, files in zip((5, 4, 3, 2, 1), found, strict=True):
        assert max(int(name[-1]) for name in files if "built-from" in name) == number
    assert downloads == 2


def test_an_install_from_before_a_fix_was_reverted_is_not_carried(project, history):
    project.task("again", commit=history[4], solution=history[1])
    found, _ = visit(project, f"{INSTALL}; touch node_modules/built-from-$(cat version)", ["t2", "again"])
    assert "node_modules/built-from-2" not in found[1]


def test_nothing_that_an_agent_changed_is_carried(project, history):
    found, downloads = visit(project, INSTALL, ["t0", "t1"], lambda at: (at / "node_modules/library").write_text("x"))
    assert found[1] == {"node_modules/library": "one"} and downloads == 1


def test_a_start_that_makes_room_leaves_nothing_in_the_next(project, history, monkeypatch):
    monkeypatch.setattr(workspace, "FEW_TASKS", 0)
    cache = f"{INSTALL}; touch node_modules/built-from-$(cat version)"
    found, downloads = visit(project, cache, ["t0", "t5", "t4", "t3", "t2", "t1"])
    for number, files in zip("054321", found, strict=True):
        assert set(files) == {"node_modules/library", "node_modules/built-from-0", f"node_modules/built-from-{number}"}
    assert downloads == 1


def test_other_dependencies_are_installed_afresh(project, history):
    project.task("newer", commit=commit(project.repo, {"package-lock.json": "two"}))
    found, _ = visit(project, INSTALL, ["t0", "newer"])
    assert found[1] == {"node_modules/library": "two"}


def test_an_install_that_holds_a_copy_of_the_project_is_not_carried(project, history):
    project.task("newer", commit=commit(project.repo, {"calc.py": "newer"}))
    found, _ = visit(project, "test -d node_modules || (mkdir node_modules; cp calc.py node_modules)", ["t0", "newer"])
    assert found[1] == {"node_modules/calc.py": "newer"}


@pytest.mark.parametrize(
    "setup",
    [
        f"{DOWNLOAD} && mkdir dist && cp version dist",
        f"test -d node_modules || ({DOWNLOAD} && mkdir dist && cp version dist)",
        f"rm -rf node_modules; {DOWNLOAD} && mkdir dist && cp version dist",
    ],
    ids=["fails", "builds nothing", "starts again"],
)
def test_a_setup_that_cannot_use_an_install_gives_what_it_would_in_a_fresh_clone(project, history, setup):
    found, downloads = visit(project, setup, ["t0", "t1", "t2"])
    assert found == [{"node_modules/library": "one", "dist/version": number} for number in "012"]
    assert downloads == 3
