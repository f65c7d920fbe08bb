"""Read the user's repository, and never write to it: check its commits out, and copy them for a cluster.

What a commit only points to, submodules and Git LFS files, is filled in from what the user has already fetched.
"""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from abkit.errors import AbkitError
from abkit.experiment.text import write_bytes
from abkit.worker import protect, tree
from abkit.worker.git import (
    SUBMODULE_MODE,
    commit_start,
    fetch,
    git,
    git_text,
    init,
    names,
    null_separated,
    read_files,
    top_level,
)
from abkit.worker.tree import Blob, Files

_LFS_POINTER = re.compile(rb"version https://git-lfs\S+\noid sha256:(\w{64})\n")
_LFS_POINTER_SIZES = range(121, 150)  # in bytes; a file of another size need not be read
_DELETED_MODE = 0


class Repository:
    """A git repository, or a plain folder seen as one commit.

    `private` lists the paths in it that hold the kit's tasks and results, which no workspace may get. `objects` is the
    repository that holds the commits: the folder itself or, for a plain folder, one that is made in `scratch`.
    """

    def __init__(self, folder: Path, private: list[str], scratch: Path) -> None:
        self.folder = folder
        self.private = private
        self.is_plain = top_level(folder) != folder
        self.objects = folder
        if self.is_plain:
            self._commit_plain_folder(scratch)
            self.objects = scratch

    def is_private(self, name: str) -> bool:
        """Return whether a path is one of the private ones, or inside one."""
        return any(name == path or name.startswith(f"{path}/") for path in self.private)

    def resolve(self, revision: str, named_in: Path) -> str:
        """Return the hash of a revision's commit. `named_in` is the file that an error points the user to."""
        commit = git_text(
            self.objects, "rev-parse", "--verify", "-q", "--end-of-options", f"{revision}^{{commit}}", check=False
        )
        if commit:
            return commit
        problem = f"{named_in}: there is no commit {revision!r} in {self.folder}."
        if self.is_plain:
            raise AbkitError(f"{problem} It is a plain folder, not the root of a git repository.")
        raise AbkitError(f"{problem} Correct it, or fetch it.")

    def places(self) -> list[Path]:
        """Return every folder in which the repository's files or history can be read."""
        places = [self.folder]
        if common := _common_folder(self.folder):
            places.append(Path(common))
        if not self.is_plain:
            worktrees = git_text(self.folder, "worktree", "list", "--porcelain")
            places += map(Path, re.findall(r"^worktree (.+)", worktrees, re.M))
        return places

    def check_out(self, commit: str, solution: str | None, target: Path, exclude: list[str]) -> None:
        """Fill an empty folder with the commit and its history, or with no history if that gives the answer away."""
        holds_kit = self.private and git(self.objects, "rev-list", "-1", "--full-history", commit, "--", *self.private)
        hide_history = bool(holds_kit) or self.history_holds(commit, solution)
        _check_out(self.objects, commit, target, shallow=hide_history)
        lfs_files = _fill_in(self.folder, commit, target)
        tree.overlay(target, dict.fromkeys(self.private))
        if hide_history:
            self._replace_history(commit, target)
        else:
            _copy_tags(self.objects, commit, target)
        tree.overlay(target, dict.fromkeys(exclude))

        # The agent's `git status` must not show the files that were filled in or removed here.
        tracked = names(git(target, "ls-files", "-z"))
        altered = [name for name in tracked if name in lfs_files or not os.path.lexists(target / name)]
        git(target, "update-index", "--skip-worktree", "-z", "--stdin", input=null_separated(altered))

    def history_holds(self, commit: str, other: str | None) -> bool:
        """Return whether the other commit is this one, or one of its ancestors."""
        return bool(other) and not git(self.objects, "rev-list", "-1", str(other), f"^{commit}")

    def changes(self, start: str, end: str) -> Files:
        """Return the files that differ at `end`, as git would check them out; None for one that it deletes."""
        fields = names(git(self.objects, "diff-tree", "-r", "-z", "--no-renames", start, end))
        modes = {}
        for details, name in zip(fields[::2], fields[1::2], strict=True):
            new_mode = int(details.split()[1], 8)
            if new_mode != SUBMODULE_MODE and not self.is_private(name):
                modes[name] = new_mode
        files: Files = dict.fromkeys(modes)
        return files | self.read(end, {name: mode for name, mode in modes.items() if mode != _DELETED_MODE})

    def entries(self, commit: str) -> dict[str, str]:
        """Return the mode, type and hash of each file and submodule of a commit, without the private ones."""
        lines = [line.split("\t", 1) for line in names(git(self.objects, "ls-tree", "-r", "-z", commit))]
        return {name: entry for entry, name in lines if not self.is_private(name)}

    def dependencies(self, commit: str) -> dict[str, str]:
        """Return the entry of each file of a commit that declares dependencies, and of each submodule."""
        entries = self.entries(commit).items()
        return {name: entry for name, entry in entries if protect.declares_dependencies(name) or " commit " in entry}

    def modes(self, commit: str) -> dict[str, int]:
        """Return the mode of each file of a commit, without the private ones."""
        modes = {name: int(entry.split()[0], 8) for name, entry in self.entries(commit).items()}
        return {name: mode for name, mode in modes.items() if mode != SUBMODULE_MODE}

    def read(self, commit: str, modes: dict[str, int]) -> dict[str, Blob]:
        """Return the files of a commit that have these names and modes, as git would check them out."""
        found = read_files(self.objects, commit, list(modes)) if modes else {}
        return {name: Blob(modes[name], _real_content(self.folder, name, data)) for name, data in found.items()}

    def _replace_history(self, commit: str, target: Path) -> None:
        """Leave a checkout one commit of its files, with the tag from which `git describe` would name the commit."""
        tree.remove(target / ".git")
        init(target, like=self.objects)
        git(target, "add", "--force", "--all")
        commit_start(target)
        if annotated := git_text(self.objects, "describe", "--abbrev=0", commit, check=False):
            git(target, "tag", "--message=", "--", annotated)
        elif lightweight := git_text(self.objects, "describe", "--tags", "--abbrev=0", commit, check=False):
            git(target, "tag", "--", lightweight)

    def _commit_plain_folder(self, scratch: Path) -> None:
        """Make a repository in `scratch` whose one commit has the folder's files."""
        init(tree.empty(scratch))
        variables = {"GIT_DIR": str(scratch / ".git"), "GIT_WORK_TREE": str(self.folder)}
        ignoring = ["--exclude-standard", "-x__pycache__", "-x.DS_Store"]
        listed = names(git(self.folder, "ls-files", "-z", "--others", *ignoring, env=variables))
        # Git lists a nested repository as its folder, with a slash at the end.
        files = [name for name in listed if not self.is_private(name) and not name.endswith("/")]
        git(self.folder, "update-index", "--add", "-z", "--stdin", input=null_separated(files), env=variables)
        commit_start(scratch)


