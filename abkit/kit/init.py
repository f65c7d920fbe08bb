"""Write the kit (a Makefile, the notebooks and a first experiment) into a folder of the user's repository."""

import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from importlib.metadata import distribution
from pathlib import Path
from string import Template
from typing import Any

import tomlkit

from abkit.errors import AbkitError
from abkit.experiment import config
from abkit.experiment.config import is_copy
from abkit.experiment.text import read_text, write_text
from abkit.kit import packaged
from abkit.kit.copies import copy_without_results
from abkit.kit.presets import CONCISE, TEMPLATES, Preset, installing, joined, parts_of, preset
from abkit.worker.detect import Project, detect
from abkit.worker.git import top_level
from abkit.worker.starts import NOT_THE_USERS

_RECORD = ("plan.json", "ledger.jsonl", "results.csv", "review.json", "pilot/results.csv")  # all that a resume needs
NOTEBOOKS = ("screen", "plan", "collect", "explore", "review", "report")
_RTK_INSTRUCTIONS = ("RTK.md", ".claude/RTK.md")


def init(
    folder: Path, tools: list[str], installers: Sequence[str] = (), ci: bool = False, model: str | None = None
) -> None:
    """Write the kit, with one arm for each tool and installer, and print the next command. No file is overwritten."""
    repo = _repository_of(folder)
    if not (tools or installers):
        if ci and (laid := _experiments_in(folder)):
            _write_workflows(repo, laid)
            return
        tools = ["placebo"]
    if len(tools) == 1 and not (installers or model) and (measured := _experiment_with(folder, parts_of(tools[0]))):
        together = _write_together(measured, tools[0])
        if ci:
            _write_workflows(repo, [together])
        print(f"Next: {shlex.join(_next_command(repo, folder, together))}")
        return
    presets = {_arm_name(tool): preset(tool, repo, model) for tool in tools}
    for name, arm in map(installing, installers):
        while name.casefold() in ("concise", *map(str.casefold, presets)):
            name += "_"
        presets[name] = arm
    project = detect(repo)
    name = "-".join(presets)
    experiment_folder = folder / "data" / name
    experiment_file = experiment_folder / config.NAME

    files: dict[Path, str | Path] = {
        folder / "Makefile": _filled("Makefile", name=name, source=_install_source()),
        folder / "local.mk": f"# This machine's Python, which has abkit.\nPYTHON := {shlex.quote(sys.executable)}\n",
        folder / ".gitignore": "local.mk\n.venv/\n.ipynb_checkpoints/\nreports/\n",
        experiment_file: _experiment_toml(repo, experiment_folder.resolve(), project, presets, model),
    }
    for arm in presets.values():
        files |= {experiment_folder / file: content for file, content in arm.files.items()}
    for notebook in NOTEBOOKS:
        text = packaged(notebook).read_text(encoding="utf-8")
        files[folder / "notebooks" / f"{notebook}.ipynb"] = text.replace("../data/example", f"../data/{name}")
    if installers and experiment_file.exists() and read_text(experiment_file) != files[experiment_file]:
        print(f"WARNING: {experiment_file} exists. Check that its `install` is the one you want.", file=sys.stderr)
    if model and experiment_file.exists() and config.read_config(experiment_folder).agent.model != model:
        raise AbkitError(f"{experiment_file} exists, with another model. Set agent.model there, or give a new folder.")
    for path, content in files.items():
        _write_if_missing(path, content)
    (folder / "tasks").mkdir(exist_ok=True)
    (folder / "reports").mkdir(exist_ok=True)

    print(f"Laid the kit in {folder}. The experiment is {experiment_file}.", file=sys.stderr)
    print(f"  verify: {project.verify or 'not found'}\n  setup:  {project.setup or 'none'}", file=sys.stderr)
    todos = [arm.todo.format(folder=experiment_folder) for arm in presets.values() if arm.todo]
    for warning in project.warnings + todos:
        print(f"WARNING: {warning}", file=sys.stderr)
    if ci:
        _write_workflows(repo, [experiment_folder])
    print(f"Next: {shlex.join(_next_command(repo, folder, experiment_folder))}")


def _experiments_in(kit: Path) -> list[Path]:
    """Return the folders of a kit's experiments, without their dated copies."""
    folders = sorted(file.parent for file in kit.glob(f"data/*/{config.NAME}"))
    return [folder for folder in folders if not is_copy(folder)]


def _experiment_with(kit: Path, names: list[str]) -> Path | None:
    """Return the latest of a kit's experiments that has treatments with all of two or more names."""
    files = sorted(kit.glob(f"data/*/{config.NAME}") if len(names) > 1 else (), key=os.path.getmtime, reverse=True)
    treatments = {file.parent: list(config.read_config(file.parent).arms)[1:] for file in files}
    return next((folder for folder, arms in treatments.items() if set(names) <= set(arms)), None)


def _write_together(measured: Path, tool: str) -> Path:
    """Write an experiment like this one, whose treatment has the changes of several, as the user has edited them."""
    earlier, name = config.read_experiment(measured), _arm_name(tool)
    document: Any = tomlkit.parse(read_text(earlier.file))
    arms = document.unwrap()["arms"]
    table, files = joined({part: arms[part] for part in parts_of(tool)}, lambda file: read_text(earlier.path(file)))
    folder = measured.with_name(name)
    copy_without_results(earlier, folder)
    document["arms"] = {earlier.baseline: arms[earlier.baseline], name: table}
    for file, text in (files | {config.NAME: tomlkit.dumps(document)}).items():
        write_text(folder / file, text)
    print(f"The experiment is {folder / config.NAME}. It joins the arms of {measured}.", file=sys.stderr)
    return folder


