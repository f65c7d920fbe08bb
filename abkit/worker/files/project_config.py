"""Give a task's workspace the repository's set-up of Claude Code, as it is at the experiment's commit."""

import json
import os
import posixpath
import re
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from abkit.claude import discovery
from abkit.claude.arm_setup import commands_in
from abkit.formats.digest import digest
from abkit.worker import shell
from abkit.worker.files import protect, tree
from abkit.worker.files.git import git, names
from abkit.worker.files.repository import Repository

is_config = protect.matcher(discovery.IN_PROJECT)
# What a run reads without `project_config`.
_is_root_instruction = protect.matcher(["/CLAUDE.md", "/AGENTS.md", "/.claude/CLAUDE.md", "/.claude/rules/"])
_IMPORT = re.compile(r"(?<!\S)@((?:\\ |\S)+)")
_PROSE = (".md", ".mdc", ".markdown", ".txt", ".rst")


@dataclass(frozen=True)
class ProjectConfig:
    """The configuration files of one commit, and the files that they name."""

    files: dict[str, tree.Blob]
    named: dict[str, tree.Blob]  # imported prose, the targets of links, and the scripts of hooks and servers
    imported_code: dict[str, tree.Blob]
    covers: Callable[[str], bool]  # whether a path would be one of `files`

    @cached_property
    def digest(self) -> str:
        """A hash of all the files."""
        blobs = self.files | self.named | self.imported_code
        return digest({name: (blob.mode, blob.data.hex()) for name, blob in blobs.items()})

    @property
    def digests(self) -> dict[str, str]:
        """A hash of each file, by its name. Imported code is left out, since a task's own version comes first."""
        return {name: digest(blob.mode, blob.data.hex()) for name, blob in (self.files | self.named).items()}

    def lay(self, workspace: Path, belongs_to_task: Callable[[str], bool]) -> list[str]:
        """Replace a checkout's configuration with this one, and return the paths that were written or removed.

        A named file is left as it is if it belongs to the task, since its later version may hold the solution.
        """
        tracked = names(git(workspace, "ls-files", "-z"))
        wanted: dict[str, tree.Blob | None] = dict.fromkeys(filter(self.covers, tracked))
        wanted |= {name: blob for name, blob in self.files.items() if (workspace / _subject_of(name)).is_dir()}
        absent_code = {name: blob for name, blob in self.imported_code.items() if not (workspace / name).exists()}
        wanted |= {name: blob for name, blob in (self.named | absent_code).items() if not belongs_to_task(name)}
        tree.overlay(workspace, wanted)
        return list(wanted)


def read_project_config(repository: Repository, commit: str, whole: bool) -> ProjectConfig:
    """Return the configuration at a commit: the `whole` of it, or only the root's instructions and the rules."""
    modes, covers = repository.modes(commit), is_config if whole else _is_root_instruction
    files = repository.read(commit, {name: mode for name, mode in modes.items() if covers(name)})
    known, code, unread = dict(files), set(), files
    while unread:
        found = set()
        for name, blob in unread.items():
            imports = set(_imports(name, blob)) & modes.keys()
            code |= {path for path in imports if not path.endswith(_PROSE)}
            found |= imports | (set(_scripts(name, blob)) & modes.keys())
            if stat.S_ISLNK(blob.mode):
                target = _beside(name, os.fsdecode(blob.data))
                found |= {path for path in modes if path == target or path.startswith(f"{target}/")}
        unread = repository.read(commit, {name: modes[name] for name in sorted(found - known.keys())})
        known |= unread
    others = {name: blob for name, blob in known.items() if name not in files}
    return ProjectConfig(
        files,
        named={name: blob for name, blob in others.items() if name not in code},
        imported_code={name: blob for name, blob in others.items() if name in code},
        covers=covers,
    )


def mark_hooks(workspace: Path) -> list[str]:
    """Make the project's hooks say that they are the project's, and return the files that this changed."""
    marked = discovery.marked_settings(workspace)
    tree.overlay(workspace, {name: tree.Blob(stat.S_IFREG | 0o644, text.encode()) for name, text in marked.items()})
    return list(marked)


def _subject_of(name: str) -> str:
    """Return the folder that a configuration file is about. An older commit may not have it."""
    *folders, _ = name.split("/")
    return "/".join(takewhile(lambda folder: folder != ".claude", folders))


def _beside(name: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(name), path))


def _imports(name: str, blob: tree.Blob) -> Iterator[str]:
    if name.endswith(_PROSE):
        for path in _IMPORT.findall(blob.data.decode(errors="replace")):
            yield _beside(name, path.replace("\\ ", " ").partition("#")[0].rstrip(".,;:)"))


def _scripts(name: str, blob: tree.Blob) -> Iterator[str]:
    if not name.endswith(".json"):
        return
    try:
        commands = commands_in(json.loads(blob.data))
    except ValueError:
        return  # it is reported when a run reads it
    for command in commands:
        yield from map(posixpath.normpath, shell.programs(command, {"CLAUDE_PROJECT_DIR": "."}))
