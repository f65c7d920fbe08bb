"""Keep one lane's workspace: build a task's start, restore it before each run, and put protected files back.

To make `setup` quick, the dependencies that it installed for one start are carried over to another. It is any command,
and may have built anything from the source into those folders. So they only go forward in history, where nothing in
them can tell of a fix, and they come from a saved start, which no agent has touched.
"""

import contextlib
import os
import re
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import msgspec

from abkit.claude import discovery
from abkit.errors import AbkitError, Stopped
from abkit.experiment.config import Experiment
from abkit.experiment.tasks import Task
from abkit.experiment.text import digest, write_bytes
from abkit.worker import protect, tree
from abkit.worker.git import SUBMODULE_MODE, git, git_text, hide_changes, names, null_separated
from abkit.worker.starts import Start

_DIFF_LIMIT = 5_000_000
TRUSTED_S = 20 * 86400  # systemd may remove files from /var/tmp, one by one, after 30 days
FEW_TASKS = 12  # so few are run several times each, and a lane keeps the starts of them all
_KEPT_STARTS = 3  # of more tasks: the one in use, the one before it, and one that their dependencies come from
_INSTALL = "install.json"  # in the folder of a saved start whose dependencies others may have
_MARK = ".abkit-carried"  # is gone if `setup` has emptied the folder
_CODE = (".py", ".php", ".js", ".mjs", ".cjs", ".ts", ".go", ".rb")


@dataclass(frozen=True)
class _Install:
    """What `setup` made in a fresh checkout."""

    terms: str  # a hash of all that says which dependencies it installs
    commit: str
    made: list[str]  # the outermost paths; a folder's ends with a slash

    @property
    def folders(self) -> list[str]:
        """The folders of dependencies among them."""
        return [name for name in self.made if name.endswith("/") and protect.is_installed(name)]


