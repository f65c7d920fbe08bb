"""Find the commits, and the merged branches, that could be tasks, and put the most promising first."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from pathlib import Path

from abkit.worker import protect
from abkit.worker.git import git_text

_HISTORY = 1000
# The most code that a task's commit may change. Tests do not count.
_MAX_FILES = 8
_MAX_LINES = 400
_MAX_BRANCH_COMMITS = 10  # a longer branch is seldom one piece of work
_SUBSTANTIAL_LINES = 64  # a larger change is no better as a task

_CHANGELOG = re.compile(r"(^|/)(changes|changelog|history|news)(\.(md|rst|txt))?$", re.I)
_DOCUMENT = re.compile(r"(\.(md|rst|txt|lock|png|svg|jpg)|-lock\.\w+|\.sum|LICENSE)$|^docs?/", re.I)
_PROJECT_FILES = """
    /.* /appveyor.yml /package.json /composer.json /pyproject.toml /setup.py /setup.cfg /MANIFEST.in /requirements/
    /go.mod /Cargo.toml /Gemfile
""".split()
# For each commit, git prints a record separator, five fields that each end in a unit separator, and the line counts.
_LOG_FORMAT = "--format=%x1e%H%x1f%P%x1f%ct%x1f%s%x1f%b%x1f"
_LOG_OPTIONS = ("--date-order", "--diff-merges=first-parent", "--no-renames", "--numstat")
_LINE_COUNTS = re.compile(r"^(\d+)\t(\d+)\t(.+)", re.M)

_LABELS = "fix|bugfix|sec|feat|feature|perf|refactor|revert|tests?|testing|build|chore|ci|deps|docs?|lint|style"
_LABEL = re.compile(rf"^(?:\[[^\]]*\] *)?(?:({_LABELS})(?:\((.*?)\))?!?: )?", re.I)  # as in "[v4] " and "fix(api): "
_PULL_REQUEST = re.compile(r"( +\((\w+ )?#\d+\))+$")  # as in " (#12)" and " (closes #7)"
_KIND_OF_LABEL = {"fix": "bug", "bugfix": "bug", "sec": "bug", "feat": "feature", "feature": "feature"}
_KINDS = {
    "feature": r"^(feat|add|implement|support|allow|enable|introduce)",
    "bug": r"\b(fix|bug|crash|wrong|broken|regression|correct|prevent|avoid|stop|handl|catch|do not|don't|doesn't)",
}

_TESTS = r"(?:tests?|testing|testsuite|specs|coverage|pytest|phpunit|mocha|jest|tox)"
_TEST_LABEL = re.compile(_TESTS, re.I)
# Tests are the topic if the first clause names them. In "Fix the parser and add a test", they are not.
_NAMES_TESTS = re.compile(rf"(?<![\w.`/-]){_TESTS}(?![\w(`/-]|\.\w)", re.I)
_NEXT_CLAUSE = re.compile(r"[,;(+&]\s| \(|\. | (?:and|with|plus|when|if|so|that|because) ", re.I)

_UPKEEP_LABELS = {"build", "chore", "ci", "deps", "doc", "docs", "lint", "refactor", "style"}
_UPKEEP = re.compile(
    r"^(refactor|rename|extract|move|sep[ae]rate|simplify|clean)"
    r"|^(bump|upgrade|deprecate|document|drop|release|reformat|lint|tidy|apply)\b"
    r"|^remove\b.*\b(deprecated|unused|dead|module)\b"
    r"|\b(dependency|dependencies|cleanup|typos?|typing|mypy|flake8|pre-commit|(code ?)style|style ?checks?)\b"
    r"|\w@[~^]?\d|^update (project|build|config|requirements)\b",
    re.I,
)


@dataclass(frozen=True)
class Commit:
    """A change from `parent` to `sha`. For a merge, that is all that its branch changed."""

    repo: Path
    sha: str
    parent: str
    is_merge: bool
    time: int  # in seconds since 1970
    subject: str
    body: str
    tests: list[str]  # the test files that it adds to
    code: list[str]
    added: int  # lines of code
    removed: int
    changelogs: list[str]

    @property
    def name(self) -> str:
        """The task's name: the first words of the subject, or else the start of the hash."""
        words = re.findall(r"[^\W_]+", self.subject.lower())
        return "-".join(words[:6])[:50] or self.sha[:10]

    @property
    def day(self) -> date:
        return date.fromtimestamp(self.time)

    @property
    def code_lines(self) -> int:
        return self.added + self.removed

    @property
    def kind(self) -> str:
        """The task's kind. Where the subject does not tell, a feature is a change that is mostly new code."""
        return kind(self.subject) or ("feature" if self.added > 20 + 3 * self.removed else "bug")

    @cached_property
    def package_json(self) -> str:
        """The text of that file at this commit, or nothing."""
        return git_text(self.repo, "cat-file", "blob", f"{self.sha}:package.json", check=False)

    @property
    def promise(self) -> tuple[bool, float]:
        """Higher for the better task. Upkeep is last, and a change that is a year older must be twice as large."""
        doublings = math.log2(1 + min(self.code_lines, _SUBSTANTIAL_LINES))
        return self.kind != "upkeep", doublings + self.day.toordinal() / 365


