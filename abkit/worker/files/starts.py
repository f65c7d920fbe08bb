"""Pin each task to the commits that it starts from and is solved by."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from abkit.errors import AbkitError
from abkit.formats import cluster_id
from abkit.formats import experiment as experiment_file
from abkit.formats.digest import digest
from abkit.formats.experiment import STORED, Experiment
from abkit.formats.tasks import Task
from abkit.worker import outbox
from abkit.worker.files import protect, tree
from abkit.worker.files.project_config import ProjectConfig, read_project_config
from abkit.worker.files.repository import Repository

NOT_THE_USERS = (*STORED, outbox.FOLDER, cluster_id.NAME)


def own_files(experiment: Experiment) -> list[Path]:
    """Return the files and folders that the user has put beside experiment.toml, if it has a folder of its own."""
    if experiment.repo.is_relative_to(experiment.folder):
        return []
    return sorted(path for path in experiment.folder.glob("[!.]*") if path.name not in NOT_THE_USERS)


def private_paths(experiment: Experiment) -> list[Path]:
    """Return what no agent may see: the tasks, the kit, and what this experiment and its neighbours have stored."""
    neighbours = [file.parent for file in experiment.folder.parent.glob(f"*/{experiment_file.NAME}")]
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
    project_config: ProjectConfig | None = None
    installed_for: str = ""  # the arm whose installer has run in it, if any
    before_install: "Start | None" = None
    previous: "Start | None" = None  # of the step whose work the agent goes on from; it has the same commit

    @cached_property
    def is_protected(self) -> Callable[[str], bool]:
        """A test of whether a path is put back before verify."""
        code = protect.code_named_like_tests(self.repository.objects, [self.commit, self.solution or self.commit])
        return protect.protected(self.task.front.protect, self.verify, code)

    @cached_property
    def fix(self) -> dict[str, tree.Blob | None]:
        """The files that the solution changes."""
        return self.repository.changes(self.commit, self.solution) if self.solution else {}

    @cached_property
    def tests(self) -> dict[str, tree.Blob | None]:
        """The protected files that the solution changes. Dependencies stay as `setup` left them."""
        is_installed = protect.matcher(protect.DEPENDENCIES)
        return {name: blob for name, blob in self.fix.items() if self.is_protected(name) and not is_installed(name)}

    @cached_property
    def shown_tests(self) -> dict[str, tree.Blob | None]:
        """The tests that the agent is given: this step's, and those of the steps that it continues."""
        return (self.previous.shown_tests if self.previous else {}) | (
            self.tests if self.task.front.reveal_tests else {}
        )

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
    def project_config(self) -> ProjectConfig | None:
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
