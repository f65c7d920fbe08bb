import contextlib
import hashlib
import os
import re
import shutil
import subprocess

import pytest

from abkit.errors import AbkitError
from abkit.experiment.config import read_experiment
from abkit.harness.free_check import prove_tasks
from abkit.worker import workspace
from abkit.worker.folders import cache_folder
from abkit.worker.local import open_lanes
from tests.support import commit, contents, git, write_files

LOCK = {"package-lock.json": "one", ".gitignore": "node_modules/\ndist/\n"}
DOWNLOAD = "mkdir node_modules && cp package-lock.json node_modules/library && echo >> {downloads}"
INSTALL = f"test -d node_modules || {{{{ {DOWNLOAD}; }}}}"


@contextlib.contextmanager
def prepared(folder):
    with open_lanes(read_experiment(folder)) as lanes:
        lane, start = lanes.lane(), lanes.starts.by_task["add"]
        lane.prepare(start)
        yield lane.workspace, start


def test_history_ends_at_the_start_commit(project):
    git(project.repo, "tag", "v2")
    git(project.repo, "gc", "-q")
    with prepared(project.folder) as (workspace, _):
        assert git(workspace.path, "log", "--all", "--format=%H") == project.start
        assert project.solution not in git(workspace.path, "cat-file", "--batch-all-objects", "--batch-check")
        assert git(workspace.path, "status", "--porcelain") == git(workspace.path, "remote") == ""


def test_history_that_holds_the_kit_becomes_a_snapshot_without_it(project):
    toml = (
        (project.folder / "experiment.toml")
        .read_text()
        .replace("../../../repo", "../../..")
        .replace(project.start, "HEAD")
    )
    commit(
        project.repo,
        {
            "ab/tasks/add.md": "the answer",
            "ab/data/x/experiment.toml": toml,
            "ab/data/old/experiment.toml": "the answer",
        },
    )
    with prepared(project.repo / "ab/data/x") as (workspace, _):
        assert "the answer" not in git(workspace.path, "log", "-p") and not list(workspace.path.glob("ab/**/*.*"))
        assert git(workspace.path, "rev-list", "--count", "HEAD") == "1" and (workspace.path / "calc.py").exists()


def test_copy_brings_ignored_files_and_exclude_leaves_no_trace(project):
    write_files(project.repo, {".env.test": "DB=1"})
    project.set(copy=[".env.test"], exclude=["CLAUDE.md"])
    with prepared(project.folder) as (workspace, _):
        assert (workspace.path / ".env.test").read_text() == "DB=1"
        assert not (workspace.path / "CLAUDE.md").exists() and "CLAUDE" not in git(workspace.path, "status")


@pytest.mark.parametrize("reveal", [True, False])
def test_the_solutions_tests_are_there_for_verify_and_its_fix_never_is(project, reveal):
    project.task("add", solution=commit(project.repo, {"tests/new.py": "assert False"}), reveal_tests=reveal)
    with prepared(project.folder) as (workspace, start):
        assert (workspace.path / "tests/new.py").exists() == reveal
        assert workspace.put_back(start) == []
        assert (workspace.path / "tests/new.py").exists() and "a - b" in (workspace.path / "calc.py").read_text()


def test_putting_back_restores_dependencies_and_never_writes_through_a_link(project):
    project.set(setup="mkdir vendor && echo real > vendor/lib.php")
    with prepared(project.folder) as (workspace, start):
        before = contents(project.repo)
        tamper = (
            f"rm -r tests; ln -s {project.repo} tests; echo fake > vendor/lib.php; mkdir -p a/b; touch "
            "a/b/conftest.py mine.py"
        )
        subprocess.run(tamper, shell=True, cwd=workspace.path, check=True)
        assert workspace.put_back(start) == ["a/b/conftest.py", "tests/check.py", "vendor/lib.php"]
        assert (workspace.path / "vendor/lib.php").read_text() == "real\n" and (workspace.path / "mine.py").exists()
        assert contents(project.repo) == before


def test_submodules_are_filled_in_or_named(project):
    commit(project.root / "lib", {"lib.py": "library"})
    git(project.repo, "submodule", "add", "-q", str(project.root / "lib"), "lib")
    project.set(commit=commit(project.repo, {}))
    with prepared(project.folder) as (workspace, start):
        (workspace.path / "lib/lib.py").write_text("changed")
        assert "-library" in workspace.diff(start)[0]
    git(project.repo, "submodule", "deinit", "-q", "lib")
    project.set(setup="true")
    with pytest.raises(AbkitError, match="git submodule update"), prepared(project.folder):
        pass


def test_lfs_files_are_filled_in_or_named(project):
    oid = hashlib.sha256(b"large").hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize 5\n"
    project.set(commit=commit(project.repo, {"model.bin": pointer, ".gitattributes": "*.bin filter=lfs\n"}))
    with pytest.raises(AbkitError, match=r"model\.bin.*git lfs fetch"), prepared(project.folder):
        pass
    write_files(project.repo, {f".git/lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}": "large"})
    with prepared(project.folder) as (workspace, _):
        assert (workspace.path / "model.bin").read_text() == "large" and git(
            workspace.path, "status", "--porcelain"
        ) == ""


