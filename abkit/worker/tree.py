"""Make one folder the same as another, never following a link, and keep a snapshot of how two differ.

A snapshot keeps an agent's work until the run is graded, so that a crash cannot lose it. A diff will not do: it lacks
ignored and binary files, and secrets are removed from it. A known secret in a snapshot is stored as its hash, and is
filled in again from the environment.
"""

import hashlib
import io
import json
import os
import shutil
import stat
import tarfile
import time
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

_SNAPSHOT_LIMIT = 500_000_000  # bytes; larger changes are only in the workspace until they are graded
_FORMAT = 1
_HEADER = "abkit.manifest"
_CHUNK_BYTES = 1 << 20


class Blob(NamedTuple):
    """A file's mode and content. A link's content is the path that it points to."""

    mode: int
    data: bytes


Files = dict[str, Blob | None]  # by relative path; None stands for a file that is removed
Listing = dict[str, os.stat_result]  # by relative path, each folder before its content


def scan(root: Path) -> Listing:
    """Return all that is under a folder. Each folder in it is made readable and writable for its owner."""
    listing: Listing = {}
    folders = [""]
    while folders:
        folder = folders.pop()
        with os.scandir(f"{root}/{folder}") as entries:
            for entry in entries:
                info = entry.stat(follow_symlinks=False)
                listing[folder + entry.name] = info
                if stat.S_ISDIR(info.st_mode):
                    if info.st_mode & stat.S_IRWXU != stat.S_IRWXU:
                        os.chmod(entry.path, info.st_mode | stat.S_IRWXU)
                    folders.append(f"{folder}{entry.name}/")
    return listing


def remove(path: Path | str) -> None:
    """Remove the file, link or folder at a path, if there is one."""
    if os.path.isdir(path) and not os.path.islink(path):
        os.chmod(path, stat.S_IRWXU)
        scan(Path(path))  # else a read-only folder inside it could not be emptied
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)


def empty(folder: Path) -> Path:
    """Replace what is at a path with an empty folder that only its owner can enter, and return the path."""
    remove(folder)
    folder.mkdir(parents=True, mode=stat.S_IRWXU)
    return folder


def clear_way(root: Path, name: str) -> Path:
    """Remove what is at `name` and return its path, with real folders as parents: no write will follow a link."""
    for parent in reversed(PurePosixPath(name).parents[:-1]):
        folder = root / parent
        if folder.is_symlink() or not folder.is_dir():
            remove(folder)
            folder.mkdir()
    remove(root / name)
    return root / name


def overlay(root: Path, files: Files) -> None:
    """Write these files under a folder, and delete those that are given as None."""
    for name, blob in files.items():
        if blob is None and os.path.lexists(root / name):
            clear_way(root, name)
    for name, blob in files.items():
        if blob is None:
            continue
        path = clear_way(root, name)
        if stat.S_ISLNK(blob.mode):
            path.symlink_to(os.fsdecode(blob.data))
        else:
            path.write_bytes(blob.data)
            path.chmod(blob.mode & 0o777)


def read(root: Path, names: list[str]) -> Files:
    """Return these files of a folder as `overlay` takes them. One that is not a regular file is given as None."""
    found: Files = dict.fromkeys(names)
    for name in names:
        if os.path.isfile(path := root / name) and not path.is_symlink():
            found[name] = Blob(path.stat().st_mode, path.read_bytes())
    return found


def sync(
    source: Path, wanted: Listing, target: Path, trusted_before: int = 0, owned: Callable[[str], bool] = lambda _: True
) -> list[str]:
    """Copy the `wanted` entries of `source`, remove other `owned` ones, and return the files that differed.

    A file is not read if its size and mtime match, and its ctime, which no program can set, is before `trusted_before`.
    """
    present = scan(target)
    suspect_folders: set[str] = set()  # renaming a folder leaves the ctimes inside it alone
    for name, info in present.items():
        if stat.S_ISDIR(info.st_mode) and (info.st_ctime_ns >= trusted_before or _parent(name) in suspect_folders):
            suspect_folders.add(name)
    unwanted = [name for name in reversed(present) if name not in wanted and owned(name)]
    for name in unwanted:
        remove(f"{target}/{name}")
    changed = [name for name in unwanted if not stat.S_ISDIR(present[name].st_mode)]

    for name, expected in wanted.items():
        original, copy = f"{source}/{name}", f"{target}/{name}"
        found = present.get(name)
        if stat.S_ISDIR(expected.st_mode):
            if found is None or not stat.S_ISDIR(found.st_mode):
                remove(copy)
                os.mkdir(copy)
            continue
        # A file with a hard link could be changed through that.
        if found and found.st_mode == expected.st_mode and found.st_size == expected.st_size and found.st_nlink == 1:
            has_same_time = found.st_mtime_ns == expected.st_mtime_ns
            is_untouched = found.st_ctime_ns < trusted_before and _parent(name) not in suspect_folders
            if is_untouched and has_same_time:
                continue
            if _has_same_content(original, copy, expected):
                if not has_same_time:
                    _set_times(copy, expected)
                continue
        if found:
            remove(copy)
        if stat.S_ISLNK(expected.st_mode):
            os.symlink(os.readlink(original), copy)
        elif stat.S_ISREG(expected.st_mode):  # anything else, such as a socket, is left out
            shutil.copyfile(original, copy)
            os.chmod(copy, expected.st_mode)
            _set_times(copy, expected)
        changed.append(name)
    return changed


def _parent(name: str) -> str:
    return name.rpartition("/")[0]