def copy_commits(source: Path, commits: list[str], target: Path, checkout: Path, shallow: bool = False) -> None:
    """Copy commits with their tags to a new repository, with what `checkout` has of their submodules and LFS files."""
    fetch(source, [f"{commit}:refs/heads/{commit}-kept" for commit in commits], target, shallow=shallow)
    submodules = defaultdict(list)
    for name, mode, sha in {pointer for commit in commits for pointer in _pointers(target, commit)}:
        if mode == SUBMODULE_MODE:
            if _has_commit(checkout / name, sha):  # else the worker says so, if a task needs it
                submodules[name].append(sha)
        elif pointer := _LFS_POINTER.match(git(target, "cat-file", "blob", sha)):
            stored = _lfs_file(checkout, pointer)
            if stored.exists():
                write_bytes(_lfs_file(target, pointer), stored.read_bytes())
    for name, shas in submodules.items():
        copy_commits(checkout / name, shas, tree.empty(target / name), checkout / name, shallow=True)


def _check_out(source: Path, commit: str, target: Path, shallow: bool) -> None:
    """Check a commit out in an empty folder.

    Only what the commit can reach arrives: no later object, and no ref, remote or alternate that leads to `source`.
    """
    fetch(source, [commit], target, "--keep", "--no-tags", shallow=shallow)
    git(target, "reset", "--quiet", "--hard", commit)
    for leftover in (target / ".git" / "logs", *target.glob(".git/objects/pack/*.keep")):
        tree.remove(leftover)


