"""Read a shell command: its steps, the programs that it starts, and the paths that it names."""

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
_STEP = re.compile(r"""(?:^|&&)((?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|(?!&&).)*)""", re.S)


def steps(command: str) -> list[str]:
    """Return the parts of a command that `&&` joins, as they are written."""
    return [step.strip() for step in _STEP.findall(command)]


def commands(command: str, env: Mapping[str, str]) -> list[list[str]]:
    """Return the words of each simple command from its program on: `pytest -q` for `CI=1 uv run pytest -q`."""
    found = []
    for words in _segments(command, env):
        while words and (words[0] in _WRAPPERS or _BEFORE_PROGRAM.match(words[0])):
            words = words[1:]
        found.append(words[2:] if words[:2] in _RUNNERS else words)
    return [words for words in found if words]


def programs(command: str, env: Mapping[str, str]) -> list[str]:
    """Return the program of each part of a command, and the script that it runs if it is an interpreter.

    After a `cd`, paths are given from the folder in which the command began.
    """
    found, folder = [], PurePosixPath()
    for program, *arguments in commands(command, env):
        if program == "cd" and arguments:
            folder /= arguments[0]
            continue
        found.append(str(folder / program) if "/" in program and folder.parts else program)
        if _INTERPRETER.fullmatch(PurePosixPath(program).name) and arguments and arguments[0] not in _NO_SCRIPT_OPTIONS:
            for script in [word for word in arguments if not word.startswith("-")][:1]:
                # Without "./", a bare name would read as a program on the PATH.
                found.append(str(folder / script) if "/" in script else f"./{folder / script}")
    return found


def tools(command: str, env: Mapping[str, str]) -> list[str]:
    """Return a command's programs, without the interpreters, builtins and utilities that any script uses."""
    return [name for name in programs(command, env) if not _EVERYDAY.fullmatch(PurePosixPath(name).name)]


def installed_tools(command: str, env: Mapping[str, str]) -> list[str]:
    """Return the tools that an installer's command is about: its own programs, and what it has `npx` or `uvx` run."""
    found = [name for name in tools(command, env) if PurePosixPath(name).name not in _INSTALLING]
    for words in commands(command, env):
        if words[0] in _PACKAGE_RUNNERS:
            package = next((word for word in words[1:] if not word.startswith("-")), "")
            found += re.findall(r"^[\w.-]+", package.rpartition("/")[2])
    return list(dict.fromkeys(found))


def runs_shared_pip(command: str) -> bool:
    """Return whether a command has whichever pip is on the PATH install into that pip's own environment."""
    for words in commands(command, {}):
        is_pip_install = re.match(r"(pip[\d.]*|python[\d.]* -m pip) install ", " ".join(words))
        if is_pip_install and not any(word.startswith(("--user", "--target", "--prefix")) for word in words):
            return "activate" not in command
    return False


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


def read_paths(command: str, env: Mapping[str, str]) -> list[Path]:
    """Return the absolute paths that a command names, apart from those to which it sends its output."""
    return paths(re.sub(r">\s*\S+|--?(log|out)[\w-]*[= ]\S+", "", command), env)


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