def _arm_name(tool: str) -> str:
    return "+".join(parts_of(tool))[: config.LONGEST_ARM_NAME]


def _write_workflows(repo: Path, experiments: list[Path]) -> None:
    for folder in experiments:
        path, text = workflow(repo, folder, _install_source())
        _write_if_missing(path, text)
        print(f"The workflow for {folder} is {os.path.relpath(path)}.", file=sys.stderr)
    source = "" if _install_source() else " Set ABKIT_SOURCE in it to abkit's git URL."
    print(
        "WARNING: once it is committed, a workflow can spend its experiment's budget_usd every month. It needs the "
        f"secret ANTHROPIC_API_KEY or CLAUDE_CODE_OAUTH_TOKEN, and steps that install your toolchain.{source} "
        "Commit any results that you have with it, or its first job pays for them again.",
        file=sys.stderr,
    )


def workflow(repo: Path, experiment: Path, abkit_source: str) -> tuple[Path, str]:
    """Return the path and the text of the GitHub workflow that measures an experiment again when it is stale."""
    if not experiment.resolve().is_relative_to(repo):
        raise AbkitError(f"{experiment}: a workflow sees only the repository. Lay the kit inside {repo}.")
    inside = experiment.resolve().relative_to(repo)
    if not re.fullmatch(r"[\w+./ -]+", str(inside)):
        raise AbkitError(f"{experiment}: a workflow cannot name this folder. Use letters, digits, spaces, - and _.")
    name = "abkit-" + re.sub(r"[. ]", "-", inside.name)
    values = {
        "TITLE": name,
        "EXPERIMENT": str(inside),
        "PAGE": str(inside.parent.parent / "reports" / f"{inside.name}.html"),
        "BRANCH": f"{name}-results",
        "SOURCE": abkit_source,
    }
    text = (TEMPLATES / "workflow.yml").read_text(encoding="utf-8")
    for key, value in values.items():
        text = text.replace(f"@{key}@", json.dumps(value, ensure_ascii=False))
    text = text.replace("@STORED@", ",".join(NOT_THE_USERS)).replace("@RECORD@", ",".join(_RECORD))
    return repo / ".github" / "workflows" / f"{name}.yml", text


def _repository_of(folder: Path) -> Path:
    """Return the repository that holds the kit's folder, or else the current repository or folder."""
    resolved = folder.resolve()
    nearest = next(path for path in (resolved, *resolved.parents) if path.exists())
    if not nearest.is_dir():
        raise AbkitError(f"{nearest}: this is a file. Give a folder for the kit.")
    return top_level(nearest) or top_level(Path.cwd()) or Path.cwd()


def _write_if_missing(path: Path, content: str | Path) -> None:
    """Write text or copy a folder, unless something is already at the path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if os.path.lexists(path):
        print(f"Kept {path}, which was already there.", file=sys.stderr)
    elif isinstance(content, Path):
        shutil.copytree(content, path, ignore=shutil.ignore_patterns(".git"), ignore_dangling_symlinks=True)
    else:
        path.write_text(content, encoding="utf-8")


def _next_command(repo: Path, folder: Path, experiment_folder: Path) -> list[str]:
    tasks = folder / "tasks"
    if any(tasks.glob("*.md")):
        return ["abkit", "check", str(experiment_folder)]
    defaults_fit = repo == Path.cwd() and folder.resolve() == repo / "ab"
    if defaults_fit:
        return ["abkit", "tasks", "mine"]
    return ["abkit", "tasks", "mine", os.path.relpath(repo), "--out", str(tasks)]


def _experiment_toml(
    repo: Path, experiment_folder: Path, project: Project, presets: dict[str, Preset], model: str | None
) -> str:
    """Return the text of the kit's experiment.toml."""
    settings = [
        _setting("verify", project.verify, "exit 0 is success", example="bin/verify"),
        _setting("setup", project.setup, "once for each task, in a fresh clone", example="make install"),
        _setting("copy", project.copy, "files that git ignores and the tests need", example=[".env.test.local"]),
    ]
    rtk_instructions = [name for name in _RTK_INSTRUCTIONS if (repo / name).exists()]
    if "rtk" in presets and rtk_instructions:
        settings.append(_setting("exclude", rtk_instructions, "else the baseline would be told to use RTK"))
    tables = [f"[arms.concise]\n{CONCISE}"]
    for tool, arm in presets.items():
        tables.append("\n".join([f"[arms.{tomlkit.key(tool).as_string()}]", *arm.toml]))
    default = next((arm.baseline_model for arm in presets.values() if arm.baseline_model), config.Agent().model)
    return _filled(
        "experiment.toml",
        repo=_toml_value(os.path.relpath(repo, experiment_folder)),
        project="\n".join(settings),
        model=_toml_value(model or default),
        arms="\n\n".join(tables),
    )


def _setting(key: str, value: object, comment: str, example: object = None) -> str:
    """Return a line of TOML. If there is no value, the line shows the example and is commented out."""
    if value:
        return f"{key} = {_toml_value(value)}  # {comment}"
    return f"# {key} = {_toml_value(example)}  # {comment}"


def _toml_value(value: object) -> str:
    """Return a string or a list of strings in TOML, which writes them as JSON does."""
    return json.dumps(value, ensure_ascii=False)


def _filled(template: str, **values: str) -> str:
    return Template((TEMPLATES / template).read_text(encoding="utf-8")).safe_substitute(values)


def _install_source() -> str:
    """Return the git URL that this abkit was installed from, or nothing if other machines could not use it."""
    origin = json.loads(distribution("abkit").read_text("direct_url.json") or "{}")
    if "vcs_info" not in origin or origin["url"].startswith("file:"):
        return ""
    return f"git+{origin['url']}@{origin['vcs_info']['commit_id']}"
