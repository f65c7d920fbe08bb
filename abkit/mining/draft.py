"""Draft a task's prompt from a commit and its failing tests, without giving the fix away."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from xml.etree import ElementTree

from abkit.display import count, listing
from abkit.mining import commits
from abkit.mining.commits import Commit
from abkit.worker.git import git_text

# Cut a test runner's results, or else a command's log, down to what failed and why, as plain text.


MOST_COLUMNS = 160

_ESCAPE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\))")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
# The scrubber has already renamed the folder of the lanes to /abkit.
_IN_WORKSPACE = re.compile(r"(file://)?/abkit/lane-\d+/workspace/")
_LANE_FOLDER = re.compile(r"/abkit/lane-\d+/(workspace|home|tmp)\b")
_LANE_FOLDERS = {"workspace": ".", "home": "~", "tmp": "/tmp"}
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_STACK_FRAME = re.compile(
    r"\s*(at .*(:\d+\)?|<anonymous>\)|\(index \d+\))|❯ .*:\d+|(> +)?\d+ \|.*|\S+\.php:\d+|#\d+ .*|-{5,})$"
)
# pytest marks these lines in the source. The test's own assertion comes too: "assert False" alone says nothing.
_PYTEST_EXCEPTION = re.compile(r"(?:^> +assert .*\n(?=E +(?:AssertionError: )?assert ))?(?:^E(?: .*)?\n)+", re.M)
_PYTEST_ASIDE = re.compile(r"^ +\+ +(where|and) |Use -v|use '-vv'")
_ASIDE = re.compile(r" // (Object\.is|deep) equality$|^\s*● Test suite failed to run$", re.M)
_NAMED_ERROR = re.compile(r"\w(Error|Exception)\b: ?\S|No module named|not found|No such file")
_ANY_ERROR = re.compile(r"\b(error|fatal|fail(ed|ure)?|cannot|could not|unable|panic(ked)?)\b", re.I)
_FAILED_TEST = re.compile(  # unittest, Go and Cargo, and then PHPUnit, Jest and Vitest inside a script
    r"^(?:FAIL|ERROR): (test\w+)|^ *--- FAIL: (\S+)|^test (\S+) \.\.\. FAILED"
    r"|^\d+\) (\S+::\w+)|^ *● (.+ › .+)|^ FAIL +(.+ > .+)",
    re.M,
)


@dataclass(frozen=True)
class Failure:
    """A test that failed, and the lines of its message. The stack is left out, since it points at the fix."""

    test: str
    message: list[str]


def plain(log: str) -> str:
    """Return a log without colours, control characters, memory addresses and the lane's folders."""
    text = _CONTROL.sub("", _ESCAPE.sub("", log).replace("\r\n", "\n").replace("\r", "\n"))
    text = _LANE_FOLDER.sub(lambda found: _LANE_FOLDERS[found[1]], _IN_WORKSPACE.sub("", text))
    return _ADDRESS.sub("", text)


def in_results(results: bytes, scrubbed: Callable[[str], str]) -> list[Failure]:
    """Return the failed tests in JUnit's XML or Jest's JSON, or none if it is neither."""
    read = _in_jest if results.startswith(b"{") else _in_junit
    try:
        found = list(read(_CONTROL.sub("", _ESCAPE.sub("", results.decode(errors="replace")))))
    except (ValueError, LookupError, ElementTree.ParseError):
        return []
    return [Failure(plain(scrubbed(test)), _message(plain(scrubbed(text)))) for test, text in found]


def in_log(log: str) -> list[Failure]:
    """Return the failed tests that a log names, for a runner that gave no results."""
    names = ["".join(groups) for groups in _FAILED_TEST.findall(plain(log))]  # only one group of each match has text
    return [Failure(name, []) for name in dict.fromkeys(names)]


def error_lines(log: str) -> list[str]:
    """Return the lines of any log that name an error, or else those that speak of one."""
    lines = [line.strip() for line in plain(log).split("\n") if not _STACK_FRAME.match(line)]
    return list(filter(_NAMED_ERROR.search, lines)) or list(filter(_ANY_ERROR.search, lines))


def cause_of(log: str) -> str:
    """Return the one line that best says why a command failed. It is empty if the command printed nothing."""
    lines = error_lines(log) or plain(log).strip().split("\n")[-1:]
    return shortened(lines[0].strip())


def shortened(line: str) -> str:
    """Return a line, cut to MOST_COLUMNS."""
    return line if len(line) <= MOST_COLUMNS else line[: MOST_COLUMNS - 3] + "..."


def _in_junit(results: str) -> Iterator[tuple[str, str]]:
    for case in ElementTree.fromstring(results).iter("testcase"):
        for fault in [*case.findall("failure"), *case.findall("error")][:1]:
            if "Risky" in fault.get("type", ""):  # PHPUnit passes such a test
                continue
            group, name, text = case.get("classname", ""), case.get("name", ""), fault.text or ""
            if php_class := case.get("class"):  # PHPUnit repeats the test's name above the message
                group, text = php_class, text.removeprefix(f"{php_class}::").partition("\n")[2]
            elif exceptions := _PYTEST_EXCEPTION.findall(f"{text}\n"):
                text = re.sub(r"^[E>]", "", exceptions[-1], flags=re.M)
            elif not fault.attrib:  # Mocha says the message again at the top of the stack
                text = re.split(r"\n\w*Error\b", text)[0]
            title = name if group in ("", name) else f"{group} > {name}"
            yield title, text if text.strip() else fault.get("message", "")


