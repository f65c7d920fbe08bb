"""Check a commit out into a new repository that has no way back to its source."""

import os
import re
import tempfile
from pathlib import Path, PurePosixPath

from abkit.worker.files import tree
from abkit.worker.files.git import git, git_text, names, null_separated, reading_from

_UPLOAD_ANY_COMMIT = "--upload-pack=git -c safe.directory='*' -c uploadpack.allowAnySHA1InWant=true upload-pack"


def init(folder: Path, object_format: str = "sha1") -> None:
    """Make an empty repository in a folder."""
    git(folder, "init", "--quiet", "--template=", "--initial-branch=main", f"--object-format={object_format}")
    # Runs start from copies, so the index must not depend on inodes.
    with (folder / ".git" / "config").open("a") as config:
        config.write("[core]\n\ttrustctime = false\n\tcheckStat = minimal\n[gc]\n\tauto = 0\n")


def commit_start(folder: Path) -> None:
    """Commit the index as a repository's only commit."""
    git(folder, "commit", "--quiet", "--allow-empty", "--message=Start")


def fetch(source: Path, commit: str, target: Path, *, shallow: bool) -> None:
    """Check a commit out in an empty folder, with its history unless `shallow`.

    Only what the commit can reach arrives: no later object, and no ref, remote or alternate that leads to `source`.
    """
    init(target, _object_format(source))
    depth = "--depth=1" if shallow else "--update-shallow"
    options = ["--quiet", "--keep", "--no-tags", "--no-write-fetch-head", _UPLOAD_ANY_COMMIT, depth]
    with reading_from(source):
        git(target, "fetch", *options, source, commit)
    git(target, "reset", "--quiet", "--hard", commit)
    for leftover in (target / ".git" / "logs", *target.glob(".git/objects/pack/*.keep")):
        tree.remove(leftover)


def copy_commits(source: Path, commits: list[str], target: Path, *, shallow: bool = False) -> None:
    """Make a repository in an empty folder that has these commits, their history and its tags, and no checkout."""
    init(target, _object_format(source))
    depth = "--depth=1" if shallow else "--update-shallow"
    with reading_from(source):
        wanted = [f"{commit}:refs/heads/{commit}-kept" for commit in commits]
        git(target, "fetch", "--quiet", "--no-write-fetch-head", _UPLOAD_ANY_COMMIT, depth, source, *wanted)


def replace_history(folder: Path) -> None:
    """Replace a repository's history with one commit of the files that are now in its folder."""
    object_format = _object_format(folder)
    tree.remove(folder / ".git")
    init(folder, object_format)
    git(folder, "add", "--force", "--all")
    commit_start(folder)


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


def read_files(source: Path, commit: str, wanted: list[str]) -> dict[str, bytes]:
    """Return the content of these files of a commit. A link's content is the path that it points to.

    The commit's own .gitattributes apply, as in a checkout: line endings, encoding and $Id$.
    """
    objects = git_text(source, "rev-parse", "--path-format=absolute", "--git-path", "objects")
    with tempfile.TemporaryDirectory() as folder, reading_from(source):
        scratch = Path(folder)
        init(scratch, _object_format(source))
        (scratch / ".git" / "objects" / "info" / "alternates").write_bytes(os.fsencode(objects))
        git(scratch, "config", "core.symlinks", "false")
        git(scratch, "read-tree", commit)
        # Git silently ignores an attributes file that a partial clone lacks, unless it must also write that file.
        tracked = names(git(scratch, "ls-files", "-z"))
        attributes = [name for name in tracked if PurePosixPath(name).name == ".gitattributes"]
        git(scratch, "checkout-index", "--force", "-z", "--stdin", input=null_separated([*attributes, *wanted]))
        return {name: (scratch / name).read_bytes() for name in wanted}


def _object_format(folder: Path) -> str:
    return git_text(folder, "rev-parse", "--show-object-format")
