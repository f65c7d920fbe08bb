"""Cut a command's log down to what failed and why, as plain text."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile

MOST_COLUMNS = 160

_ESCAPE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\))")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
# The scrubber has already renamed the folder of the lanes to /abkit.
_IN_WORKSPACE = re.compile(r"(file://)?/abkit/lane-\d+/workspace/")
_LANE_FOLDER = re.compile(r"/abkit/lane-\d+/(workspace|home|tmp)\b")
_LANE_FOLDERS = {"workspace": ".", "home": "~", "tmp": "/tmp"}
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_STACK_FRAME = re.compile(r"\s*(at .*(:\d+\)?|<anonymous>\)|\(index \d+\))|\S+\.php:\d+|#\d+ .*|-{5,})$")
_PYTEST_ASIDE = re.compile(r"^E +\+ +(where|and) |Use -v|use '-vv'")
_MOCHA_INDENT = re.compile(r"^ {1,6}")  # it differs between the lines of one message
_NAMED_ERROR = re.compile(r"\w(Error|Exception)\b: ?\S|No module named|not found|No such file")
_ANY_ERROR = re.compile(r"\b(error|fatal|fail(ed|ure)?|cannot|could not|unable|panic(ked)?)\b", re.I)
_OTHER_RUNNERS = re.compile(  # unittest, Go, Cargo and Jest, and pytest when it prints no tracebacks
    r"^(?:FAIL|ERROR): (test\w+)|^ *--- FAIL: (\S+)|^test (\S+) \.\.\. FAILED|^ *● (.+ › .+)"
    r"|^(?:FAILED|ERROR) (\S+\.py\S*)",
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


def failures(log: str) -> list[Failure]:
    """Return the failed tests in a log, or none if it is not from a known test runner."""
    text = plain(log)
    readers: list[Callable[[str], list[Failure]]] = [_of_pytest, _of_mocha, _of_phpunit, _of_other_runners]
    return next(filter(None, (read(text) for read in readers)), [])


def error_lines(log: str) -> list[str]:
    """Return the lines of any log that name an error, or else those that speak of one."""
    lines = [line.strip() for line in _without_stack(plain(log).split("\n"))]
    return list(filter(_NAMED_ERROR.search, lines)) or list(filter(_ANY_ERROR.search, lines))


def cause(log: str) -> str:
    """Return the one line that best says why a command failed. It is empty if the command printed nothing."""
    explained = [failure.message[0] for failure in failures(log) if failure.message]
    lines = explained or error_lines(log) or plain(log).strip().split("\n")[-1:]
    return shortened(lines[0].strip())


def shortened(line: str) -> str:
    """Return a line, cut to MOST_COLUMNS."""
    return line if len(line) <= MOST_COLUMNS else line[: MOST_COLUMNS - 3] + "..."


def _of_pytest(text: str) -> list[Failure]:
    """Read the sections under FAILURES and ERRORS, in which the lines of an exception start with E."""
    heading = re.search(r"^=+ (FAILURES|ERRORS) =+$", text, re.M)
    if not heading:
        return []
    found = []
    for title, section in _sections(r"^_+ (?!_ )(.+) _+$", text[heading.end() :]):
        before_captured = re.split(r"^-+ Captured |^=+ .+ =+$", section, flags=re.M)[0]
        exceptions = re.findall(r"(?:^E(?: .*)?\n)+", before_captured, re.M) or [""]
        lines = [line[1:] for line in exceptions[-1].split("\n") if not _PYTEST_ASIDE.search(line)]
        found.append(Failure(title.removeprefix("ERROR collecting "), _dedented(lines)))
    return found


def _of_mocha(text: str) -> list[Failure]:
    """Read the numbered list below "N failing". Each title is a staircase of names that ends in a colon."""
    heading = re.search(r"^ +\d+ failing$", text, re.M)
    if not heading:
        return []
    found = []
    for first_name, section in _sections(r"^  \d+\) (.*)$", text[heading.end() :]):
        lines = [first_name, *section.split("\n")[1:]]
        title_lines = next((number for number, line in enumerate(lines, 1) if line.endswith(":")), 1)
        title = " ".join(line.strip() for line in lines[:title_lines]).strip().removesuffix(":")
        message = takewhile(lambda line: not _STACK_FRAME.match(line) and line[:1] in ("", " "), lines[title_lines:])
        found.append(Failure(title, _dedented([_MOCHA_INDENT.sub("", line) for line in message])))
    return found


def _of_phpunit(text: str) -> list[Failure]:
    """Read the numbered lists of errors and failures, and not those of warnings and risky tests."""
    found = []
    for heading, listed in _sections(r"^There (?:was|were) \d+ (.+):$", text):
        if not re.fullmatch(r"(error|failure)s?", heading):
            continue
        before_summary = re.split(r"^(?:FAILURES!|ERRORS!|--)$", listed, flags=re.M)[0]
        for title, section in _sections(r"^\d+\) (\S+::\w+(?: with data set (?:#\d+|\".*?\"))?)", before_summary):
            lines = section.split("\n")[1:]  # the rest of the title's line holds the arguments
            found.append(Failure(title, _dedented(_without_stack(lines))))
    return found


def _of_other_runners(text: str) -> list[Failure]:
    names = ["".join(groups) for groups in _OTHER_RUNNERS.findall(text)]  # only one group of each match has text
    return [Failure(name, []) for name in dict.fromkeys(names)]


def _sections(heading: str, text: str) -> list[tuple[str, str]]:
    """Return the group that each match of `heading` captures, with the text up to the next match."""
    parts = re.split(heading, text, flags=re.M)
    return list(zip(parts[1::2], parts[2::2], strict=True))


def _without_stack(lines: list[str]) -> list[str]:
    return [line for line in lines if not _STACK_FRAME.match(line)]


def _dedented(lines: list[str]) -> list[str]:
    """Return the lines that are not blank, without the indent that they share."""
    filled = [line.rstrip() for line in lines if line.strip()]
    indent = min((len(line) - len(line.lstrip()) for line in filled), default=0)
    return [line[indent:] for line in filled]