def _in_jest(results: str) -> Iterator[tuple[str, str]]:
    for file in json.loads(results)["testResults"]:
        failed = [test for test in file["assertionResults"] if test["status"] == "failed"]
        for test in failed:
            yield " > ".join([*test["ancestorTitles"], test["title"]]), "\n".join(test["failureMessages"])
        if file["status"] == "failed" and not failed:  # it could not be loaded
            yield file["name"], file["message"]


def _message(text: str) -> list[str]:
    """Return what a failure says above its stack."""
    lines = takewhile(lambda line: not _STACK_FRAME.match(line), _ASIDE.sub("", text).split("\n"))
    return _dedented([line for line in lines if not _PYTEST_ASIDE.search(line)])


def _dedented(lines: list[str]) -> list[str]:
    """Return the lines that are not blank, without the indent that they share."""
    filled = [line.rstrip() for line in lines if line.strip()]
    indent = min((len(line) - len(line.lstrip()) for line in filled), default=0)
    return [line[indent:] for line in filled]


MOST_FAILURES = 3
MOST_MESSAGE_LINES = 8
FEWEST_WORDS = 6  # a shorter description seldom says what should happen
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
    fix = _telling_lines(_added_lines(commit, commit.code))
    subject = commits.plain(commit.subject).lstrip("/")  # a leading slash would run a command
    scope = commits.scope(commit.subject).lstrip("/")
    headline = "" if _quotes(subject, fix) else subject
    headline = f"{scope}: {headline}" if scope and headline else _capitalised(headline)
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

    doubts = _doubts_about(description, commit)
    if name := _name_from_the_fix(commit, description, fix):
        doubts.append(f"it names {name}, which may give the fix away")
    if not output:
        doubts.append("it shows no failing output")
    if name := _missing_private_name(output):
        doubts.append(f"the tests need the private name {name}")
    return Draft(plain("\n\n".join(filter(None, paragraphs))), doubts)


def _doubts_about(description: str, commit: Commit) -> list[str]:
    doubts = []
    if len(description.split()) < FEWEST_WORDS:
        doubts.append("it hardly says what should happen")
    if reference := _OUTSIDE_REFERENCE.search(description):
        doubts.append(f"it refers to {reference[0]}, which the agent may not be able to read")
    if _SAYS_HOW.search(description):
        doubts.append("it may say how to solve the task")
    if commit.kind == "upkeep":
        doubts.append("it is upkeep, not a fix or a feature")
    return doubts


def _name_from_the_fix(commit: Commit, description: str, fix: list[str]) -> str | None:
    """Return a name in the description that the fix brings to its files, and that the tests do not use."""

    def is_in(name: str, sha: str, files: list[str]) -> bool:
        return bool(git_text(commit.repo, "grep", "-lF", "-e", name, sha, "--", *files, check=False))

    for name in dict.fromkeys(_CODE_NAME.findall(description)):
        is_added = any(name in line for line in fix)
        if is_added and not is_in(name, commit.parent, commit.code) and not is_in(name, commit.sha, commit.tests):
            return str(name)
    return None


def _missing_private_name(output: list[str]) -> str | None:
    """Return a private name that the tests ask for. They then test how the commit was written, not what it does."""
    found = re.search(r"(?:cannot import name|has no attribute) '(_[^\W_]\w*)'", "\n".join(output))
    return found[1] if found else None


def _failing_output(failed: list[Failure], log: str, fix: list[str]) -> list[str]:
    """Return the first few failures whose messages differ, and the number of the others."""
    shown: list[Failure] = []
    for failure in failed:
        is_repeat = failure.message and any(failure.message == each.message for each in shown)
        if len(shown) < MOST_FAILURES and not is_repeat and not _quotes(failure.test, fix):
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
    if len(safe) > MOST_MESSAGE_LINES and "@@ @@" in safe:
        diff_at = safe.index("@@ @@")
        safe[diff_at:] = [line for line in safe[diff_at:] if line.startswith(("+", "-"))]
    if len(safe) > MOST_MESSAGE_LINES:
        return [*safe[:MOST_MESSAGE_LINES], "..."]
    return safe


def _capitalised(subject: str) -> str:
    """Return a subject with a capital, unless it starts with a name from the code, such as date_signed."""
    return subject[:1].upper() + subject[1:] if re.match(r"[a-z']+( |$)", subject) else subject


def _added_lines(commit: Commit, files: list[str]) -> list[str]:
    patch = git_text(commit.repo, "diff-tree", "-p", commit.parent, commit.sha, "--", *files)
    return [line[1:] for line in patch.split("\n") if line.startswith("+") and not line.startswith("+++ ")]


def _telling_lines(code: list[str]) -> list[str]:
    """Return the lines of code without the shortest, and without lone words such as "return"."""
    stripped = [line.strip() for line in code]
    return [line for line in stripped if len(line) >= _SHORTEST_TELLING_LINE and not line.isalpha()]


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
