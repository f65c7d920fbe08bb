"""Pin each task to its start: its commits, the project's set-up of Claude Code, and what of the kit it must not see."""

import json
import os
import posixpath
import re
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from abkit import shell
from abkit.claude import discovery
from abkit.claude.arm_setup import commands_in
from abkit.errors import AbkitError
from abkit.experiment.config import ID_FILE, NAME, STORED, Experiment
from abkit.experiment.tasks import Task
from abkit.experiment.text import digest
from abkit.worker import protect, tree
from abkit.worker.folders import PENDING
from abkit.worker.git import git, names
from abkit.worker.repository import Repository
from abkit.worker.tree import Files

NOT_THE_USERS = (*STORED, PENDING, ID_FILE)

_is_config = protect.matcher(discovery.IN_PROJECT)
# What a run reads without `project_config`.
_is_root_instruction = protect.matcher(["/CLAUDE.md", "/AGENTS.md", "/.claude/CLAUDE.md", "/.claude/rules/"])
_IMPORT = re.compile(r"(?<!\S)@((?:\\ |\S)+)")
_PROSE = (".md", ".mdc", ".markdown", ".txt", ".rst")


@dataclass(frozen=True)
class Start:
    """A task, pinned to commits.

    `content` changes with anything that changes its workspace, and `key` also with the task's name.
    """

    task: Task
    commit: str
    solution: str | None
    verify: str
    key: str
    content: str
    repository: Repository
    copied_files: str
    project_config: "ProjectConfig | None" = None
    installed_for: str = ""  # the arm whose installer has run in it, if any
    before_install: "Start | None" = None
    previous: "Start | None" = None  # of the step whose work the agent goes on from; it has the same commit

    @cached_property
    def is_protected(self) -> Callable[[str], bool]:
        """A test of whether a path is put back before verify."""
        code = protect.code_named_like_tests(self.repository.objects, [self.commit, self.solution or self.commit])
        return protect.protected(self.task.front.protect, self.verify, code)

    @cached_property
    def fix(self) -> Files:
        """The files that the solution changes."""
        return self.repository.changes(self.commit, self.solution) if self.solution else {}

    @cached_property
    def tests(self) -> Files:
        """The protected files that the solution changes. Dependencies stay as `setup` left them."""
        return {
            name: blob for name, blob in self.fix.items() if self.is_protected(name) and not protect.is_installed(name)
        }

    @cached_property
    def shown_tests(self) -> Files:
        """The tests that the agent is given: this step's, and those of the steps that it continues."""
        earlier = self.previous.shown_tests if self.previous else {}
        return earlier | self.tests if self.task.front.reveal_tests else earlier

    def owns(self, name: str) -> bool:
        """Return whether a file is a part of the task: one that its solution changes, or that verify relies on."""
        return name in self.fix or self.is_protected(name)