def candidates(repo: Path) -> list[Commit]:
    """Return the changes of a sensible size to code and tests together, the best first. No two share a commit.

    A merged branch counts as one change if none of its commits is a candidate, as when the test was committed first.
    """
    found: list[Commit] = []
    taken: set[str] = set()
    history = list(_history(repo))
    undone = {_reverted(commit.subject) for commit in history}
    for commit in reversed(history):
        is_small = len(commit.code) <= _MAX_FILES and commit.code_lines <= _MAX_LINES
        if not (commit.tests and commit.code and is_small):
            continue
        brought_in = ["rev-list", f"{commit.sha}^@", f"^{commit.parent}", "--"]
        branch = git_text(repo, *brought_in).split() if commit.is_merge else []
        if len(branch) > _MAX_BRANCH_COMMITS or not taken.isdisjoint(branch):
            continue
        change = _titled(commit) if commit.is_merge else commit
        if not is_no_task(change.subject) and change.subject not in undone:
            found.append(change)
            taken.update([commit.sha, *branch])
    once = {(plain(each.subject), *each.code, *each.tests): each for each in found}  # as after a cherry-pick
    newest_first = list(once.values())[::-1]
    return sorted(newest_first, key=lambda commit: commit.promise, reverse=True)


def oldest_first(commits: list[Commit]) -> list[Commit]:
    """Return commits by date, but each after all its ancestors, so that no parent holds a later one of them."""
    by_sha = {commit.sha: commit for commit in commits}
    history = git_text(commits[0].repo, "rev-list", "--date-order", "--reverse", *by_sha, "--")
    return [by_sha[sha] for sha in history.split() if sha in by_sha]


def _history(repo: Path) -> Iterator[Commit]:
    """Yield the recent commits that have a parent, newest first."""
    is_test, is_project_file = protect.matcher(protect.TESTS), protect.matcher(_PROJECT_FILES + protect.CHECKERS)
    log = git_text(repo, "log", *_LOG_OPTIONS, f"-{_HISTORY}", _LOG_FORMAT, "HEAD", "--")
    for entry in log.split("\x1e"):
        if not entry.strip():
            continue
        # Stripping the log takes the last separators too, if the oldest commit changes no file.
        sha, parents, timestamp, subject, body, line_counts = [*entry.split("\x1f"), "", "", ""][:6]
        if not parents:
            continue
        tests, changelogs, code = [], [], []
        code_added = code_removed = 0
        for added, removed, name in _LINE_COUNTS.findall(line_counts):
            if is_test(name):
                if int(added):
                    tests.append(name)
            elif _CHANGELOG.search(name):
                changelogs.append(name)
            elif not (_DOCUMENT.search(name) or is_project_file(name)):
                code.append(name)
                code_added += int(added)
                code_removed += int(removed)
        parent, *merged = parents.split()
        time = int(timestamp)
        yield Commit(
            repo, sha, parent, bool(merged), time, subject, body, tests, code, code_added, code_removed, changelogs
        )


def _titled(merge: Commit) -> Commit:
    """Return a merge with its pull request's title as its subject, or else that of its first change to the code."""
    if not _is_merge_subject(merge.subject):
        return merge
    title, _, rest = merge.body.strip().partition("\n")
    if title and not title.startswith(("#", "* ", "Conflicts:")):  # git's own notes on a merge
        return replace(merge, subject=title.strip(), body=rest)
    branch = f"{merge.parent}..{merge.sha}"
    log = git_text(merge.repo, "log", "--reverse", "--no-merges", "--format=%s", branch, "--", *merge.code)
    return replace(merge, subject=log.partition("\n")[0] or merge.subject, body="")


def plain(subject: str) -> str:
    """Return a subject without its labels and its pull request's number."""
    return _PULL_REQUEST.sub("", _LABEL.sub("", subject)).strip()


def kind(subject: str) -> str | None:
    """Return "bug", "feature" or "upkeep", such as a refactoring or an upgrade, if the subject tells which."""
    label, scope = label_and_scope(subject)
    if _UPKEEP_LABELS.intersection([label, scope.lower()]):
        return "upkeep"
    if label in _KIND_OF_LABEL:
        return _KIND_OF_LABEL[label]
    if _UPKEEP.search(plain(subject)):
        return "upkeep"
    return next((kind for kind, pattern in _KINDS.items() if re.search(pattern, plain(subject), re.I)), None)


def is_no_task(subject: str) -> bool:
    """Return whether the work is on the tests, which an agent may not change, or is a revert, which git can do."""
    label, scope = label_and_scope(subject)
    if _is_merge_subject(subject) or label == "revert" or _reverted(subject):
        return True
    if _TEST_LABEL.fullmatch(label) or _TEST_LABEL.fullmatch(scope):
        return True
    return bool(_NAMES_TESTS.search(_NEXT_CLAUSE.split(plain(subject))[0]))


def label_and_scope(subject: str) -> tuple[str, str]:
    """Return a subject's label and the part of the project that it names, as in "fix(api): ". Either may be empty."""
    found = _LABEL.match(subject)
    assert found  # every part of the pattern is optional
    return (found[1] or "").lower(), found[2] or ""


def _is_merge_subject(subject: str) -> bool:
    """Return whether git or a forge wrote the subject, so that it says only what was merged."""
    return bool(re.match(r"Merge (pull request|branch|remote|tag|commit|PR|#|[0-9a-f]{7})|Merged in ", subject))


def _reverted(subject: str) -> str | None:
    """Return the subject of the commit that this one reverts, if git wrote it."""
    found = re.match(r'Revert "(.+)"', subject)
    return found[1] if found else None
