"""Read and write task files: front matter, then the frozen prompt.

`verify` is read as the very command that was typed. Where YAML would change it, the file is refused.
"""

import re
import shlex
from dataclasses import dataclass
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any

import yaml
from pydantic import Field, field_validator

from abkit.errors import AbkitError
from abkit.experiment.schema import Model, validate
from abkit.experiment.text import read_text

LINE_WIDTH = 999  # abkit wraps the lines that it writes only beyond this
_AS_BLOCK = "Write `verify: |` and put the command below it, indented and with no quotes around it."
_VERIFY_LINE = re.compile(r"^( *verify *: +)(\S.*)$", re.M)
_SHELL_START = re.compile(r"! +\S|\[ +[-!]|\[\[ ")  # to YAML these open a tag or a list
_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")
MAX_TASKS = 1000
_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^[ \t]*(---|\.\.\.)[ \t]*$", re.M)
_MISPLACED_OPENING = re.compile(
    r"^[ \t]*(---|—|–)[ \t-]*\n\s*(kind|conversation|step|commit|solution|verify|protect):", re.M
)
_NOT_PROSE = re.compile(r"\s|$|#|- |[\w-]+:|[-—–]+\s*$")  # the start of a line that front matter could hold
_HYPHENS = re.compile(r"\s*(---+|[—–][-—–]*)\s*$")
_SLASH_COMMAND = re.compile(r"/[\w:-]+(\s|$)")


class FrontMatter(Model):
    """The keys above a task's prompt. docs/reference.md describes them."""

    kind: str = ""
    conversation: str = ""
    step: int | None = Field(default=None, ge=0)
    commit: str | None = None
    solution: str | None = None
    verify: str | None = None
    protect: list[str] | None = None
    reveal_tests: bool = True

    @field_validator("protect", mode="before")
    @classmethod
    def _patterns(cls, value: Any) -> Any:
        """Accept the patterns as one text with commas too, and each as a Windows path."""
        if isinstance(value, str):
            value = [part.strip() for part in value.split(",")]
        return [_plain_pattern(item) for item in value]


def _plain_pattern(item: Any) -> Any:
    if not isinstance(item, str):
        return item  # for pydantic to refuse
    return item.replace("\\", "/").removeprefix("./")


@dataclass(frozen=True)
class Task:
    """One task, named after its file."""

    name: str
    prompt: str
    front: FrontMatter
    path: Path

    @property
    def conversation(self) -> str:
        """The name of its conversation. A task that names none is a conversation of one."""
        return self.front.conversation or self.name


def read_tasks(places: list[Path]) -> list[Task]:
    """Return the tasks in these files and folders, each conversation's in order. A README.md is not a task."""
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
        name = file.stem.strip().casefold()
        if name in seen:
            raise AbkitError(f"{file}: has the same name as {seen[name]}. Rename or remove one.")
        seen[name] = file
    conversations = conversations_of([read_task(file) for file in files])
    return [task for steps in conversations.values() for task in steps]


def _is_task(path: Path) -> bool:
    return path.suffix.lower() == ".md" and path.stem.lower() != "readme" and not path.name.startswith((".", "~$"))


def conversations_of(tasks: list[Task]) -> dict[str, list[Task]]:
    """Return each conversation's tasks in the order of their steps. Raises an error if that order is not clear."""
    conversations: dict[str, list[Task]] = {}
    for task in tasks:
        if bool(task.front.conversation) != (task.front.step is not None):
            raise AbkitError(f"{task.path}: conversation and step go together. Give both, or neither.")
        conversations.setdefault(task.conversation, []).append(task)
    spellings = {name.casefold(): name for name, steps in conversations.items() if steps[0].front.conversation}
    for name, steps in conversations.items():
        if steps[0].front.conversation and (other := spellings[name.casefold()]) != name:
            raise AbkitError(f"{steps[0].path}: the conversation is spelt {name!r} and {other!r}. Spell it one way.")
        steps.sort(key=lambda task: task.front.step or 0)
        for earlier, task in pairwise(steps):
            if alone := next((each for each in (earlier, task) if not each.front.conversation), None):
                raise AbkitError(
                    f"{alone.path}: a conversation has this task's name. To make the task a part of it, give it "
                    f"`conversation: {name}` and a step. Otherwise, rename the file."
                )
            if task.front.step == earlier.front.step:
                raise AbkitError(
                    f"{task.path}: step {task.front.step} of the conversation {name!r} is also in "
                    f"{earlier.path.name}. Give each its own number."
                )
    return conversations