class Workspace:
    """The folder that the agent works in, and saved copies of the starts that were used last."""

    def __init__(self, lane: Path, experiment: Experiment, set_up: Callable[[Task], None]) -> None:
        self.path = lane / "workspace"
        self.notes = lane / "notes.json"  # about the work that it holds; a restore removes both
        self._experiment, self._set_up = experiment, set_up
        self._starts, self._scratch = lane / "starts", lane / "diff"
        # An old tree, from which the next workspace is made: to compare files is far quicker than to delete and copy.
        self._spare = lane / "spare"
        self._restored = lane / "restored"  # holds the key of the start that was last restored
        self._listed: tuple[str, tree.Listing] = ("", {})
        self._carries_installs = True  # until `setup` shows that it cannot use them

    def saved(self, start: Start) -> Path:
        """Return the folder of all that is saved of a start."""
        return self._starts / start.key

    def files_at(self, start: Start) -> Path:
        """Return the saved copy of the workspace, as the task starts."""
        return self.saved(start) / "files"

    def is_built(self, start: Start) -> bool:
        """Return whether the task's start is saved, and recent enough to be whole."""
        return _is_whole(self.saved(start))

    def discard_all(self) -> None:
        """Remove every saved start."""
        for saved in list(self._starts.glob("*")):
            _discard(saved)

    def discard(self, start: Start) -> None:
        """Remove a saved start, so that it is built again."""
        _discard(self.saved(start))

    def make_room(self, start: Start) -> None:
        """Make an empty folder to save a start in, once the starts that have long been unused are removed."""
        self.discard(start)
        for saved in self._surplus():
            if not self._spare.exists() and (saved / "files").is_dir():
                _give_up(saved).rename(self._spare)
            _discard(saved)
        tree.empty(self.saved(start))

    def restore(self, start: Start) -> None:
        """Make the workspace an exact copy of the task's start."""
        self.notes.unlink(missing_ok=True)
        if not self.is_built(start):
            self._build(start)
        if self._spare.exists() and not os.path.lexists(self.path):
            self._restored.unlink(missing_ok=True)
            self._spare.rename(self.path)
        self._make_real_folder()
        trusted_before = self._trusted_before(start)
        self._restored.unlink(missing_ok=True)
        tree.sync(self.files_at(start), self._listing(start), self.path, trusted_before)
        self._restored.write_text(start.key)
        for used in filter(None, (start, start.before_install)):  # in this order, the second outlasts the first
            _mark_used(self.saved(used))

    def save(self, start: Start) -> None:
        """Move what the workspace holds to the start's saved copy."""
        self._restored.unlink(missing_ok=True)
        self.path.rename(self.files_at(start))
        self._listed = ("", {})
        self._index(start)

    def put_back(self, start: Start, is_spared: Callable[[str], bool] = lambda _: False) -> list[str]:
        """Restore the protected files that are not spared, and return those that the agent had changed."""

        def is_put_back(name: str) -> bool:
            return start.is_protected(name) and not is_spared(name)

        listing = self._listing(start)
        files = {name for name, info in listing.items() if not stat.S_ISDIR(info.st_mode) and is_put_back(name)}
        folders = {name.rpartition("/")[0] for name in files}
        folders |= {str(parent) for name in folders for parent in PurePosixPath(name).parents}
        wanted = {name: info for name, info in listing.items() if name in files or name in folders}

        def was_added(name: str) -> bool:
            return name not in listing and is_put_back(name)

        self._make_real_folder()
        changed = tree.sync(self.files_at(start), wanted, self.path, self._trusted_before(start), was_added)
        for name in files.intersection(changed):  # or a build tool would keep what it built from the agent's version
            os.utime(self.path / name, follow_symlinks=False)
        if not start.task.front.reveal_tests:
            tree.overlay(self.path, {name: blob for name, blob in start.tests.items() if not is_spared(name)})
        return sorted(name for name in changed if not protect.is_cache(name))

    def diff(self, start: Start) -> tuple[str, list[str]]:
        """Return what the agent changed, as a patch and as the files' names.

        The saved .git is used: the agent's could be set to run its own commands.
        """
        saved, scratch = self.saved(start), tree.empty(self._scratch)
        shutil.copy2(saved / "index", scratch / "index")
        variables = _git_variables(saved, self.path, scratch)
        git(scratch, "add", "--all", "--ignore-errors", check=False, env=variables)
        start_tree = (saved / "ready").read_text()
        patch = git(scratch, "diff-index", "--cached", "--patch", "--no-ext-diff", start_tree, env=variables)
        cut = "\n[the rest of this diff is left out]\n" if len(patch) > _DIFF_LIMIT else ""
        edited = [os.fsdecode(name) for name in re.findall(rb"^diff --git a/(.+) b/\1$", patch, re.M)]
        return patch[:_DIFF_LIMIT].decode(errors="replace") + cut, edited

    def _make_real_folder(self) -> None:
        """Replace the workspace if the agent has removed it, or left a link in its place."""
        if self.path.is_symlink() or not self.path.is_dir():
            tree.empty(self.path)

    def _surplus(self) -> list[Path]:
        """Return the saved starts that must go before there is room for one more."""
        tasks, arms = len(self._experiment.tasks), self._experiment.config.arms.values()
        installers = sum(bool(arm.install) for arm in arms)
        steps = max(map(len, self._experiment.conversations.values()), default=1)  # each arm goes through them all
        room = _KEPT_STARTS + (tasks * (1 + installers) if tasks <= FEW_TASKS else steps * (1 + installers) - 1)
        return sorted(self._starts.glob("*"), key=os.path.getmtime, reverse=True)[room - 1 :]

    def _build(self, start: Start) -> None:
        """Check the task out and set it up at the workspace's own path, which environments embed. Then save it."""
        terms = self._terms(start) if self._carries_installs else None
        source = self._source_of_install(start, terms) if terms else None
        if source and self._build_on(start, *source):
            return
        self._build_afresh(start, terms)
        if source:
            self._carries_installs = False

    def _build_afresh(self, start: Start, terms: str | None) -> None:
        """Build a start from nothing, and note its install if other starts may have it."""
        laid = self._check_out(start)
        self.make_room(start)
        before = _untracked(self.path) if terms else set()
        self._set_up(start.task)
        self._finish(start, laid)
        if terms:
            files = self.files_at(start)
            install = _Install(terms, start.commit, sorted(_untracked(files) - before))
            if install.folders and not _holds_project(install, files, self._listing(start)):
                write_bytes(self.saved(start) / _INSTALL, msgspec.json.encode(install))

    def _build_on(self, start: Start, source: Path, install: _Install) -> bool:
        """Build a start on another's install. Returns False if `setup` then fails, or makes less than it did there."""
        _mark_used(source)
        laid = self._check_out(start)
        old = next(map(_give_up, self._surplus()), None)
        marks = _carry(install, source / "files", self.path, old)
        self.make_room(start)
        with _unless_it_fails():
            self._set_up(start.task)
            if all(os.path.lexists(self.path / name) for name in install.made):
                self._carries_installs = any(mark.exists() for mark in marks)
                for mark in marks:
                    mark.unlink(missing_ok=True)
                self._finish(start, laid)
        return self.is_built(start)

    def _terms(self, start: Start) -> str | None:
        """Return a hash of all that says which dependencies a start has, or None if its commit does not say."""
        config = self._experiment.config
        declared = start.repository.dependencies(start.commit) if config.setup else {}
        if not declared or any(map(protect.declares_dependencies, start.tests)):
            return None
        return digest(declared, config.setup, config.exclude, config.agent.env, start.copied_files)

    def _source_of_install(self, start: Start, terms: str) -> tuple[Path, _Install] | None:
        """Return a saved start whose install this one may have.

        If there are only later ones, the first commit with these dependencies is set up, which serves all the rest.
        """
        alike = self._installs(terms)
        for saved, install in alike.items():
            if _may_come_from(install.commit, start):
                return saved, install
        if not alike:
            return None
        declaring = start.repository.dependencies(start.commit)
        commit = git_text(start.repository.objects, "rev-list", "-1", start.commit, "--", *declaring)
        if commit == start.commit or not _may_come_from(commit, start):
            return None
        first = replace(start, commit=commit, solution=None, key=digest(terms, commit))
        if self._terms(first) == terms:
            with _unless_it_fails():
                self._build_afresh(first, terms)
        found = self._installs(terms).get(self.saved(first))
        return (self.saved(first), found) if found else None

    def _installs(self, terms: str) -> dict[Path, _Install]:
        """Return the installs that were made on these terms, by the folder of their saved start."""
        files = [file for file in self._starts.glob(f"*/{_INSTALL}") if _is_whole(file.parent)]
        found = {file.parent: msgspec.json.decode(file.read_bytes(), type=_Install) for file in files}
        return {saved: install for saved, install in found.items() if install.terms == terms}

    def _check_out(self, start: Start) -> list[str]:
        """Fill the workspace with all that `setup` is given, and return the files of the project's set-up."""
        config = self._experiment.config
        self.discard(start)
        self._restored.unlink(missing_ok=True)
        if self.path.is_dir() and not (self.path.is_symlink() or self._spare.exists()):
            self.path.rename(self._spare)
        start.repository.check_out(start.commit, start.solution, tree.empty(self.path), config.exclude)
        laid = start.project_config.lay(self.path, start.owns) if start.project_config else []
        tree.overlay(self.path, dict.fromkeys(config.exclude))
        tree.overlay(self.path, start.shown_tests)
        for name in config.copy_files:
            source, target = self._experiment.repo / name, tree.clear_way(self.path, name)
            if source.is_dir():
                shutil.copytree(source, target, symlinks=True)
            else:
                shutil.copy2(source, target)
        return laid

    def _finish(self, start: Start, laid: list[str]) -> None:
        """Save the workspace as a start, once `setup` has run."""
        tree.overlay(self.path, dict.fromkeys(self._experiment.config.exclude))
        if start.project_config:
            marked = discovery.marked_settings(self.path)  # whose hooks say that they are the project's
            for name, text in marked.items():
                tree.overlay(self.path, {name: tree.Blob(stat.S_IFREG | 0o644, text.encode())})
            hide_changes(self.path, [*laid, *marked])
        self.save(start)

    def _index(self, start: Start) -> None:
        """Record the start as a git tree, for diffs. The file that names this tree also marks the start as ready."""
        saved, files = self.saved(start), self.files_at(start)
        variables = _git_variables(saved, files, saved)
        copied = [f"/{name}" for name in self._experiment.config.copy_files]
        (saved / "ignored").write_text("\n".join([*protect.CACHES, *protect.DEPENDENCIES, *copied]))
        tracked = [name for name in names(git(files, "ls-files", "-z")) if (files / name).is_file()]
        git(saved, "update-index", "--add", "-z", "--stdin", input=null_separated(tracked), env=variables)
        git(saved, "add", "--all", "--ignore-errors", check=False, env=variables)
        entries = names(git(saved, "ls-files", "-s", "-z", env=variables))
        nested = [entry.partition("\t")[2] for entry in entries if int(entry.split()[0], 8) == SUBMODULE_MODE]
        git(saved, "update-index", "--force-remove", "--", *nested, env=variables)
        (saved / "tree").write_text(git_text(saved, "write-tree", env=variables))
        (saved / "tree").rename(saved / "ready")

    def _listing(self, start: Start) -> tree.Listing:
        if self._listed[0] != start.key:
            self._listed = start.key, tree.scan(self.files_at(start))
        return self._listed[1]

    def _trusted_before(self, start: Start) -> int:
        """Return the time before which the workspace's files are known to be the start's, or 0."""
        holds_start = self._restored.exists() and self._restored.read_text() == start.key
        return self._restored.stat().st_ctime_ns if holds_start else 0


