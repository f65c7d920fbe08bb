"""Read the user's repository, and never write to it."""

import os
import re
import tempfile
from pathlib import Path, PurePosixPath

from abkit.errors import AbkitError
from abkit.worker.files import tree
from abkit.worker.files.git import git, git_text, names, reading_from, top_level
from abkit.worker.files.tree import Blob

_SUBMODULE = 0o160000
_POINTER = re.compile(rb"version https://git-lfs\S+\noid sha256:(\w{64})\n")


def _object_format(folder: Path) -> str:
    return git_text(folder, "rev-parse", "--show-object-format")


def _init(folder: Path, object_format: str = "sha1") -> None:
    git(folder, "init", "--quiet", "--template=", "--initial-branch=main", f"--object-format={object_format}")
    # Runs start from copies, so the index must not depend on inodes.
    with (folder / ".git" / "config").open("a") as config:
        config.write("[core]\n\ttrustctime = false\n\tcheckStat = minimal\n[gc]\n\tauto = 0\n")


class Repository:
    """A git repository, or a plain folder seen as one commit. `private` paths hold the kit's tasks and results."""

    def __init__(self, folder: Path, private: list[str], scratch: Path) -> None:
        self.folder, self.private = folder, private
        self.is_plain = top_level(folder) != folder
        self.objects = self._snapshot_folder(scratch) if self.is_plain else folder

    def _snapshot_folder(self, scratch: Path) -> Path:
        _init(tree.empty(scratch))
        variables = {"GIT_DIR": str(scratch / ".git"), "GIT_WORK_TREE": str(self.folder)}
        listed = git(
            self.folder,
            "ls-files",
            "-z",
            "--others",
            "--exclude-standard",
            "-x__pycache__",
            "-x.DS_Store",
            env=variables,
        )
        files = [name for name in names(listed) if not self.is_private(name) and not name.endswith("/")]
        git(
            self.folder,
            "update-index",
            "--add",
            "-z",
            "--stdin",
            input=b"\0".join(map(os.fsencode, files)),
            env=variables,
        )
        git(scratch, "commit", "--quiet", "--allow-empty", "--message=Start")
        return scratch

    def is_private(self, name: str) -> bool:
        return any(name == path or name.startswith(f"{path}/") for path in self.private)

    def resolve(self, revision: str, named_in: Path) -> str:
        commit = git_text(
            self.objects, "rev-parse", "--verify", "-q", "--end-of-options", f"{revision}^{{commit}}", check=False
        )
        if not commit:
            fix = (
                "It is a plain folder, not the root of a git repository" if self.is_plain else "Correct it, or fetch it"
            )
            raise AbkitError(f"{named_in}: there is no commit {revision!r} in {self.folder}. {fix}.")
        return commit

    def places(self) -> list[Path]:
        """Everywhere that its files and history can be read."""
        common = git_text(self.folder, "rev-parse", "--path-format=absolute", "--git-common-dir", check=False)
        listed = "" if self.is_plain else git_text(self.folder, "worktree", "list", "--porcelain")
        return [self.folder, *map(Path, filter(None, [common, *re.findall(r"^worktree (.+)", listed, re.M)]))]

    def check_out(self, commit: str, solution: str | None, target: Path, exclude: list[str]) -> None:
        """Fill an empty folder with the commit and its history, or with no history if that gives the answer away."""
        holds_kit = self.private and git(self.objects, "rev-list", "-1", "--full-history", commit, "--", *self.private)
        holds_fix = solution and not git(self.objects, "rev-list", "-1", solution, f"^{commit}")
        snapshot = bool(holds_kit or holds_fix)
        _fetch(self.objects, commit, target, shallow=snapshot)
        substituted = self._complete(self.folder, commit, target)
        for path in self.private:
            tree.overlay(target, {path: None})
        if snapshot:
            tree.remove(target / ".git")
            _init(target, _object_format(self.objects))
            git(target, "add", "--force", "--all")
            git(target, "commit", "--quiet", "--allow-empty", "--message=Start")
            _copy_nearest_tag(self.objects, commit, target)
        else:
            _copy_tags(self.objects, commit, target)
        tree.overlay(target, dict.fromkeys(exclude))
        hidden = [
            name
            for name in names(git(target, "ls-files", "-z"))
            if name in substituted or not os.path.lexists(target / name)
        ]
        git(target, "update-index", "--skip-worktree", "-z", "--stdin", input=b"\0".join(map(os.fsencode, hidden)))

    def _complete(self, source: Path, commit: str, target: Path) -> set[str]:
        """Fill in submodules and LFS files from what the user has already fetched. Returns the LFS files."""
        filled = set()
        for entry in names(git(target, "ls-tree", "-r", "-l", "-z", commit)):
            about, name = entry.split("\t", 1)
            mode, _, sha, size = about.split()
            if int(mode, 8) == _SUBMODULE:
                inner = source / name
                if not (inner / ".git").exists() or not git(inner, "cat-file", "-t", sha, check=False):
                    raise AbkitError(
                        f"{inner}: this submodule's commit {sha[:10]} is not here. "
                        "Run `git submodule update --init --recursive`, and `git fetch` inside it."
                    )
                _fetch(inner, sha, target / name, shallow=True)
                self._complete(inner, sha, target / name)
                tree.remove(target / name / ".git")
            elif (
                mode.startswith("100")
                and 120 < int(size) < 150
                and _POINTER.match(pointer := (target / name).read_bytes())
            ):
                (target / name).write_bytes(_large_file(source, name, pointer))
                filled.add(name)
        return filled

    def changes(self, start: str, end: str) -> dict[str, Blob | None]:
        """Return the files that differ at `end`, as git would check them out; None for one that it deletes."""
        fields = names(git(self.objects, "diff-tree", "-r", "-z", "--no-renames", start, end))
        modes = {name: int(about.split()[1], 8) for about, name in zip(fields[::2], fields[1::2], strict=True)}
        modes = {name: mode for name, mode in modes.items() if mode != _SUBMODULE and not self.is_private(name)}
        contents = _checked_out(self.objects, end, [name for name, mode in modes.items() if mode])
        files: dict[str, Blob | None] = dict.fromkeys(modes)
        for name, data in contents.items():
            files[name] = Blob(modes[name], _large_file(self.folder, name, data))
        return files


