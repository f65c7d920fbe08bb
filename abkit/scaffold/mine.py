"""Turn commits into tasks, keeping those that are red at the parent and green at the commit."""

import os
import re
import shlex
import shutil
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from abkit.display import count
from abkit.errors import AbkitError
from abkit.formats import experiment as experiment_file
from abkit.formats.experiment import Arm, Config, Experiment, read_config
from abkit.formats.tasks import FrontMatter, Task, task_text
from abkit.formats.text import FORMAT, read_text, write_text
from abkit.harness.session import exclusive_use
from abkit.progress import say
from abkit.scaffold import draft
from abkit.scaffold.detect import detect, narrowed
from abkit.scaffold.presets import TEMPLATES
from abkit.worker.check.task_check import trial
from abkit.worker.files import tree
from abkit.worker.files.git import git_text, top_level
from abkit.worker.files.starts import Start
from abkit.worker.lane import Lane
from abkit.worker.local import open_lanes

TRIES_PER_TASK = 5
LOG_TEMPLATE = "long-log.md.template"


@dataclass(frozen=True)
class _Tried:
    """What came of trying one commit as a task."""

    why_not: str | None  # None if it is sound
    log: str = ""  # of verify at the parent if it is sound, and else of the failure


def mine(place: Path, verify: str | None, out: Path | None, limit: int) -> None:
    """Draft up to `limit` new tasks from the history of the repository at `place`."""
    repo = top_level(place) if place.is_dir() else None
    if repo is None or not git_text(repo, "rev-list", "-1", "HEAD", check=False):
        raise AbkitError(
            f"{place}: not a git repository with commits. Tasks are mined from history; write others by hand."
        )
    out = out or _tasks_folder(repo)
    experiment = _experiment(repo, out, verify)
    known = _solutions_in(out)
    fresh = (commit for commit in draft.candidates(repo, "HEAD") if not commit.sha.startswith(known))
    tried = _draft_tasks(experiment, list(islice(fresh, TRIES_PER_TASK * limit)), verify, out, limit)
    kept = sum(each.why_not is None for each in tried)

    if not (out / LOG_TEMPLATE).exists():
        shutil.copyfile(TEMPLATES / LOG_TEMPLATE, out / LOG_TEMPLATE)
    if not kept and not known:
        logs = [each.log for each in tried if each.log]
        fix = f"Check `verify`, `setup` and `copy`. The last failure:\n{logs[-1]}" if logs else "Write tasks by hand."
        raise AbkitError(
            f"{repo}: no sound task among {count(len(tried), 'commit')} that change code and tests together. {fix}"
        )
    say(f"Wrote {count(kept, 'draft')} to {out}. Read each prompt, and edit it to say what a colleague would be told.")
    say(f"History has no long-log task: {out / LOG_TEMPLATE} shows how to write one.")
    if experiment.file.exists():
        print(f"Next: abkit tasks check {shlex.quote(os.path.relpath(experiment.folder))}")


def _draft_tasks(
    experiment: Experiment, commits: list[draft.Commit], verify: str | None, out: Path, limit: int
) -> list[_Tried]:
    """Try the commits in turn, and write a task for each sound one, until there are `limit`."""
    tried: list[_Tried] = []
    with exclusive_use(experiment.folder), open_lanes(experiment) as lanes:
        lane = lanes.lane()
        if lane.workspace.notes.exists():  # the workspace may hold a paid run's work
            raise AbkitError(
                f"{experiment.folder}: a collection was cut off here. Run `abkit check` on it first, which is free."
            )
        for commit in commits:
            start = lanes.starts.start_of(_task_of(commit, experiment, verify, out))
            tried.append(result := _try(lane, start))
            if result.why_not:
                say(f"skip {commit.sha[:10]} {commit.subject[:60]} ({result.why_not})")
                tree.remove(lane.workspace.saved(start))
                continue
            say(f"keep {commit.sha[:10]} {commit.subject[:60]}")
            prompt = draft.prompt(experiment.repo, commit, start.verify, result.log)
            write_text(start.task.path, task_text(replace(start.task, prompt=prompt)))
            if sum(each.why_not is None for each in tried) == limit:
                break
        if not experiment.file.exists():
            lanes.clear()
    return tried


def _task_of(commit: draft.Commit, experiment: Experiment, verify: str | None, out: Path) -> Task:
    """Return the task that a commit would make, as yet with no prompt."""
    path = out / f"{commit.name}.md"
    if path.exists():
        path = path.with_stem(f"{commit.name}-{commit.sha[:7]}")
    command = verify or narrowed(experiment.config.verify, commit.tests)
    is_the_experiments = not verify and command == experiment.config.verify and experiment.file.exists()
    front = FrontMatter(
        kind=commit.kind,
        commit=commit.parent[:12],
        solution=commit.sha[:12],
        verify=None if is_the_experiments else command,
    )
    return Task(path.stem, "", front, path)


def _try(lane: Lane, start: Start) -> _Tried:
    try:
        at_parent = trial(lane, start, solved=False)
        if at_parent.passed:
            return _Tried("passes at the parent")
        at_commit = trial(lane, start, solved=True)
    except AbkitError as error:
        return _Tried("cannot be set up", str(error))
    return _Tried(None, at_parent.log) if at_commit.passed else _Tried("fails at the commit", at_commit.tail)


def _tasks_folder(repo: Path) -> Path:
    """Return the kit's tasks folder: in the working folder if that is a kit, or else in the repository's ab/."""
    is_in_kit = Path("tasks").is_dir() and any(Path().glob(f"data/*/{experiment_file.NAME}"))
    if is_in_kit and not (repo / "ab").is_dir():
        return Path("tasks")
    return Path(os.path.relpath(repo / "ab" / "tasks"))


def _solutions_in(folder: Path) -> tuple[str, ...]:
    """Return the commits that the tasks in a folder were mined from."""
    texts = "\n".join(read_text(path) for path in folder.glob("*.md"))
    return tuple(re.findall(r"""^solution: *["']?(\w+)""", texts, re.M))


def _experiment(repo: Path, out: Path, verify: str | None) -> Experiment:
    """Return the kit's experiment, for its set-up and sandbox, or else one made from what can be detected."""
    arms = {"A": Arm(), "B": Arm()}
    for file in sorted(out.resolve().parent.glob(f"data/*/{experiment_file.NAME}")):
        found = Experiment(file.parent, read_config(file.parent).model_copy(update={"arms": arms}), [])
        if found.repo == repo:
            out.mkdir(parents=True, exist_ok=True)
            return found
    project = detect(repo)
    if not (verify or project.verify):
        raise AbkitError(f"{repo}: no test command was found. Give one with --verify.")
    if not verify:
        say(*(f"WARNING: {warning}" for warning in project.warnings))
    out.mkdir(parents=True, exist_ok=True)
    settings = {"format": FORMAT, "repo": str(repo), "tasks": ".", "budget_usd": 1, "arms": arms}
    detected = {"verify": verify or project.verify, "setup": project.setup, "copy": project.copy}
    return Experiment(out.resolve(), Config.model_validate(settings | detected), [])
