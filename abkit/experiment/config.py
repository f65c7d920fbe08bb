"""Read experiment.toml, and find the files that it names and the dated copies beside it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from abkit.errors import AbkitError
from abkit.experiment import ledger
from abkit.experiment.schema import Model, read_toml
from abkit.experiment.tasks import Task, conversations_of, read_tasks

NAME = "experiment.toml"
STORED = (NAME, "plan.json", "results.csv", "ledger.jsonl", "review.json", "raw", "runs", "void", "pilot")
ID_FILE = "cluster.json"
MAX_REPS = 200
HASH = re.compile("[0-9a-f]{7,64}")  # of a commit
TTL_SECONDS = {"5m": 300.0, "1h": 3600.0}
_COLD_PAUSE = 1.03  # times the TTL, so that the cache has surely expired
LONGEST_ARM_NAME = 40
# A run's files are named TASK-REP-ARM, so a number before a hyphen could be taken for the repetition.
_UNFIT_FOR_FILE_NAME = re.compile(r"[/\\\x00-\x1f]|(^|-)\d+-")
Positive = Annotated[float, Field(gt=0)]
Between = Literal["/clear", "/compact"]  # what an arm does between two prompts of a conversation
Effort = Literal["low", "medium", "high", "xhigh", "max"]
_SUFFIX = re.compile(r"-(\d{4}-\d\d-\d\d)(?:-(\d+))?$")  # of a dated copy: NAME-2027-03-01, NAME-2027-03-01-2


def _with_slashes(path: str) -> str:
    if re.search(r"[\x00-\x1f]", path):  # TOML has read a backslash and a letter as a control character
        raise ValueError("Write paths with / in place of \\")
    return path.replace("\\", "/")


def _inside_repository(path: str) -> str:
    parts = PurePosixPath(path).parts
    if not parts or ".." in parts or path.startswith(("/", "~")):
        raise ValueError("It should be a path inside the repository, relative to its root")
    return str(PurePosixPath(path))


def _whole_command(command: str) -> str:
    if not command.strip():
        raise ValueError("Write a command, or remove the key")
    if re.search("(^|[ =])[“‘]", command):
        raise ValueError("Replace the curly quotes with straight ones")
    if "\xa0" in command:  # as in a command copied from a web page. The shell would not split words there.
        raise ValueError("Replace the non-breaking space with a plain one")
    return command


def _commit_hash(text: str) -> str:
    if not HASH.fullmatch(text):
        raise ValueError("Give a commit's hash, as `git rev-parse HEAD` prints it: a branch would move")
    return text


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


PathText = Annotated[str, AfterValidator(_with_slashes)]


Texts = Annotated[list[str], BeforeValidator(_as_list)]


Paths = Annotated[list[PathText], BeforeValidator(_as_list)]


RepoPaths = Annotated[list[Annotated[PathText, AfterValidator(_inside_repository)]], BeforeValidator(_as_list)]


Command = Annotated[str, AfterValidator(_whole_command)]


class Table(Model):
    """A table of experiment.toml. Values are not converted, so "5" is no number."""

    model_config = ConfigDict(strict=True)


class Agent(Table):
    """The table [agent]: how Claude Code runs in every arm."""

    command: str = Field(default="claude", min_length=1)
    auth: Literal["auto", "api-key", "subscription"] = "auto"
    model: str = "claude-sonnet-5-5"
    effort: Effort = "medium"
    tools: Texts = ["Bash", "Read", "Edit", "Write", "Agent", "Skill", "ToolSearch"]
    max_turns: int = Field(default=40, gt=0)
    max_budget_usd: Positive = 3
    timeout_s: Positive = 1800
    project_config: bool = False
    env: dict[str, str] = {}


class Cache(Table):
    """The table [cache]: whether runs start with a warm or a cold prompt cache."""

    regime: Literal["warm", "cold"] = "warm"
    ttl: Literal["5m", "1h"] = "5m"

    @property
    def pause_s(self) -> float:
        """The seconds to wait before each run."""
        if self.regime == "cold":
            return _COLD_PAUSE * TTL_SECONDS[self.ttl]
        return 0


class Sandbox(Table):
    """The table [sandbox]: whether runs are confined, where else they may write, and what credentials they see."""

    mode: Literal["auto", "required", "off"] = "auto"
    writable: Paths = []
    readable: Paths = []


class Cluster(Table):
    """The table [cluster]: how long to wait for a worker that has gone away."""

    grace_s: float = Field(default=600, ge=10)


class Decision(Table):
    """The verdict's thresholds, as fractions: 0.05 is 5%."""

    max_cost_rise: float = Field(default=0.0, ge=0, lt=1)
    min_saving: float = Field(default=0.05, ge=0, lt=1)
    success_margin: float = Field(default=0.15, gt=0, le=1)