def _copy_tags(source: Path, commit: str, target: Path) -> None:
    """Copy the tags of a commit and its ancestors, for `git describe`. Their messages may tell of the fix, and go."""
    fields = "--format=%(refname:lstrip=2) %(objecttype) %(taggerdate:unix)"
    listed = git(source, "for-each-ref", fields, "--merged", commit, "refs/tags")
    tags = [line.split(b" ") for line in listed.splitlines()]
    if not tags:
        return
    revisions = b"".join(b"refs/tags/%s^{commit}\n" % name for name, _, _ in tags)
    commits = git(source, "cat-file", "--batch-check=%(objectname)", input=revisions).split()
    script = []
    for (name, kind, date), tagged in zip(tags, commits, strict=True):
        if kind == b"tag":  # `git describe` reads only annotated tags, and prefers the newest
            tagger = b"dev <dev@example.com> %s +0000" % (date or b"0")
            script.append(b"tag %s\nfrom %s\ntagger %s\ndata 0\n" % (name, tagged, tagger))
        else:
            script.append(b"reset refs/tags/%s\nfrom %s\n" % (name, tagged))
    git(target, "fast-import", "--quiet", input=b"".join(script))
    git(target, "pack-refs")


def _fill_in(source: Path, commit: str, target: Path) -> set[str]:
    """Write the submodules and LFS files into a checkout of the commit, and return the LFS files' names."""
    lfs_files = set()
    for name, mode, sha in _pointers(target, commit):
        if mode == SUBMODULE_MODE:
            if not _has_commit(source / name, sha):
                raise AbkitError(
                    f"{source / name}: this submodule's commit {sha[:10]} is not here. "
                    "Run `git submodule update --init --recursive`, and `git fetch` inside it."
                )
            _check_out(source / name, sha, target / name, shallow=True)
            _fill_in(source / name, sha, target / name)
            tree.remove(target / name / ".git")
        elif _LFS_POINTER.match(data := (target / name).read_bytes()):
            (target / name).write_bytes(_real_content(source, name, data))
            lfs_files.add(name)
    return lfs_files


def _pointers(repository: Path, commit: str) -> Iterator[tuple[str, int, str]]:
    """Yield the name, mode and hash of each submodule of a commit, and of each file that may point to an LFS file."""
    for entry in names(git(repository, "ls-tree", "-r", "-l", "-z", commit)):
        details, name = entry.split("\t", 1)
        octal_mode, _, sha, size = details.split()
        mode = int(octal_mode, 8)
        if mode == SUBMODULE_MODE or (stat.S_ISREG(mode) and int(size) in _LFS_POINTER_SIZES):
            yield name, mode, sha


def _real_content(source: Path, name: str, data: bytes) -> bytes:
    """Return the content that an LFS pointer stands for. Any other data is returned as it is."""
    pointer = _LFS_POINTER.match(data)
    if not pointer:
        return data
    stored = _lfs_file(source, pointer)
    if not stored.is_file():
        raise AbkitError(f"{source / name}: this LFS file's content is not here. Run `git lfs fetch --all`.")
    return stored.read_bytes()


def _lfs_file(repository: Path, pointer: re.Match[bytes]) -> Path:
    object_id = pointer[1].decode()
    return Path(_common_folder(repository), "lfs", "objects", object_id[:2], object_id[2:4], object_id)


def _has_commit(submodule: Path, commit: str) -> bool:
    return (submodule / ".git").exists() and bool(git(submodule, "cat-file", "-t", commit, check=False))


def _common_folder(folder: Path) -> str:
    """Return the .git folder that all of a repository's worktrees share. It is empty outside a repository."""
    return git_text(folder, "rev-parse", "--path-format=absolute", "--git-common-dir", check=False)
