"""Read the user's repository, and never write to it."""

import os
import re
from pathlib import Path

from abkit.errors import AbkitError
from abkit.worker.files import checkout, external, tags, tree
from abkit.worker.files.git import SUBMODULE_MODE, common_folder, git, git_text, names, null_separated, top_level
from abkit.worker.files.tree import Blob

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
        if common := common_folder(self.folder):
            places.append(Path(common))
        if not self.is_plain:
            worktrees = git_text(self.folder, "worktree", "list", "--porcelain")
            places += map(Path, re.findall(r"^worktree (.+)", worktrees, re.M))
        return places

    def check_out(self, commit: str, solution: str | None, target: Path, exclude: list[str]) -> None:
        """Fill an empty folder with the commit and its history, or with no history if that gives the answer away."""
        hide_history = self._history_holds_kit(commit) or self.history_holds(commit, solution)
        checkout.fetch(self.objects, commit, target, shallow=hide_history)
        lfs_files = external.fill_in(self.folder, commit, target)
        tree.overlay(target, dict.fromkeys(self.private))
        if hide_history:
            checkout.replace_history(target)
            tags.copy_nearest(self.objects, commit, target)
        else:
            tags.copy_reachable(self.objects, commit, target)
        tree.overlay(target, dict.fromkeys(exclude))

        # The agent's `git status` must not show the files that were filled in or removed here.
        tracked = names(git(target, "ls-files", "-z"))
        altered = [name for name in tracked if name in lfs_files or not os.path.lexists(target / name)]
        git(target, "update-index", "--skip-worktree", "-z", "--stdin", input=null_separated(altered))

    def history_holds(self, commit: str, other: str | None) -> bool:
        """Return whether the other commit is this one, or one of its ancestors."""
        return bool(other) and not git(self.objects, "rev-list", "-1", str(other), f"^{commit}")

    def changes(self, start: str, end: str) -> dict[str, Blob | None]:
        """Return the files that differ at `end`, as git would check them out; None for one that it deletes."""
        fields = names(git(self.objects, "diff-tree", "-r", "-z", "--no-renames", start, end))
        modes = {}
        for details, name in zip(fields[::2], fields[1::2], strict=True):
            new_mode = int(details.split()[1], 8)
            if new_mode != SUBMODULE_MODE and not self.is_private(name):
                modes[name] = new_mode
        files: dict[str, Blob | None] = dict.fromkeys(modes)
        return files | self.read(end, {name: mode for name, mode in modes.items() if mode != _DELETED_MODE})

    def entries(self, commit: str) -> dict[str, str]:
        """Return the mode, type and hash of each file and submodule of a commit, without the private ones."""
        lines = [line.split("\t", 1) for line in names(git(self.objects, "ls-tree", "-r", "-z", commit))]
        return {name: entry for entry, name in lines if not self.is_private(name)}

    def modes(self, commit: str) -> dict[str, int]:
        """Return the mode of each file of a commit, without the private ones."""
        modes = {name: int(entry.split()[0], 8) for name, entry in self.entries(commit).items()}
        return {name: mode for name, mode in modes.items() if mode != SUBMODULE_MODE}

    def read(self, commit: str, modes: dict[str, int]) -> dict[str, Blob]:
        """Return the files of a commit that have these names and modes, as git would check them out."""
        found = checkout.read_files(self.objects, commit, list(modes)) if modes else {}
        return {name: Blob(modes[name], external.real_content(self.folder, name, data)) for name, data in found.items()}

    def _commit_plain_folder(self, scratch: Path) -> None:
        """Make a repository in `scratch` whose one commit has the folder's files."""
        checkout.init(tree.empty(scratch))
        variables = {"GIT_DIR": str(scratch / ".git"), "GIT_WORK_TREE": str(self.folder)}
        ignoring = ["--exclude-standard", "-x__pycache__", "-x.DS_Store"]
        listed = names(git(self.folder, "ls-files", "-z", "--others", *ignoring, env=variables))
        # Git lists a nested repository as its folder, with a slash at the end.
        files = [name for name in listed if not self.is_private(name) and not name.endswith("/")]
        git(self.folder, "update-index", "--add", "-z", "--stdin", input=null_separated(files), env=variables)
        checkout.commit_start(scratch)

    def _history_holds_kit(self, commit: str) -> bool:
        if not self.private:
            return False
        return bool(git(self.objects, "rev-list", "-1", "--full-history", commit, "--", *self.private))
