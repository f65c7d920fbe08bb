"""Read the user's repository, and never write to it."""

import os
import re
import subprocess
from pathlib import Path

from abkit.errors import AbkitError
from abkit.harness import tree
from abkit.harness.tree import Blob

_SUBMODULE = 0o160000
_POINTER = re.compile(rb"version https://git-lfs\S+\noid sha256:(\w{64})\n")
_GIT_ENV = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_LITERAL_PATHSPECS": "1",
    # One author and date, so that the same files always make the same snapshot.
    **{f"GIT_{who}_{what}": value for who in ("AUTHOR", "COMMITTER") for what, value in
       (("NAME", "dev"), ("EMAIL", "dev@example.com"), ("DATE", "2020-01-01T00:00:00Z"))},
}  # fmt: skip
_GIT_OPTIONS = (
    "safe.directory=*",
    "core.fsmonitor=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "core.quotePath=false",
)


def git(
    folder: Path, *args: str | Path, input: bytes = b"", check: bool = True, env: dict[str, str] | None = None
) -> bytes:
    """Run git without the user's configuration, and out of reach of a Ctrl-C that would leave half an answer."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")} | _GIT_ENV | (env or {})
    command = ["git", *(word for option in _GIT_OPTIONS for word in ("-c", option)), "-C", folder, *args]
    try:
        done = subprocess.run(command, input=input, env=env, capture_output=True, start_new_session=True)
    except FileNotFoundError:
        raise AbkitError("git is not on the PATH. Install it.") from None
    if check and done.returncode:
        said = done.stderr.decode(errors="replace").strip()
        if "No space left" in said:
            raise OSError(28, "No space left on device", str(folder))
        hint = " A partial clone lacks old files: use a full clone." if re.search("promisor|lazy fetch", said) else ""
        raise AbkitError(f"{folder}: `git {args[0]}` failed: {said}{hint}")
    return done.stdout


def git_text(folder: Path, *args: str | Path, check: bool = True, env: dict[str, str] | None = None) -> str:
    return os.fsdecode(git(folder, *args, check=check, env=env)).strip()


def names(output: bytes) -> list[str]:
    return [os.fsdecode(name) for name in output.split(b"\0") if name]


def top_level(folder: Path) -> Path | None:
    top = git_text(folder, "rev-parse", "--show-toplevel", check=False)
    return Path(top).resolve() if top else None


def _init(folder: Path) -> None:
    git(folder, "init", "--quiet", "--template=", "--initial-branch=main")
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
            _init(target)
            git(target, "add", "--force", "--all")
            git(target, "commit", "--quiet", "--allow-empty", "--message=Start")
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
        """The files that differ at `end`; None for one that it deletes."""
        fields = names(git(self.objects, "diff-tree", "-r", "-z", "--no-renames", start, end))
        files: dict[str, Blob | None] = {}
        for about, name in zip(fields[::2], fields[1::2], strict=True):
            mode, sha = int(about.split()[1], 8), about.split()[3]
            if mode != _SUBMODULE and not self.is_private(name):
                data = git(self.objects, "cat-file", "blob", sha) if mode else b""
                files[name] = Blob(mode, _large_file(self.folder, name, data)) if mode else None
        return files


def _fetch(source: Path, commit: str, target: Path, shallow: bool) -> None:
    """Only what the commit can reach arrives: no later object, and no ref, remote or alternate that leads back."""
    _init(target)
    upload = "--upload-pack=git -c safe.directory='*' -c uploadpack.allowAnySHA1InWant=true upload-pack"
    depth = "--depth=1" if shallow else "--update-shallow"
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