def _has_same_content(original: str, copy: str, info: os.stat_result) -> bool:
    if stat.S_ISLNK(info.st_mode):
        return os.readlink(original) == os.readlink(copy)
    if not stat.S_ISREG(info.st_mode):
        return False
    with open(original, "rb", buffering=0) as first, open(copy, "rb", buffering=0) as second:
        while chunk := first.read(min(info.st_size + 1, _CHUNK_BYTES)):
            if chunk != second.read(len(chunk)):
                return False
    return True


def _set_times(path: str, info: os.stat_result) -> None:
    os.utime(path, ns=(info.st_atime_ns, info.st_mtime_ns), follow_symlinks=False)


def changed_files(start: Path, workspace: Path) -> list[str]:
    """Return the files and links that were added to `start`, changed or removed to make `workspace`."""
    before, after = scan(start), scan(workspace)
    differing = {name: info for name, info in before.items() if name not in after}
    differing |= {
        name: info for name, info in after.items() if _is_changed(start, workspace, name, before.get(name), info)
    }
    return [name for name, info in differing.items() if not stat.S_ISDIR(info.st_mode)]


def save_snapshot(
    start: Path, workspace: Path, archive: Path, commit: str, secrets: list[str], limit: float = _SNAPSHOT_LIMIT
) -> None:
    """Store how `workspace` differs from `start`, unless that is more than `limit` bytes."""
    before, after = scan(start), scan(workspace)
    changed = [name for name, info in after.items() if _is_changed(start, workspace, name, before.get(name), info)]
    if sum(after[name].st_size for name in changed) > limit:
        return
    draft = archive.with_suffix(".tmp")
    used: set[str] = set()
    with open(draft, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        with tarfile.open(fileobj=file, mode="w") as tar:
            for name in changed:
                used |= _add(tar, workspace, name, after[name], secrets)
            manifest = {
                "format": _FORMAT,
                "commit": commit,
                "removed": [name for name in before if name not in after],
                "secrets": sorted(used),
            }
            end = tarfile.TarInfo(".")
            end.type, end.pax_headers = tarfile.DIRTYPE, {_HEADER: json.dumps(manifest)}
            tar.addfile(end)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(archive)


def can_restore_snapshot(archive: Path, commit: str, secrets: list[str]) -> bool:
    """Return whether the snapshot is whole, was taken on this commit, and needs no secret that has since changed."""
    try:
        with tarfile.open(archive) as tar:
            manifest = json.loads(tar.getmembers()[-1].pax_headers[_HEADER])
    except (FileNotFoundError, tarfile.TarError, KeyError, IndexError):
        return False
    has_secrets = set(manifest["secrets"]) <= set(map(_placeholder, secrets))
    return manifest["format"] == _FORMAT and manifest["commit"] == commit and has_secrets


def restore_snapshot(snapshot: bytes, workspace: Path, secrets: list[str]) -> None:
    """Repeat the agent's changes in a workspace that holds the task's start."""
    with tarfile.open(fileobj=io.BytesIO(snapshot)) as tar:
        *members, end = tar.getmembers()
        for name in reversed(json.loads(end.pax_headers[_HEADER])["removed"]):
            overlay(workspace, {name: None})
        for member in members:
            path = workspace / member.name
            if member.isdir():
                if path.is_symlink() or not path.is_dir():
                    clear_way(workspace, member.name).mkdir()
            elif member.issym():
                clear_way(workspace, member.name).symlink_to(member.linkname)
            elif content := tar.extractfile(member):
                data = content.read()
                for secret in secrets:
                    data = data.replace(_placeholder(secret).encode(), os.fsencode(secret))
                overlay(workspace, {member.name: Blob(stat.S_IFREG | member.mode, data)})

    # The files become newer than the start's, and keep their order in time, which tells a build tool what is stale.
    files, now = [member for member in members if member.isfile()], time.time_ns()
    new_time = {old: now + 1000 * rank for rank, old in enumerate(sorted({file.mtime for file in files}))}
    for file in files:
        os.utime(workspace / file.name, ns=(now, new_time[file.mtime]))


def _is_changed(start: Path, workspace: Path, name: str, before: os.stat_result | None, after: os.stat_result) -> bool:
    if before is None or stat.S_IFMT(before.st_mode) != stat.S_IFMT(after.st_mode):
        return True
    if stat.S_ISDIR(after.st_mode):
        return False
    if stat.S_ISLNK(after.st_mode):
        return os.readlink(start / name) != os.readlink(workspace / name)
    return (before.st_mode, before.st_size, before.st_mtime_ns) != (after.st_mode, after.st_size, after.st_mtime_ns)


def _add(tar: tarfile.TarFile, workspace: Path, name: str, info: os.stat_result, secrets: list[str]) -> set[str]:
    """Add a folder, a link or a file, and return the placeholders of the secrets that were taken out of it."""
    member, data, used = tarfile.TarInfo(name), b"", set()
    member.mode, member.mtime = stat.S_IMODE(info.st_mode), info.st_mtime
    if stat.S_ISDIR(info.st_mode):
        member.type = tarfile.DIRTYPE
    elif stat.S_ISLNK(info.st_mode):
        member.type, member.linkname = tarfile.SYMTYPE, os.readlink(workspace / name)
    elif stat.S_ISREG(info.st_mode):
        data = (workspace / name).read_bytes()
        for secret in sorted(secrets, key=len, reverse=True):
            if os.fsencode(secret) in data:
                data = data.replace(os.fsencode(secret), _placeholder(secret).encode())
                used.add(_placeholder(secret))
        member.size = len(data)
    else:
        return used  # a socket or a pipe means nothing without the process that made it
    tar.addfile(member, io.BytesIO(data))
    return used


def _placeholder(secret: str) -> str:
    return f"[secret {hashlib.sha256(os.fsencode(secret)).hexdigest()[:12]}]"