def _may_come_from(commit: str, start: Start) -> bool:
    """Return whether all that was built from a commit is older than a start, and lacks its solution."""
    repository = start.repository
    return repository.history_holds(start.commit, commit) and not repository.history_holds(commit, start.solution)


def _untracked(workspace: Path) -> set[str]:
    """Return the outermost paths that git does not track, ignored ones included and caches left out."""
    return {
        name
        for name in names(git(workspace, "ls-files", "-z", "--others", "--directory"))
        if not protect.is_cache(name)
    }


def _holds_project(install: _Install, files: Path, listing: tree.Listing) -> bool:
    """Return whether some of the project's own code was installed as a copy, which `setup` might not renew."""
    code: dict[tuple[str, int], list[str]] = {}
    for name in names(git(files, "ls-files", "-z")):
        if name.endswith(_CODE) and (info := listing.get(name)) and stat.S_ISREG(info.st_mode) and info.st_size:
            code.setdefault((PurePosixPath(name).name, info.st_size), []).append(name)
    folders = tuple(install.folders)
    return any(
        (files / name).read_bytes() == (files / own).read_bytes()
        for name, info in listing.items()
        if name.startswith(folders) and stat.S_ISREG(info.st_mode)
        for own in code.get((name.rpartition("/")[2], info.st_size), ())
    )


