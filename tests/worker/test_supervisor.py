import contextlib
import subprocess

import psutil
import pytest

from abkit.worker.supervisor import end_marked
from tests.support import wait_for


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture
def orphan():
    """Start a process whose parent has gone and whose environment reads as empty, as any does on macOS."""
    started = []

    def start(folder):
        folder.mkdir(parents=True, exist_ok=True)
        command = "env -i sleep 600 >/dev/null 2>&1 & echo $!"
        process = psutil.Process(int(subprocess.check_output(command, shell=True, cwd=folder, start_new_session=True)))
        started.append(process)
        wait_for(lambda: process.name() == "sleep")
        if process.ppid() != 1:
            pytest.skip("another process adopts orphans here")
        return process

    yield start
    for process in filter(is_alive, started):
        process.kill()


def test_an_orphan_with_no_readable_environment_is_known_by_its_folder_and_age(tmp_path, orphan):
    workspace = tmp_path / "workspace"
    ours, elsewhere = orphan(workspace / "src"), orphan(tmp_path / "workspace-2")
    end_marked(("NAME", "mark"), str(workspace), since=ours.create_time() + 1)
    assert is_alive(ours)
    end_marked(("NAME", "mark"), str(workspace), since=ours.create_time())
    assert not is_alive(ours) and is_alive(elsewhere)