def test_a_folder_that_abkit_did_not_make_is_left_alone(project):
    with prepared(project.folder):
        (marker,) = cache_folder().glob("*/made-by-abkit")
    marker.unlink()
    with pytest.raises(AbkitError, match="did not make this folder"), prepared(project.folder):
        pass


@pytest.mark.slow
def test_tasks_check_names_each_kind_of_unsound_task(project, capsys):
    flip = project.root / "flip"
    flip.mkdir()
    project.set(sandbox={"writable": [str(flip)]})
    project.task("add", solution=project.solution)
    project.task("supplied", solution=project.solution, protect=["calc.py"])
    project.task("hopeless", solution=project.solution, verify="false")
    project.task("flaky", verify=f"rm {flip}/x || ! touch {flip}/x")
    project.task("typo", verify="bin/verfy")
    with pytest.raises(AbkitError, match="4 of 5 tasks are unsound"):
        prove_tasks(project.folder)
    said = capsys.readouterr().out
    for line in (
        "ok   add",
        "supplied.md: verify passes at",
        "hopeless.md: verify fails even",
        "flaky.md: verify gave",
        "typo.md: verify cannot",
    ):
        assert line in said


def test_a_solution_that_was_reverted_is_not_in_the_history(project):
    project.task("add", commit=commit(project.repo, {"calc.py": "broken again"}), solution=project.solution)
    with prepared(project.folder) as (workspace, _):
        assert "the real fix" not in git(workspace.path, "cat-file", "--batch-all-objects", "--batch-check") + git(
            workspace.path, "log", "-p"
        )


def test_working_in_the_kit_does_not_change_a_plain_folders_project(project):
    shutil.rmtree(project.repo / ".git")
    toml = (
        (project.folder / "experiment.toml")
        .read_text()
        .replace("../../../repo", "../../..")
        .replace(project.start, "HEAD")
    )
    write_files(project.repo, {"ab/tasks/add.md": "Go", "ab/data/x/experiment.toml": toml})
    commits = set()
    for saved in ("once", "twice"):
        write_files(project.repo, {"ab/notebooks/collect.ipynb": saved})
        with prepared(project.repo / "ab/data/x") as (_, start):
            commits.add(start.commit)
    assert len(commits) == 1


def test_secrets_in_a_copied_folder_are_known_to_the_scrubber(project):
    write_files(project.repo, {"secrets/test.env": "STRIPE_SECRET=whsec-0123456789\n"})
    project.set(copy=["secrets"])
    with open_lanes(read_experiment(project.folder)) as lanes:
        assert lanes.machine.scrubber.text("key whsec-0123456789") == "key [redacted]"


def test_a_workspace_has_the_tags_up_to_its_start_and_no_word_of_the_fix(project):
    git(project.repo, "tag", "-m", "Before the real fix", "v1", project.start)
    git(project.repo, "tag", "-m", "A tag of a tag", "nested/é", "v1")
    git(project.repo, "tag", "-m", "The real fix", "v2", project.solution)
    start = commit(project.repo, {"more.txt": "more"})
    git(project.repo, "tag", "light")
    git(project.repo, "tag", "-m", "Later", "v3", commit(project.repo, {}))
    git(project.repo, "tag", "a-file", f"{start}:calc.py")
    project.set(commit=start)
    with prepared(project.folder) as (workspace, _):
        assert git(workspace.path, "tag").split() == ["light", "nested/é", "v1", "v2"]
        for options in ([], ["--tags"]):
            assert git(workspace.path, "describe", *options) == git(project.repo, "describe", *options, start)
    project.set(commit=project.start)
    with prepared(project.folder) as (workspace, _):
        assert git(workspace.path, "tag").split() == ["nested/é", "v1"]
        assert git(workspace.path, "cat-file", "--batch-all-objects", "--batch-check").count(" commit ") == 1
        assert "real fix" not in git(workspace.path, "tag", "-n9")


@pytest.mark.parametrize(("kind", "options"), [(["-m", "Release"], []), ([], ["--tags"])])
def test_a_snapshot_has_the_nearest_tag(project, kind, options):
    git(project.repo, "tag", *kind, "v1", project.start)
    project.task("add", commit=commit(project.repo, {"calc.py": "broken again"}), solution=project.solution)
    with prepared(project.folder) as (workspace, _):
        assert git(workspace.path, "describe", *options) == "v1"