class Starts:
    """The starts of an experiment's tasks. The repository is first read when one is asked for."""

    def __init__(
        self,
        experiment: Experiment,
        scratch: Path,
        pinned_commit: str | None,
        install_terms: Callable[[], dict[str, str]],
        private: list[str] | None = None,
    ) -> None:
        self._private = private  # on a cluster, the harness says where in the repository its kit lies
        self._experiment, self._scratch, self._pinned_commit = experiment, scratch, pinned_commit
        self._install_terms = install_terms  # for each arm with an installer, a hash of all that its work depends on

    @cached_property
    def by_task(self) -> dict[str, Start]:
        return {task.name: self.start_of(task) for task in self._experiment.tasks}

    @cached_property
    def installed(self) -> dict[tuple[str, str], Start]:
        """The start of each task once an installer has run in it, by task and arm."""
        starts = {}
        for arm, terms in self._install_terms().items():
            for task, start in self.by_task.items():
                key, content = digest(start.key, arm, terms), digest(start.content, terms)
                starts[task, arm] = replace(start, key=key, content=content, installed_for=arm, before_install=start)
        return starts

    @property
    def all(self) -> list[Start]:
        """Every start that a run can have."""
        return [*self.by_task.values(), *self.installed.values()]

    def of(self, task: str, arm: str) -> Start:
        """Return the start of one arm's runs of a task."""
        return self.installed.get((task, arm)) or self.by_task[task]

    @cached_property
    def project_config(self) -> "ProjectConfig | None":
        """The set-up of Claude Code that every task gets, if the experiment asks for one."""
        config = self._experiment.config
        if not (config.agent.project_config or config.config_commit):
            return None
        return read_project_config(self.repository, self.config_commit, whole=config.agent.project_config)

    @cached_property
    def config_commit(self) -> str:
        """The commit that this set-up is taken from."""
        named = self._experiment.config.config_commit
        return self.repository.resolve(named, self._experiment.file) if named else self.commit

    @cached_property
    def repository(self) -> Repository:
        repo = self._experiment.repo
        if not repo.is_dir():
            raise AbkitError(f"{self._experiment.file}: repo names a file, {repo}. Give the repository's folder.")
        private = private_names(self._experiment) if self._private is None else self._private
        return Repository(repo, private, self._scratch)

    @cached_property
    def commit(self) -> str:
        """The start of the tasks that name none. Once it is pinned, it stays while the branch moves on."""
        if self._pinned_commit and not self.repository.is_plain:
            return self.repository.resolve(self._pinned_commit, self._experiment.folder / "plan.json")
        return self.repository.resolve(self._experiment.config.commit, self._experiment.file)

    @cached_property
    def copied_files(self) -> str:
        """A hash of the files that `copy` names."""
        names = self._experiment.config.copy_files
        return digest(names, *(self._experiment.repo / name for name in names))

    def start_of(self, task: Task) -> Start:
        """Return the start of a task, which need not be one of the experiment's."""
        front, config, verify = task.front, self._experiment.config, self._experiment.verify_of(task)
        earlier = self._experiment.steps_before(task)
        previous = self.start_of(earlier[-1]) if earlier and not front.commit else None
        commit = self.repository.resolve(front.commit, task.path) if front.commit else self.commit
        commit = previous.commit if previous else commit
        solution = self.repository.resolve(front.solution, task.path) if front.solution else None
        shape = (front.protect, front.reveal_tests, verify, config.setup, config.exclude)
        parts: tuple[object, ...] = (commit, solution, shape, self.repository.private, self.copied_files)
        parts += (previous.content,) if previous else ()
        key, content, set_up = digest(task.name, *parts), digest(*parts), self.project_config
        if set_up:
            key, content = digest(key, set_up.digest), digest(content, set_up.digest)
        return Start(
            task, commit, solution, verify, key, content, self.repository, self.copied_files, set_up, previous=previous
        )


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
        The instructions themselves may still describe an old task's solution, which helps every arm alike.
        """
        tracked = names(git(workspace, "ls-files", "-z"))
        wanted: Files = dict.fromkeys(filter(self.covers, tracked))
        for name, blob in self.files.items():
            subject = takewhile(lambda folder: folder != ".claude", name.split("/")[:-1])
            if workspace.joinpath(*subject).is_dir():  # an older commit may lack the folder that the file is about
                wanted[name] = blob
        absent_code = {name: blob for name, blob in self.imported_code.items() if not (workspace / name).exists()}
        wanted |= {name: blob for name, blob in (self.named | absent_code).items() if not belongs_to_task(name)}
        tree.overlay(workspace, wanted)
        return list(wanted)


def read_project_config(repository: Repository, commit: str, whole: bool) -> ProjectConfig:
    """Return the configuration at a commit: the `whole` of it, or only the root's instructions and the rules."""
    modes, covers = repository.modes(commit), _is_config if whole else _is_root_instruction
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


def _beside(name: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(name), path))


def own_files(experiment: Experiment) -> list[Path]:
    """Return the files and folders that the user has put beside experiment.toml, if it has a folder of its own."""
    if experiment.repo.is_relative_to(experiment.folder):
        return []
    return sorted(path for path in experiment.folder.glob("[!.]*") if path.name not in NOT_THE_USERS)


def private_paths(experiment: Experiment) -> list[Path]:
    """Return what no agent may see: the tasks, the kit, and what this experiment and its neighbours have stored."""
    neighbours = [file.parent for file in experiment.folder.parent.glob(f"*/{NAME}")]
    tasks = [*map(experiment.path, experiment.config.tasks), *(task.path for task in experiment.tasks)]
    paths = [experiment.folder, *neighbours, *tasks]
    kit = experiment.folder.parent.parent
    if experiment.folder.parent.name == "data" and (kit / "notebooks" / "collect.ipynb").exists():
        paths += [kit, kit / "reports", kit / "local.mk", kit / "notebooks"]
    # A folder that holds the repository cannot be hidden whole, so the stored files are also named one by one.
    hidden_whole = [path for path in paths if not experiment.repo.is_relative_to(path)]
    return hidden_whole + [experiment.folder / name for name in STORED]


def private_names(experiment: Experiment) -> list[str]:
    """Return the outermost of the private paths that lie in the repository, relative to its root."""
    repo, private = experiment.repo, set(private_paths(experiment))
    outermost = [path for path in private if path.is_relative_to(repo) and private.isdisjoint(path.parents)]
    return sorted(str(path.relative_to(repo)) for path in outermost)
