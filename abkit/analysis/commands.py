"""Recognise tool calls: their family, and whether they fetch again what the agent already had."""

import re
from pathlib import PurePosixPath

from abkit.files.transcript import Call, Transcript

_EDIT_TOOLS = ("Edit", "MultiEdit", "Write", "NotebookEdit")
_FAMILIES = {
    "git": r"(git|gh|gh-axi|glab|diff)\b",
    "logs": r"(cat|tail|head|less|grep|rg|awk|sed|zcat|wc)\b.*(\.log\b|\blogs?/)"
    r"|journalctl|(docker|kubectl)\b.*\blogs\b",
    "tests": r"(pytest|phpunit|pest|jest|vitest|mocha|rspec|tox|verify)\b|python\S* -m (pytest|unittest)"
    r"|(npm|pnpm|yarn|bun|composer|make|go|cargo|mvn|gradlew?|dotnet|mix)( run)? (test|verify|check)",
    "builds": r"(make|cmake|cargo|go|npm|pnpm|yarn|composer|pip3?|uv|tsc|mvn|gradlew?|dotnet|gcc|docker"
    r"|phpstan|psalm|ruff|mypy|eslint)\b",
    "search": r"(grep|egrep|rg|ag|find|fd|ls|tree)\b",
    "reads": r"(cat|head|tail|sed|less|nl|wc|awk|jq)\b",
}
_LEAD = re.compile(
    r"""^(cd \S+ *(&&|;) *|\w+=("[^"]*"|'[^']*'|\S*) +|timeout \d+\w? +|rtk (proxy )?|(uv|poetry) run |npx )+"""
)
_VIEW = re.compile(
    r" *(2>&1|2> */dev/null)| *\| *(head|tail|e?grep|rg|cat|less|sed|awk|cut|sort|uniq|wc|jq|python3?)\b.*", re.S
)
# Options that change how much of the same thing is shown, and switches in general. Real agents mostly re-run this way.
_OPTIONS = re.compile(
    r""" --(limit|json|jq|tb|format|pretty|max-count|tail)[ =]('[^']*'|"[^"]*"|\S+)"""
    r"| --?(?!cached|staged)[a-zA-Z][\w-]*(?= |$)"
)
_RECALL = re.compile(r"\brtk (recall|proxy)\b|\bRTK_DISABLED=1|/rtk/tee/|/tool-results/")
_CHANGES_FILES = re.compile(
    r"\b(sed|perl) +-\w*i|(^|[;&|] *)(mv|cp|rm|touch|mkdir|patch|tee|chmod|sleep) "
    r"|(?<![-=&\d>])>>? *(?!/dev/null)[\w./$~]"
    r"|\bgit (add|apply|am|checkout|commit|merge|mv|pull|rebase|reset|restore|revert|rm|stash|switch)\b"
    r"|\b(install|update|migrate|fmt|format)\b|--(fix|write)\b"
)
_INLINE_SCRIPT_WRITES = re.compile(r"\.write(_text|FileSync)?\(|file_put_contents")


def essence(command: str) -> str:
    """The command without what only changes where it runs or how much of its output is shown."""
    return _VIEW.sub("", _LEAD.sub("", " ".join(command.split()))).strip()


def prefix(command: str) -> str:
    """The words by which a list of exclusions would name it: `git diff`, `pytest`, `python -m pytest`."""
    found = re.match(
        r"python\S* -m \S+|(git|gh|npm|pnpm|yarn|go|cargo|composer|docker|kubectl) [a-z][\w-]*|\S*", essence(command)
    )
    return found.group() if found else ""


def family(call: Call) -> str:
    if call.tool != "Bash":
        is_log = str(call.input.get("file_path", "")).endswith(".log")
        named = {"Read": "logs" if is_log else "reads", "Grep": "search", "Glob": "search"}
        return named.get(call.tool, "edits" if call.tool in _EDIT_TOOLS else "other")
    program, _, arguments = essence(call.command).partition(" ")
    text = f"{PurePosixPath(program).name} {arguments}"
    return next((name for name, pattern in _FAMILIES.items() if re.match(pattern, text)), "other")


def reruns(transcript: Transcript) -> dict[int, int | None]:
    """Each call that fetches something again with no edit between, and the call that it repeats, by their places."""
    found: dict[int, int | None] = {}
    seen: dict[tuple[str, ...], int] = {}
    last_filtered = None
    threaded = [(request.thread, call) for request in transcript.requests for call in request.calls]
    for place, (thread, call) in enumerate(threaded):
        path = str(call.input.get("file_path", "")) if call.tool == "Read" else ""
        fetched = _OPTIONS.sub("", essence(call.command))
        key = (thread, fetched, path, str(call.input.get("offset", "")), str(call.input.get("limit", "")))
        if _edits(call):
            seen.clear()
        elif key in seen:
            found[place] = seen[key]
        elif _RECALL.search(call.command or path):
            found[place] = last_filtered
        elif call.command or path:
            seen[key] = place
        if call.filtered and place not in found:
            last_filtered = place
    return found


def _edits(call: Call) -> bool:
    if call.tool in _EDIT_TOOLS:
        return not call.failed
    unquoted = re.sub(r"""'[^']*'|"[^"]*\"""", "", call.command)
    return bool(_CHANGES_FILES.search(unquoted) or _INLINE_SCRIPT_WRITES.search(call.command))
