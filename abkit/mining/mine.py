"""Turn commits into tasks, keeping those that are red at the parent and green at the commit."""

import math
import os
import re
import shlex
import shutil
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cache
from pathlib import Path

from abkit.display import count, duration, printable
from abkit.errors import AbkitError, Stopped
from abkit.experiment.config import NAME, Arm, Config, Experiment, read_config
from abkit.experiment.tasks import FrontMatter, Task, task_text
from abkit.experiment.text import FORMAT, read_text, write_text
from abkit.harness.session import exclusive_use
from abkit.mining import runners
from abkit.mining.commits import Commit, candidates, oldest_first
from abkit.mining.draft import draft
from abkit.mining.runners import Failure, cause_of, in_log, in_results, narrowed, plain
from abkit.progress import Caution, Facts, say, with_notices
from abkit.worker import tree
from abkit.worker.check.task_check import judge
from abkit.worker.detect import detect
from abkit.worker.git import git_text, top_level
from abkit.worker.lane import Lane
from abkit.worker.local import LocalLanes, open_lanes
from abkit.worker.proof import trial
from abkit.worker.protocol import require_jobs
from abkit.worker.starts import Start

_TRIES_PER_TASK = 5
# Mining stops when this many commits in a row fail in the same way. It takes more once the set-up is known to work.
_MOST_REPEATS = 3
_MOST_REPEATS_ONCE_WORKING = 6
# Once verify has passed, it has hung if it takes this many times its longest pass, and at least this long.
_HUNG_FACTOR = 10
HUNG_AFTER_S = 60.0

_VARYING = re.compile(r"\S*/\S*|\d+")  # paths and numbers
_MOST_DEFAULT_JOBS = 4
_RECENT_YEARS = 2
_SMALL_LINES = 10
FEWEST_CONVERSATIONS = 8  # a verdict rests on their number, so a smaller set of tasks is of more use ungrouped
_LOG_TEMPLATE = "long-log.md.template"


def mine(
    place: Path, verify: str | None, out: Path | None, limit: int, jobs: int | None = None, prompts: int = 3
) -> None:
    """Draft up to `limit` new tasks from the history of the repository at `place`, `prompts` to a conversation."""
    repo = top_level(place) if place.is_dir() else None
    if repo is None or not git_text(repo, "rev-list", "-1", "HEAD", check=False):
        raise AbkitError(
            f"{place}: not a git repository with commits. Tasks are mined from history; write others by hand."
        )
    out = out or _tasks_folder(repo)
    experiment = _experiment(repo, out, verify)
    if jobs is None:  # `reset` is a sign of a database, which lanes may share
        jobs = 1 if experiment.config.reset else min(os.cpu_count() or 1, _MOST_DEFAULT_JOBS)
    require_jobs(jobs)
    search = _Search(experiment, verify, out, limit, jobs)

    among = count(len(search.queue), "commit")
    say(f"Looking for {count(limit, 'task')} among {among} that change code and tests together.")
    with _own_lanes(experiment) as lanes, ThreadPoolExecutor(jobs) as threads:
        try:
            working = [threads.submit(search.work, lanes.lane(number)) for number in range(1, jobs + 1)]
            for each in as_completed(working):
                each.result()
        finally:
            lanes.stop()
            threads.shutdown()
            _join_into_conversations(search.written, out, prompts)

    if not (out / _LOG_TEMPLATE).exists():
        shutil.copyfile(Path(__file__).with_name(_LOG_TEMPLATE), out / _LOG_TEMPLATE)
    if not search.written and not search.known:
        raise AbkitError(
            f"{repo}: no sound task among {count(search.tried, 'commit')} that change code and tests together. "
            + search.advice()
        )
    if search.is_stuck:
        say(Caution(search.advice()))
    _say_what_to_read(search.written, out, repo)
    if experiment.file.exists():
        print(f"Next: abkit tasks check {shlex.quote(os.path.relpath(experiment.folder))}")


def _tasks_folder(repo: Path) -> Path:
    """Return the kit's tasks folder: in the working folder if that is a kit, or else in the repository's ab/."""
    is_in_kit = Path("tasks").is_dir() and any(Path().glob(f"data/*/{NAME}"))
    if is_in_kit and not (repo / "ab").is_dir():
        return Path("tasks")
    return Path(os.path.relpath(repo / "ab" / "tasks"))


def _experiment(repo: Path, out: Path, verify: str | None) -> Experiment:
    """Return the kit's experiment, for its set-up and sandbox, or else one made from what can be detected."""
    arms = {"A": Arm(), "B": Arm()}
    for file in sorted(out.resolve().parent.glob(f"data/*/{NAME}")):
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


