"""Find the test runner in a verify command, to run only some tests and to ask for machine-readable results."""

import json
import re
import shlex
from dataclasses import dataclass

RESULTS = ".abkit-results"  # the file in the workspace that a runner is asked to write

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
    r"(\w+=\S* |\S*python\S* -m |(uv|poetry|pipenv) run |(pnpm|yarn|npm) exec (--no -- )?"
    r"|(npx|pnpm|yarn|php|cross-env|nyc|c8)( --\S+)* )*"
    rf"(\S*/)?(?P<runner>{'|'.join(_RUNNERS)})(?P<arguments>( [^;|&<>#]*)?)"
)
_SCRIPT = re.compile(r"(?P<manager>npm|pnpm|yarn) (run )?(?P<name>[\w:-]+)(?P<arguments>( [^;|&<>#]*)?)")
_EXEC = {"npm": "npm exec --no --", "pnpm": "pnpm exec", "yarn": "yarn"}
_ONLY_READS = re.compile(r"lint|prettier|typecheck|test:types|tsc --noEmit")  # so no test needs it to have run


def narrowed(verify: str, tests: list[str], package_json: str) -> str:
    """Return a command that runs only these test files, or verify itself where that might mean something else.

    A script of package.json that only lints before it tests gives way to its runner.
    """
    command, scripts = verify, _scripts(package_json)
    before, call = _last_step(verify, scripts)
    if not call or "&&" in verify or any(step.startswith("cd ") for step in before):
        return verify
    runner, step = _RUNNERS[call["runner"]], call[0]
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
    scripts, steps = _scripts(package_json), _steps(verify)
    for number, step in enumerate(steps):
        if call := _last_step(step, scripts)[1]:
            asking = _with_arguments(step, _RUNNERS[call["runner"]].asks_for_results, scripts)
            return " && ".join([*steps[:number], asking])
    if any(re.search(_PYTHON_TEST, name) for name in tests):  # a variable reaches pytest through any script
        return f'export PYTEST_ADDOPTS="$PYTEST_ADDOPTS {_RUNNERS["pytest"].asks_for_results}"; {verify}'
    return None


def _last_step(command: str, scripts: dict[str, str]) -> tuple[list[str], re.Match[str] | None]:
    """Return the earlier steps of a command or of the script that it names, and its last step if that is a runner."""
    steps = _steps(command)
    if script := _script(command, scripts):
        arguments = script["arguments"].removeprefix(" --") if script["manager"] == "npm" else script["arguments"]
        steps = _steps(scripts[script["name"]] + arguments)
        if earlier := scripts.get(f"pre{script['name']}"):
            steps = _steps(earlier) + steps
    return steps[:-1], _CALL.fullmatch(steps[-1])


def _with_arguments(command: str, arguments: str, scripts: dict[str, str]) -> str:
    script = _script(command, scripts)
    needs_dashes = script and script["manager"] == "npm" and "--" not in command.split()
    return f"{command} -- {arguments}" if needs_dashes else f"{command} {arguments}"


def _script(command: str, scripts: dict[str, str]) -> re.Match[str] | None:
    found = _SCRIPT.fullmatch(command)
    return found if found and found["name"] in scripts else None


def _steps(command: str) -> list[str]:
    return [step.strip() for step in command.split("&&")]


def _scripts(package_json: str) -> dict[str, str]:
    try:
        return {name: text for name, text in json.loads(package_json)["scripts"].items() if isinstance(text, str)}
    except (ValueError, LookupError, TypeError, AttributeError):
        return {}