def read_task(path: Path) -> Task:
    """Read and check one task's file."""
    text = read_text(path)
    fields, prompt = _split(text, path)
    prompt = prompt.strip()
    if not prompt:
        raise AbkitError(f"{path}: the prompt is empty. Write the task below the front matter.")
    if _SLASH_COMMAND.match(prompt):
        raise AbkitError(
            f"{path}: the prompt starts with {prompt.split()[0]}, which Claude Code would take for one of its own "
            "commands and never send to the model. Start the prompt with another word."
        )
    return Task(path.stem.strip(), prompt, validate(FrontMatter, fields, path, text), path)


def task_text(task: Task) -> str:
    """Return the text of a task's file."""
    fields = task.front.model_dump(exclude_defaults=True)
    front = yaml.safe_dump(fields, sort_keys=False, allow_unicode=True, width=LINE_WIDTH)
    return f"---\n{front}---\n{task.prompt}\n"


def _split(text: str, path: Path) -> tuple[dict[str, Any], str]:
    """Return the front matter's fields, and the text below it."""
    opening = _OPENING.match(text)
    if not opening:
        _refuse_misplaced_front_matter(text, path)
        return {}, text
    closing = _CLOSING.search(text, opening.end())
    if not closing:
        raise AbkitError(f"{path}, line 1: the front matter is never closed. Add a line of --- before the prompt.")
    return _read_fields(text[: closing.start()], path), text[closing.end() :]


def _refuse_misplaced_front_matter(text: str, path: Path) -> None:
    """Refuse keys that would otherwise be sent to the model as a part of the prompt."""
    if misplaced := _MISPLACED_OPENING.search(text):
        line = text.count("\n", 0, misplaced.start()) + 1
        raise AbkitError(f"{path}, line {line}: front matter must open the file, between lines of three plain hyphens.")
    if key_line := _unopened_key_line(text):
        raise AbkitError(
            f"{path}, line {key_line}: this looks like front matter, which must stand between two lines of ---. "
            "Add them. If it is part of the prompt, put both lines above it."
        )


def _unopened_key_line(text: str) -> int | None:
    """Return the line of a key that opens the file, or that stands among other settings above a line of hyphens."""
    settings = list(takewhile(_NOT_PROSE.match, text.split("\n")))
    for index, line in enumerate(settings):
        key, colon, _ = line.partition(":")
        if not colon or key.strip() not in FrontMatter.model_fields:
            continue
        opens_the_file = not re.search(r"\w", "".join(settings[:index]))
        is_above_hyphens = any(_HYPHENS.match(later) for later in settings[index:])
        if opens_the_file or is_above_hyphens:
            return index + 1
    return None


def _read_fields(header: str, path: Path) -> dict[str, Any]:
    """Return the keys and values. Every value stays text, so that the commit 1234e56 is not a number."""
    typed = re.sub(r"^[ \t]*---", "", header, count=1, flags=re.M)
    with_plain_spaces = typed.replace("\t", " ").replace("\xa0", " ")
    text = _VERIFY_LINE.sub(_quote_shell_syntax, with_plain_spaces)
    node, fields = _parse(text, path)
    if not fields:
        return {}
    seen = set()
    for key, value in node.value:
        name = key.value
        place = f"{path}, line {key.start_mark.line + 1}"
        if name in seen:
            raise AbkitError(f"{place}: {name} is given twice. Keep one.")
        seen.add(name)
        if re.match(r"[\[' ]*[“”‘’]", str(fields[name])):
            raise AbkitError(f"{place}: {name} is in curly quotes. Replace them with straight ones.")
        if name == "verify":
            _check_command(value, text[value.start_mark.index : value.end_mark.index], place)
            _check_tabs(value, typed, place)
        if value.value in ("", "~", "null"):
            del fields[name]
    return fields


def _quote_shell_syntax(line: re.Match[str]) -> str:
    """Return the `verify` line with its command in quotes, if YAML would take a part of it for its own syntax."""
    key, command = line[1], line[2].rstrip()
    if _SHELL_START.match(command) or _has_quoted_hash(command):
        return key + "'" + command.replace("'", "''") + "'"
    return line[0]


