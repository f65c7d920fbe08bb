"""Tell from a commit's subject what kind of work it was."""

import re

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


def plain(subject: str) -> str:
    """Return a subject without its labels and its pull request's number."""
    return _PULL_REQUEST.sub("", _LABEL.sub("", subject)).strip()


def scope(subject: str) -> str:
    """Return the part of the project that a label names, as "fix(api): " does, or nothing."""
    return _label_and_scope(subject)[1]


def kind(subject: str) -> str | None:
    """Return "bug", "feature" or "upkeep", such as a refactoring or an upgrade, if the subject tells which."""
    label, scope = _label_and_scope(subject)
    if _UPKEEP_LABELS.intersection([label, scope.lower()]):
        return "upkeep"
    if label in _KIND_OF_LABEL:
        return _KIND_OF_LABEL[label]
    if _UPKEEP.search(plain(subject)):
        return "upkeep"
    return next((kind for kind, pattern in _KINDS.items() if re.search(pattern, plain(subject), re.I)), None)


def is_merge(subject: str) -> bool:
    """Return whether git or a forge wrote the subject, so that it says only what was merged."""
    return bool(re.match(r"Merge (pull request|branch|remote|tag|commit|PR|#|[0-9a-f]{7})|Merged in ", subject))


def reverted(subject: str) -> str | None:
    """Return the subject of the commit that this one reverts, if git wrote it."""
    found = re.match(r'Revert "(.+)"', subject)
    return found[1] if found else None


def is_no_task(subject: str) -> bool:
    """Return whether the work is on the tests, which an agent may not change, or is a revert, which git can do."""
    label, scope = _label_and_scope(subject)
    if is_merge(subject) or label == "revert" or reverted(subject):
        return True
    if _TEST_LABEL.fullmatch(label) or _TEST_LABEL.fullmatch(scope):
        return True
    return bool(_NAMES_TESTS.search(_NEXT_CLAUSE.split(plain(subject))[0]))


def _label_and_scope(subject: str) -> tuple[str, str]:
    found = _LABEL.match(subject)
    assert found  # every part of the pattern is optional
    return (found[1] or "").lower(), found[2] or ""