def _carry(install: _Install, files: Path, workspace: Path, old: Path | None) -> list[Path]:
    """Copy an install's folders from a saved start to a fresh checkout, and return a mark that is left in each.

    `old` has files that are no longer needed. Its folders are brought up to date, which is quicker than a whole copy.
    """
    marks = []
    for name in install.folders:
        source, target = files / name, workspace / name
        if target.parent.is_dir() and not (target.exists() or target.is_symlink()):
            if old and (old / name).is_dir() and (old / name).resolve() == old.resolve() / name:
                (old / name).rename(target)
            target.mkdir(exist_ok=True)
            tree.sync(source, tree.scan(source), target)
            marks.append(target / _MARK)
            marks[-1].touch()
    return marks


def _is_whole(saved: Path) -> bool:
    ready = saved / "ready"
    return ready.exists() and time.time() - ready.stat().st_mtime < TRUSTED_S


def _give_up(saved: Path) -> Path:
    """Mark a saved start as no longer whole, so that no crash leaves a part that passes for it. Returns its files."""
    (saved / "ready").unlink(missing_ok=True)
    return saved / "files"


def _discard(saved: Path) -> None:
    _give_up(saved)
    tree.remove(saved)


def _mark_used(saved: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.utime(saved, ns=(time.time_ns(),) * 2)


@contextlib.contextmanager
def _unless_it_fails() -> Iterator[None]:
    """Give up a short cut in which `setup` fails. A stop, such as for a full disk, is passed on."""
    try:
        yield
    except Stopped:
        raise
    except AbkitError:
        pass


def _git_variables(saved: Path, files: Path, store: Path) -> dict[str, str]:
    """Return the variables with which git reads `files`, and writes its index and new objects to `store`."""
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
