import json
import os
import shutil

import pytest

import abkit
from abkit.errors import AbkitError, Stopped
from abkit.experiment.config import read_experiment
from abkit.worker import folders
from abkit.worker.command import Halted
from abkit.worker.lane import Lane
from abkit.worker.local import open_lanes
from tests.support import FIX, agent, is_task, write_files


@pytest.fixture
def default_folder(project, monkeypatch):
    """The cache folder of a user who names none, under a /var/tmp of the test's own."""
    (shared := project.root / "var-tmp").mkdir()
    monkeypatch.setattr(folders, "_SHARED_TMP", shared)
    monkeypatch.delenv("XDG_CACHE_HOME")
    return shared / f"abkit-{os.getuid()}"


def root_of(project):
    with open_lanes(read_experiment(project.folder)) as opened:
        return opened.folder


@pytest.mark.parametrize("chosen", ["", "relative", "{root}/.hidden/cache", "{root}/link"])
def test_workspaces_never_lie_in_a_dot_folder(project, default_folder, export, chosen):
    (project.root / ".hidden").mkdir()
    (project.root / "link").symlink_to(".hidden")
    export({"XDG_CACHE_HOME": chosen.format(root=project.root)})
    assert root_of(project).parent == default_folder and default_folder.stat().st_mode & 0o777 == 0o700


def test_a_plain_cache_folder_that_the_user_names_is_used(project, default_folder, export):
    export({"XDG_CACHE_HOME": str(project.root / "big")})
    assert root_of(project).parent == project.root / "big" / "abkit" and not default_folder.exists()


@pytest.mark.parametrize("fault", ["link", "open to all", "another's"])
def test_a_default_folder_that_is_not_the_users_alone_is_refused(project, default_folder, monkeypatch, fault):
    if fault == "link":
        default_folder.symlink_to(project.root)
    elif fault == "open to all":
        default_folder.mkdir()
        default_folder.chmod(0o777)
    else:
        other = os.getuid() + 1
        default_folder.with_name(f"abkit-{other}").mkdir(mode=0o700)
        monkeypatch.setattr(os, "getuid", lambda: other)
    with pytest.raises(AbkitError, match=r"only you can write to.*XDG_CACHE_HOME"):
        root_of(project)


@pytest.mark.slow
def test_a_finished_run_in_the_former_folder_is_graded_there(project, default_folder, serve, monkeypatch, machine):
    def halt(*_):
        raise Halted

    stand_in = serve(agent(f"{FIX}; mkdir dist; touch dist/built; echo dist > .gitignore"))
    project.set(verify="bin/verify && test -e dist/built")
    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(folders, "cache_folder", folders.former_cache_folder)
        verify = Lane.verify
        patch.setattr(Lane, "verify", lambda *args: halt() if stand_in.seen else verify(*args))
        abkit.collect(project.folder, spend=True)
    assert project.rows == [] and root_of(project).parent == machine / ".cache" / "abkit"
    shutil.rmtree(project.folder / "pending")  # the first release took no snapshot, and wrote its notes thus:
    attempt = project.attempts[-1]
    (root_of(project) / "lane-1" / "notes.json").write_text(json.dumps({"attempt": [attempt.id, attempt.started]}))

    abkit.collect(project.folder, spend=True)
    assert [row["ok"] for row in project.rows] == [True, True]
    assert sum(is_task(request) and not request.results for request in stand_in.seen) == 2


def test_a_former_folder_from_before_any_spend_is_not_gone_back_to(project, default_folder):
    former = folders.former_cache_folder() / root_of(project).name
    write_files(former, {"made-by-abkit": "", "lane-1/workspace/calc.py": ""})
    assert root_of(project).parent == default_folder
    (project.folder / "ledger.jsonl").touch()
    assert root_of(project).parent == default_folder


def test_the_sandbox_hides_other_workspaces_in_both_folders(project, default_folder, sandbox):
    root_of(project)
    answers = [folder / "other" / "answer" for folder in (default_folder, folders.former_cache_folder())]
    for answer in answers:
        write_files(answer.parent, {answer.name: "the real fix"})
    project.set(verify=f"cat {' '.join(f'{answer.parent}/*' for answer in answers)}; cat calc.py")
    with open_lanes(read_experiment(project.folder)) as opened:
        lane = opened.lane()
        lane.prepare(opened.starts.by_task["add"])
        log = lane.verify(opened.starts.by_task["add"]).log
    assert "a - b" in log and "the real fix" not in log