@contextmanager
def _own_lanes(experiment: Experiment) -> Iterator[LocalLanes]:
    """Yield lanes that nothing else is using, and remove their workspaces afterwards."""
    with exclusive_use(experiment.folder), open_lanes(experiment) as lanes:
        if any(lanes.folder.glob(f"lane-*/{lanes.lane().workspace.notes.name}")):  # it may hold a paid run's work
            raise AbkitError(
                f"{experiment.folder}: a collection was cut off here. Run `abkit check` on it first, which is free."
            )
        try:
            yield lanes
        finally:
            lanes.clear()


@dataclass(frozen=True)
class _Written:
    """A task's file, and the reasons why a person should edit its prompt."""

    commit: Commit
    path: Path
    doubts: list[str]


@dataclass(frozen=True)
class _Outcome:
    """What came of trying a commit. It makes a task unless there is a reason to skip it."""

    skip: str = ""
    log: str = ""  # of verify at the parent or, for a commit that is skipped, its end
    failed: list[Failure] = field(default_factory=list)
    is_broken: bool = False  # it cannot be set up, or its own tests do not pass: the fault may lie in the experiment

    @property
    def cause(self) -> str:
        """What is equal in two failures with the same cause."""
        return _VARYING.sub("", self.skip)


class _Search:
    """Hands commits to the lanes, each of which has a thread, and keeps what comes of them."""

    def __init__(self, experiment: Experiment, verify: str | None, out: Path, limit: int, jobs: int) -> None:
        self._experiment, self._verify, self._out, self._limit, self._jobs = experiment, verify, out, limit, jobs
        self._texts = [read_text(path) for path in out.glob("*.md")]  # of the tasks, old and new
        self._names = {path.stem for path in out.glob("*.md")}
        self.known = tuple(re.findall(r"""^solution: *["']?(\w+)""", "\n".join(self._texts), re.M))
        self.queue = [commit for commit in candidates(experiment.repo) if not commit.sha.startswith(self.known)]
        self.tried = 0
        self.written: list[_Written] = []
        self._broken: list[_Outcome] = []
        self._repeats = 0  # of the last failure, in a row
        self._oldest_working = math.inf  # the time of a commit whose tests have passed
        self._too_old = 0  # commits up to this time seem not to work with today's set-up
        self._handed_out = 0  # and not yet tried
        self._lock = threading.Lock()

    @property
    def is_stuck(self) -> bool:
        has_worked = self.known or self._oldest_working < math.inf
        return self._repeats >= (_MOST_REPEATS_ONCE_WORKING if has_worked else _MOST_REPEATS)

    def work(self, lane: Lane) -> None:
        """Try commits in one lane until no more are needed."""
        trials = _Trials(lane)
        with self._lock:
            dependencies = cache(lane.starts.repository.dependencies)
        while share := self._next_share(dependencies):
            while share:
                commit = share.pop(0)
                with self._lock:
                    start = lane.starts.start_of(self._task_of(commit))
                result = trials.run(start, commit)
                with self._lock:
                    self._record(commit, start, result)
                    if self.is_stuck or (self._repeats > 1 and commit.time < self._oldest_working):
                        self._postpone(share, commit)
                        share = []

    def advice(self) -> str:
        """Return what to do about a search that found too little."""
        if not self._broken:
            return "Write tasks by hand."
        fix = f"Check `verify`, `setup` and `copy` in {self._experiment.file}"
        if not self._experiment.file.exists():
            fix = "Give --verify, or run `abkit init` and set `verify`, `setup` and `copy` in its experiment.toml"
        what = "The last failure"
        if self.is_stuck:
            what = f"Mining stopped, since {self._repeats} commits in a row failed in the same way"
        shared = " If the tests share a port, a database or an install, add --jobs 1." if self._jobs > 1 else ""
        return f"{what}:\n    {self._broken[-1].skip}\n{fix}, then run the same command again.{shared}"

    def _next_share(self, dependencies: Callable[[str], object]) -> list[Commit]:
        """Return the best commit, with others that are needed and can use the same install.

        The oldest is first, since an install is only ever carried forward in history.
        """
        with self._lock:
            room = min(self._limit - len(self.written), _TRIES_PER_TASK * self._limit - self.tried) - self._handed_out
            needed = [] if self.is_stuck else self.queue[:room]
            alike = [commit for commit in needed if dependencies(commit.parent) == dependencies(needed[0].parent)]
            share = alike[: math.ceil(room / self._jobs)]
            self.queue = [commit for commit in self.queue if commit not in share]
            self._handed_out += len(share)
            return sorted(share, key=lambda commit: commit.time, reverse=True)[::-1]  # the queue has ties newest first

    def _postpone(self, share: list[Commit], broken: Commit) -> None:
        """Take back the rest of a share. It goes last with all older commits, which keep failing."""
        self._handed_out -= len(share)
        self._too_old = max(self._too_old, *(commit.time for commit in [broken, *share]))
        self.queue += share
        self.queue.sort(key=lambda commit: (commit.time > self._too_old, commit.promise), reverse=True)

    def _task_of(self, commit: Commit) -> Task:
        """Return the task that a commit would make, as yet with no prompt."""
        name = f"{commit.name}-{commit.sha[:7]}" if commit.name in self._names else commit.name
        self._names.add(name)
        usual = self._experiment.config.verify
        command = self._verify or narrowed(usual, commit.tests, commit.package_json)
        is_the_experiments = not self._verify and command == usual and self._experiment.file.exists()
        front = FrontMatter(
            kind=commit.kind,
            commit=commit.parent[:12],
            solution=commit.sha[:12],
            verify=None if is_the_experiments else command,
        )
        return Task(name, "", front, self._out / f"{name}.md")

    def _record(self, commit: Commit, start: Start, result: _Outcome) -> None:
        self.tried += 1
        self._handed_out -= 1
        seen, details = [each.cause for each in self._broken], plain(result.log)
        if result.is_broken:
            self._repeats = self._repeats + 1 if seen[-1:] == [result.cause] else 1
            self._broken.append(result)
            details = "" if result.cause in seen else details
        else:
            self._repeats, self._oldest_working = 0, min(self._oldest_working, commit.time)
        outcome = [f"  skip: {result.skip}", details] if result.skip else [self._write(commit, start.task, result)]
        change = f"{commit.sha[:10]} {commit.day} {printable(commit.subject[:60])} ({count(commit.code_lines, 'line')})"
        say(f"[{len(self.written)}/{self._limit} kept] {change}", *filter(None, outcome))

    def _write(self, commit: Commit, task: Task, sound: _Outcome) -> str:
        """Write a task unless another has its prompt, and return what to tell the user."""
        drafted = draft(commit, sound.failed, sound.log)
        if any(text.rstrip().endswith(f"---\n{drafted.prompt}") for text in self._texts):
            return "  skip: another task has the same prompt"
        opening, _, rest = task_text(replace(task, prompt=drafted.prompt)).partition("\n")
        comments = [f"# Edit the prompt: {printable(doubt)}." for doubt in drafted.doubts]  # the agent never sees them
        self._texts.append("\n".join([opening, *comments, rest]))
        write_text(task.path, self._texts[-1])
        self.written.append(_Written(commit, task.path, drafted.doubts))
        return f"  keep {task.path}"


