"""Read the prompts that an experiment's runs were given."""

from typing import NamedTuple

from abkit.analysis.loading.source import Source
from abkit.errors import AbkitError
from abkit.formats.digest import digest
from abkit.formats.experiment import Experiment, read_config
from abkit.formats.tasks import read_tasks


class Prompt(NamedTuple):
    """A task's prompt, as its file has it now."""

    text: str
    has_changed: bool  # since the plan was frozen


def read_prompts(source: Source) -> dict[str, Prompt]:
    """Return the prompts by task. Results are often shared without their tasks, so a missing file is no error."""
    if source.folder is None:
        return {}
    try:
        experiment = Experiment(source.folder.resolve(), read_config(source.folder), tasks=[])
    except AbkitError:
        return {}
    frozen = source.plan.fingerprint if source.plan else {}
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
