"""Read and write task files: front matter, then the frozen prompt."""

import re
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

import yaml
from pydantic import field_validator

from abkit.errors import AbkitError
from abkit.formats.front_matter import LINE_WIDTH, read_fields
from abkit.formats.schema import Model, validate
from abkit.formats.text import read_text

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
        fields, prompt = read_fields(text[: closing.start()], path), text[closing.end() :]
    elif stray := re.search(r"^[ \t]*(---|—|–)[ \t-]*\n\s*(kind|commit|solution|verify|protect):", text, re.M):
        line = text.count("\n", 0, stray.start()) + 1
        raise AbkitError(f"{path}, line {line}: front matter must open the file, between lines of three plain hyphens.")
    elif key_line := _unopened_key_line(text):
        raise AbkitError(
            f"{path}, line {key_line}: this looks like front matter, which must stand between two lines of ---. "
            "Add them. If it is part of the prompt, put both lines above it."
        )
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
    fields = task.front.model_dump(exclude_defaults=True)
    front = yaml.safe_dump(fields, sort_keys=False, allow_unicode=True, width=LINE_WIDTH)
    return f"---\n{front}---\n{task.prompt}\n"


def _is_task(path: Path) -> bool:
    return path.suffix.lower() == ".md" and path.stem.lower() != "readme" and not path.name.startswith((".", "~$"))


def _unopened_key_line(text: str) -> int | None:
    """Return the line of a key that opens the file, or that stands among other settings above a line of hyphens."""
    lines = text.split("\n")
    settings = list(takewhile(re.compile(r"\s|$|#|- |[\w-]+:|[-—–]+\s*$").match, lines))
    is_rule = re.compile(r"\s*(---+|[—–][-—–]*)\s*$").match
    for index, line in enumerate(settings):
        is_key = line.partition(":")[0].strip() in FrontMatter.model_fields and ":" in line
        if is_key and (not re.search(r"\w", "".join(lines[:index])) or any(map(is_rule, settings[index:]))):
            return index + 1
    return None