class _Trials:
    """Tries commits in one lane, and learns how long their tests take."""

    def __init__(self, lane: Lane) -> None:
        self._lane = lane
        self._longest_pass_s: float | None = None

    def run(self, start: Start, commit: Commit) -> _Outcome:
        """Run verify at the commit and then at its parent. That order gives a limit for a bug that is a hang."""
        try:
            return self._run(start, commit)
        except Stopped:
            raise
        except AbkitError as error:
            headline, _, log = str(error).partition("\n")
            cause = cause_of(log) or headline.replace(f" for task {start.task.name}", "")
            return _Outcome(f"cannot be set up: {cause}", f"    {error}", is_broken=True)

    def _run(self, start: Start, commit: Commit) -> _Outcome:
        limit_s = self._limit_s()
        at_commit = trial(self._lane, start, solved=True, limit_s=limit_s)
        if at_commit.was_cut_short:
            return _Outcome(f"hangs at the commit, stopped after {duration(limit_s)}", at_commit.tail, is_broken=True)
        if not at_commit.passed:
            said = [each.message[0] for each in self._failed_tests(start, commit, limit_s) or [] if each.message]
            cause = cause_of(said[0] if said else at_commit.log) or f"exit {at_commit.code}, with no output"
            return _Outcome(f"fails at the commit: {cause}", at_commit.tail, is_broken=True)

        self._longest_pass_s = max(at_commit.seconds, self._longest_pass_s or 0)
        limit_s = self._limit_s()
        at_parent = trial(self._lane, start, solved=False, limit_s=limit_s)
        if at_parent.was_cut_short:  # an agent that ran these tests would wait too, in every paid run
            return _Outcome(f"hangs at the parent, stopped after {duration(limit_s)}", at_parent.tail)
        if at_parent.passed:
            return _Outcome("passes at the parent")

        failed = self._failed_tests(start, commit, limit_s)
        if failed is None:
            return _Outcome("its tests pass at the parent, so verify is flaky there or fails for another reason")
        if fault := judge(self._lane, start, at_parent, at_commit):  # it stores the proof for `tasks check`
            return _Outcome(fault)
        return _Outcome(log=at_parent.log, failed=failed or in_log(at_parent.log))

    def _failed_tests(self, start: Start, commit: Commit, limit_s: float) -> list[Failure] | None:
        """Ask the test runner what fails in the workspace. Returns None if it passes, and no test if it cannot tell.

        This is a run of its own, since a proof holds only for the very command that made it.
        """
        command = runners.asking_for_results(start.verify, commit.tests, commit.package_json)
        if not command:
            return []
        file = tree.clear_way(self._lane.workspace.path, runners.RESULTS)
        with with_notices(f"{start.task.name}: listing the failures", limit_s):
            if self._lane.verify(replace(start, verify=command), limit_s).passed:
                return None
        return in_results(file.read_bytes(), self._lane.machine.scrubber.text) if file.is_file() else []

    def _limit_s(self) -> float:
        """Return how long verify may take. A limit that the user has set is never shortened."""
        config = self._lane.experiment.config
        if self._longest_pass_s is None or "verify_timeout_s" in config.model_fields_set:
            return config.verify_timeout_s
        return min(config.verify_timeout_s, max(HUNG_AFTER_S, _HUNG_FACTOR * self._longest_pass_s))


