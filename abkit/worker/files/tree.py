"""Make one folder the same as another, touching only what differs and never following a link."""

import os
import shutil
import stat
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

Listing = dict[str, os.stat_result]  # by relative path, each folder before its content


class Blob(NamedTuple):
    mode: int
    data: bytes


def scan(root: Path) -> Listing:
    listing: Listing = {}
    folders = [""]
    while folders:
        folder = folders.pop()
        with os.scandir(f"{root}/{folder}") as entries:
            for entry in entries:
                listing[folder + entry.name] = info = entry.stat(follow_symlinks=False)
                if stat.S_ISDIR(info.st_mode):
                    if info.st_mode & 0o700 != 0o700:
                        os.chmod(entry.path, info.st_mode | 0o700)
                    folders.append(f"{folder}{entry.name}/")
    return listing


def remove(path: Path | str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        os.chmod(path, 0o700)
        scan(Path(path))  # opens up read-only folders
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)


def empty(folder: Path) -> Path:
    remove(folder)
    folder.mkdir(parents=True, mode=0o700)
    return folder


def sync(source: Path, wanted: Listing, target: Path, trusted_before: int, owned: Callable[[str], bool]) -> list[str]:
    """Copy the `wanted` entries of `source`, and remove other `owned` ones. Returns the files that differed.

    A file whose size and time match is not read if its ctime, which no program can set, is before `trusted_before`.
    """
    present, changed, moved = scan(target), [], set()
    for name, have in present.items():
        if stat.S_ISDIR(have.st_mode) and (have.st_ctime_ns >= trusted_before or name.rpartition("/")[0] in moved):
            moved.add(name)  # renaming a folder leaves the ctimes inside it alone
    for name in reversed(present):
        if name not in wanted and owned(name):
            remove(f"{target}/{name}")
            changed += [] if stat.S_ISDIR(present[name].st_mode) else [name]
    for name, want in wanted.items():
        had, old, new = present.get(name), f"{source}/{name}", f"{target}/{name}"
        if stat.S_ISDIR(want.st_mode):
            if had is None or not stat.S_ISDIR(had.st_mode):
                remove(new)
                os.mkdir(new)
            continue
        if had and (had.st_mode, had.st_size, had.st_nlink) == (want.st_mode, want.st_size, 1):
            untouched = had.st_ctime_ns < trusted_before and name.rpartition("/")[0] not in moved
            if untouched and had.st_mtime_ns == want.st_mtime_ns:
                continue
            if _same_content(old, new, want):
                if had.st_mtime_ns != want.st_mtime_ns:
                    os.utime(new, ns=(want.st_atime_ns, want.st_mtime_ns), follow_symlinks=False)
                continue
        if had:
            remove(new)
        if stat.S_ISLNK(want.st_mode):
            os.symlink(os.readlink(old), new)
        elif stat.S_ISREG(want.st_mode):
            shutil.copyfile(old, new)
            os.chmod(new, want.st_mode)
            os.utime(new, ns=(want.st_atime_ns, want.st_mtime_ns))
        changed.append(name)
    return changed


def _same_content(first: str, second: str, info: os.stat_result) -> bool:
    if stat.S_ISLNK(info.st_mode):
        return os.readlink(first) == os.readlink(second)
    if not stat.S_ISREG(info.st_mode):
        return False
    with open(first, "rb", buffering=0) as one, open(second, "rb", buffering=0) as other:
        while chunk := one.read(min(info.st_size + 1, 1 << 20)):
            if chunk != other.read(len(chunk)):
                return False
    return True


def clear_way(root: Path, name: str) -> Path:
    """Remove what is at `name`, and make its parents real folders, so that nothing is written through a link."""
    for parent in reversed(PurePosixPath(name).parents[:-1]):
        if (root / parent).is_symlink() or not (root / parent).is_dir():
            remove(root / parent)
            (root / parent).mkdir()
    remove(root / name)
    return root / name


def overlay(root: Path, files: dict[str, Blob | None]) -> None:
    """Write these files; None deletes one."""
    for name in (name for name, blob in files.items() if blob is None and os.path.lexists(root / name)):
        clear_way(root, name)
    for name, blob in files.items():
        if blob and stat.S_ISLNK(blob.mode):
            clear_way(root, name).symlink_to(os.fsdecode(blob.data))
        elif blob:
            clear_way(root, name).write_bytes(blob.data)
            (root / name).chmod(blob.mode & 0o777)
