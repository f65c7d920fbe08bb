import os

import pytest

from abkit.errors import AbkitError
from abkit.experiment.config import read_experiment
from abkit.worker import folders
from abkit.worker.local import open_lanes
from tests.support import write_files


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


def test_the_sandbox_hides_other_workspaces(project, default_folder, sandbox):
    root_of(project)
    write_files(default_folder / "other", {"answer": "the real fix"})
    project.set(verify=f"cat {default_folder}/other/*; cat calc.py")
    with open_lanes(read_experiment(project.folder)) as opened:
        lane = opened.lane()
        lane.prepare(opened.starts.by_task["add"])
        log = lane.verify(opened.starts.by_task["add"]).log
    assert "a - b" in log and "the real fix" not in log
