"""Recognise tool calls: their family, and whether they fetch again what the agent already had."""

import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import PurePosixPath

from abkit.claude.records import Call, Transcript

_EDIT_TOOLS = ("Edit", "MultiEdit", "Write", "NotebookEdit")
_FAMILIES = {
    "git": r"(git|diff)\b",
    "code hosting": r"(gh|gh-axi|glab)\b",
    "logs": r"(cat|tail|head|less|grep|rg|awk|sed|zcat|wc)\b.*(\.log\b|\blogs?/)"
    r"|journalctl|(docker|kubectl)\b.*\blogs\b",
    "tests": r"(pytest|phpunit|pest|jest|vitest|mocha|rspec|tox|verify)\b|python\S* -m (pytest|unittest)"
    r"|(npm|pnpm|yarn|bun|composer|make|go|cargo|mvn|gradlew?|dotnet|mix)( run)? (test|verify|check)",
    "builds": r"(make|cmake|cargo|go|npm|pnpm|yarn|composer|pip3?|uv|tsc|mvn|gradlew?|dotnet|gcc|docker"
    r"|phpstan|psalm|ruff|mypy|eslint)\b",
    "search": r"(grep|egrep|rg|ag|find|fd|ls|tree)\b",
    "reads": r"(cat|head|tail|sed|less|nl|wc|awk|jq)\b",
}
# A command line of several steps is named after the step whose output most likely matters. Later here wins.
_IMPORTANCE = ("other", "search", "reads", "code hosting", "git", "builds", "logs", "tests")
_WORD = r"""(?:"[^"]*"|'[^']*'|[^\s"'])+"""
# One step runs up to &&, ||, ; or a line's end, except in a here-document, quotes, $(...), a comment or an escape.
_STEP = re.compile(
    r"""(?:<<-? *["']?(\w+)["']?.*?\n\s*\1(?=\n|$)|'[^']*'|"(?:\\.|[^"\\])*"|\$\([^()]*\)|(?<!\S)#[^\n]*|\\."""
    r"|\|(?!\|)\s*|(?!&&|\|\|)[^;\n])+|&&|\|\|",
    re.S,
)
_FETCHES_NOTHING = re.compile(
    r"(cd|pushd|popd|export|unset|set|source|\.|echo|printf|true|exit|for|done|fi)( |$)|#|\w+=\S*$|$"
)
# What can stand before the program's name: variables, and wrappers such as `timeout 60` or `uv run`.
_LEAD = re.compile(
    rf"^(\w+=({_WORD})? +|timeout \d+\w? +|rtk ((proxy|bypass|run) )?|(uv|poetry) run |(npx|env|time) )+"
)
_GIT_OPTIONS = re.compile(rf"^git( (-[Cc] |--(git-dir|work-tree)[ =]){_WORD}| --no-pager| -P| --no-optional-locks)+")
# What only selects from a command's output: redirected errors, and a pipe to a viewer or a filter.
_VIEW = re.compile(
    r" *(2>&1|2> */dev/null)| *\| *(head|tail|e?grep|rg|cat|less|sed|awk|cut|sort|uniq|wc|jq|python3?)\b.*", re.S
)
# Options that change how much of the same thing is shown, and switches in general. A re-run may differ in these.
_OPTIONS = re.compile(
    r""" --(limit|json|jq|tb|format|pretty|max-count|tail)[ =]('[^']*'|"[^"]*"|\S+)"""
    r"| --?(?!cached|staged)[a-zA-Z][\w-]*(?= |$)"
)
# The ways to ask for output that a filter or the CLI held back.
_RECALL = re.compile(r"\brtk (recall|proxy|bypass|run)\b|--no-compact\b|\bRTK_DISABLED=1|/rtk/tee/|/tool-results/")
_CHANGES_FILES = re.compile(
    r"\b(sed|perl) +-\w*i|(^|[;&|] *)(mv|cp|rm|touch|mkdir|patch|tee|chmod|sleep) "
    r"|(?<![-=&\d>])>>? *(?!/dev/null)[\w./$~]"
    r"|\bgit (add|apply|am|checkout|commit|merge|mv|pull|rebase|reset|restore|revert|rm|stash|switch)\b"
    r"|\b(install|update|migrate|fmt|format)\b|--(fix|write)\b"
)
_PREFIX = re.compile(r"python\S* -m \S+|(git|gh|npm|pnpm|yarn|go|cargo|composer|docker|kubectl) [a-z][\w-]*|\S*")
_INLINE_SCRIPT_WRITES = re.compile(r"\.write(_text|FileSync)?\(|file_put_contents")


