"""Copy what the user wrote for an experiment to a folder beside it."""

import shutil
from pathlib import Path

from abkit.errors import AbkitError
from abkit.formats.experiment import NAME, Experiment
from abkit.worker.files.starts import NOT_THE_USERS


def copy_without_results(experiment: Experiment, folder: Path) -> None:
    """Make the folder, with all of the experiment's files but experiment.toml and those that abkit stores."""
    if folder.exists() or experiment.repo.is_relative_to(experiment.folder):
        raise AbkitError(f"{folder}: cannot be made. It must not exist, and {NAME} must have a folder of its own.")

    def stored_in(parent: str, _names: list[str]) -> tuple[str, ...]:
        return (*NOT_THE_USERS, ".gitignore") if Path(parent) == experiment.folder else ()

    shutil.copytree(experiment.folder, folder, ignore=stored_in)
