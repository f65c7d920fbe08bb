"""Find what a blind review shows: the pairs of passing diffs, and the tasks' prompts."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from abkit.analysis import describe
from abkit.analysis.loading.source import read_source
from abkit.analysis.verdict import compare
from abkit.errors import AbkitError
from abkit.formats.digest import digest
from abkit.formats.experiment import Experiment, read_config
from abkit.formats.frozen_plan import Plan
from abkit.formats.judgements import PairKey
from abkit.formats.table.results import artifact_path
from abkit.formats.tasks import read_tasks


class Prompt(NamedTuple):
    """A task's prompt, as its file has it now."""

    text: str
    has_changed: bool  # since the plan was frozen


@dataclass(frozen=True)
class Material:
    """The pairs of an experiment in which both runs passed and left a diff."""

    folder: Path
    arms: tuple[str, str]
    differing: list[PairKey]
    identical: list[PairKey]
    prompts: dict[str, Prompt]  # without the tasks whose files cannot be read

    def diff(self, key: PairKey, arm: str) -> str:
        """Return the diff of one run."""
        return artifact_path(self.folder, *key, arm, "diff").read_text(encoding="utf-8", errors="replace")


def read_material(experiment: str | Path, treatment: str | None) -> Material:
    """Return what there is to review of this treatment against the baseline."""
    source = read_source(experiment)
    folder = (source.folder or Path(experiment)).resolve()
    evidence = compare(source.runs, treatment=treatment).evidence
    passed = describe.by_pair(evidence.runs, evidence.arms, "ok").eq(1).all(axis=1)
    differing: list[PairKey] = []
    identical: list[PairKey] = []
    for task, rep in passed.index[passed]:
        first, second = (artifact_path(folder, task, rep, arm, "diff") for arm in evidence.arms)
        if first.exists() and second.exists():
            group = identical if first.read_bytes() == second.read_bytes() else differing
            group.append((task, int(rep)))
    if not differing and not identical:
        raise AbkitError(f"{experiment}: no pair to review. It takes two passing runs, with their diffs in runs/.")
    return Material(folder, evidence.arms, differing, identical, _prompts(folder, source.plan))


def _prompts(folder: Path, plan: Plan | None) -> dict[str, Prompt]:
    """Return the prompts by task. A review needs only the diffs, so a file that cannot be read is no error."""
    try:
        experiment = Experiment(folder, read_config(folder), tasks=[])
    except AbkitError:
        return {}
    frozen = plan.fingerprint if plan else {}
    prompts = {}
    for place in experiment.config.tasks:
        try:
            tasks = read_tasks([experiment.path(place)])
        except AbkitError:
            continue
        for task in tasks:
            planned = frozen.get(f"task {task.name}: the prompt")
            prompts[task.name] = Prompt(task.prompt, has_changed=planned not in (None, digest(task.prompt)))
    return prompts
