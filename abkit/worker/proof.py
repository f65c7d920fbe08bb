"""Make and keep a task's proof: the tests that passed when verify ran on the solution, which a run must pass too.

An exit code of 0 says little by itself, since a test that is skipped, deselected or never started cannot fail.
"""

import contextlib
import os
import re
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Self

import msgspec
from click import unstyle

from abkit import shell
from abkit.display import listing
from abkit.experiment.text import MB, digest, write_bytes
from abkit.progress import with_notices
from abkit.worker import protect, tree
from abkit.worker.command import LOG_CUT, Exit
from abkit.worker.lane import Lane
from abkit.worker.machine import Machine
from abkit.worker.starts import Start
from abkit.worker.tree import Files
from abkit.worker.workspace import TRUSTED_S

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
class Proof:
    """The tests that a successful run passes."""

    count: int = 0
    names: dict[str, int] = field(default_factory=dict)  # each with how often it passes
    functions: list[str] = field(default_factory=list)  # names without parameters, which may depend on the code

    def shortfall(self, log: str) -> str:
        """Return which of these tests did not pass in this log, in words. It is empty if all of them passed."""
        if (run := Tally.of(log)) is None:  # an unknown runner, so only its exit code decides
            return ""
        if run.passed_names and (self.names or self.functions):
            passing = set(map(_function, run.passed_names)) - set(map(_function, run.failed_names))
            missing = [*(Counter(self.names) - run.passed_names), *(set(self.functions) - passing)]
            return f"{listing(sorted(set(missing)))} did not pass" if missing else ""
        return f"{run.passed} of {self.count} tests passed" if run.passed < self.count else ""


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


def proof_of(lane: Lane, start: Start) -> Proof:
    """Return a task's proof. If it is no longer stored, this tries the task again, which clears the workspace."""
    if (stored := stored_proof(lane, start)) is not None:
        return stored
    solved = [trial(lane, start, solved=True)] if start.solution else []
    untouched = trial(lane, start, solved=False)
    proof = proof_from(start, untouched.log, [each.log for each in solved])
    if not untouched.passed and all(each.passed for each in solved) and not solved_earlier(lane, start):
        store_proof(lane, start, proof)
    return proof


def trial(lane: Lane, start: Start, solved: bool, limit_s: float | None = None) -> Exit:
    """Run verify as it would run after an agent that did nothing, or that wrote the solution."""
    return _verify_after(
        lane, start, start.fix if solved else {}, "with the solution" if solved else "at the start", limit_s
    )


def solved_earlier(lane: Lane, start: Start) -> str | None:
    """Return what is wrong with a step that goes on from the agent's work, if the latest solution leaves it none."""
    earlier = start.previous
    while earlier and not earlier.solution:
        earlier = earlier.previous
    if earlier is None:
        return None
    if not _verify_after(lane, start, earlier.fix, f"after {earlier.task.name}").passed:
        return None
    return (
        f"verify already passes with the solution of {earlier.task.path.name}, which this step goes on from, so doing "
        "nothing would count as a success. Add a test that is red until this step's own work is done."
    )


def _verify_after(lane: Lane, start: Start, work: Files, when: str, limit_s: float | None = None) -> Exit:
    lane.prepare(start)
    tree.overlay(lane.workspace.path, work)
    lane.workspace.put_back(start)
    with with_notices(f"{start.task.name}: verify {when}", limit_s or lane.experiment.config.verify_timeout_s):
        return lane.verify(start, limit_s)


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


def stored_proof(lane: Lane, start: Start) -> Proof | None:
    """Return a task's proof, if one is stored that still holds."""
    with contextlib.suppress(FileNotFoundError):
        if _is_recent(file := _proof_file(lane, start)):
            return msgspec.json.decode(file.read_bytes(), type=Proof)
    return None


def store_proof(lane: Lane, start: Start, proof: Proof) -> None:
    """Store a proof, and remove those that are too old to be trusted."""
    file = _proof_file(lane, start)
    file.parent.mkdir(exist_ok=True, mode=0o700)
    draft = lane.folder / "proof.json"  # another lane may be storing the same proof
    write_bytes(draft, msgspec.json.encode(proof))
    draft.replace(file)
    for other in file.parent.iterdir():
        with contextlib.suppress(FileNotFoundError):
            if not _is_recent(other):
                other.unlink()


def _is_recent(file: Path) -> bool:
    return time.time() - file.stat().st_mtime < TRUSTED_S


def _proof_file(lane: Lane, start: Start) -> Path:
    """Return the file for a task's proof. Experiments share these, so its name is a hash of all that it rests on."""
    config, machine = lane.experiment.config, lane.machine
    places = [str(lane.experiment.path(path)) for path in (*config.sandbox.readable, *config.sandbox.writable)]
    confinement = (machine.sandboxed, places, lane.experiment.brings_tools, config.verify_timeout_s)
    commands = [command for command in (config.setup, config.reset, start.verify) if command]
    used = [each for command in commands for each in _used_by(command, machine)]
    terms = digest(version("abkit"), start.content, confinement, config.reset, config.agent.env, *used)
    return machine.proofs / f"{terms}.json"


def _used_by(command: str, machine: Machine) -> Iterator[Path | tuple[int, int]]:
    """Yield a command's programs, and the user's files that it names. A large one counts by its size and time."""
    env, experiment = machine.env, machine.experiment
    started = shell.programs(command, env)
    programs = [name if "/" in name else shutil.which(name, path=env.get("PATH")) for name in started]
    named = shell.read_paths(command.replace(">>", ">"), env)
    users = [path for path in named if {experiment.folder, experiment.repo} & set(path.parents)]
    for path in [*(Path(name) for name in programs if name and os.path.isabs(name)), *users]:
        if os.path.isfile(path) and os.access(path, os.R_OK):
            info = path.stat()
            yield path if info.st_size < MB else (info.st_size, info.st_mtime_ns)


def _found(patterns: tuple[str, ...], text: str) -> list[str]:
    return [match for pattern in patterns for match in re.findall(pattern, text, re.M)]


def _function(name: str) -> str:
    """Return a test's name without pytest's parameters or Go's subtest."""
    return name.partition("[" if "::" in name or " " in name else "/")[0]