class Arm(Table):
    """A table [arms.NAME]: what one arm gives Claude Code, and how to check that it acts."""

    append_system_prompt: str = ""
    append_system_prompt_file: PathText | None = None
    settings: PathText | None = None
    plugin_dir: Paths = []
    mcp_config: PathText | None = None
    env: dict[str, str] = {}
    args: Texts = []
    model: str | None = None
    effort: Effort | None = None
    version_command: str | None = None
    probe: Texts = []
    probe_excluded: Texts = []
    expect: Texts = []
    placebo: bool = False
    install: Command | None = None
    command: Command | None = None
    proxy: Command | None = None
    between: Between | None = None

    @property
    def tool_commands(self) -> list[str]:
        """Those that it has of its installer, its wrapper and its proxy."""
        return [command for command in (self.install, self.command, self.proxy) if command]

    @property
    def brings_tool(self) -> bool:
        """Whether it has an installer, a wrapper or a proxy."""
        return bool(self.tool_commands)

    @property
    def files(self) -> list[str]:
        """The paths that the arm names, as they are written."""
        named = (self.append_system_prompt_file, self.settings, self.mcp_config, *self.plugin_dir)
        return [path for path in named if path]


class Config(Table):
    """The whole of experiment.toml. docs/reference.md describes each key."""

    format: int
    repo: PathText
    tasks: Paths = Field(min_length=1)
    budget_usd: Positive
    commit: str = "HEAD"
    config_commit: Annotated[str, AfterValidator(_commit_hash)] | None = None
    verify: str = Field(default="bin/verify", min_length=1)
    verify_timeout_s: Positive = 900
    setup: str | None = None
    reset: str | None = None
    copy_files: RepoPaths = Field(default=[], alias="copy")
    exclude: RepoPaths = []
    reps: int | None = Field(default=None, gt=0, le=MAX_REPS)
    stop_early: bool = False
    agent: Agent = Agent()
    cache: Cache = Cache()
    sandbox: Sandbox = Sandbox()
    cluster: Cluster = Cluster()
    decision: Decision = Decision()
    arms: dict[str, Arm]

    @field_validator("arms")
    @classmethod
    def _names_fit_in_file_names(cls, arms: dict[str, Arm]) -> dict[str, Arm]:
        for name in arms:
            if name != name.strip() or not 0 < len(name) <= LONGEST_ARM_NAME or _UNFIT_FOR_FILE_NAME.search(name):
                raise ValueError(
                    f"rename {name!r}: at most {LONGEST_ARM_NAME} characters, no slash, and no number before a hyphen"
                )
        if len({name.casefold() for name in arms}) < len(arms):
            raise ValueError("two names differ only by case. Rename one")
        return arms

    @model_validator(mode="after")
    def _two_arms(self) -> Self:
        if len(self.arms) < 2:
            raise ValueError("an experiment needs two arms. Add [arms.A], the baseline, and [arms.B]")
        return self


