import os
import random
import shutil
import subprocess

import pytest

from abkit.worker import tree
from tests.support import write_files
from tests.worker.test_tree import state

SECRET = "key-0123456789"
CHANGES = [
    "printf '\\0\\377' > a/binary",
    f"echo {SECRET} > a/env",
    "rm -rf a",
    "rm -rf b; echo file > b",
    "rm -rf top; mkdir -p top/empty",
    "chmod +x top",
    "ln -sfn nowhere link",
    "rm -rf b; ln -s a b",
    "mv a c",
    "echo edited > b/two",
]


@pytest.fixture
def start(tmp_path):
    write_files(tmp_path / "start", {"a/one": "1", "b/two": "2", "top": "3"})
    (tmp_path / "start" / "link").symlink_to("a")
    return tmp_path / "start"


def copy(start, name):
    tree.remove(start.with_name(name))
    return shutil.copytree(start, start.with_name(name), symlinks=True)


def test_whatever_an_agent_does_a_snapshot_repeats(start, tmp_path):
    chance, archive = random.Random(0), tmp_path / "1.tar"
    for _ in range(40):
        worked, fresh = copy(start, "worked"), copy(start, "fresh")
        subprocess.run("\n".join(chance.sample(CHANGES, 3)), shell=True, cwd=worked, capture_output=True)
        tree.save_snapshot(start, worked, archive, "commit", [SECRET])
        tree.restore_snapshot(archive.read_bytes(), fresh, [SECRET])
        assert state(fresh) == state(worked) and set(tree.scan(fresh)) == set(tree.scan(worked))
        assert SECRET.encode() not in archive.read_bytes()


def test_a_snapshot_is_not_used_on_another_commit_without_its_secret_or_in_part(start, tmp_path):
    worked, archive = copy(start, "worked"), tmp_path / "1.tar"
    (worked / "env").write_text(SECRET)
    tree.save_snapshot(start, worked, archive, "commit", [SECRET])
    assert tree.can_restore_snapshot(archive, "commit", [SECRET])
    assert not tree.can_restore_snapshot(archive, "other", [SECRET])
    assert not tree.can_restore_snapshot(archive, "commit", ["a-new-key"])
    archive.write_bytes(archive.read_bytes()[:2048])
    assert not tree.can_restore_snapshot(archive, "commit", [SECRET])


def test_a_build_that_was_stale_is_stale_again(start, tmp_path):
    worked, fresh = copy(start, "worked"), copy(start, "fresh")
    for age, name in enumerate(["a.c", "z.o"]):
        (worked / name).touch()
        os.utime(worked / name, (100 - age, 100 - age))
    tree.save_snapshot(start, worked, tmp_path / "1.tar", "commit", [])
    tree.restore_snapshot((tmp_path / "1.tar").read_bytes(), fresh, [])
    oldest, middle, newest = ((fresh / name).stat().st_mtime_ns for name in ("top", "z.o", "a.c"))
    assert oldest < middle < newest
