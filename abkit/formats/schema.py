"""Check a file's keys against a model, and say in plain words where it is wrong."""

import difflib
import json
import re
import tomllib
import typing
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from abkit.errors import AbkitError
from abkit.formats.text import FORMAT, MB, read_text


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class Stored(Model):
    """A file that abkit itself writes. A later abkit may add keys to it without changing the format."""

    model_config = ConfigDict(extra="ignore")


M = TypeVar("M", bound=BaseModel)


def validate(model: type[M], data: Any, path: Path | str, text: str) -> M:
    if isinstance(data, dict) and "format" in model.model_fields:
        check_format(data.get("format", FORMAT), path)
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise AbkitError("\n".join(_explain(model, problem, path, text) for problem in problems[:5])) from None


def check_format(version: Any, path: Path | str) -> None:
    if version != FORMAT:
        fix = "Upgrade abkit." if isinstance(version, int) and version > FORMAT else "Write that plain number."
        raise AbkitError(f"{path}: format is {version!r}, and this abkit reads format {FORMAT}. {fix}")


def read_toml(model: type[M], path: Path) -> M:
    text = read_text(path)
    try:
        return validate(model, tomllib.loads(text), path, text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        number = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1] if number else ""
        fix = "Correct that line."
        if re.search("[“”‘’]", line):
            fix = 'Replace the curly quotes with straight ones (").'
        elif "\\" in line:
            fix = "Write paths with / in place of \\."
        elif "\xa0" in line:
            fix = "Replace the non-breaking space with a plain one."
        elif "Invalid value" in str(error):
            fix = 'Put text in "quotes", and write numbers and true or false plainly.'
        raise AbkitError(f"{path}: not valid TOML: {error}. {fix}") from None


def read_json(path: Path, limit: int = 10 * MB) -> dict[str, Any]:
    try:
        data = json.loads(read_text(path, limit))
    except json.JSONDecodeError as error:
        raise AbkitError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}). Correct that line.") from None
    if not isinstance(data, dict):
        raise AbkitError(f"{path}: expected one JSON object, in braces.")
    return data


def nearest(word: str, choices: typing.Iterable[str]) -> str:
    """A sentence that suggests the nearest choice, or lists them."""
    options = list(choices)
    close = difflib.get_close_matches(word.lower(), options, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(options[:30])}."


def _explain(model: type[BaseModel], problem: Any, path: Path | str, text: str) -> str:
    keys = [key for key in problem["loc"] if isinstance(key, str) and key != "[key]"]
    name, place = ".".join(keys), _place(path, text, keys)
    if problem["type"] == "extra_forbidden":
        return f"{place}: unknown key {name!r}. {nearest(keys[-1], _keys_at(model, keys[:-1]))}"
    if problem["type"] == "missing":
        return f"{path}: {name} is missing. Add it."
    rule = problem["msg"].removeprefix("Value error, ").replace("Input should", "It should")
    if problem["type"] == "string_type":
        rule = "It should be text: put it in quotes"
    if not keys or isinstance(problem["input"], dict):
        return f"{place}: {name + ': ' if name else ''}{rule}."
    return f"{place}: {name} is {problem['input']!r:.80}. {rule}."


def _place(path: Path | str, text: str, keys: list[str]) -> str:
    """The line of the last key, found by passing each of its parents."""
    at = None
    for key in keys:
        pattern = re.compile(rf"""(?:^[ \t]*\[*|[.{{,] *)["']?({re.escape(key)})["']?[ \t]*[=:.\]]""", re.M)
        if found := pattern.search(text, at or 0):
            at = found.end(1)
    return str(path) if at is None else f"{path}, line {text.count(chr(10), 0, at) + 1}"


def _keys_at(model: Any, parents: list[str]) -> list[str]:
    for key in parents:
        is_table = typing.get_origin(model) is dict
        model = typing.get_args(model)[1] if is_table else model.model_fields[key].annotation
    return [field.alias or name for name, field in model.model_fields.items()]
