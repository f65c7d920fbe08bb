"""Run git without the user's configuration."""

import errno
import os
import re
import shlex
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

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


def common_folder(folder: Path) -> str:
    """Return the .git folder that all of a repository's worktrees share. It is empty outside a repository."""
    return git_text(folder, "rev-parse", "--path-format=absolute", "--git-common-dir", check=False)


@contextmanager
def reading_from(source: Path) -> Iterator[None]:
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
