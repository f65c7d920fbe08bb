"""Turn commits into tasks, keeping those that are red at the parent and green at the commit."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path

from abkit.display import count, printable
from abkit.errors import AbkitError
from abkit.formats import experiment as experiment_file
from abkit.formats.experiment import Arm, Config, Experiment, read_config
from abkit.formats.tasks import FrontMatter, Task, task_text
from abkit.formats.text import FORMAT, read_text, write_text
from abkit.harness.session import exclusive_use
from abkit.progress import Caution, Facts, say
from abkit.scaffold.detect import detect, narrowed
from abkit.scaffold.mining import choice
from abkit.scaffold.mining.commits import Commit, candidates
from abkit.scaffold.mining.draft import Draft, draft
from abkit.scaffold.mining.trials import Broken, Sound, Trials, Unfit
from abkit.scaffold.presets import TEMPLATES
from abkit.worker.files import tree
from abkit.worker.files.git import git_text, top_level
from abkit.worker.files.starts import Start
from abkit.worker.lane import Lane
from abkit.worker.local import open_lanes

TRIES_PER_TASK = 5
# Mining stops when this many commits in a row fail in the same way. It takes more once the set-up is known to work.
MOST_REPEATS = 3
MOST_REPEATS_ONCE_WORKING = 6
LOG_TEMPLATE = "long-log.md.template"


@dataclass(frozen=True)
class _Written:
    """A task's file, and the reasons why a person should edit its prompt."""

    commit: Commit
    path: Path
    doubts: list[str]


@dataclass
class _Search:
    """What has come of trying commits so far."""

    has_worked: bool  # some commit's tests have passed, now or in an earlier search
    tried: int = 0
    written: list[_Written] = field(default_factory=list)
    broken: list[Broken] = field(default_factory=list)
    repeats: int = 0  # of the last failure, in a row

    def record(self, result: Sound | Unfit | Broken) -> None:
        self.tried += 1
        if not isinstance(result, Broken):
            self.has_worked, self.repeats = True, 0
            return
        is_repeat = bool(self.broken) and self.broken[-1].signature == result.signature
        self.repeats = self.repeats + 1 if is_repeat else 1
        self.broken.append(result)

    @property
    def is_stuck(self) -> bool:
        return self.repeats >= (MOST_REPEATS_ONCE_WORKING if self.has_worked else MOST_REPEATS)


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
    fresh = [commit for commit in candidates(repo) if not commit.sha.startswith(known)]
    newest = date.fromtimestamp(int(git_text(repo, "log", "-1", "--format=%ct", "HEAD", "--")))
    search = _Search(has_worked=bool(known))

    say(f"Looking for {count(limit, 'task')} among {count(len(fresh), 'commit')} that change code and tests together.")
    with _own_lane(experiment) as lane:
        trials = Trials(lane)
        while fresh and len(search.written) < limit and search.tried < TRIES_PER_TASK * limit and not search.is_stuck:
            commit = choice.best(fresh, [each.commit for each in search.written], newest)
            fresh.remove(commit)
            say(f"[{len(search.written)}/{limit} kept] {_described(commit)}")
            start = lane.starts.start_of(_task_of(commit, experiment, verify, out))
            result = trials.run(start)
            if isinstance(result, Sound):
                search.written.append(_write(commit, start, draft(repo, commit, start.verify, result.red_log)))
                say(f"  keep {start.task.path}")
            else:
                _say_skipped(result, search.broken)
                tree.remove(lane.workspace.saved(start))
            search.record(result)

    if not (out / LOG_TEMPLATE).exists():
        shutil.copyfile(TEMPLATES / LOG_TEMPLATE, out / LOG_TEMPLATE)
    if not search.written and not known:
        raise AbkitError(
            f"{repo}: no sound task among {count(search.tried, 'commit')} that change code and tests together. "
            + _advice(search, experiment)
        )
    if search.is_stuck:
        say(Caution(_advice(search, experiment)))
    _say_what_to_read(search.written, out, newest)
    if experiment.file.exists():
        print(f"Next: abkit tasks check {shlex.quote(os.path.relpath(experiment.folder))}")


@contextmanager
def _own_lane(experiment: Experiment) -> Iterator[Lane]:
    """Yield a lane that nothing else is using. Without a kit, nothing of it is kept."""
    with exclusive_use(experiment.folder), open_lanes(experiment) as lanes:
        lane = lanes.lane()
        if lane.workspace.notes.exists():  # the workspace may hold a paid run's work
            raise AbkitError(
                f"{experiment.folder}: a collection was cut off here. Run `abkit check` on it first, which is free."
            )
        yield lane
        if not experiment.file.exists():
            lanes.clear()


def _described(commit: Commit) -> str:
    return f"{commit.sha[:10]} {commit.day} {printable(commit.subject[:60])} ({count(commit.code_lines, 'line')})"


def _write(commit: Commit, start: Start, drafted: Draft) -> _Written:
    """Write a task. Its doubts go in as comments of the front matter, which the agent never sees."""
    opening, _, rest = task_text(replace(start.task, prompt=drafted.prompt)).partition("\n")
    comments = [f"# Edit the prompt: {printable(doubt)}." for doubt in drafted.doubts]
    write_text(start.task.path, "\n".join([opening, *comments, rest]))
    return _Written(commit, start.task.path, drafted.doubts)


def _say_skipped(result: Unfit | Broken, earlier: list[Broken]) -> None:
    """Say why a commit is skipped, with the command's output unless the same error has been shown."""
    is_shown = isinstance(result, Broken) and any(each.signature == result.signature for each in earlier)
    say(f"  skip: {result.summary}")
    if result.details and not is_shown:
        say(result.details)


def _advice(search: _Search, experiment: Experiment) -> str:
    """Return what to do about a search that found too little."""
    if not search.broken:
        return "Write tasks by hand."
    last = search.broken[-1]
    fix = f"Check `verify`, `setup` and `copy` in {experiment.file}"
    if not experiment.file.exists():
        fix = "Give --verify, or run `abkit init` and set `verify`, `setup` and `copy` in its experiment.toml"
    what = "The last failure"
    if search.is_stuck:
        what = f"Mining stopped, since {search.repeats} commits in a row failed in the same way"
    return f"{what}:\n    {last.summary}\n{fix}, then run the same command again."


def _say_what_to_read(written: list[_Written], out: Path, newest: date) -> None:
    say(f"Wrote {count(len(written), 'draft')} to {out}. Each prompt should say what a colleague would be told.")
    if doubted := [f"{each.path}: {'; '.join(each.doubts)}" for each in written if each.doubts]:
        say(Facts("Read them all, and edit or delete these:", doubted))
    if old := [each.commit.day for each in written if choice.periods_old(each.commit, newest)]:
        say(
            Caution(
                f"too few recent commits made a task, so {len(old)} of {len(written)} are more than "
                f"{choice.RECENT_YEARS} years older than your newest commit, back to {min(old).year}. "
                "If they are unlike today's work, write others by hand."
            )
        )
    say(f"History has no long-log task: {out / LOG_TEMPLATE} shows how to write one.")


def _task_of(commit: Commit, experiment: Experiment, verify: str | None, out: Path) -> Task:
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
