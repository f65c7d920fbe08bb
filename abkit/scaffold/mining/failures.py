"""Cut a test runner's results, or else a command's log, down to what failed and why, as plain text."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from xml.etree import ElementTree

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


def cause(log: str) -> str:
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
