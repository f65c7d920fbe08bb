"""Read a task's YAML front matter so that `verify` is the command that was typed, or else refuse it."""

import re
import shlex
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from abkit.errors import AbkitError

LINE_WIDTH = 999  # abkit wraps the lines that it writes only beyond this
_AS_BLOCK = "Write `verify: |` and put the command below it, indented and with no quotes around it."
_VERIFY_LINE = re.compile(r"^( *verify *: +)(\S.*)$", re.M)
_SHELL_START = re.compile(r"! +\S|\[ +[-!]|\[\[ ")  # to YAML these open a tag or a list
_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")


def read_fields(header: str, path: Path) -> dict[str, Any]:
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
