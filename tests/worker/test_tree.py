import os
import random
import shutil
import subprocess

import pytest

from abkit.worker import tree
from tests.support import write_files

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


def state(root):
    """Return the mode and content of each file and link under a folder, and None for each folder."""
    found = {}
    for name, info in tree.scan(root).items():
        path = root / name
        if path.is_symlink():
            found[name] = info.st_mode, os.readlink(path)
        elif path.is_dir():
            found[name] = None
        else:
            found[name] = info.st_mode, path.read_bytes()
    return found


def test_whatever_an_agent_does_a_restore_undoes(tmp_path):
    source, target, stamp = tmp_path / "source", tree.empty(tmp_path / "target"), tmp_path / "stamp"
    write_files(source, {f"{outer}/{inner}/file": f"{outer}{inner}" for outer in "xy" for inner in "pq"})
    (source / "link").symlink_to("x")
    for path in source.rglob("file"):
        os.utime(path, (1, 1))

    def edit_keeping_size_and_time(path):
        path.write_text("zz")
        os.utime(path, (1, 1))

    def swap_top_folders(_):
        os.rename(target / "x", target / "z")
        os.rename(target / "y", target / "x")
        os.rename(target / "z", target / "y")

    def turn_folder_into_pipe(path):
        tree.remove(path.parent)
        os.mkfifo(path.parent)

    def turn_folder_into_link(path):
        tree.remove(path.parent)
        path.parent.symlink_to(source)

    damages = [
        edit_keeping_size_and_time,
        swap_top_folders,
        turn_folder_into_pipe,
        turn_folder_into_link,
        os.unlink,
        lambda path: path.chmod(0o777),
        lambda path: path.parent.chmod(0),
        lambda path: (path.parent / "new").mkdir(),
    ]
    listing, before, chance = tree.scan(source), state(source), random.Random(0)
    tree.sync(source, listing, target, 0, lambda _: True)
    for damage in damages * 8:
        stamp.write_text("")
        trusted_before = stamp.stat().st_ctime_ns
        damage(target / chance.choice("xy") / chance.choice("pq") / "file")
        tree.sync(source, listing, target, trusted_before, lambda _: True)
        assert state(target) == before
        assert state(source) == before


def test_a_sync_names_the_files_that_differed_and_leaves_those_it_does_not_own(tmp_path):
    source, target = tmp_path / "source", tmp_path / "target"
    write_files(source, {"same": "1", "edited": "2", "missing": "3"})
    write_files(target, {"same": "1", "edited": "x", "new/added": "", "mine": ""})
    changed = tree.sync(source, tree.scan(source), target, 0, lambda name: name != "mine")
    assert sorted(changed) == ["edited", "missing", "new/added"]
    assert sorted(tree.scan(target)) == ["edited", "mine", "missing", "same"]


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
