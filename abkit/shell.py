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
_INSTALLING = """
    cp mv ln rm mkdir touch chmod install head tail tr cut sort find xargs dirname basename date yes tar unzip patch
    curl wget make claude npm pnpm yarn bunx pip pip3 pipx brew cargo go gem composer docker
""".split()
_PACKAGE_RUNNERS = ("npx", "uvx", "bunx")
_BEFORE_PROGRAM = re.compile(r"\w+=|-|\d+\w?$")  # an assignment, or a wrapper's option or number
_RUNNERS = (["uv", "run"], ["poetry", "run"])
_NO_SCRIPT_OPTIONS = ("-c", "-m", "-r")
_PATH_LIMIT = 250  # a longer word may make the system refuse to look it up


def programs(command: str, env: Mapping[str, str]) -> list[str]:
    """Return the program of each part of a command, and the script that it runs if it is an interpreter.

    After a `cd`, paths are given from the folder in which the command began.
    """
    found = []
    folder = PurePosixPath()
    for segment in _segments(command, env):
        words = _unwrapped(segment)
        if not words:
            continue
        program, *arguments = words
        if program == "cd" and arguments:
            folder /= arguments[0]
            continue
        is_moved_path = "/" in program and bool(folder.parts)
        found.append(str(folder / program) if is_moved_path else program)
        script = _script(program, arguments)
        if script is not None:
            # Without "./", a bare name would read as a program on the PATH.
            found.append(str(folder / script) if "/" in script else f"./{folder / script}")
    return found


def tools(command: str, env: Mapping[str, str]) -> list[str]:
    """Return a command's programs, without the interpreters, builtins and utilities that any script uses."""
    return [name for name in programs(command, env) if not _EVERYDAY.fullmatch(PurePosixPath(name).name)]


def installed_tools(command: str, env: Mapping[str, str]) -> list[str]:
    """Return the tools that an installer's command is about: its own programs, and what it has `npx` or `uvx` run."""
    names = [name for name in tools(command, env) if PurePosixPath(name).name not in _INSTALLING]
    for words in map(_unwrapped, _segments(command, env)):
        if words and words[0] in _PACKAGE_RUNNERS:
            package = next((word for word in words[1:] if not word.startswith("-")), "")
            names += re.findall(r"^[\w.-]+", package.rpartition("/")[2])
    return list(dict.fromkeys(names))


def runs_shared_pip(command: str) -> bool:
    """Return whether a command has whichever pip is on the PATH install into that pip's own environment."""
    for words in map(_unwrapped, _segments(command, {})):
        is_pip_install = re.match(r"(pip[\d.]*|python[\d.]* -m pip) install ", " ".join(words))
        if is_pip_install and not any(word.startswith(("--user", "--target", "--prefix")) for word in words):
            return "activate" not in command
    return False


def read_paths(command: str, env: Mapping[str, str]) -> list[Path]:
    """Return the absolute paths that a command names, apart from those to which it sends its output."""
    return paths(re.sub(r">\s*\S+|--?(log|out)[\w-]*[= ]\S+", "", command), env)


def paths(command: str, env: Mapping[str, str]) -> list[Path]:
    """Return the absolute paths that a command names, if they exist."""
    found = []
    for segment in _segments(command, env):
        for word in segment:
            name = word.rpartition("=")[2].lstrip("<>")  # as in --config=/path and >/path
            if name.startswith("~/"):
                name = env.get("HOME", "~") + name.removeprefix("~")
            if name.startswith("/") and len(name) < _PATH_LIMIT and Path(name).exists():
                found.append(Path(name))
    return found


def names(command: str) -> list[str]:
    """Return all in a command that could be the name of a program or a path, even inside quotes."""
    return re.findall(r"[\w./@-]+", command)


def _segments(command: str, env: Mapping[str, str]) -> list[list[str]]:
    """Return the words of each simple command in a command line, with the variables in `env` expanded."""
    lines = command.replace("\\\n", " ").replace("\n", "\n; ")  # a comment takes its own line's end with it
    lexer = shlex.shlex(lines, posix=True, punctuation_chars="&|;()")
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError:  # an unclosed quote
        words = command.split()
    segments: list[list[str]] = [[]]
    for word in words:
        if re.fullmatch(r"[&|;()]+", word):
            segments.append([])
        else:
            segments[-1].append(Template(word).safe_substitute(env))
    return [segment for segment in segments if segment]


def _unwrapped(words: list[str]) -> list[str]:
    """Return a simple command from its program on: `pytest -q` for `CI=1 timeout 60 uv run pytest -q`."""
    while words and (words[0] in _WRAPPERS or _BEFORE_PROGRAM.match(words[0])):
        words = words[1:]
    if words[:2] in _RUNNERS:
        return words[2:]
    return words


def _script(program: str, arguments: list[str]) -> str | None:
    """Return the file that an interpreter is told to run. For any other command, return None."""
    if not _INTERPRETER.fullmatch(PurePosixPath(program).name):
        return None
    if arguments and arguments[0] in _NO_SCRIPT_OPTIONS:
        return None
    return next((word for word in arguments if not word.startswith("-")), None)
