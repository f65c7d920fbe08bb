"""Read and write task files: front matter, then the frozen prompt."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import field_validator

from abkit.errors import AbkitError
from abkit.files.schema import Model, validate
from abkit.files.text import read_text

MAX_TASKS = 1000


class FrontMatter(Model):
    kind: str = ""
    commit: str | None = None
    solution: str | None = None
    verify: str | None = None
    protect: list[str] | None = None
    reveal_tests: bool = True

    @field_validator("protect", mode="before")
    @classmethod
    def _patterns(cls, value: Any) -> Any:
        patterns = [part.strip() for part in value.split(",")] if isinstance(value, str) else value
        return [p.replace("\\", "/").removeprefix("./") if isinstance(p, str) else p for p in patterns]


@dataclass(frozen=True)
class Task:
    name: str
    prompt: str
    front: FrontMatter
    path: Path


def read_tasks(places: list[Path]) -> list[Task]:
    """The tasks in these files and folders. A folder's README.md is not a task."""
    files: list[Path] = []
    for place in places:
        listed = sorted(p for p in place.iterdir() if _is_task(p)) if place.is_dir() else [place]
        if not listed:
            raise AbkitError(f"{place}: no task files (*.md). Write one, or run `abkit tasks mine`.")
        files += listed
    if len(files) > MAX_TASKS:
        raise AbkitError(f"{places[0]}: {len(files)} tasks, and the limit is {MAX_TASKS}. List fewer in `tasks`.")
    seen: dict[str, Path] = {}
    for file in files:
        if (name := file.stem.strip().casefold()) in seen:
            raise AbkitError(f"{file}: has the same name as {seen[name]}. Rename or remove one.")
        seen[name] = file
    return [read_task(file) for file in files]


def read_task(path: Path) -> Task:
    text = read_text(path)
    fields: dict[str, Any] = {}
    prompt = text
    if opening := re.match(r"\s*---[ \t]*\n", text):
        closing = re.compile(r"^[ \t]*(---|\.\.\.)[ \t]*$", re.M).search(text, opening.end())
        if not closing:
            raise AbkitError(f"{path}, line 1: the front matter is never closed. Add a line of --- before the prompt.")
        fields, prompt = _fields(text[: closing.start()], path), text[closing.end() :]
    elif stray := re.search(r"^[ \t]*(---|—|–)[ \t-]*\n\s*(kind|commit|solution|verify|protect):", text, re.M):
        line = text.count("\n", 0, stray.start()) + 1
        raise AbkitError(f"{path}, line {line}: front matter must open the file, between lines of three plain hyphens.")
    prompt = prompt.strip()
    if not prompt:
        raise AbkitError(f"{path}: the prompt is empty. Write the task below the front matter.")
    if re.match(r"/[\w:-]+(\s|$)", prompt):
        raise AbkitError(
            f"{path}: the prompt starts with {prompt.split()[0]}, which Claude Code would take for one of its own "
            "commands and never send to the model. Start the prompt with another word."
        )
    return Task(path.stem.strip(), prompt, validate(FrontMatter, fields, path, text), path)


def task_text(task: Task) -> str:
    front = yaml.safe_dump(task.front.model_dump(exclude_defaults=True), sort_keys=False, allow_unicode=True, width=999)
    return f"---\n{front}---\n{task.prompt}\n"


def _is_task(path: Path) -> bool:
    return path.suffix.lower() == ".md" and path.stem.lower() != "readme" and not path.name.startswith((".", "~$"))


def _fields(header: str, path: Path) -> dict[str, Any]:
    """Every value stays text, so that the commit 1234e56 is not a number."""
    try:
        header = re.sub(r"^[ \t]*---", "", header.replace("\t", " ").replace("\xa0", " "), count=1, flags=re.M)
        node, fields = yaml.compose(header, yaml.BaseLoader), yaml.load(header, yaml.BaseLoader) or {}
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise AbkitError(
            f"{path}, line {mark.line + 1 if mark else 1}: the front matter is not valid YAML "
            f"({getattr(error, 'problem', 'unreadable')}). Write `key: value`, with the value in 'single quotes'."
        ) from None
    if not isinstance(fields, dict):
        raise AbkitError(
            f"{path}, line 2: the front matter must be lines of `key: value`, with a space after the colon."
        )
    seen = set()
    for key, value in node.value if node and fields else ():
        place = f"{path}, line {key.start_mark.line + 1}"
        if key.value in seen:
            raise AbkitError(f"{place}: {key.value} is given twice. Keep one.")
        if re.match(r"[\[' ]*[“”‘’]", str(fields[key.value])):
            raise AbkitError(f"{place}: {key.value} is in curly quotes. Replace them with straight ones.")
        seen.add(key.value)
        if value.value in ("", "~", "null"):
            del fields[key.value]
    return fields