def test_a_solutions_files_are_as_git_would_check_them_out_at_that_commit(project):
    (project.repo / "link.bat").symlink_to("calc.py")
    rules = "*.bat text eol=crlf\n*.c ident\n"
    solution = commit(project.repo, {"a/run.bat": "one\ntwo\n", "id.c": "$Id$\n", ".gitattributes": rules})
    commit(project.repo, {".gitattributes": ""})
    project.task("add", solution=solution)
    with prepared(project.folder) as (_, start):
        assert start.fix["a/run.bat"] == (0o100644, b"one\r\ntwo\r\n")
        assert start.fix["id.c"].data.decode() == f"$Id: {git(project.repo, 'rev-parse', f'{solution}:id.c')} $\n"
        assert start.fix["link.bat"] == (0o120000, b"calc.py")


@pytest.mark.slow
def test_a_sha256_repository_works_with_its_history_and_as_a_snapshot(project, capsys):
    shutil.rmtree(project.repo / ".git")
    git(project.repo, "init", "-q", "--object-format=sha256")
    broken, fixed = ({"calc.py": f"def add(a, b):\n    return a {sign} b\n"} for sign in "-+")
    project.set(commit=commit(project.repo, broken))
    git(project.repo, "tag", "-m", "Release", "v1")
    solution = commit(project.repo, fixed)
    project.task("add", solution=solution, verify="git describe && bin/verify")
    project.task("again", solution=solution, commit=commit(project.repo, broken))
    prove_tasks(project.folder)
    assert len(solution) == 64 and capsys.readouterr().out.count("ok   ") == 2


@pytest.mark.parametrize("left_out", ["blob:none", "tree:0"])
@pytest.mark.parametrize("checked_out", ["start", "solution"])
def test_a_partial_clone_is_mended_by_the_command_in_the_message(project, left_out, checked_out, capsys):
    origin = project.repo.rename(project.root / "origin")
    git(origin, "config", "uploadpack.allowFilter", "true")
    clone = ["clone", "-q", "--no-checkout", "--origin=up", f"--filter={left_out}", origin.as_uri(), project.repo]
    git(project.root, *clone)
    git(project.repo, "checkout", "-q", getattr(project, checked_out))
    project.task("add", solution=project.solution)
    before = contents(project.repo)
    with pytest.raises(AbkitError, match="partial clone") as refusal:
        prove_tasks(project.folder)
    assert contents(project.repo) == before
    subprocess.run(re.search("`(.+)`", str(refusal.value))[1], shell=True, check=True)
    prove_tasks(project.folder)
    assert "ok   add" in capsys.readouterr().out


def test_a_start_that_is_old_enough_to_have_been_cleaned_in_part_is_built_again(project):
    with prepared(project.folder) as (workspace, start):
        (workspace.saved(start) / "files" / "calc.py").unlink()
        os.utime(workspace.saved(start) / "ready", (0, 0))
    with prepared(project.folder) as (workspace, _):
        assert (workspace.path / "calc.py").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("tasks", "set_ups", "kept"), [(5, 5, 5), (20, 10, 3)])
def test_a_lane_keeps_every_start_of_few_tasks_and_only_the_last_of_many(project, tasks, set_ups, kept):
    for number in range(1, tasks):
        project.task(f"t{number}")
    project.set(setup=f"echo >> {project.root}/set-ups")
    with open_lanes(read_experiment(project.folder)) as lanes:
        lane, starts = lanes.lane(), list(lanes.starts.by_task.values())[:5]
        for start in starts * 2:
            lane.prepare(start)
            lane.prepare(start)
        assert len(list(lanes.folder.rglob("files/calc.py"))) == kept
    assert len((project.root / "set-ups").read_text()) == set_ups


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


@pytest.mark.slow
def test_dependencies_are_installed_once_and_setup_still_builds_each_commit(project, history):
    found, downloads = visit(project, f"{INSTALL}; mkdir dist; cp version dist", ["t0", "t3", "t1", "t5", "t2"])
    assert found == [{"node_modules/library": "one", "dist/version": number} for number in "03152"]
    assert downloads == 1


@pytest.mark.slow
def test_nothing_that_was_built_from_a_later_commit_reaches_an_earlier_one(project, history):
    cache = f"{INSTALL}; touch node_modules/built-from-$(cat version)"
    found, downloads = visit(project, cache, ["t5", "t4", "t3", "t2", "t1"])
    for number, files in zip((5, 4, 3, 2, 1), found, strict=True):
        assert max(int(name[-1]) for name in files if "built-from" in name) == number
    assert downloads == 2


@pytest.mark.slow
def test_an_install_from_before_a_fix_was_reverted_is_not_carried(project, history):
    project.task("again", commit=history[4], solution=history[1])
    found, _ = visit(project, f"{INSTALL}; touch node_modules/built-from-$(cat version)", ["t2", "again"])
    assert "node_modules/built-from-2" not in found[1]


def test_nothing_that_an_agent_changed_is_carried(project, history):
    found, downloads = visit(project, INSTALL, ["t0", "t1"], lambda at: (at / "node_modules/library").write_text("x"))
    assert found[1] == {"node_modules/library": "one"} and downloads == 1


@pytest.mark.slow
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


@pytest.mark.slow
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
