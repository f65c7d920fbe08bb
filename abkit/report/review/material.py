"""Find what a blind review shows: the pairs of passing diffs, less what would give an arm away."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from abkit.analysis import describe
from abkit.analysis.loading.source import Source, read_source
from abkit.analysis.verdict import compare
from abkit.errors import AbkitError
from abkit.formats.judgements import PairKey
from abkit.formats.ledger import Key
from abkit.formats.table.results import artifact_path
from abkit.report.prompts import Prompt, read_prompts

_FILE_START = re.compile(r"^(?=diff --git )", re.M)
_FILE_NAME = re.compile(r'diff --git .* "?b/(.*?)"?$', re.M)

Diff = list[tuple[str, str]]  # each file's path, and its part of the diff


@dataclass(frozen=True)
class Material:
    """The pairs of an experiment in which both runs passed and left a diff."""

    folder: Path
    arms: tuple[str, str]
    differing: list[PairKey]
    identical: list[PairKey]
    prompts: dict[str, Prompt]  # without the tasks whose files cannot be read
    diffs: dict[Key, str]
    has_left_out: bool  # any file that marks an arm

    def can_show(self, key: PairKey) -> bool:
        """Return whether both of a pair's diffs could be read."""
        return all((*key, arm) in self.diffs for arm in self.arms)


def read_material(experiment: str | Path, treatment: str | None) -> Material:
    """Return what there is to review of this treatment against the baseline."""
    source = read_source(experiment)
    folder = (source.folder or Path(experiment)).resolve()
    evidence = compare(source.runs, treatment=treatment).evidence
    whole = {}
    for run in evidence.runs[["task", "rep", "cond"]].itertuples(index=False, name=None):
        if (path := artifact_path(folder, run[0], run[1], run[2], "diff")).is_file():
            whole[run] = _by_file(path.read_text(encoding="utf-8", errors="replace"))
    marks = _marks(whole, source)
    diffs = {run: "".join(part for path, part in diff if (run, path) not in marks) for run, diff in whole.items()}

    passed = describe.by_pair(evidence.runs, evidence.arms, "ok").eq(1).all(axis=1)
    differing: list[PairKey] = []
    identical: list[PairKey] = []
    for task, rep in passed.index[passed]:
        first, second = (diffs.get((task, rep, arm)) for arm in evidence.arms)
        if first is not None and second is not None:
            (identical if first == second else differing).append((task, int(rep)))
    if not differing and not identical:
        raise AbkitError(f"{experiment}: no pair to review. It takes two passing runs, with their diffs in runs/.")
    return Material(folder, evidence.arms, differing, identical, read_prompts(source), diffs, bool(marks))


def _by_file(diff: str) -> Diff:
    return [(name[1] if (name := _FILE_NAME.match(part)) else "", part) for part in _FILE_START.split(diff)]


def _marks(diffs: dict[Key, Diff], source: Source) -> set[tuple[Key, str]]:
    """Return each run's files that tell its arm, which are in a place that the other arm never changes.

    Such a file is a tool's if it is hidden or its place recurs, unless the agent itself named it. One that the agent
    names is its work, and stays, unless the arm writes that very file on most tasks.
    """
    runs_at: dict[PurePosixPath, set[Key]] = defaultdict(set)
    changed = [(run, path) for run, diff in diffs.items() for path, _ in diff if path]
    for run, path in changed:
        for place in _places(path):
            runs_at[place].add(run)
    arms_at = {place: {arm for _, _, arm in runs} for place, runs in runs_at.items()}
    most_tasks = max(len({task for task, _, _ in diffs}) / 2, 1)

    marks = set()
    for run, path in changed:
        own = [place for place in _places(path) if len(arms_at[place]) == 1]
        if not own:
            continue
        is_tools = any(place.name.startswith(".") or len(runs_at[place]) > 1 for place in own)
        is_habit = len({task for task, _, _ in runs_at[own[0]]}) > most_tasks
        calls = source.accounts[run].charges if run in source.accounts else []
        is_named = any(own[0].name in f"{call.file} {call.command}" for call in calls)
        if is_habit or (is_tools and not is_named):
            marks.add((run, path))
    return marks


def _places(path: str) -> list[PurePosixPath]:
    """Return a file, and then the folders that hold it."""
    file = PurePosixPath(path)
    return [file, *file.parents[:-1]]
