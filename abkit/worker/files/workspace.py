"""Keep one lane's workspace: build each task's start once, restore it before each run, and put protected files back."""

import os
import shutil
import stat
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from abkit.formats.experiment import Experiment
from abkit.formats.tasks import Task
from abkit.worker.files import protect, tree
from abkit.worker.files.git import git, git_text, names
from abkit.worker.files.repository import Repository

DIFF_LIMIT = 5_000_000
TRUSTED_S = 20 * 86400  # systemd may remove files from /var/tmp, one by one, after 30 days


@dataclass(frozen=True)
class Start:
    """A task, pinned to commits. `key` changes with anything that changes its workspace."""

    task: Task
    commit: str
    solution: str | None
    verify: str
    key: str
    repository: Repository

    @cached_property
    def is_protected(self) -> Callable[[str], bool]:
        return protect.protected(self.task.front.protect, self.verify)

    @cached_property
    def fix(self) -> dict[str, tree.Blob | None]:
        return self.repository.changes(self.commit, self.solution) if self.solution else {}

    @cached_property
    def tests(self) -> dict[str, tree.Blob | None]:
        """The protected files that the solution changes. Dependencies stay as `setup` left them."""
        installed = protect.matcher(protect.DEPENDENCIES)
        return {name: blob for name, blob in self.fix.items() if self.is_protected(name) and not installed(name)}


class Workspace:
    def __init__(self, lane: Path, experiment: Experiment, set_up: Callable[[Task], None]) -> None:
        self.path, self.experiment, self.set_up = lane / "workspace", experiment, set_up
        self._starts, self._stamp, self._scratch = lane / "starts", lane / "restored", lane / "diff"
        self.notes = lane / "notes.json"  # about the work that it holds; a restore removes both
        self._listed: tuple[str, tree.Listing] = ("", {})

    def saved(self, start: Start) -> Path:
        return self._starts / start.key

    def is_built(self, start: Start) -> bool:
        """Return whether the task's start is saved, and recent enough to be whole."""
        ready = self.saved(start) / "ready"
        return ready.exists() and time.time() - ready.stat().st_mtime < TRUSTED_S

    def keep_only(self, starts: Iterable[Start]) -> None:
        """Remove the saved starts of tasks that have since been changed or dropped."""
        for path in set(self._starts.glob("*")) - set(map(self.saved, starts)):
            tree.remove(path)

    def restore(self, start: Start) -> None:
        """Make the workspace an exact copy of the task's start."""
        self.notes.unlink(missing_ok=True)
        if not self.is_built(start):
            self._build(start)
        if self.path.is_symlink() or not self.path.is_dir():
            tree.empty(self.path)
        trusted_before = self._trusted_before(start)
        self._stamp.unlink(missing_ok=True)
        tree.sync(self.saved(start) / "files", self._listing(start), self.path, trusted_before, lambda _: True)
        self._stamp.write_text(start.key)

    def put_back(self, start: Start) -> list[str]:
        """Restore the protected files, and name those that the agent had changed, added or removed."""
        listing = self._listing(start)
        files = {name for name, info in listing.items() if not stat.S_ISDIR(info.st_mode) and start.is_protected(name)}
        needed = files | {str(parent) for name in files for parent in PurePosixPath(name).parents}
        wanted = {name: info for name, info in listing.items() if name in needed}
        if self.path.is_symlink() or not self.path.is_dir():
            tree.empty(self.path)

        def was_added(name: str) -> bool:
            return name not in listing and start.is_protected(name)

        changed = tree.sync(self.saved(start) / "files", wanted, self.path, self._trusted_before(start), was_added)
        if not start.task.front.reveal_tests:
            tree.overlay(self.path, start.tests)
        is_cache = protect.matcher(protect.CACHES)
        return sorted(name for name in changed if not is_cache(name))

    def diff(self, start: Start) -> str:
        """What the agent changed. The saved start's .git is used: the agent's could be set to run its own commands."""
        saved, scratch = self.saved(start), tree.empty(self._scratch)
        shutil.copy2(saved / "index", scratch / "index")
        variables = self._indexing(saved, self.path, scratch)
        git(scratch, "add", "--all", "--ignore-errors", check=False, env=variables)
        before = (saved / "ready").read_text()
        patch = git(scratch, "diff-index", "--cached", "--patch", "--no-ext-diff", before, env=variables)
        cut = "\n[the rest of this diff is left out]\n" if len(patch) > DIFF_LIMIT else ""
        return patch[:DIFF_LIMIT].decode(errors="replace") + cut

    def _build(self, start: Start) -> None:
        """At the workspace's own path, because environments embed it."""
        config, saved = self.experiment.config, tree.empty(self.saved(start))
        self._stamp.unlink(missing_ok=True)
        start.repository.check_out(start.commit, start.solution, tree.empty(self.path), config.exclude)
        if start.task.front.reveal_tests:
            tree.overlay(self.path, start.tests)
        for name in config.copy_files:
            source, target = self.experiment.repo / name, tree.clear_way(self.path, name)
            shutil.copytree(source, target, symlinks=True) if source.is_dir() else shutil.copy2(source, target)
        self.set_up(start.task)
        tree.overlay(self.path, dict.fromkeys(config.exclude))
        self.path.rename(saved / "files")
        self._listed = ("", {})

        variables = self._indexing(saved, saved / "files", saved)
        (saved / "ignored").write_text(
            "\n".join([*protect.CACHES, *protect.DEPENDENCIES, *(f"/{n}" for n in config.copy_files)])
        )
        tracked = [name for name in names(git(saved / "files", "ls-files", "-z")) if (saved / "files" / name).is_file()]
        git(saved, "update-index", "--add", "-z", "--stdin", input=b"\0".join(map(os.fsencode, tracked)), env=variables)
        git(saved, "add", "--all", "--ignore-errors", check=False, env=variables)
        nested = [
            e.split("\t", 1)[1]
            for e in names(git(saved, "ls-files", "-s", "-z", env=variables))
            if e.startswith("160000")
        ]
        git(saved, "update-index", "--force-remove", "--", *nested, env=variables)
        (saved / "tree").write_text(git_text(saved, "write-tree", env=variables))
        (saved / "tree").rename(saved / "ready")

    @staticmethod
    def _indexing(saved: Path, files: Path, store: Path) -> dict[str, str]:
        (store / "objects").mkdir(exist_ok=True)
        return {
            "GIT_DIR": str(saved / "files" / ".git"),
            "GIT_WORK_TREE": str(files),
            "GIT_INDEX_FILE": str(store / "index"),
            "GIT_OBJECT_DIRECTORY": str(store / "objects"),
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": f"{saved}/objects:{saved}/files/.git/objects",
            "GIT_CONFIG_COUNT": "1",
            "GIT_CONFIG_KEY_0": "core.excludesFile",
            "GIT_CONFIG_VALUE_0": str(saved / "ignored"),
        }

    def _listing(self, start: Start) -> tree.Listing:
        if self._listed[0] != start.key:
            self._listed = start.key, tree.scan(self.saved(start) / "files")
        return self._listed[1]

    def _trusted_before(self, start: Start) -> int:
        holds_it = self._stamp.exists() and self._stamp.read_text() == start.key
        return self._stamp.stat().st_ctime_ns if holds_it else 0