def _has_quoted_hash(command: str) -> bool:
    """Return whether YAML would start a comment at a # that stands between the command's own quotes."""
    if " #" not in command or command.startswith(("'", '"')):
        return False
    return not _is_complete(command.partition(" #")[0])


def _is_complete(command: str) -> bool:
    """Return whether the command closes all its quotes."""
    try:
        shlex.split(command)
    except ValueError:
        return False
    return True


def _parse(text: str, path: Path) -> tuple[Any, dict[str, Any]]:
    """Return the YAML both as a tree of nodes, which know their places, and as plain values."""
    try:
        node = yaml.compose(text, yaml.BaseLoader)
        fields = yaml.load(text, yaml.BaseLoader) or {}
    except (yaml.YAMLError, RecursionError) as error:
        raise AbkitError(_explain(error, text, path)) from None
    if not isinstance(fields, dict):
        raise AbkitError(
            f"{path}, line 2: the front matter must be lines of `key: value`, with a space after the colon."
        )
    for token in yaml.scan(text, yaml.BaseLoader):
        if isinstance(token, yaml.TagToken) and token.value[0] != "!!":
            raise AbkitError(
                f"{path}, line {token.start_mark.line + 1}: YAML would drop the word that starts with !. "
                "Put the value in 'single quotes'."
            )
    return node, fields


def _explain(error: Exception, text: str, path: Path) -> str:
    """Return the message for front matter that is not YAML, with the fix that suits the key at fault."""
    mark = getattr(error, "problem_mark", None)
    if isinstance(error, yaml.scanner.ScannerError) and error.context_mark:
        mark = error.context_mark  # where the broken value starts
    line = mark.line + 1 if mark else 1
    up_to_error = "\n".join(text.split("\n")[:line])
    keys = re.findall(r"^ *(\w+) *:", up_to_error, re.M)
    fix = "Write `key: value`, with the value in 'single quotes'."
    if keys and keys[-1] == "verify":
        fix = _AS_BLOCK
    problem = getattr(error, "problem", "unreadable")
    return f"{path}, line {line}: the front matter is not valid YAML ({problem}). {fix}"


def _check_command(value: yaml.Node, source: str, place: str) -> None:
    """Refuse a command that YAML has changed. `source` is the text that the value was read from."""
    if not isinstance(value, yaml.ScalarNode):
        raise AbkitError(f"{place}: YAML reads verify as a list or a table, not as a command. {_AS_BLOCK}")
    if source.startswith("&"):
        raise AbkitError(f"{place}: YAML would drop {source.split()[0]} from verify. Remove it.")
    if value.style in ("|", ">"):
        return
    if re.search(r"[\0\a\b\v\f\r]", value.value):
        raise AbkitError(f"{place}: in double quotes, YAML changes the backslashes in verify. {_AS_BLOCK}")
    if any(_joins_two_commands(first, second, value.style) for first, second in pairwise(source.split("\n"))):
        raise AbkitError(
            f"{place}: verify has several lines, which YAML would join into one command. If each must pass, "
            "put && between them. If they are one command, write it on one line."
        )


def _joins_two_commands(first: str, second: str, style: str | None) -> bool:
    """Return whether a space in place of the break between these lines may change what they mean."""
    was_wrapped = len(first) > LINE_WIDTH - len("verify: ")
    first, second = first.strip(), second.strip()
    if was_wrapped or first in ("", "'", '"') or second in ("", "'", '"'):
        return False
    if first.endswith("\\"):
        return style != '"'  # only there does YAML continue a line as the shell does
    continues = first.endswith(("&&", "|", ";")) or second.startswith(("&&", "|", "-"))
    return not continues


def _check_tabs(value: yaml.Node, typed: str, place: str) -> None:
    """Refuse a tab inside the command's own quotes: tabs are read as spaces, since YAML allows few of them."""
    for line in typed.split("\n")[value.start_mark.line : value.end_mark.line + 1]:
        for quoted in _QUOTED.findall(line):
            if "\t" in quoted and quoted.replace("\t", " ") in value.value:
                raise AbkitError(f"{place}: verify has a tab between quotes. Write it as \"$(printf '\\t')\".")
