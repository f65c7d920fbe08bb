"""Check a file's keys against a model, and say in plain words where it is wrong."""

import difflib
import json
import re
import tomllib
import typing
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from abkit.errors import AbkitError
from abkit.experiment.text import FORMAT, MB, read_text, write_text

_MOST_PROBLEMS = 5  # to show at once
_MOST_CHOICES = 30


class Model(BaseModel):
    """The keys of a file that people write. An unknown key is an error, since it is probably misspelt."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class Stored(Model):
    """A file that abkit itself writes. A later abkit may add keys to it without changing the format."""

    model_config = ConfigDict(extra="ignore")


M = TypeVar("M", bound=BaseModel)


def validate(model: type[M], data: Any, path: Path | str, text: str) -> M:
    """Return the data as a model, or raise an error that lists its faults. Their lines are looked up in `text`."""
    if isinstance(data, dict) and "format" in model.model_fields:
        newest = model.model_fields["format"].default
        check_format(data.get("format", FORMAT), path, newest if isinstance(newest, int) else FORMAT)
    try:
        return model.model_validate(data)
    except ValidationError as error:
        # Unknown keys come first, since a misspelt key is also the reason why another is missing.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        messages = [_explain(model, problem, path, text) for problem in problems[:_MOST_PROBLEMS]]
        raise AbkitError("\n".join(messages)) from None


def check_format(version: Any, path: Path | str, newest: int = FORMAT) -> None:
    """Refuse a file whose format version this abkit does not read."""
    if version in range(1, newest + 1):
        return
    is_newer = isinstance(version, int) and version > newest
    fix = "Upgrade abkit." if is_newer else "Write that plain number."
    raise AbkitError(f"{path}: format is {version!r}, and this abkit reads format {newest}. {fix}")


def read_stored(model: type[M], path: Path) -> M | None:
    """Return a JSON file that abkit wrote as a model, or None if there is no such file."""
    if not path.exists():
        return None
    return validate(model, read_json(path), path, text="")


def write_stored(path: Path, content: Stored) -> None:
    """Write a model as a JSON file."""
    write_text(path, content.model_dump_json(indent=1) + "\n")


def read_toml(model: type[M], path: Path) -> M:
    """Return a TOML file as a model."""
    text = read_text(path)
    try:
        return validate(model, tomllib.loads(text), path, text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise AbkitError(f"{path}: not valid TOML: {error}. {_toml_fix(str(error), text)}") from None


def read_json(path: Path, limit: int = 10 * MB) -> dict[str, Any]:
    """Return the JSON object in a file of at most `limit` bytes."""
    try:
        data = json.loads(read_text(path, limit))
    except json.JSONDecodeError as error:
        raise AbkitError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}). Correct that line.") from None
    if not isinstance(data, dict):
        raise AbkitError(f"{path}: expected one JSON object, in braces.")
    return data


def nearest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the choice nearest to a word, or else lists the choices."""
    options = list(choices)
    if close := difflib.get_close_matches(word.lower(), options, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(options[:_MOST_CHOICES])}."


def _toml_fix(error: str, text: str) -> str:
    """Return the likeliest fix for the line that the TOML parser's error names."""
    number = re.search(r"line (\d+)", error)
    line = text.split("\n")[int(number[1]) - 1] if number else ""
    if re.search("[“”‘’]", line):
        return 'Replace the curly quotes with straight ones (").'
    if "\\" in line:
        return "Write paths with / in place of \\."
    if "\xa0" in line:
        return "Replace the non-breaking space with a plain one."
    if "Invalid value" in error:
        return 'Put text in "quotes", and write numbers and true or false plainly.'
    return "Correct that line."


def _explain(model: type[BaseModel], problem: Any, path: Path | str, text: str) -> str:
    """Return the message for one of pydantic's errors."""
    keys = [key for key in problem["loc"] if isinstance(key, str) and key != "[key]"]
    name = ".".join(keys)
    place = _place(path, text, keys)
    if problem["type"] == "extra_forbidden":
        fix = _where_it_belongs(model, keys[-1]) or nearest(keys[-1], _keys_at(model, keys[:-1]))
        return f"{place}: unknown key {name!r}. {fix}"
    if problem["type"] == "missing":
        return f"{path}: {name} is missing. Add it."
    rule = problem["msg"].removeprefix("Value error, ").replace("Input should", "It should")
    if problem["type"] == "int_parsing":
        rule = "It should be a whole number"
    if problem["type"] == "string_type":
        rule = "It should be text: put it in quotes"
    if not name:
        return f"{place}: {rule}."
    if isinstance(problem["input"], dict):
        return f"{place}: {name}: {rule}."
    return f"{place}: {name} is {problem['input']!r:.80}. {rule}."


def _place(path: Path | str, text: str, keys: list[str]) -> str:
    """Return the path with the line of the last key, which is looked for after each of its parents."""
    position = None
    for key in keys:
        pattern = re.compile(rf"""(?:^[ \t]*\[*|[.{{,] *)["']?({re.escape(key)})["']?[ \t]*[=:.\]]""", re.M)
        if found := pattern.search(text, position or 0):
            position = found.end(1)
    if position is None:
        return str(path)
    line = text.count("\n", 0, position) + 1
    return f"{path}, line {line}"


def _where_it_belongs(model: type[BaseModel], key: str) -> str:
    """Return where to move a key that another table has. A line added to a TOML file lands in its last table."""
    places = ["above the first [table]"] if key in _keys_at(model, []) else []
    for table, field in model.model_fields.items():
        has_free_names = typing.get_origin(field.annotation) is dict
        content = typing.get_args(field.annotation)[1] if has_free_names else field.annotation
        if hasattr(content, "model_fields") and key in _keys_at(content, []):
            places.append(f"under [{table}.NAME]" if has_free_names else f"under [{table}]")
    return f"It belongs {' or '.join(places)}." if places else ""


def _keys_at(model: Any, parents: list[str]) -> list[str]:
    """Return the keys that are allowed in the table below these parents."""
    for key in parents:
        has_free_names = typing.get_origin(model) is dict
        model = typing.get_args(model)[1] if has_free_names else model.model_fields[key].annotation
    return [field.alias or name for name, field in model.model_fields.items()]
