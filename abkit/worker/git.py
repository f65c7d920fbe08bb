"""Run git without the user's configuration, and make repositories that have no way back to their source."""

import errno
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from abkit.errors import AbkitError

SUBMODULE_MODE = 0o160000

_VARIABLES = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_LITERAL_PATHSPECS": "1",
    # One author and date, so that the same files always make the same commit.
    "GIT_AUTHOR_NAME": "dev",
    "GIT_AUTHOR_EMAIL": "dev@example.com",
    "GIT_AUTHOR_DATE": "2020-01-01T00:00:00Z",
    "GIT_COMMITTER_NAME": "dev",
    "GIT_COMMITTER_EMAIL": "dev@example.com",
    "GIT_COMMITTER_DATE": "2020-01-01T00:00:00Z",
}
_OPTIONS = (
    *("-c", "safe.directory=*"),
    *("-c", "core.fsmonitor=false"),
    *("-c", "gc.auto=0"),
    *("-c", "maintenance.auto=false"),
    *("-c", "core.quotePath=false"),
)
_UPLOAD_ANY_COMMIT = "--upload-pack=git -c safe.directory='*' -c uploadpack.allowAnySHA1InWant=true upload-pack"


def git(
    folder: Path, *args: str | Path, input: bytes = b"", check: bool = True, env: dict[str, str] | None = None
) -> bytes:
    """Run git in a folder, and return its output. With `check`, a failure raises an error that explains it."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    try:
        done = subprocess.run(
            ["git", *_OPTIONS, "-C", folder, *args],
            input=input,
            env=inherited | _VARIABLES | (env or {}),
            capture_output=True,
            start_new_session=True,  # else a Ctrl-C would reach git, and cut its output short
        )
    except FileNotFoundError:
        raise AbkitError("git is not on the PATH. Install it.") from None
    if check and done.returncode:
        message = done.stderr.decode(errors="replace").strip()
        if "No space left" in message:
            raise OSError(errno.ENOSPC, "No space left on device", str(folder))
        if re.search("promisor|lazy fetch", message):
            _refuse_partial_clone(folder)
        raise AbkitError(f"{folder}: `git {args[0]}` failed: {message}")
    return done.stdout


def git_text(folder: Path, *args: str | Path, check: bool = True, env: dict[str, str] | None = None) -> str:
    """Run git in a folder, and return its output as stripped text."""
    return os.fsdecode(git(folder, *args, check=check, env=env)).strip()


def names(output: bytes) -> list[str]:
    """Return the entries in the output of a git command that was given `-z`."""
    return [os.fsdecode(name) for name in output.split(b"\0") if name]


def null_separated(paths: Iterable[str]) -> bytes:
    """Return paths as the input of a git command that is given `-z --stdin`."""
    return b"\0".join(map(os.fsencode, paths))


def top_level(folder: Path) -> Path | None:
    """Return the root of the repository that holds a folder, or None if none does."""
    top = git_text(folder, "rev-parse", "--show-toplevel", check=False)
    return Path(top).resolve() if top else None


def init(folder: Path, like: Path | None = None) -> None:
    """Make an empty repository in a folder, with the same kind of hashes as another."""
    object_format = git_text(like, "rev-parse", "--show-object-format") if like else "sha1"
    git(folder, "init", "--quiet", "--template=", "--initial-branch=main", f"--object-format={object_format}")
    # Runs start from copies, so the index must not depend on inodes.
    with (folder / ".git" / "config").open("a") as config:
        config.write("[core]\n\ttrustctime = false\n\tcheckStat = minimal\n[gc]\n\tauto = 0\n")


def commit_start(folder: Path) -> None:
    """Commit the index as a repository's only commit."""
    git(folder, "commit", "--quiet", "--allow-empty", "--message=Start")


def fetch(source: Path, wanted: list[str], target: Path, *options: str, shallow: bool = False) -> None:
    """Make a repository in an empty folder, and fetch these commits into it, with their history unless `shallow`."""
    init(target, like=source)
    depth = "--depth=1" if shallow else "--update-shallow"
    with _reading_from(source):
        git(target, "fetch", "--quiet", "--no-write-fetch-head", _UPLOAD_ANY_COMMIT, depth, *options, source, *wanted)


def read_files(source: Path, commit: str, wanted: list[str]) -> dict[str, bytes]:
    """Return the content of these files of a commit. A link's content is the path that it points to.

    The commit's own .gitattributes apply, as in a checkout: line endings, encoding and $Id$.
    """
    objects = git_text(source, "rev-parse", "--path-format=absolute", "--git-path", "objects")
    with tempfile.TemporaryDirectory() as folder, _reading_from(source):
        scratch = Path(folder)
        init(scratch, like=source)
        (scratch / ".git" / "objects" / "info" / "alternates").write_bytes(os.fsencode(objects))
        git(scratch, "config", "core.symlinks", "false")
        git(scratch, "read-tree", commit)
        # Git silently ignores an attributes file that a partial clone lacks, unless it must also write that file.
        tracked = names(git(scratch, "ls-files", "-z"))
        attributes = [name for name in tracked if PurePosixPath(name).name == ".gitattributes"]
        git(scratch, "checkout-index", "--force", "-z", "--stdin", input=null_separated([*attributes, *wanted]))
        return {name: (scratch / name).read_bytes() for name in wanted}


def hide_changes(folder: Path, changed: list[str]) -> None:
    """Keep these paths out of `git status` and `git diff`, where an agent would read them and pay for it."""
    tracked = set(names(git(folder, "ls-files", "-z")))
    altered = [name for name in changed if name in tracked]
    git(folder, "update-index", "--skip-worktree", "-z", "--stdin", input=null_separated(altered))
    # A new dot-folder is hidden whole, since a tool goes on writing there.
    used_folders = {name.partition("/")[0] for name in tracked}
    added = set()
    for name in set(changed) - tracked:
        first = name.partition("/")[0]
        added.add(first if first.startswith(".") and first not in used_folders else name)
    patterns = [re.sub(r"[][*?\\ ]", r"\\\g<0>", f"/{name}") for name in sorted(added - {".git"})]
    (folder / ".git" / "info").mkdir(exist_ok=True)
    with (folder / ".git" / "info" / "exclude").open("ab") as file:
        file.writelines(b"\n" + os.fsencode(pattern) for pattern in patterns)


@contextmanager
def _reading_from(source: Path) -> Iterator[None]:
    """Explain the failure of a git command that runs elsewhere but reads the objects of `source`."""
    try:
        yield
    except AbkitError:
        _refuse_partial_clone(source)
        raise


def _refuse_partial_clone(folder: Path) -> None:
    """Raise an error with the command that completes the repository, if it was cloned with --filter."""
    settings = git_text(folder, "config", "--get-regexp", r"^remote\..*\.promisor$", check=False)
    if remote := re.search(r"^remote\.(.+)\.promisor true$", settings, re.M):
        command = shlex.join(["git", "-C", str(folder), "fetch", "--refetch", "--no-filter", remote[1]])
        raise AbkitError(
            f"{folder}: this is a partial clone, and it lacks files that a workspace needs. "
            f"abkit never writes to your repository, so fetch them with `{command}`."
        ) from None
