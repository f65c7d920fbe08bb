"""Read and write plan.json: what was decided before the first measured run."""

import re
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from abkit.formats.experiment import Cache, Decision
from abkit.formats.schema import Stored, read_stored, write_stored
from abkit.formats.text import FORMAT

NAME = "plan.json"

Fingerprint = dict[str, str]
SET_UP = "the project's set-up of Claude Code"
# The starts of keys that not every stored plan has. Each kind is compared only if both fingerprints have some.
ENV_VALUES, SET_UP_FILE = "a value in the env of ", "the set-up's file "

# What shows in a paid run that a treatment acted: a hook's answer, a call of its tool, or just that it was set up.
ActsBy = Literal["hook", "call", "setup", "unseen", "nothing"]
HOOK_ACTS = "hook"  # among an arm's `calls`: a hook that acts is the tool's, and so is a use of it


class PlannedArm(Stored):
    """What was known of one arm when the plan was frozen."""

    model: str = ""
    effort: str = ""
    tool_version: str = ""
    acts_by: ActsBy = "nothing"  # as `abkit check` found
    placebo: bool = False
    calls: list[str] = []  # how the agent calls its tool: the start of a tool's name, or such as "Bash:rtk"
    caveats: list[str] = []  # why its reported cost is wrong, which leaves it with no verdict
    commands: list[str] = []  # its installer, wrapper and proxy
    installed: list[str] = []  # the configuration files that its installer wrote
    install_s: float | None = None  # the installer's median time for one task


class Plan(Stored):
    """The content of plan.json."""

    format: int = FORMAT
    frozen_at: str = ""
    effect: float | None = None  # the saving that `abkit plan` planned for; None if `collect` froze it
    run_usd: float | None = None  # what `abkit plan` expected a run to cost
    reps: int = Field(gt=0)
    looks: list[PositiveInt] = Field(min_length=1)  # the numbers of repetitions after which a verdict may be given
    extensions: list[PositiveInt] = []  # the number of repetitions after each extension
    budget_stop: PositiveInt | None = None  # the whole repetitions done when the money ran out
    decision: Decision = Decision()
    arms: dict[str, PlannedArm]
    tasks: dict[str, str]  # name: start commit
    commit: str = ""  # what the experiment's `commit` resolved to
    project_config: bool = False
    cache: Cache = Cache()
    cli_version: str = ""
    abkit_version: str = ""
    sandboxed: bool = False
    payer: str = ""
    notional: bool = False  # a subscription pays, so the dollars are list prices and no bill
    fingerprint: Fingerprint = {}  # all that must not change, by the name a user knows it by

    @model_validator(mode="after")
    def _looks_rise(self) -> Self:
        if self.looks != sorted(set(self.looks)) or self.looks[-1] != self.reps:
            raise ValueError("looks must rise, and end at reps. Restore the file as abkit wrote it")
        return self

    @property
    def target(self) -> int:
        """The repetitions to collect, extensions included."""
        return self.extensions[-1] if self.extensions else self.reps


def read_plan(folder: Path) -> Plan | None:
    """Return the folder's plan, or None if none has been frozen."""
    return read_stored(Plan, folder / NAME)


def write_plan(folder: Path, plan: Plan) -> None:
    """Write the folder's plan.json."""
    write_stored(folder / NAME, plan)


def changes(frozen: Fingerprint, now: Fingerprint, whole: bool = True) -> list[str]:
    """Return each difference in words. Unless `whole`, `now` is only a part of the fingerprint."""
    keys = {**now, **frozen} if whole else now
    differing = [key for key in keys if frozen.get(key) != now.get(key)]
    for kind in (ENV_VALUES, SET_UP_FILE):
        if not all(any(key.startswith(kind) for key in each) for each in (frozen, now)):
            differing = [key for key in differing if not key.startswith(kind)]
    if any(key.startswith(SET_UP_FILE) for key in differing):
        differing = [key for key in differing if key != SET_UP]
    return list(dict.fromkeys(_change(key, frozen.get(key), now.get(key)) for key in differing))


def _change(key: str, before: str | None, after: str | None) -> str:
    owner = key.rpartition(": ")[0] or key  # the task or the arm
    if (before is None or after is None) and "install" in key.rpartition(": ")[2]:
        owner = key  # an arm can gain or lose these
    if before is None:
        return f"{owner} was added"
    if after is None:
        return f"{owner} was removed"
    if re.fullmatch(r"[0-9a-f]{12}", after):
        return f"{key} changed"
    return f"{key} changed from {before or 'none'} to {after or 'none'}"
