"""Draft a task's prompt from a commit and its failing tests, without giving the fix away."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

from abkit.display import count, listing
from abkit.mining import commits
from abkit.mining.commits import Commit
from abkit.mining.runners import Failure, error_lines, plain, shortened
from abkit.worker.git import git_text

_MOST_FAILURES = 3
_MOST_MESSAGE_LINES = 8
_FEWEST_WORDS = 6  # a shorter description seldom says what should happen
_MOST_CHANGELOG_LINES = 6  # more are the notes of a release, and not of one change
_SHORTEST_TELLING_LINE = 6  # a shorter line of a patch, such as "x = 1", gives nothing away

_TRAILER = re.compile(r"^([\w-]+-(by|id)|refs?|close[sd]?|fixe[sd]|fix(?=:? #)|resolve[sd]|see|pr-url)\b:? ", re.I)
_SPHINX_ROLE = re.compile(r"[:{]\w+[:}]`~?(?=[\w.])")  # as in :func:`a` and {func}`a`
_CHANGELOG_CREDIT = re.compile(r" *([:{](issue|pr)[:}]`.*?`,?|(- )?by [\[@].*|\(?\[#\d+\]\(.*?\)\)?)")
_OUTSIDE_REFERENCE = re.compile(r"https?://\S+|(?<!\w)#\d+|\b(CVE|GHSA)-[\w-]+")
_CODE_NAME = re.compile(r"\b(?:[A-Za-z]\w+(?:\.\w\w+)+|\w+_\w+|[a-z]+[A-Z]\w+)")  # as in a.b, a_b and aB
_SAYS_HOW = re.compile(r"\bby (using|calling|adding|checking)\b|\b(use|replace|switch)\b.* (instead|with|to)\b", re.I)


@dataclass(frozen=True)
class Draft:
    """A prompt, and the reasons why a person should edit it."""

    prompt: str
    doubts: list[str]


def draft(commit: Commit, failed: list[Failure], red_log: str) -> Draft:
    """Return a prompt of the commit's own words and its failures, without what quotes the fix.

    It names the tests and not the verify command, which the user may change later.
    """
    added = [line.strip() for line in _added_lines(commit, commit.code)]
    fix = [
        line for line in added if len(line) >= _SHORTEST_TELLING_LINE and not line.isalpha()
    ]  # "return" tells nothing
    subject = commits.plain(commit.subject).lstrip("/")  # a leading slash would run a command
    scope = commits.label_and_scope(commit.subject)[1].lstrip("/")
    headline = "" if _quotes(subject, fix) else subject
    if scope and headline:
        headline = f"{scope}: {headline}"
    elif re.match(r"[a-z']+( |$)", headline):  # a name from the code, such as date_signed, gets no capital
        headline = headline[0].upper() + headline[1:]
    prose = _opening_prose(commit.body) or _changelog_entry(commit)
    lines = [line for line in prose if commits.plain(line).rstrip(".") != subject]
    sentences = re.split(r"(?<=[.!?])(?=\s)", "\n".join(lines))
    details = "".join(sentence for sentence in sentences if not _quotes(sentence, fix)).strip()
    description = "\n\n".join(filter(None, [headline, details.lstrip("/")]))

    output = _failing_output(failed, red_log, fix)
    evidence = "\n".join(f"    {shortened(line)}" for line in output)
    paragraphs = [
        description,
        evidence and f"The tests fail like this:\n\n{evidence}",
        f"Change the code, not the tests, so that they pass. See {listing(commit.tests)}.",
    ]

    prompt = plain("\n\n".join(filter(None, paragraphs)))
    return Draft(prompt, list(_doubts(commit, description, fix, output)))


def _doubts(commit: Commit, description: str, fix: list[str], output: list[str]) -> Iterator[str]:
    """Yield the reasons why a person should edit a prompt that has this description and this failing output."""
    if len(description.split()) < _FEWEST_WORDS:
        yield "it hardly says what should happen"
    if reference := _OUTSIDE_REFERENCE.search(description):
        yield f"it refers to {reference[0]}, which the agent may not be able to read"
    if _SAYS_HOW.search(description):
        yield "it may say how to solve the task"
    if commit.kind == "upkeep":
        yield "it is upkeep, not a fix or a feature"
    if name := _name_from_the_fix(commit, description, fix):
        yield f"it names {name}, which may give the fix away"
    if not output:
        yield "it shows no failing output"
    if private := re.search(r"(?:cannot import name|has no attribute) '(_[^\W_]\w*)'", "\n".join(output)):
        yield f"the tests need the private name {private[1]}"  # they test how the commit was written, not what it does


def _name_from_the_fix(commit: Commit, description: str, fix: list[str]) -> str | None:
    """Return a name in the description that the fix brings to its files, and that the tests do not use."""

    def is_in(name: str, sha: str, files: list[str]) -> bool:
        return bool(git_text(commit.repo, "grep", "-lF", "-e", name, sha, "--", *files, check=False))

    for name in dict.fromkeys(_CODE_NAME.findall(description)):
        is_added = any(name in line for line in fix)
        if is_added and not is_in(name, commit.parent, commit.code) and not is_in(name, commit.sha, commit.tests):
            return str(name)
    return None


def _failing_output(failed: list[Failure], log: str, fix: list[str]) -> list[str]:
    """Return the first few failures whose messages differ, and the number of the others."""
    shown: list[Failure] = []
    for failure in failed:
        is_repeat = failure.message and any(failure.message == each.message for each in shown)
        if len(shown) < _MOST_FAILURES and not is_repeat and not _quotes(failure.test, fix):
            shown.append(failure)
    lines = []
    for failure in shown:
        lines += [failure.test, *(f"  {line}" for line in _safe_start(failure.message, fix))]
    if shown and len(failed) > len(shown):
        lines.append(f"(and {count(len(failed) - len(shown), 'more failure')})")
    if not any(failure.message for failure in shown):
        lines += _safe_start(list(dict.fromkeys(error_lines(log))), fix)
    return lines


def _safe_start(lines: list[str], fix: list[str]) -> list[str]:
    """Return the first lines of a message that do not quote the fix. A long diff first loses its unchanged lines."""
    safe = [line for line in lines if not _quotes(line, fix)]
    if len(safe) > _MOST_MESSAGE_LINES and "@@ @@" in safe:
        diff_at = safe.index("@@ @@")
        safe[diff_at:] = [line for line in safe[diff_at:] if line.startswith(("+", "-"))]
    if len(safe) > _MOST_MESSAGE_LINES:
        return [*safe[:_MOST_MESSAGE_LINES], "..."]
    return safe


def _quotes(line: str, code_lines: list[str]) -> bool:
    """Return whether a line holds one of these lines of code, or more than a name from one in backticks."""
    if any(code in line for code in code_lines):
        return True
    spans = [quoted for _, quoted in re.findall(r"(`+)([^`]+)\1", line)]
    expressions = [quoted for quoted in spans if re.search(r"[ (=]", quoted)]
    return any(expression in code for expression in expressions for code in code_lines)


def _opening_prose(body: str) -> list[str]:
    """Return the lines of a message's first paragraph, without code and without trailers such as Signed-off-by."""
    paragraph = re.split(r"\n\s*\n", body.strip())[0]
    if paragraph.startswith(("* ", "---")):  # a squashed branch lists its commits, which are the steps of the fix
        return []
    lines = paragraph.partition("```")[0].splitlines()
    return [line for line in lines if not line.startswith(("    ", "\t", "+")) and not _TRAILER.match(line)]


def _changelog_entry(commit: Commit) -> list[str]:
    """Return the one entry that a commit adds to the changelog, as a single line without its credits."""
    added = _added_lines(commit, commit.changelogs) if commit.changelogs else []
    bullets = [number for number, line in enumerate(added) if re.match(r" *[-*] ", line)]
    if len(bullets) != 1:
        return []
    lines = list(takewhile(lambda line: line.strip() and "```" not in line, added[bullets[0] :]))
    if len(lines) > _MOST_CHANGELOG_LINES:
        return []
    entry = " ".join(" ".join(lines).split()[1:])
    return [_SPHINX_ROLE.sub("`", _CHANGELOG_CREDIT.sub("", entry)).strip()]


def _added_lines(commit: Commit, files: list[str]) -> list[str]:
    patch = git_text(commit.repo, "diff-tree", "-p", commit.parent, commit.sha, "--", *files)
    return [line[1:] for line in patch.split("\n") if line.startswith("+") and not line.startswith("+++ ")]
