"""Grade an agent's work: run verify, hold it against the task's proof, and say when the grade is in doubt.

Some files serve both the work and its check, such as a Makefile or pyproject.toml. If the agent changed one, verify
runs a second time with the other version. A grade that depends on the version is in doubt.
"""

import os
import re
from dataclasses import dataclass

from abkit.display import listing
from abkit.experiment.verify_log import log_text
from abkit.worker import protect, tree
from abkit.worker.command import Exit
from abkit.worker.lane import Lane
from abkit.worker.proof import Proof
from abkit.worker.protocol import Finished
from abkit.worker.starts import Start
from abkit.worker.tree import Files

_CALL = r'"(?:command|url)": ?"(?:[^"\\]|\\.)*?'  # the start of a command or of an address, in a transcript
_STEP = r'[^"|;&]*'
_CLONES = re.compile(rf"{_CALL}\b(git\b{_STEP} (clone|fetch|pull) {_STEP}(://|@)|gh (repo clone|pr (checkout|diff)))")
_DOWNLOADS_CODE = re.compile(
    rf"{_CALL}(://{_STEP}(\.diff|\.patch|/commit/|/pull/|/blob/|/archive/|\braw\b)|git clone|pip download|npm pack)"
)


@dataclass(frozen=True)
class Work:
    """What must be known of an agent's changes before the protected files are put back."""

    scripts: Files  # the agent's version of a file such as the Makefile that verify starts, which is put back
    settings: Files  # the solution's or the start's version of a checker's settings, where the agent's stays
    manifests: set[str]  # that verify starts, and in which the agent changed nothing that steers a checker
    keeps_installed: bool  # it declared a dependency, so what it installed stays
    doubt: str  # why a success would be in doubt, whatever verify says

    def is_spared(self, name: str) -> bool:
        """Return whether a protected file stays as the agent left it."""
        return name in self.manifests or (self.keeps_installed and protect.is_installed(name))


def read_work(lane: Lane, start: Start, edited: list[str], finished: Finished | None) -> Work:
    """Return what the agent did to the workspace, in which it has edited these files."""
    at_start, started = lane.workspace.files_at(start), protect.scripts(start.verify)
    before, after = tree.read(at_start, edited), tree.read(lane.workspace.path, edited)
    solved = before | start.fix

    def changes(name: str, version: Files, tables: str = protect.CHECKERS_TABLES) -> set[str]:
        return protect.changed_parts(name, _data(before[name]), _data(version[name]), tables)

    def steers_a_checker(name: str) -> bool:
        """Besides its settings, that is a check script that the started ones name, as a Makefile does bin/verify."""
        is_script = name.endswith(".sh") or os.access(at_start / name, os.X_OK)
        is_check = is_script and protect.ABOUT_CHECKS.search(name) and name not in start.fix
        return protect.is_setting(name) or bool(is_check and any(os.fsencode(name) in _data(blob) for blob in starters))

    starters = tree.read(at_start, [name for name in started if not os.path.isabs(name)]).values()
    scripts, settings, manifests = {}, {}, set()
    for name in filter(steers_a_checker, edited):
        if not start.is_protected(name):
            if changes(name, after) - changes(name, solved):
                settings[name] = solved[name]
        elif name in started and protect.is_setting(name):
            if changes(name, after) or changes(name, solved):
                scripts[name] = after[name]
            else:
                manifests.add(name)
    adds_dependency = any(
        changes(name, after, protect.DEPENDENCY_TABLES) for name in filter(protect.is_manifest, edited)
    )

    doubt = ""
    if rewritten := _with_rewritten_tests(start, before, after):
        doubt = f"the agent changed what a test in {listing(rewritten)} asserts."
    elif finished and _has_fetched_fix(start, finished.transcript.decode(errors="replace"), after):
        doubt = "the agent may have fetched the solution from a copy of the repository."
    return Work(scripts, settings, manifests, adds_dependency and start.task.front.protect is None, doubt)


def verify(lane: Lane, start: Start, work: Work, proof: Proof, put_back: list[str]) -> str:
    """Run verify on a workspace whose protected files are back, and return the log, which ends with the grade."""

    def passes(done: Exit) -> bool:
        return done.passed and not (start.solution and proof.shortfall(done.log))

    def log_of(done: Exit, shortfall: str = "", doubt: str = "") -> str:
        exit_code = None if done.was_cut_short else done.code
        return log_text(put_back, start.verify, done.log, exit_code, shortfall, doubt)

    def needs_own(files: Files) -> str:
        return f"verify passes only with the agent's own {listing(list(files))}."

    first = lane.verify(start)
    missing = proof.shortfall(first.log) if first.passed else ""
    if not passes(first):
        shortfall = missing and f"of the tests that pass with the solution, {missing}."
        if first.was_cut_short or not work.scripts or not passes(second := _verify_with(lane, start, work.scripts)):
            return log_of(first, shortfall)
        if start.solution and proof.count:
            return log_of(second, doubt=needs_own(work.scripts))
        return log_of(first, shortfall, needs_own(work.scripts))
    if missing:  # there is no solution, and the task may be to remove those tests
        return log_of(first, doubt=f"of the tests that ran at the start, {missing}.")
    # The last try shows that it is the settings that fail verify, and not what its first run left behind.
    if work.settings and not passes(_verify_with(lane, start, work.settings)) and passes(lane.verify(start)):
        return log_of(first, doubt=needs_own(work.settings))
    return log_of(first, doubt=work.doubt)


def _verify_with(lane: Lane, start: Start, files: Files) -> Exit:
    """Run verify with other versions of some files."""
    present = tree.read(lane.workspace.path, list(files))
    tree.overlay(lane.workspace.path, files)
    try:
        return lane.verify(start)
    finally:
        tree.overlay(lane.workspace.path, present)


def _with_rewritten_tests(start: Start, before: Files, after: Files) -> list[str]:
    """Return the code files with tests inside them, of which the agent lost an assertion that the solution keeps."""
    rewritten, all_work = [], _unspaced(b"".join(map(_data, after.values())))
    for name, blob in before.items():
        text = _data(blob).decode(errors="replace")
        if start.is_protected(name) or not (tests := re.search(protect.DECLARES_TEST, text, re.M)):
            continue
        solved = _unspaced(_data(start.fix.get(name, blob)))
        assertions = re.findall(rb"\b(?:assert|expect\().*", text[tests.start() :].encode())
        if any(line in solved and line not in all_work for line in map(_unspaced, assertions)):
            rewritten.append(name)
    return rewritten


def _has_fetched_fix(start: Start, transcript: str, work: Files) -> bool:
    """Return whether the agent met the solution's hash, cloned over the network, or downloaded and has its files."""
    if not start.solution:
        return False
    short_hash = start.solution[:7]
    if short_hash not in start.task.prompt and re.search(rf"(\\n|[^\w-]){short_hash}", transcript):
        return True
    has_its_file = any(blob and _data(blob) == _data(start.fix.get(name)) for name, blob in work.items())
    return bool(_CLONES.search(transcript) or (has_its_file and _DOWNLOADS_CODE.search(transcript)))


def _unspaced(data: bytes) -> bytes:
    return b"".join(data.split())


def _data(blob: tree.Blob | None) -> bytes:
    return blob.data if blob else b""
