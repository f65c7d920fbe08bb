"""Pack all that a worker needs of an experiment, since it shares no disk with the harness, and unpack it there."""

import io
import json
import os
import re
import shutil
import tarfile
from dataclasses import dataclass, replace
from pathlib import Path

from abkit.claude import arm_setup, environment
from abkit.claude.flags import deny_rules
from abkit.errors import AbkitError
from abkit.experiment.config import Arm, Experiment
from abkit.experiment.text import MB, digest, write_text
from abkit.scrub import secrets_in
from abkit.worker import tree
from abkit.worker.repository import copy_commits
from abkit.worker.starts import Starts, own_files

_SIZE_LIMIT = 2000 * MB
_EXPERIMENT, _REPO, _OUTSIDE = "experiment", "repo", "outside"
_RESULTS = (".html", ".ipynb")


@dataclass(frozen=True)
class Bundle:
    """An experiment as a worker sees it. Its files travel apart from this, and only to a worker that lacks them."""

    key: str  # changes with any of the files
    experiment: Experiment  # its paths lead into the unpacked files, and its commits are hashes
    private: list[str]  # the paths of the repository that no workspace may get

    def unpacked_in(self, folder: Path) -> Experiment:
        """Return the experiment whose files are in this folder."""
        return replace(self.experiment, folder=folder / _EXPERIMENT)


def describe(experiment: Experiment, starts: Starts) -> Bundle:
    """Return the bundle of an experiment. Raises an error if it would carry a key."""
    files = _files(experiment)
    _refuse_keys(experiment, files)
    moved = {path: f"../{name}" for name, path in files.items() if name.startswith(_OUTSIDE)}

    def relocated(written: str) -> str:
        path = experiment.path(written)
        return moved.get(path) or os.path.relpath(path, experiment.folder)

    def with_own_files(arm: Arm) -> Arm:
        keys = [key for key in ("append_system_prompt_file", "settings", "mcp_config") if getattr(arm, key)]
        paths = {key: relocated(getattr(arm, key)) for key in keys}
        return arm.model_copy(update=paths | {"plugin_dir": list(map(relocated, arm.plugin_dir))})

    arms = {name: with_own_files(arm) for name, arm in experiment.config.arms.items()}
    changes = {"repo": f"../{_REPO}", "tasks": [], "commit": starts.commit, "arms": arms}
    tasks = []
    for start in starts.by_task.values():
        commit = start.task.front.commit and start.commit  # a step with none goes on from the agent's work
        front = start.task.front.model_copy(update={"commit": commit, "solution": start.solution})
        tasks.append(replace(start.task, front=front, path=Path(start.task.path.name)))
    key = digest(_commits(starts), deny_rules([experiment.repo]), list(files), *files.values())
    described = Experiment(Path(), experiment.config.model_copy(update=changes), tasks)
    return Bundle(key, described, starts.repository.private)


def pack(experiment: Experiment, starts: Starts, scratch: Path) -> bytes:
    """Return the bundle's files as an archive: the commits, the arms' files, and what `copy` names."""
    repo, repository = tree.empty(scratch) / _REPO, starts.repository
    repo.mkdir()
    copy_commits(repository.objects, _commits(starts), repo, repository.folder)
    if denied := deny_rules([experiment.repo]):  # the rest of these settings may be personal
        write_text(repo / ".claude" / "settings.local.json", json.dumps({"permissions": {"deny": denied}}))
    (scratch / _EXPERIMENT).mkdir()
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1) as tar:
        for name, path in ({_REPO: repo, _EXPERIMENT: scratch / _EXPERIMENT} | _files(experiment)).items():
            tar.add(path.resolve(), name)
            if archive.tell() > _SIZE_LIMIT:
                raise AbkitError(
                    f"{experiment.file}: with {path}, a worker would be sent more than {_SIZE_LIMIT // MB:,} MB. "
                    "Have `setup` install what `copy` brings."
                )
    tree.remove(scratch)
    return archive.getvalue()


def unpack(archive: bytes, folder: Path) -> None:
    """Write a bundle's files to a new folder, all at once, since other workers may share the disk."""
    draft = tree.empty(folder.with_suffix(f".{os.urandom(4).hex()}"))
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(draft, filter="tar")
    try:
        draft.rename(folder)
    except OSError:  # another was quicker
        shutil.rmtree(draft)


def with_own_paths(message: str, experiment: Experiment) -> str:
    """Return a worker's message with the user's own experiment folder in place of the worker's copy."""
    return re.sub(rf"/\S*/bundle-\w+/{_EXPERIMENT}\b", lambda _: str(experiment.folder), message)


def _commits(starts: Starts) -> list[str]:
    of_tasks = [commit for start in starts.by_task.values() for commit in (start.commit, start.solution) if commit]
    return sorted({starts.commit, starts.config_commit, *of_tasks})


def _files(experiment: Experiment) -> dict[str, Path]:
    """Return the user's files and folders that a worker needs, by their paths in the bundle."""
    own = [path for path in own_files(experiment) if path.suffix not in _RESULTS]
    tasks = {*map(experiment.path, experiment.config.tasks), *(task.path for task in experiment.tasks)}
    files = {f"{_EXPERIMENT}/{path.name}": path for path in own if path not in tasks}
    named = [experiment.path(path) for arm in experiment.config.arms.values() for path in arm.files]
    for number, path in enumerate(dict.fromkeys(named)):
        if not path.is_relative_to(experiment.folder):
            files[f"{_OUTSIDE}/{number}/{path.name}"] = path
        elif not any(path.is_relative_to(sent) for sent in own):
            files[f"{_EXPERIMENT}/{path.relative_to(experiment.folder)}"] = path
    return files | {f"{_REPO}/{name}": experiment.repo / name for name in experiment.config.copy_files}


def _refuse_keys(experiment: Experiment, files: dict[str, Path]) -> None:
    fix = "No key may cross the network. Remove it, and export it where each worker runs."
    tables = [experiment.config.agent.env, *(arm.env for arm in experiment.config.arms.values())]
    tables += [(arm_setup.read_setup(experiment, arm).settings or {}).get("env", {}) for arm in experiment.config.arms]
    for name, value in (item for table in tables for item in table.items()):
        if environment.is_key(name, str(value)) and "$" not in str(value):
            raise AbkitError(f"{experiment.file}: an `env` gives {name} itself. {fix}")

    own_keys = secrets_in((name, value) for name, value in os.environ.items() if environment.is_key(name, value))
    key = re.compile(b"|".join([rb"sk-ant-\w+-[\w-]{40,}", *(re.escape(os.fsencode(own)) for own in own_keys)]))
    for path in (experiment.file, *files.values()):
        for file in (path, *path.rglob("*")):
            if file.is_file() and file.stat().st_size < MB and key.search(file.read_bytes()):
                raise AbkitError(f"{file}: this file holds an API key. {fix}")
