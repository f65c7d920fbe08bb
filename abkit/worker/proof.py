"""Hold a run's verify against the task's proof: the tests that passed when verify ran on the solution.

An exit code of 0 says little by itself, since a test that is skipped, deselected or never started cannot fail.
"""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Self

from click import unstyle

from abkit.display import listing
from abkit.worker import protect
from abkit.worker.command import LOG_CUT
from abkit.worker.starts import Start

# What makes a test runner name the tests that pass, by the variable that it reads.
ASK_FOR_NAMES = {"PYTEST_ADDOPTS": "-rpfE", "GOFLAGS": "-test.v=true"}
_PASSED = (r"^PASSED (\S+::.+)", r"^test (.+) \.\.\. ok$", r"--- PASS: (\S+)")  # pytest, Cargo, Go
_FAILED = (r"^(?:FAILED|ERROR) (\S+::[^\s[]+(?:\[.*?\])?)(?: - .*)?$", r"^test (.+) \.\.\. FAILED$", r"--- FAIL: (\S+)")
_SUMMARY = re.compile(
    r"^=* ?\d+ \w+.* in [\d.]+ ?s.*"  # pytest
    r"|^ *(?:Tests:? +\d|test result: |Summary \[).*"  # Jest, Vitest, PHPUnit, Pest, Cargo and nextest
    r"|^ *\d+ (?:tests? )?(?:pass|fail)(?:ed|ing)?\b.*"  # Mocha, AVA, Bun and Playwright
    r"|^[#ℹ] (?:pass|fail) +\d+$"  # Node and TAP
    r"|^(?:Ran \d+ tests? in |OK \(|FAILED \().*"  # unittest and PHPUnit
    r"|^\d+ (?:examples?|runs|specs?|tests?), .*"  # RSpec, Minitest, Jasmine and ExUnit
    r"|^(?:\[\w+\] )?Tests run: .*Skipped: \d+$",  # Maven
    re.M,
)
# A summary gives either the tests that passed and failed, or all its tests and those among them that did not pass.
_SAYS_TOTAL = (r"(?:Ran|OK \(|Tests run:) ?(\d+)", r"^Tests: (\d+),", r"^(\d+) (?:examples?|runs|specs?|tests?),")
_SAYS_PASSED = (r"(\d+) (?:tests? )?pass", r"pass +(\d+)$")
_SAYS_FAILED = (r"(\d+) (?:tests? )?(?:fail|error)", r"(?:fail|[Ff]ailures[:=]|[Ee]rrors[:=]) *(\d+)\b(?! \w)")
_SAYS_SKIPPED = (r"(\d+) (?:pending|skip)", r"(?:[Ss]kipped|Incomplete)[:=] ?(\d+)")


@dataclass(frozen=True)
class Tally:
    """The tests in one log of verify. Digits in a name stand for any number, such as a line, a date or a lane."""

    passed: int = 0
    failed: int = 0
    passed_names: Counter[str] = field(default_factory=Counter)  # empty unless every such test is named
    failed_names: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, log: str) -> Self | None:
        """Read the output of any number of test runners. Returns None if too much of it was cut to tell."""
        text = unstyle(log).replace("\r", "")
        passed_names, failed_names = (
            Counter(re.sub(r"\d+", "0", name) for name in _found(patterns, text)) for patterns in (_PASSED, _FAILED)
        )
        summaries = _SUMMARY.findall(text)
        if LOG_CUT in log and len(summaries) != 1:
            return None
        if not summaries:  # Go has none
            return cls(passed_names.total(), failed_names.total(), passed_names, failed_names)
        passed = failed = 0
        for line in summaries:
            total, said_passed, said_failed, skipped = (
                sum(map(int, _found(patterns, line)))
                for patterns in (_SAYS_TOTAL, _SAYS_PASSED, _SAYS_FAILED, _SAYS_SKIPPED)
            )
            is_part_of_total = total or line.startswith(("OK (", "FAILED ("))
            passed += total - said_failed - skipped if is_part_of_total else said_passed
            failed += said_failed
        return cls(passed, failed, passed_names if passed_names.total() == passed else Counter(), failed_names)


@dataclass(frozen=True)
class Proof:
    """The tests that a successful run passes."""

    count: int = 0
    names: dict[str, int] = field(default_factory=dict)  # each with how often it passes
    functions: list[str] = field(default_factory=list)  # names without parameters, which may depend on the code

    def shortfall(self, log: str) -> str:
        """Return which of these tests did not pass in this log, in words. It is empty if all of them passed."""
        if (run := Tally.of(log)) is None:
            return ""
        if run.passed_names and (self.names or self.functions):
            passing = set(map(_function, run.passed_names)) - set(map(_function, run.failed_names))
            missing = [*(Counter(self.names) - run.passed_names), *(set(self.functions) - passing)]
            return f"{listing(sorted(set(missing)))} did not pass" if missing else ""
        return f"{run.passed} of {self.count} tests passed" if run.passed < self.count else ""


def proof_from(start: Start, log_at_start: str, logs_with_solution: list[str]) -> Proof:
    """Return what a task asks of a run, given verify's logs. With no solution, it asks for the tests of the start."""
    before = Tally.of(log_at_start) or Tally()
    ran_count, ran_names = before.passed + before.failed, before.passed_names + before.failed_names
    if not logs_with_solution:
        return Proof(before.passed + bool(before.failed), ran_names)  # not every error is a test
    after = min((Tally.of(log) or Tally() for log in logs_with_solution), key=lambda tally: tally.passed)
    functions = set(map(_function, after.passed_names)) - set(map(_function, after.failed_names))
    count = after.passed
    # No agent was given a test that comes with the solution's code, as one in a Rust module or of a new example does.
    code = [blob.data for name, blob in start.fix.items() if blob and not start.is_protected(name)]
    if not start.tests or any(re.search(protect.DECLARES_TEST, data.decode(errors="replace"), re.M) for data in code):
        count = min(count, max(ran_count, 1))
        functions = {name for name in functions if ".py::" in name and start.is_protected(name.partition("::")[0])}
    return Proof(count, after.passed_names & ran_names, sorted(functions))


def _found(patterns: tuple[str, ...], text: str) -> list[str]:
    return [match for pattern in patterns for match in re.findall(pattern, text, re.M)]


def _function(name: str) -> str:
    """Return a test's name without pytest's parameters or Go's subtest."""
    return name.partition("[" if "::" in name or " " in name else "/")[0]
