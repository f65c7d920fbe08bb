"""Fill in what a commit only points to, submodules and Git LFS files, from what the user has already fetched."""

import re
import stat
from pathlib import Path

from abkit.errors import AbkitError
from abkit.worker.files import checkout, tree
from abkit.worker.files.git import SUBMODULE_MODE, common_folder, git, names

_LFS_POINTER = re.compile(rb"version https://git-lfs\S+\noid sha256:(\w{64})\n")
_LFS_POINTER_SIZES = range(121, 150)  # in bytes; a file of another size need not be read


def fill_in(source: Path, commit: str, target: Path) -> set[str]:
    """Write the submodules and LFS files into a checkout of the commit, and return the LFS files' names."""
    lfs_files = set()
    for entry in names(git(target, "ls-tree", "-r", "-l", "-z", commit)):
        details, name = entry.split("\t", 1)
        octal_mode, _, sha, size = details.split()
        mode = int(octal_mode, 8)
        if mode == SUBMODULE_MODE:
            _fill_in_submodule(source / name, sha, target / name)
        elif stat.S_ISREG(mode) and int(size) in _LFS_POINTER_SIZES:
            data = (target / name).read_bytes()
            if _LFS_POINTER.match(data):
                (target / name).write_bytes(real_content(source, name, data))
                lfs_files.add(name)
    return lfs_files


def real_content(source: Path, name: str, data: bytes) -> bytes:
    """Return the content that an LFS pointer stands for. Any other data is returned as it is."""
    pointer = _LFS_POINTER.match(data)
    if not pointer:
        return data
    object_id = pointer[1].decode()
    stored = Path(common_folder(source), "lfs", "objects", object_id[:2], object_id[2:4], object_id)
    if not stored.is_file():
        raise AbkitError(f"{source / name}: this LFS file's content is not here. Run `git lfs fetch --all`.")
    return stored.read_bytes()


def _fill_in_submodule(source: Path, commit: str, target: Path) -> None:
    is_fetched = (source / ".git").exists() and git(source, "cat-file", "-t", commit, check=False)
    if not is_fetched:
        raise AbkitError(
            f"{source}: this submodule's commit {commit[:10]} is not here. "
            "Run `git submodule update --init --recursive`, and `git fetch` inside it."
        )
    checkout.fetch(source, commit, target, shallow=True)
    fill_in(source, commit, target)
    tree.remove(target / ".git")
