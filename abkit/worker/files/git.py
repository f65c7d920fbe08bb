"""Run git without the user's configuration."""

import os
import re
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from abkit.errors import AbkitError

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
        if re.search("promisor|lazy fetch", said):
            _refuse_partial_clone(folder)
        raise AbkitError(f"{folder}: `git {args[0]}` failed: {said}")
    return done.stdout


def git_text(folder: Path, *args: str | Path, check: bool = True, env: dict[str, str] | None = None) -> str:
    return os.fsdecode(git(folder, *args, check=check, env=env)).strip()


def names(output: bytes) -> list[str]:
    return [os.fsdecode(name) for name in output.split(b"\0") if name]


def top_level(folder: Path) -> Path | None:
    top = git_text(folder, "rev-parse", "--show-toplevel", check=False)
    return Path(top).resolve() if top else None


def _refuse_partial_clone(folder: Path) -> None:
    """Raise an error with the command that completes the repository, if it was cloned with --filter."""
    settings = git_text(folder, "config", "--get-regexp", r"^remote\..*\.promisor$", check=False)
    if remote := re.search(r"^remote\.(.+)\.promisor true$", settings, re.M):
        command = shlex.join(["git", "-C", str(folder), "fetch", "--refetch", "--no-filter", remote[1]])
        raise AbkitError(
            f"{folder}: this is a partial clone, and it lacks files that a workspace needs. "
            f"abkit never writes to your repository, so fetch them with `{command}`."
        ) from None


@contextmanager
def reading_from(source: Path) -> Iterator[None]:
    """Explain the failure of a git command that runs elsewhere but reads the objects of `source`."""
    try:
        yield
    except AbkitError:
        _refuse_partial_clone(source)
        raise