def _join_into_conversations(written: list[_Written], out: Path, prompts: int) -> None:
    """Make each run of neighbours in history a conversation, if the folder then has enough. Older files stay as is."""
    paths = {each.commit.sha: each.path for each in written if each.path.exists()}  # the user may be reading along
    if prompts < 2 or len(paths) < 2:
        return
    texts = "\n".join(map(read_text, out.glob("*.md")))
    existing = set(re.findall(r"""^conversation: *["']?([^"'\s]+)""", texts, re.M))
    if len(existing) + len(paths) // prompts < FEWEST_CONVERSATIONS:
        needed = (FEWEST_CONVERSATIONS - len(existing)) * prompts
        say(
            f"These {len(paths)} stay single tasks: a verdict needs at least {FEWEST_CONVERSATIONS} conversations, "
            f"which takes {needed} new tasks with --prompts {prompts}."
        )
        return
    commits = oldest_first([each.commit for each in written if each.commit.sha in paths])
    groups = [commits[first : first + prompts] for first in range(0, len(commits) - 1, prompts)]  # one left stays alone
    for group in groups:
        name = f"{group[0].day}-{group[0].sha[:7]}"
        while name in existing:  # its first step was deleted, and has been mined again
            name += "-again"
        for step, commit in enumerate(group, 1):
            text = read_text(paths[commit.sha])
            write_text(paths[commit.sha], text.replace("---\n", f"---\nconversation: {name}\nstep: {step}\n", 1))
    say(f"Neighbours in history make {count(len(groups), 'conversation')} of up to {prompts} prompts, oldest first.")


def _say_what_to_read(written: list[_Written], out: Path, repo: Path) -> None:
    kinds = Counter(each.commit.kind for each in written).most_common()
    of_kinds = f" ({', '.join(f'{kind}: {number}' for kind, number in kinds)})" if kinds else ""
    say(f"Wrote {count(len(written), 'draft')} to {out}{of_kinds}. Each should say what a colleague would be told.")
    if doubted := [f"{each.path}: {'; '.join(each.doubts)}" for each in written if each.doubts]:
        say(Facts("Read them all, and edit or delete these:", doubted))
    newest = date.fromtimestamp(int(git_text(repo, "log", "-1", "--format=%ct", "HEAD", "--")))
    old = sum((newest - each.commit.day).days > 365 * _RECENT_YEARS for each in written)
    small = sum(each.commit.code_lines < _SMALL_LINES for each in written)
    lacks = {
        f"{old} of {len(written)} date from over {_RECENT_YEARS} years before your newest commit": old,
        f"{small} of {len(written)} change fewer than {_SMALL_LINES} lines of code": small,
    }
    if said := " and ".join(lack for lack, number in lacks.items() if number):
        say(Caution(f"history has few better commits, so {said}. If they are unlike today's work, write others."))
    say(f"History has no long-log task: {out / _LOG_TEMPLATE} shows how to write one.")