@dataclass(frozen=True)
class Experiment:
    """An experiment's folder, with its settings and its tasks."""

    folder: Path
    config: Config
    tasks: list[Task]

    @property
    def file(self) -> Path:
        """The path of experiment.toml."""
        return self.folder / NAME

    @property
    def repo(self) -> Path:
        """The repository that the tasks are about."""
        return self.path(self.config.repo)

    @property
    def baseline(self) -> str:
        """The name of the baseline, which is the first arm."""
        return next(iter(self.config.arms))

    @cached_property
    def names(self) -> list[str]:
        """The names of the tasks."""
        return [task.name for task in self.tasks]

    @cached_property
    def conversations(self) -> dict[str, list[Task]]:
        """The tasks of each conversation, in order."""
        return conversations_of(self.tasks)

    @property
    def has_conversations(self) -> bool:
        """Whether any conversation has more than one step."""
        return len(self.conversations) < len(self.tasks)

    @property
    def follow_ups(self) -> list[str]:
        """The names of the steps that go on from the agent's own work."""
        return [task.name for steps in self.conversations.values() for task in steps[1:] if not task.front.commit]

    def steps_before(self, task: Task) -> list[Task]:
        """Return the tasks that come before this one in its conversation."""
        steps = self.conversations.get(task.conversation, [])
        return steps[: steps.index(task)] if task in steps else []

    @property
    def brings_tools(self) -> bool:
        """Whether any arm has an installer, a wrapper or a proxy."""
        return any(arm.brings_tool for arm in self.config.arms.values())

    def path(self, written: str) -> Path:
        """Return the absolute form of a path that is written in experiment.toml."""
        return (self.folder / Path(written).expanduser()).resolve()

    def verify_of(self, task: Task) -> str:
        """Return the command that decides whether a run of this task succeeded."""
        return task.front.verify or self.config.verify

    def model_of(self, arm: str) -> str:
        """Return the arm's model, or else the agent's."""
        return self.config.arms[arm].model or self.config.agent.model

    def effort_of(self, arm: str) -> str:
        """Return the arm's effort, or else the agent's."""
        return self.config.arms[arm].effort or self.config.agent.effort


def read_config(folder: Path) -> Config:
    """Read the folder's experiment.toml, without looking at the files that it names."""
    return read_toml(Config, folder / NAME)


def read_experiment(place: str | Path) -> Experiment:
    """Read an experiment and its tasks, given its folder or its file. Every path that it names must exist."""
    folder = Path(place)
    if folder.name == NAME:
        folder = folder.parent
    if not (folder / NAME).is_file():
        raise AbkitError(f"{folder}: no {NAME} here. Give an experiment's folder, or make one with `abkit init`.")
    config = read_config(folder)
    experiment = Experiment(folder.resolve(), config, tasks=[])
    for key, written in _named_paths(config):
        if not experiment.path(written).exists():
            raise AbkitError(
                f"{folder / NAME}: {key} names {written!r}, but {experiment.path(written)} does not exist. "
                "Correct the path; it is relative to this file."
            )
    return replace(experiment, tasks=read_tasks([experiment.path(path) for path in config.tasks]))


def _named_paths(config: Config) -> Iterator[tuple[str, str]]:
    """Yield each key that names a path, with that path as seen from experiment.toml."""
    yield "repo", config.repo
    for path in config.tasks:
        yield "tasks", path
    for name, arm in config.arms.items():
        for path in arm.files:
            yield f"arms.{name}", path
    for path in config.copy_files:
        yield "copy", f"{config.repo}/{path}"
    for path in config.sandbox.writable:
        yield "sandbox.writable", path
    for path in config.sandbox.readable:
        yield "sandbox.readable", path


def is_copy(folder: Path) -> bool:
    """Return whether a folder has the name of a dated copy."""
    return bool(_SUFFIX.search(folder.name))


def todays_copy(earlier: Path) -> Path:
    """Return the first of today's names on which nothing has been spent."""
    today = f"{_series(earlier)}-{date.today()}"
    folders = (earlier.with_name(today if number == 1 else f"{today}-{number}") for number in count(1))
    return next(folder for folder in folders if folder != earlier and not _is_paid_for(folder))


def later_copy(folder: Path) -> Path | None:
    """Return the latest copy on which money was spent, if it is later than this folder."""
    paid = [other for other in folder.parent.iterdir() if _series(other) == _series(folder) and _is_paid_for(other)]
    latest = max([folder, *paid], key=_order)
    return None if latest == folder else latest


def _series(folder: Path) -> str:
    return _SUFFIX.sub("", folder.name)


def _order(folder: Path) -> tuple[str, int]:
    found = _SUFFIX.search(folder.name)
    return (found[1], int(found[2] or 1)) if found else ("", 0)


def _is_paid_for(folder: Path) -> bool:
    return (folder / ledger.NAME).exists()
