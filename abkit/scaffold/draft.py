"""Pick commits that could be tasks, and draft a task from one without giving its fix away."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from abkit.worker.files import protect
from abkit.worker.files.git import git_text

HISTORY = 1000
# The most code that a task's commit may change. Tests do not count.
MAX_FILES = 8
MAX_LINES = 400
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
_SUBJECT_LABELS = re.compile(r"^\w+(\(.*?\))?!?: | \(#\d+\)$")  # as in "fix(api): " and " (#12)"
# For each commit, git prints a record separator, four fields that each end in a unit separator, and the line counts.
_LOG_FORMAT = "--format=%x1e%H%x1f%P%x1f%s%x1f%b%x1f"
_LINE_COUNTS = re.compile(r"^(\d+)\t(\d+)\t(.+)", re.M)
_SHORTEST_TELLING_LINE = 6  # a shorter line of a patch, such as "else:", gives nothing away
_MOST_FAILURES_NAMED = 10


@dataclass(frozen=True)
class Commit:
    """A commit that could be a task, with the test files that it adds to and the code files that it changes."""

    sha: str
    parent: str
    subject: str
    body: str
    tests: list[str]
    code: list[str]

    @property
    def name(self) -> str:
        """The task's name: the first words of the subject, or else the start of the hash."""
        words = re.findall(r"[^\W_]+", self.subject.lower())
        if not words:
            return self.sha[:10]
        return "-".join(words[:6])[:50]

    @property
    def kind(self) -> str:
        """The task's kind, guessed from the subject or else from the number of code files."""
        for kind, pattern in _KINDS.items():
            if re.search(pattern, self.subject, re.I):
                return kind
        return "feature" if len(self.code) > 1 else "bug"


def candidates(repo: Path, head: str) -> Iterator[Commit]:
    """Yield the commits of a sensible size that change code and tests together, newest first."""
    is_test = protect.matcher(protect.TESTS)
    log = git_text(repo, "log", "--no-merges", "--no-renames", "--numstat", f"-{HISTORY}", _LOG_FORMAT, head, "--")
    for entry in log.split("\x1e"):
        if not entry.strip():
            continue
        # Stripping the log takes the last separator too, if the oldest commit changes no file.
        sha, parent, subject, body, line_counts = [*entry.split("\x1f"), ""][:5]
        tests, code_lines = [], {}
        for added, removed, name in _LINE_COUNTS.findall(line_counts):
            if is_test(name):
                if int(added):
                    tests.append(name)
            elif not _NOT_CODE.search(name):
                code_lines[name] = int(added) + int(removed)
        is_small = len(code_lines) <= MAX_FILES and sum(code_lines.values()) <= MAX_LINES
        if parent and tests and code_lines and is_small:
            yield Commit(sha, parent, subject, body, tests, list(code_lines))


def prompt(repo: Path, commit: Commit, verify: str, red_log: str) -> str:
    """Return a task's prompt: the start of the commit's message, and the tests that fail in `red_log`.

    Any line of the message that quotes the patch is left out.
    """
    fix = _added_lines(repo, commit)
    paragraphs = []
    subject = _SUBJECT_LABELS.sub("", commit.subject).lstrip("/")  # a leading slash would run a command
    if not _quotes(subject, fix):
        paragraphs.append(subject[:1].upper() + subject[1:])
    paragraphs.append("\n".join(line for line in _opening_prose(commit.body) if not _quotes(line, fix)))
    failing = _failing_tests(red_log) or commit.tests
    paragraphs.append("These tests fail:\n" + "\n".join(f"- {name}" for name in failing[:_MOST_FAILURES_NAMED]))
    paragraphs.append(f"Change the code, not the tests, so that `{verify}` passes.")
    return "\n\n".join(paragraph for paragraph in paragraphs if paragraph)


def _added_lines(repo: Path, commit: Commit) -> list[str]:
    """Return the lines of code that a commit adds, without the shortest."""
    patch = git_text(repo, "diff-tree", "-p", commit.parent, commit.sha, "--", *commit.code)
    added = [line[1:].strip() for line in patch.splitlines() if re.match(r"\+[^+]", line)]
    return [line for line in added if len(line) >= _SHORTEST_TELLING_LINE]


def _quotes(line: str, code_lines: list[str]) -> bool:
    """Return whether a line holds one of these lines of code, or more than a name from one in backticks."""
    if any(code in line for code in code_lines):
        return True
    expressions = [quoted for quoted in re.findall(r"`([^`]+)`", line) if re.search(r"[ (=]", quoted)]
    return any(expression in code for expression in expressions for code in code_lines)


def _opening_prose(body: str) -> list[str]:
    """Return the lines of a message's first paragraph, without code and without trailers such as Signed-off-by."""
    paragraph = body.strip().split("\n\n")[0]
    lines = paragraph.partition("```")[0].splitlines()
    return [line for line in lines if not line.startswith(("    ", "\t", "+")) and not _TRAILER.match(line)]


def _failing_tests(log: str) -> list[str]:
    """Return the names of the tests that a log reports as failed, each once."""
    names = ["".join(groups) for groups in re.findall(_FAILURES, log, re.M)]  # only one group of each match has text
    return list(dict.fromkeys(names))
