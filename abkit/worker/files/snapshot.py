"""Keep all that an agent changed in its workspace until the run is graded, so that a crash cannot lose it.

A diff will not do: it lacks ignored and binary files, and secrets are removed from it. A snapshot has every changed
file. A known secret in one is stored as its hash, and is filled in again from the environment.
"""

import hashlib
import io
import json
import os
import stat
import tarfile
import time
from pathlib import Path

from abkit.worker.files import tree

SIZE_LIMIT = 500_000_000
_FORMAT = 1
_HEADER = "abkit.manifest"


def save(
    start: Path, workspace: Path, archive: Path, commit: str, secrets: list[str], limit: float = SIZE_LIMIT
) -> None:
    """Store how `workspace` differs from `start`, unless that is more than `limit` bytes."""
    before, after = tree.scan(start), tree.scan(workspace)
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


def changed_files(start: Path, workspace: Path) -> list[str]:
    """Return the files and links that were added to `start`, changed or removed to make `workspace`."""
    before, after = tree.scan(start), tree.scan(workspace)
    differing = {name: info for name, info in before.items() if name not in after}
    differing |= {
        name: info for name, info in after.items() if _is_changed(start, workspace, name, before.get(name), info)
    }
    return [name for name, info in differing.items() if not stat.S_ISDIR(info.st_mode)]


def can_restore(archive: Path, commit: str, secrets: list[str]) -> bool:
    """Return whether the snapshot is whole, was taken on this commit, and needs no secret that has since changed."""
    try:
        with tarfile.open(archive) as tar:
            manifest = json.loads(tar.getmembers()[-1].pax_headers[_HEADER])
    except (FileNotFoundError, tarfile.TarError, KeyError, IndexError):
        return False
    has_secrets = set(manifest["secrets"]) <= set(map(_placeholder, secrets))
    return manifest["format"] == _FORMAT and manifest["commit"] == commit and has_secrets


def restore(archive: Path, workspace: Path, secrets: list[str]) -> None:
    """Repeat the agent's changes in a workspace that holds the task's start."""
    with tarfile.open(archive) as tar:
        *members, end = tar.getmembers()
        for name in reversed(json.loads(end.pax_headers[_HEADER])["removed"]):
            tree.overlay(workspace, {name: None})
        for member in members:
            path = workspace / member.name
            if member.isdir():
                if path.is_symlink() or not path.is_dir():
                    tree.clear_way(workspace, member.name).mkdir()
            elif member.issym():
                tree.clear_way(workspace, member.name).symlink_to(member.linkname)
            elif content := tar.extractfile(member):
                data = content.read()
                for secret in secrets:
                    data = data.replace(_placeholder(secret).encode(), os.fsencode(secret))
                tree.overlay(workspace, {member.name: tree.Blob(stat.S_IFREG | member.mode, data)})
    _order_times(workspace, [member for member in members if member.isfile()])


def _order_times(workspace: Path, files: list[tarfile.TarInfo]) -> None:
    """Make the files newer than the start's, and keep their order in time, which tells a build tool what is stale."""
    times = sorted({file.mtime for file in files})
    now = time.time_ns()
    new_time = {old: now + 1000 * rank for rank, old in enumerate(times)}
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
