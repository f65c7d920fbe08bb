"""Turn commits into tasks, keeping those that are red at the parent and green at the commit."""

import os
import re
import shlex
import shutil
from dataclasses import replace
from itertools import islice
from pathlib import Path

from abkit.display import count
from abkit.errors import AbkitError
from abkit.formats import experiment as experiment_file
from abkit.formats.experiment import Arm, Config, Experiment, read_config
from abkit.formats.tasks import FrontMatter, Task, task_text
from abkit.formats.text import FORMAT, read_text, write_text
from abkit.harness.grade import notes_on
from abkit.harness.session import say
from abkit.harness.store import Books
from abkit.scaffold import draft
from abkit.scaffold.detect import detect, narrowed
from abkit.scaffold.init import TEMPLATES
from abkit.worker.files import tree
from abkit.worker.files.git import git_text, top_level
from abkit.worker.lane import Lane
from abkit.worker.rig import open_rig
from abkit.worker.task_check import trial

TRIES_PER_TASK = 5
LOG_TEMPLATE = "long-log.md.template"


def mine(place: Path, verify: str | None, out: Path | None, limit: int) -> None:
    repo = top_level(place) if place.is_dir() else None
    if repo is None or not git_text(repo, "rev-list", "-1", "HEAD", check=False):
        raise AbkitError(
            f"{place}: not a git repository with commits. Tasks are mined from history; write others by hand."
        )
    in_kit = (
        Path("tasks").is_dir() and any(Path().glob(f"data/*/{experiment_file.NAME}")) and not (repo / "ab").is_dir()
    )
    out = out or Path("tasks" if in_kit else os.path.relpath(repo / "ab" / "tasks"))
    experiment = _experiment(repo, out, verify)
    known = re.findall(r"""^solution: *["']?(\w+)""", "\n".join(read_text(path) for path in out.glob("*.md")), re.M)
    fresh = (commit for commit in draft.candidates(repo, "HEAD") if not commit.sha.startswith(tuple(known)))
    kept, tried, last_log = 0, 0, ""
    with open_rig(experiment) as rig:
        lane, books = Lane(rig), Books(experiment.folder, 0)
        if any(notes_on(lane, attempt) for attempt in books.ungraded()):  # the workspace holds a paid run's work
            raise AbkitError(
                f"{experiment.folder}: a collection was cut off here. Run `abkit check` on it first, which is free."
            )
        for commit in islice(fresh, TRIES_PER_TASK * limit):
            tried += 1
            command = verify or narrowed(rig.config.verify, commit.tests)
            path = out / f"{commit.name}.md"
            path = path.with_stem(f"{commit.name}-{commit.sha[:7]}") if path.exists() else path
            own = command if verify or command != rig.config.verify or not experiment.file.exists() else None
            front = FrontMatter(kind=commit.kind, commit=commit.parent[:12], solution=commit.sha[:12], verify=own)
            start = rig.start_of(Task(path.stem, "", front, path))
            try:
                red = trial(lane, start, solved=False)
                green = None if red.passed else trial(lane, start, solved=True)
                why_not = "passes at the parent" if green is None else "" if green.passed else "fails at the commit"
                last_log = green.tail if green and why_not else last_log
            except AbkitError as error:
                why_not, last_log = "cannot be set up", str(error)
            say(f"{'skip' if why_not else 'keep'} {commit.sha[:10]} {commit.subject[:60]}{why_not and f' ({why_not})'}")
            if why_not:
                tree.remove(lane.workspace.saved(start))
                continue
            write_text(path, task_text(replace(start.task, prompt=draft.prompt(repo, commit, command, red.log))))
            if (kept := kept + 1) == limit:
                break
        if not experiment.file.exists():
            rig.clear()
    if not (out / LOG_TEMPLATE).exists():
        shutil.copyfile(TEMPLATES / LOG_TEMPLATE, out / LOG_TEMPLATE)
    if not kept and not known:
        cause = (
            f"Check `verify`, `setup` and `copy`. The last failure:\n{last_log}" if last_log else "Write tasks by hand."
        )
        raise AbkitError(
            f"{repo}: no sound task among {count(tried, 'commit')} that change code and tests together. {cause}"
        )
    say(f"Wrote {count(kept, 'draft')} to {out}. Read each prompt, and edit it to say what a colleague would be told.")
    say(f"History has no long-log task: {out / LOG_TEMPLATE} shows how to write one.")
    if experiment.file.exists():
        print(f"Next: abkit tasks check {shlex.quote(os.path.relpath(experiment.folder))}")


def _experiment(repo: Path, out: Path, verify: str | None) -> Experiment:
    """The kit's experiment, for its set-up and sandbox, or else one made from what can be detected."""
    arms = {"A": Arm(), "B": Arm()}
    for file in sorted(out.resolve().parent.glob(f"data/*/{experiment_file.NAME}")):
        found = Experiment(file.parent, read_config(file.parent).model_copy(update={"arms": arms}), [])
        if found.repo == repo:
            out.mkdir(parents=True, exist_ok=True)
            return found
    project = detect(repo)
    if not (verify or project.verify):
        raise AbkitError(f"{repo}: no test command was found. Give one with --verify.")
    say(*(f"WARNING: {warning}" for warning in project.warnings if not verify))
    out.mkdir(parents=True, exist_ok=True)
    settings = {"format": FORMAT, "repo": str(repo), "tasks": ".", "budget_usd": 1, "arms": arms}
    detected = {"verify": verify or project.verify, "setup": project.setup, "copy": project.copy}
    return Experiment(out.resolve(), Config.model_validate(settings | detected), [])
