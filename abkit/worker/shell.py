"""Tell from a shell command which programs it starts and which paths it names."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from string import Template

_INTERPRETER = re.compile(r"(ba|z|da)?sh|python[\d.]*|php[\d.]*|node|ruby|perl|source|\.")
_WRAPPERS = "env exec command time timeout nice if then else elif do while ! {".split()
_EVERYDAY = re.compile(
    rf"{_INTERPRETER.pattern}|bun|deno|uvx?|npx|jq|cat|echo|printf|true|false|exit|sed|awk|grep|git|tee|sleep"
    r"|export|set|unset|read|test|which|for|case|esac|fi|done|[\[\]}:]+"
)


def _segments(command: str, env: Mapping[str, str]) -> list[list[str]]:
    lexer = shlex.shlex(command.replace("\n", " ; "), posix=True, punctuation_chars="&|;()")
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError:
        words = command.split()
    segments: list[list[str]] = [[]]
    for word in words:
        if re.fullmatch(r"[&|;()]+", word):
            segments.append([])
        else:
            segments[-1].append(Template(word).safe_substitute(env))
    return [segment for segment in segments if segment]


def programs(command: str, env: Mapping[str, str]) -> list[str]:
    """The first word of each part, and the script that it runs if it is an interpreter. Paths follow a `cd`."""
    found, folder = [], PurePosixPath()
    for words in _segments(command, env):
        while words and (re.match(r"\w+=|-|\d+\w?$", words[0]) or words[0] in _WRAPPERS):
            words = words[1:]
        words = words[2:] if words[1:2] == ["run"] and words[0] in ("uv", "poetry") else words
        if words[:1] == ["cd"] and len(words) > 1:
            folder /= words[1]
        elif words:
            found.append(str(folder / words[0]) if "/" in words[0] and folder.parts else words[0])
            if _INTERPRETER.fullmatch(PurePosixPath(words[0]).name) and not {"-c", "-m", "-r"} & set(words[1:2]):
                scripts = [word for word in words[1:] if not word.startswith("-")]
                found += [str(folder / script) if "/" in script else f"./{folder / script}" for script in scripts[:1]]
    return found


def tools(command: str, env: Mapping[str, str]) -> list[str]:
    """Its programs, less the interpreters, builtins and utilities that any script uses."""
    return [name for name in programs(command, env) if not _EVERYDAY.fullmatch(PurePosixPath(name).name)]


def paths(command: str, env: Mapping[str, str]) -> list[Path]:
    """The absolute paths in it that exist."""
    words = [word.rpartition("=")[2].lstrip("<>") for segment in _segments(command, env) for word in segment]
    named = [word.replace("~", env.get("HOME", "~"), 1) if word.startswith("~/") else word for word in words]
    return [Path(word) for word in named if word.startswith("/") and len(word) < 250 and Path(word).exists()]
