"""Know the test runners: run only some tests of a verify command, ask for their results, and read what failed."""

import json
import re
import shlex
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from xml.etree import ElementTree

from abkit import shell

RESULTS = ".abkit-results"  # the file in the workspace that a runner is asked to write
_MOST_COLUMNS = 160

_JAVASCRIPT_TEST = r"(\.(test|spec)|(^|/)__tests__/.*)\.[cm]?[jt]sx?$"
_PYTHON_TEST = r"(^|/)(test_[^/]*|[^/]*_test)\.py$"


@dataclass(frozen=True)
class _Runner:
    asks_for_results: str
    test_file: str | None = None  # the paths that it takes in place of its whole suite
    most_files: int | None = None


_RUNNERS = {
    "pytest": _Runner(f"--junitxml={RESULTS}", _PYTHON_TEST),
    "phpunit": _Runner(f"--log-junit {RESULTS}", r"Test\.php$", most_files=1),  # more need version 10
    "vitest": _Runner(f"--reporter=junit --outputFile={RESULTS}", _JAVASCRIPT_TEST),
    "jest": _Runner(f"--json --outputFile={RESULTS}", _JAVASCRIPT_TEST),
    "mocha": _Runner(f"--reporter xunit --reporter-option output={RESULTS}"),  # it adds paths to those of its settings
}
_CALL = re.compile(
    r"(\w+=\S* |\S*python\S* -m |pipenv run |(pnpm|yarn|npm) exec (--no -- )?"
    r"|(npx|pnpm|yarn|php|cross-env|nyc|c8)( --\S+)* )*"
    rf"(\S*/)?(?P<runner>{'|'.join(_RUNNERS)})(?P<arguments>( .*)?)"
)
_SCRIPT = re.compile(r"(?P<manager>npm|pnpm|yarn) (run )?(?P<name>[\w:-]+)(?P<arguments>( [^;|&<>#]*)?)")
_EXEC = {"npm": "npm exec --no --", "pnpm": "pnpm exec", "yarn": "yarn"}
_ONLY_READS = re.compile(r"lint|prettier|typecheck|test:types|tsc --noEmit")  # so no test needs it to have run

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


def narrowed(verify: str, tests: list[str], package_json: str) -> str:
    """Return a command that runs only these test files, or verify itself where that might mean something else.

    A script of package.json that only lints before it tests gives way to its runner.
    """
    command, scripts = verify, _scripts(package_json)
    (*before, step), call = _steps_and_call(verify, scripts)
    if not call or "&&" in verify or any(step.startswith("cd ") for step in before):
        return verify
    runner = _RUNNERS[call["runner"]]
    files = [name for name in tests if runner.test_file and re.search(runner.test_file, name)]
    has_own_paths = any(word != "run" and not word.startswith("-") for word in call["arguments"].split())
    if not files or len(files) > (runner.most_files or len(files)) or has_own_paths:
        return verify
    script = _script(verify, scripts)
    if script and step.startswith(call["runner"]) and all(map(_ONLY_READS.search, before)):
        step = re.sub(r" --coverage\S*", "", step)
        command = f"{_EXEC[script['manager']]} {step}"
    if "--cov" in step:  # a part of the suite would miss its threshold
        return verify
    return _with_arguments(command, shlex.join(files), scripts)


def asking_for_results(verify: str, tests: list[str], package_json: str) -> str | None:
    """Return a command that runs the tests of verify and writes RESULTS, if their runner is known."""
    scripts, steps = _scripts(package_json), shell.steps(verify)
    for number, step in enumerate(steps):
        if call := _steps_and_call(step, scripts)[1]:
            asking = _with_arguments(step, _RUNNERS[call["runner"]].asks_for_results, scripts)
            return " && ".join([*steps[:number], asking])
    if any(re.search(_PYTHON_TEST, name) for name in tests):  # a variable reaches pytest through any script
        return f'export PYTEST_ADDOPTS="$PYTEST_ADDOPTS {_RUNNERS["pytest"].asks_for_results}"; {verify}'
    return None


def _steps_and_call(command: str, scripts: dict[str, str]) -> tuple[list[str], re.Match[str] | None]:
    """Return the steps of a command or of the script that it names, and the last one's call if that is of a runner."""
    steps = shell.steps(command)
    if script := _script(command, scripts):
        arguments = script["arguments"].removeprefix(" --") if script["manager"] == "npm" else script["arguments"]
        steps = shell.steps(scripts[script["name"]] + arguments)
        if earlier := scripts.get(f"pre{script['name']}"):
            steps = shell.steps(earlier) + steps
    commands = shell.commands(steps[-1], {})
    is_one_command = len(commands) == 1 and not re.search("[;|&<>#()]", steps[-1])
    return steps, _CALL.fullmatch(" ".join(commands[0])) if is_one_command else None


def _with_arguments(command: str, arguments: str, scripts: dict[str, str]) -> str:
    script = _script(command, scripts)
    needs_dashes = script and script["manager"] == "npm" and "--" not in command.split()
    return f"{command} -- {arguments}" if needs_dashes else f"{command} {arguments}"


def _script(command: str, scripts: dict[str, str]) -> re.Match[str] | None:
    found = _SCRIPT.fullmatch(command)
    return found if found and found["name"] in scripts else None


def _scripts(package_json: str) -> dict[str, str]:
    try:
        return {name: text for name, text in json.loads(package_json)["scripts"].items() if isinstance(text, str)}
    except (ValueError, LookupError, TypeError, AttributeError):
        return {}


def in_results(results: bytes, scrubbed: Callable[[str], str]) -> list[Failure]:
    """Return the failed tests in JUnit's XML or Jest's JSON, or none if it is neither."""
    read = _in_jest if results.startswith(b"{") else _in_junit
    try:
        found = list(read(_CONTROL.sub("", _ESCAPE.sub("", results.decode(errors="replace")))))
    except (ValueError, LookupError, ElementTree.ParseError):
        return []
    return [Failure(plain(scrubbed(test)), _message(plain(scrubbed(text)))) for test, text in found]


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
    said = [line.rstrip() for line in lines if line.strip() and not _PYTEST_ASIDE.search(line)]
    return textwrap.dedent("\n".join(said)).splitlines()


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


def plain(log: str) -> str:
    """Return a log without colours, control characters, memory addresses and the lane's folders."""
    text = _CONTROL.sub("", _ESCAPE.sub("", log).replace("\r\n", "\n").replace("\r", "\n"))
    text = _LANE_FOLDER.sub(lambda found: _LANE_FOLDERS[found[1]], _IN_WORKSPACE.sub("", text))
    return _ADDRESS.sub("", text)


def shortened(line: str) -> str:
    """Return a line, cut short if it is long."""
    return line if len(line) <= _MOST_COLUMNS else line[: _MOST_COLUMNS - 3] + "..."
