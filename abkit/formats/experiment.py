"""Read experiment.toml, and find the files that it names."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from abkit.errors import AbkitError
from abkit.formats.schema import Model, read_toml
from abkit.formats.tasks import Task, read_tasks

NAME = "experiment.toml"
MAX_REPS = 200
TTL_SECONDS = {"5m": 300.0, "1h": 3600.0}


def _slashes(path: str) -> str:
    if re.search(r"[\x00-\x1f]", path):
        raise ValueError("Write paths with / in place of \\")
    return path.replace("\\", "/")


def _inside(path: str) -> str:
    if path.startswith(("/", "~")) or ".." in PurePosixPath(path).parts or not PurePosixPath(path).parts:
        raise ValueError("It should be a path inside the repository, relative to its root")
    return str(PurePosixPath(path))


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


PathText = Annotated[str, AfterValidator(_slashes)]
Texts = Annotated[list[str], BeforeValidator(_listed)]
Paths = Annotated[list[PathText], BeforeValidator(_listed)]
RepoPaths = Annotated[list[Annotated[PathText, AfterValidator(_inside)]], BeforeValidator(_listed)]
Positive = Annotated[float, Field(gt=0)]
Effort = Literal["low", "medium", "high", "xhigh", "max"]


class Table(Model):
    model_config = ConfigDict(strict=True)


class Agent(Table):
    command: str = Field(default="claude", min_length=1)
    auth: Literal["auto", "api-key", "subscription"] = "auto"
    model: str = "claude-sonnet-5-5"
    effort: Effort = "medium"
    tools: Texts = ["Bash", "Read", "Edit", "Write", "Agent", "Skill", "ToolSearch"]
    max_turns: int = Field(default=40, gt=0)
    max_budget_usd: Positive = 3
    timeout_s: Positive = 1800
    env: dict[str, str] = {}


class Cache(Table):
    regime: Literal["warm", "cold"] = "warm"
    ttl: Literal["5m", "1h"] = "5m"

    @property
    def pause_s(self) -> float:
        """The wait before each run."""
        return 1.03 * TTL_SECONDS[self.ttl] if self.regime == "cold" else 0


class Sandbox(Table):
    mode: Literal["auto", "required", "off"] = "auto"
    writable: Paths = []


class Decision(Table):
    """The verdict's thresholds, as fractions: 0.05 is 5%."""

    max_cost_rise: float = Field(default=0.0, ge=0, lt=1)
    min_saving: float = Field(default=0.05, ge=0, lt=1)
    success_margin: float = Field(default=0.15, gt=0, le=1)


class Arm(Table):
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

    @property
    def files(self) -> list[str]:
        named = (self.append_system_prompt_file, self.settings, self.mcp_config, *self.plugin_dir)
        return [path for path in named if path]


class Config(Table):
    format: int
    repo: PathText
    tasks: Paths = Field(min_length=1)
    budget_usd: Positive
    commit: str = "HEAD"
    verify: str = Field(default="bin/verify", min_length=1)
    verify_timeout_s: Positive = 900
    setup: str | None = None
    reset: str | None = None
    copy_files: RepoPaths = Field(default=[], alias="copy")
    exclude: RepoPaths = []
    reps: int = Field(default=6, gt=0, le=MAX_REPS)
    stop_early: bool = False
    agent: Agent = Agent()
    cache: Cache = Cache()
    sandbox: Sandbox = Sandbox()
    decision: Decision = Decision()
    arms: dict[str, Arm]

    @field_validator("arms")
    @classmethod
    def _names_fit_in_file_names(cls, arms: dict[str, Arm]) -> dict[str, Arm]:
        for name in arms:
            if name != name.strip() or not 0 < len(name) <= 40 or re.search(r"[/\\\x00-\x1f]|(^|-)\d+-", name):
                raise ValueError(f"rename {name!r}: at most 40 characters, no slash, and no number before a hyphen")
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
    folder: Path
    config: Config
    tasks: list[Task]

    @property
    def file(self) -> Path:
        return self.folder / NAME

    @property
    def repo(self) -> Path:
        return self.path(self.config.repo)

    @property
    def baseline(self) -> str:
        return next(iter(self.config.arms))

    def path(self, written: str) -> Path:
        return (self.folder / Path(written).expanduser()).resolve()

    def verify_of(self, task: Task) -> str:
        return task.front.verify or self.config.verify

    def model_of(self, arm: str) -> str:
        return self.config.arms[arm].model or self.config.agent.model

    def effort_of(self, arm: str) -> str:
        return self.config.arms[arm].effort or self.config.agent.effort


def read_config(folder: Path) -> Config:
    return read_toml(Config, folder / NAME)


def read_experiment(place: str | Path) -> Experiment:
    """The experiment with its tasks, once every path in it is known to exist."""
    folder = Path(place).parent if Path(place).name == NAME else Path(place)
    if not (folder / NAME).is_file():
        raise AbkitError(f"{folder}: no {NAME} here. Give an experiment's folder, or make one with `abkit init`.")
    config = read_config(folder)
    bare = Experiment(folder.resolve(), config, [])
    named = [("repo", config.repo), *(("tasks", path) for path in config.tasks)]
    named += [(f"arms.{name}", path) for name, arm in config.arms.items() for path in arm.files]
    named += [("copy", f"{config.repo}/{path}") for path in config.copy_files]
    named += [("sandbox.writable", path) for path in config.sandbox.writable]
    for key, written in named:
        if not bare.path(written).exists():
            raise AbkitError(
                f"{folder / NAME}: {key} names {written!r}, but {bare.path(written)} does not exist. "
                "Correct the path; it is relative to this file."
            )
    return Experiment(bare.folder, config, read_tasks([bare.path(path) for path in config.tasks]))