def _checked_out(source: Path, commit: str, wanted: list[str]) -> dict[str, bytes]:
    """Return these files under the commit's own .gitattributes: line endings, encoding and $Id$. A link is its text."""
    objects = git_text(source, "rev-parse", "--path-format=absolute", "--git-path", "objects")
    with tempfile.TemporaryDirectory() as folder, reading_from(source):
        scratch = Path(folder)
        _init(scratch, _object_format(source))
        (scratch / ".git" / "objects" / "info" / "alternates").write_bytes(os.fsencode(objects))
        git(scratch, "config", "core.symlinks", "false")
        git(scratch, "read-tree", commit)
        # Git passes over an attributes file that a partial clone lacks, unless it must also write it.
        rules = [name for name in names(git(scratch, "ls-files", "-z")) if PurePosixPath(name).name == ".gitattributes"]
        listed = b"\0".join(map(os.fsencode, [*rules, *wanted]))
        git(scratch, "checkout-index", "--force", "-z", "--stdin", input=listed)
        return {name: (scratch / name).read_bytes() for name in wanted}


def _copy_tags(source: Path, commit: str, target: Path) -> None:
    """Copy the tags of the commit and its ancestors, without their messages: one written later may tell of the fix."""
    shape = "--format=%(refname:lstrip=2) %(objecttype) %(taggerdate:unix)"
    tags = [
        line.split(b" ") for line in git(source, "for-each-ref", shape, "--merged", commit, "refs/tags").splitlines()
    ]
    if not tags:
        return
    asked = b"".join(b"refs/tags/%s^{commit}\n" % name for name, _, _ in tags)
    commits = git(source, "cat-file", "--batch-check=%(objectname)", input=asked).split()
    script = []
    for (name, kind, date), tagged in zip(tags, commits, strict=True):
        if kind == b"tag":  # `git describe` reads only annotated tags, and prefers the newest
            tagger = b"dev <dev@example.com> %s +0000" % (date or b"0")
            script.append(b"tag %s\nfrom %s\ntagger %s\ndata 0\n" % (name, tagged, tagger))
        else:
            script.append(b"reset refs/tags/%s\nfrom %s\n" % (name, tagged))
    git(target, "fast-import", "--quiet", input=b"".join(script))
    git(target, "pack-refs")


def _copy_nearest_tag(source: Path, commit: str, target: Path) -> None:
    """Give a snapshot's one commit the tag that `git describe` starts from."""
    if annotated := git_text(source, "describe", "--abbrev=0", commit, check=False):
        git(target, "tag", "--message=", "--", annotated)
    elif plain := git_text(source, "describe", "--tags", "--abbrev=0", commit, check=False):
        git(target, "tag", "--", plain)


def _fetch(source: Path, commit: str, target: Path, shallow: bool) -> None:
    """Only what the commit can reach arrives: no later object, and no ref, remote or alternate that leads back."""
    _init(target, _object_format(source))
    upload = "--upload-pack=git -c safe.directory='*' -c uploadpack.allowAnySHA1InWant=true upload-pack"
    depth = "--depth=1" if shallow else "--update-shallow"
    with reading_from(source):
        git(target, "fetch", "--quiet", "--keep", "--no-tags", "--no-write-fetch-head", upload, depth, source, commit)
    git(target, "reset", "--quiet", "--hard", commit)
    for leftover in (target / ".git" / "logs", *target.glob(".git/objects/pack/*.keep")):
        tree.remove(leftover)


def _large_file(source: Path, name: str, data: bytes) -> bytes:
    """The content behind an LFS pointer. Other data is returned as it is."""
    if not (pointer := _POINTER.match(data)):
        return data
    oid = pointer[1].decode()
    common = Path(git_text(source, "rev-parse", "--path-format=absolute", "--git-common-dir", check=False))
    stored = common / "lfs" / "objects" / oid[:2] / oid[2:4] / oid
    if not stored.is_file():
        raise AbkitError(f"{source / name}: this LFS file's content is not here. Run `git lfs fetch --all`.")
    return stored.read_bytes()
