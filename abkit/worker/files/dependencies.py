"""Carry the dependencies that `setup` installed for one start over to another, so that `setup` is quick there.

`setup` is any command, and may have built anything from the source into those folders. So they only go forward in
history: nothing in them can then tell of a fix. They come from a saved start, which no agent has touched.
"""

import stat
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from abkit.formats.digest import digest
from abkit.formats.experiment import Config
from abkit.worker.files import protect, tree
from abkit.worker.files.git import git, git_text, names
from abkit.worker.files.starts import Start

_DECLARING = """
    package-lock.json npm-shrinkwrap.json pnpm-*.yaml *.lock bun.lockb go.sum pylock*.toml Pipfile Gemfile *.gemspec
    Cargo.toml *constraints*.txt requirements/ patches/ .npmrc .yarnrc* .pnpmfile.* uv.toml
    .*-version .nvmrc .tool-versions
""".split()
_CODE = (".py", ".php", ".js", ".mjs", ".cjs", ".ts", ".go", ".rb")
_MARK = ".abkit-carried"  # is gone if `setup` has emptied the folder

_declares = protect.matcher(protect.MANIFESTS + _DECLARING)
_is_installed, _is_cache = protect.matcher(protect.DEPENDENCIES), protect.matcher(protect.CACHES)


@dataclass(frozen=True)
class Install:
    """What `setup` made in a fresh checkout."""

    terms: str  # a hash of all that says which dependencies it installs
    commit: str
    made: list[str]  # the outermost paths; a folder's ends with a slash

    @property
    def folders(self) -> list[str]:
        """The folders of dependencies among them."""
        return [name for name in self.made if name.endswith("/") and _is_installed(name)]


def terms_of(start: Start, config: Config) -> str | None:
    """Return a hash of all that says which dependencies a start has, or None if its commit does not say."""
    declaring = _declaring(start) if config.setup else {}
    if not declaring or any(map(_declares, start.tests)):
        return None
    return digest(declaring, config.setup, config.exclude, config.agent.env, start.copied_files)


def first_commit_like(start: Start) -> str:
    """Return the commit since which a start's dependencies have been declared as they are."""
    return git_text(start.repository.objects, "rev-list", "-1", start.commit, "--", *_declaring(start))


def may_come_from(commit: str, start: Start) -> bool:
    """Return whether all that was built from a commit is older than a start, and lacks its solution."""
    repository = start.repository
    return repository.history_holds(start.commit, commit) and not repository.history_holds(commit, start.solution)


def untracked(workspace: Path) -> set[str]:
    """Return the outermost paths that git does not track, ignored ones included and caches left out."""
    return {name for name in names(git(workspace, "ls-files", "-z", "--others", "--directory")) if not _is_cache(name)}


def holds_project(install: Install, files: Path, listing: tree.Listing) -> bool:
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


def carry(install: Install, files: Path, workspace: Path, old: Path | None) -> list[Path]:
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
            tree.sync(source, tree.scan(source), target, 0, lambda _: True)
            marks.append(target / _MARK)
            marks[-1].touch()
    return marks


def _declaring(start: Start) -> dict[str, str]:
    """Return git's entry for each file that declares dependencies, and for each submodule."""
    entries = start.repository.entries(start.commit)
    return {name: entry for name, entry in entries.items() if _declares(name) or " commit " in entry}