def main_step(command: str) -> str:
    """Return the step that a command line is named after, as typed: `pytest -q` in `make && pytest -q; echo done`."""
    fetching = [step for step in _steps(command) if not _FETCHES_NOTHING.match(_essence(step))]
    if not fetching:
        return command
    return max(reversed(fetching), key=lambda step: _IMPORTANCE.index(_step_family(step)))


def prefix(command: str) -> str:
    """Return the words by which a list of exclusions would name a command: `git diff`, `python -m pytest`."""
    found = _PREFIX.match(_essence(main_step(command)))
    return found.group() if found else ""


def family(call: Call) -> str:
    """Return what a call is for: tests, logs, builds, git, reads, search, edits or other."""
    if call.tool == "Bash":
        return _step_family(main_step(call.command))
    if call.tool == "Read":
        return "logs" if _path_read(call).endswith(".log") else "reads"
    if call.tool in ("Grep", "Glob"):
        return "search"
    if call.tool in _EDIT_TOOLS:
        return "edits"
    return "other"


@lru_cache(maxsize=1)  # loading a run asks twice: for its row, and for its account
def reruns(transcript: Transcript) -> Mapping[int, int | None]:
    """Return the calls that fetch something again with no edit between, each with the call that it repeats.

    Calls are given by their places in `transcript.calls`. A recall repeats the last filtered call, or None.
    """
    repeats: dict[int, int | None] = {}
    first_fetch: dict[tuple[str, ...], int] = {}  # since the last edit
    last_filtered = None
    calls = [(request.thread, call) for request in transcript.requests for call in request.calls]
    for place, (thread, call) in enumerate(calls):
        if call.tool in _EDIT_TOOLS and not call.failed:
            first_fetch.clear()
        path = _path_read(call)
        steps = (path,) if path else _steps(call.command)
        main = path or main_step(call.command)
        for step in steps:
            key = (thread, *_fetched(call, step))
            was_fetched_earlier = key in first_fetch and first_fetch[key] != place
            if not path and _changes_files(step):
                first_fetch.clear()
            elif step == main and was_fetched_earlier:
                repeats[place] = first_fetch[key]
            elif _RECALL.search(step):
                repeats.setdefault(place, last_filtered)
            else:
                first_fetch.setdefault(key, place)
        if call.filtered and place not in repeats:
            last_filtered = place
    return repeats


def _path_read(call: Call) -> str:
    """Return the path in a Read call, and nothing for any other tool."""
    return str(call.input.get("file_path", "")) if call.tool == "Read" else ""


@lru_cache(maxsize=4096)
def _steps(command: str) -> tuple[str, ...]:
    """Return the parts of a command line that run one after another. A pipeline is one step."""
    steps = [found.group().strip() for found in _STEP.finditer(command)]
    return tuple(_unwrapped(step) for step in steps if step not in ("", "&&", "||"))


def _unwrapped(step: str) -> str:
    """Return the step without the keyword or brackets of a loop, a condition or a subshell around it."""
    step = re.sub(r"^((do|then|else)\s+|\(\s*)+", "", step)
    return step.removesuffix(")") if step.count(")") > step.count("(") else step


@lru_cache(maxsize=4096)
def _essence(step: str) -> str:
    """Return the step without what only changes where it runs or how much of its output is shown."""
    bare = _LEAD.sub("", " ".join(step.replace("\\\n", " ").split()))
    return _VIEW.sub("", _GIT_OPTIONS.sub("git", bare)).strip()


@lru_cache(maxsize=4096)
def _step_family(step: str) -> str:
    program, _, arguments = _essence(step).partition(" ")
    text = f"{PurePosixPath(program).name} {arguments}"
    return next((name for name, pattern in _FAMILIES.items() if re.match(pattern, text)), "other")


def _fetched(call: Call, step: str) -> tuple[str, ...]:
    """Return what two fetches of the same thing have in common. The step of a Read call is its path."""
    if call.tool == "Read":
        return step, str(call.input.get("offset", "")), str(call.input.get("limit", ""))
    fetched = _OPTIONS.sub("", _essence(step))
    if "$" in step:  # an earlier step may have set the variable
        steps = _steps(call.command)
        return fetched, *steps[: steps.index(step)]
    return (fetched,)


def _changes_files(step: str) -> bool:
    """Return whether a step may change what a later fetch gives."""
    unquoted = re.sub(r"""'[^']*'|"[^"]*\"""", "", f"{step}\n{_essence(step)}")
    return any(map(_CHANGES_FILES.search, unquoted.splitlines())) or bool(_INLINE_SCRIPT_WRITES.search(step))
