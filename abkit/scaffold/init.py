"""Lay the kit in a folder of the user's repository, overwriting nothing."""

import json
import os
import shlex
import shutil
import sys
from importlib.metadata import distribution
from pathlib import Path
from string import Template

from abkit.errors import AbkitError
from abkit.formats import experiment
from abkit.scaffold.detect import Project, detect
from abkit.scaffold.notebooks import packaged
from abkit.scaffold.presets import CONCISE, Preset, preset
from abkit.worker.files.git import top_level

TEMPLATES = Path(__file__).parent / "templates"
NOTEBOOKS = ("plan", "collect", "explore", "review", "report")


def init(folder: Path, tools: list[str]) -> None:
    existing = next(path for path in (folder.resolve(), *folder.resolve().parents) if path.exists())
    if not existing.is_dir():
        raise AbkitError(f"{existing}: this is a file. Give a folder for the kit.")
    repo = top_level(existing) or top_level(Path.cwd()) or Path.cwd()
    name, presets, project = "-".join(tools), {tool: preset(tool) for tool in tools}, detect(repo)
    home = folder / "data" / name

    files: dict[Path, str | Path] = {
        folder / "Makefile": _filled("Makefile", name=name, source=_install_source()),
        folder / "local.mk": f"# This machine's Python, which has abkit.\nPYTHON := {shlex.quote(sys.executable)}\n",
        folder / ".gitignore": "local.mk\n.venv/\n.ipynb_checkpoints/\nreports/\n",
        home / experiment.NAME: _toml(repo, home.resolve(), project, presets),
        **{home / file: content for each in presets.values() for file, content in each.files.items()},
    }
    for notebook in NOTEBOOKS:
        text = packaged(notebook).read_text(encoding="utf-8")
        files[folder / "notebooks" / f"{notebook}.ipynb"] = text.replace("../data/example", f"../data/{name}")
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(path):
            print(f"Kept {path}, which was already there.", file=sys.stderr)
        elif isinstance(content, Path):
            shutil.copytree(content, path, ignore=shutil.ignore_patterns(".git"), ignore_dangling_symlinks=True)
        else:
            path.write_text(content, encoding="utf-8")
    for empty in ("tasks", "reports"):
        (folder / empty).mkdir(exist_ok=True)

    print(f"Laid the kit in {folder}. The experiment is {home / experiment.NAME}.", file=sys.stderr)
    print(f"  verify: {project.verify or 'not found'}\n  setup:  {project.setup or 'none'}", file=sys.stderr)
    for todo in (*project.warnings, *(each.todo.format(folder=home) for each in presets.values() if each.todo)):
        print(f"WARNING: {todo}", file=sys.stderr)
    is_default = folder.resolve() == repo / "ab" == Path.cwd() / "ab"
    mine = [] if is_default else [os.path.relpath(repo), "--out", str(folder / "tasks")]
    command = ["check", str(home)] if any((folder / "tasks").glob("*.md")) else ["tasks", "mine", *mine]
    print(f"Next: {shlex.join(['abkit', *command])}")


def _toml(repo: Path, home: Path, project: Project, presets: dict[str, Preset]) -> str:
    def line(key: str, value: object, example: object, comment: str) -> str:
        return f"{'' if value else '# '}{key} = {json.dumps(value or example, ensure_ascii=False)}  # {comment}"

    lines = [
        line("verify", project.verify, "bin/verify", "exit 0 is success"),
        line("setup", project.setup, "make install", "once for each task, in a fresh clone"),
        line("copy", project.copy, [".env.test.local"], "files that git ignores and the tests need"),
    ]
    if "rtk" in presets and (
        guides := [str(p.relative_to(repo)) for p in (repo / "RTK.md", repo / ".claude/RTK.md") if p.exists()]
    ):
        lines.append(line("exclude", guides, None, "else the baseline would be told to use RTK"))
    arms = {"concise": [CONCISE], **{tool: each.toml for tool, each in presets.items()}}
    return _filled(
        "experiment.toml",
        repo=json.dumps(os.path.relpath(repo, home), ensure_ascii=False),
        project="\n".join(lines),
        arms="\n\n".join("\n".join([f"[arms.{name}]", *settings]) for name, settings in arms.items()),
    )


def _filled(template: str, **values: str) -> str:
    return Template((TEMPLATES / template).read_text(encoding="utf-8")).safe_substitute(values)


def _install_source() -> str:
    """The git URL that this abkit came from, unless it is private to this machine or this user."""
    origin = json.loads(distribution("abkit").read_text("direct_url.json") or "{}")
    is_shareable = "vcs_info" in origin and not origin["url"].startswith("file:")
    return f"git+{origin['url']}@{origin['vcs_info']['commit_id']}" if is_shareable else ""
