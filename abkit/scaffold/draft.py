"""Pick commits that could be tasks, and draft a task from one without giving its fix away."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from abkit.worker.files import protect
from abkit.worker.files.git import git_text

HISTORY = 1000
MAX_FILES, MAX_LINES = 8, 400  # of code, tests aside
_NOT_CODE = re.compile(r"(\.(md|rst|txt|lock|png|svg|jpg)|-lock\.\w+|\.sum|LICENSE)$|^(docs?|\.github)/", re.I)
_KINDS = {
    "refactor": r"^(refactor|rename|extract|move|split|simplify|clean)",
    "feature": r"^(feat|add|implement|support|allow|introduce)",
    "bug": r"\b(fix|bug|crash|wrong|broken|regression|correct|prevent|avoid|stop|handle)",
}
_FAILURES = (
    r"^(?:FAILED|ERROR) (\S+\.py\S*)|^(?:FAIL|ERROR): (test\w+)"  # pytest, unittest
    r"|^\d+\) (\S+::\w+)|^ *--- FAIL: (\S+)|^test (\S+) \.\.\. FAILED|^ *● (.+ › .+)"  # PHPUnit, Go, Cargo, Jest
)
_TRAILER = re.compile(r"^([\w-]+-(by|id)|refs?|closes|fixes|see)\b:? ", re.I)


@dataclass(frozen=True)
class Commit:
    sha: str
    parent: str
    subject: str
    body: str
    tests: list[str]
    code: list[str]

    @property
    def name(self) -> str:
        return "-".join(re.findall(r"[^\W_]+", self.subject.lower())[:6])[:50] or self.sha[:10]

    @property
    def kind(self) -> str:
        default = "feature" if len(self.code) > 1 else "bug"
        return next((kind for kind, words in _KINDS.items() if re.search(words, self.subject, re.I)), default)


def candidates(repo: Path, head: str) -> Iterator[Commit]:
    """Newest first: those of a sensible size that change code and tests together."""
    is_test = protect.matcher(protect.TESTS)
    log = git_text(
        repo,
        "log",
        "--no-merges",
        "--no-renames",
        "--numstat",
        f"-{HISTORY}",
        "--format=%x1e%H%x1f%P%x1f%s%x1f%b%x1f",
        head,
        "--",
    )
    for entry in filter(str.strip, log.split("\x1e")):
        sha, parent, subject, body, stats = [*entry.split("\x1f"), ""][:5]
        changes = [
            (name, int(added), int(removed)) for added, removed, name in re.findall(r"^(\d+)\t(\d+)\t(.+)", stats, re.M)
        ]
        tests = [name for name, added, _ in changes if is_test(name) and added]
        code = {
            name: added + removed
            for name, added, removed in changes
            if not is_test(name) and not _NOT_CODE.search(name)
        }
        if parent and tests and 0 < len(code) <= MAX_FILES and sum(code.values()) <= MAX_LINES:
            yield Commit(sha, parent, subject, body, tests, list(code))


def prompt(repo: Path, commit: Commit, verify: str, red_log: str) -> str:
    """The message's subject and first paragraph, less any line that quotes the patch; then the tests that fail."""
    patch = git_text(repo, "diff-tree", "-p", commit.parent, commit.sha, "--", *commit.code)
    added = [line[1:].strip() for line in patch.splitlines() if re.match(r"\+[^+]", line) and len(line[1:].strip()) > 5]

    def gives_fix_away(line: str) -> bool:
        quoted = [code for code in re.findall(r"`([^`]+)`", line) if re.search(r"[ (=]", code)]
        return any(code in line or any(part in code for part in quoted) for code in added)

    paragraph = commit.body.strip().split("\n\n")[0].partition("```")[0].splitlines()
    told = [
        line
        for line in paragraph
        if not (line.startswith(("    ", "\t", "+")) or _TRAILER.match(line) or gives_fix_away(line))
    ]
    subject = re.sub(r"^\w+(\(.*?\))?!?: | \(#\d+\)$", "", commit.subject).lstrip("/")
    failing = list(dict.fromkeys("".join(groups) for groups in re.findall(_FAILURES, red_log, re.M))) or commit.tests
    parts = [
        "" if gives_fix_away(subject) else subject[:1].upper() + subject[1:],
        "\n".join(told),
        "These tests fail:\n" + "\n".join(f"- {name}" for name in failing[:10]),
        f"Change the code, not the tests, so that `{verify}` passes.",
    ]
    return "\n\n".join(filter(None, parts))
