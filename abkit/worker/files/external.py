"""Fill in what a commit only points to, submodules and Git LFS files, from what the user has already fetched."""

import re
import stat
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from abkit.errors import AbkitError
from abkit.formats.text import write_bytes
from abkit.worker.files import checkout, tree
from abkit.worker.files.git import SUBMODULE_MODE, common_folder, git, names

_LFS_POINTER = re.compile(rb"version https://git-lfs\S+\noid sha256:(\w{64})\n")
_LFS_POINTER_SIZES = range(121, 150)  # in bytes; a file of another size need not be read


def fill_in(source: Path, commit: str, target: Path) -> set[str]:
    """Write the submodules and LFS files into a checkout of the commit, and return the LFS files' names."""
    lfs_files = set()
    for name, mode, sha in _pointers(target, commit):
        if mode == SUBMODULE_MODE:
            _fill_in_submodule(source / name, sha, target / name)
        elif _LFS_POINTER.match(data := (target / name).read_bytes()):
            (target / name).write_bytes(real_content(source, name, data))
            lfs_files.add(name)
    return lfs_files


def copy_sources(source: Path, commits: list[str], target: Path) -> None:
    """Give a copy of these commits what the user has fetched of the submodules and LFS files that they point to."""
    submodules = defaultdict(list)
    for name, mode, sha in {pointer for commit in commits for pointer in _pointers(target, commit)}:
        if mode == SUBMODULE_MODE:
            if _has_commit(source / name, sha):  # else the worker says so, if a task needs it
                submodules[name].append(sha)
        elif (pointer := _LFS_POINTER.match(git(target, "cat-file", "blob", sha))) and _lfs_file(
            source, pointer
        ).exists():
            write_bytes(_lfs_file(target, pointer), _lfs_file(source, pointer).read_bytes())
    for name, shas in submodules.items():
        checkout.copy_commits(source / name, shas, tree.empty(target / name), shallow=True)
        copy_sources(source / name, shas, target / name)


def _pointers(repository: Path, commit: str) -> Iterator[tuple[str, int, str]]:
    """Yield the name, mode and hash of each submodule of a commit, and of each file that may point to an LFS file."""
    for entry in names(git(repository, "ls-tree", "-r", "-l", "-z", commit)):
        details, name = entry.split("\t", 1)
        octal_mode, _, sha, size = details.split()
        mode = int(octal_mode, 8)
        if mode == SUBMODULE_MODE or (stat.S_ISREG(mode) and int(size) in _LFS_POINTER_SIZES):
            yield name, mode, sha


def _lfs_file(repository: Path, pointer: re.Match[bytes]) -> Path:
    object_id = pointer[1].decode()
    return Path(common_folder(repository), "lfs", "objects", object_id[:2], object_id[2:4], object_id)


def _has_commit(submodule: Path, commit: str) -> bool:
    return (submodule / ".git").exists() and bool(git(submodule, "cat-file", "-t", commit, check=False))


def real_content(source: Path, name: str, data: bytes) -> bytes:
    """Return the content that an LFS pointer stands for. Any other data is returned as it is."""
    pointer = _LFS_POINTER.match(data)
    if not pointer:
        return data
    stored = _lfs_file(source, pointer)
    if not stored.is_file():
        raise AbkitError(f"{source / name}: this LFS file's content is not here. Run `git lfs fetch --all`.")
    return stored.read_bytes()


def _fill_in_submodule(source: Path, commit: str, target: Path) -> None:
    if not _has_commit(source, commit):
        raise AbkitError(
            f"{source}: this submodule's commit {commit[:10]} is not here. "
            "Run `git submodule update --init --recursive`, and `git fetch` inside it."
        )
    checkout.fetch(source, commit, target, shallow=True)
    fill_in(source, commit, target)
    tree.remove(target / ".git")
