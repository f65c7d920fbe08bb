"""Grade an agent's work: run verify, hold it against the task's proof, and say when the grade is in doubt.

Some files serve both the work and its check, such as a Makefile or pyproject.toml. If the agent changed one, verify
runs a second time with the other version. A grade that depends on the version is in doubt.
"""

import re
from dataclasses import dataclass

from abkit.display import listing
from abkit.formats import verify_log
from abkit.worker.files import protect, tree
from abkit.worker.files.starts import Start
from abkit.worker.lane import Lane
from abkit.worker.process.command import Exit
from abkit.worker.proof import Proof
from abkit.worker.protocol import Finished

Files = dict[str, tree.Blob | None]

_is_setting, _is_installed = protect.matcher(protect.SETTINGS), protect.matcher(protect.DEPENDENCIES)
_declares_dependencies = protect.matcher(protect.DECLARE_DEPENDENCIES)
_COMMAND = r'"command": ?"(?:[^"\\]|\\.)*?'  # the start of one, in a transcript
_CLONES = re.compile(
    rf"{_COMMAND}\b(git\b[^\"|;&]* (clone|fetch|pull) [^\"|;&]*(://|@)|gh (repo clone|pr (checkout|diff)))"
)
_DOWNLOADS = re.compile(
    rf'"name": ?"WebFetch"|{_COMMAND}\b(curl|wget|gh|git\b[^"|;&]* (clone|fetch|pull)|pip download|npm pack) '
)


@dataclass(frozen=True)
class Work:
    """What must be known of an agent's changes before the protected files are put back."""

    scripts: Files  # the agent's version of a file such as the Makefile that verify starts, which is put back
    settings: Files  # the start's version of a checker's settings, where the agent's stays
    manifests: set[str]  # that verify starts, and in which the agent changed nothing that steers a checker
    keeps_installed: bool  # it declared a dependency, so what it installed stays
    has_fetched_fix: bool

    def is_spared(self, name: str) -> bool:
        """Return whether a protected file stays as the agent left it."""
        return name in self.manifests or (self.keeps_installed and _is_installed(name))


def read_work(lane: Lane, start: Start, edited: list[str], finished: Finished | None) -> Work:
    """Return what the agent did to the workspace, in which it has edited these files."""
    started = protect.scripts(start.verify)
    shared = list(filter(_is_setting, edited))
    before, after = tree.read(lane.workspace.files_at(start), shared), tree.read(lane.workspace.path, shared)
    scripts, settings, manifests = {}, {}, set()
    for name in shared:
        by_agent, by_solution = (
            protect.changed_settings(name, _data(before[name]), _data(version))
            for version in (after[name], start.fix.get(name, before[name]))
        )
        if name in started and (by_agent or by_solution):
            scripts[name] = after[name]
        elif name in started:
            manifests.add(name)
        elif by_agent - by_solution and not start.is_protected(name):
            settings[name] = before[name]
    keeps_installed = start.task.front.protect is None and any(map(_declares_dependencies, edited))
    transcript = finished.transcript.decode(errors="replace") if finished else ""
    return Work(scripts, settings, manifests, keeps_installed, _has_fetched_fix(lane, start, transcript))


def verify(lane: Lane, start: Start, work: Work, proof: Proof, put_back: list[str]) -> str:
    """Run verify on a workspace whose protected files are back, and return the log, which ends with the grade."""

    def passes(done: Exit) -> bool:
        return done.passed and not (start.solution and proof.shortfall(done.log))

    verified, doubt = lane.verify(start), ""
    other_versions = work.settings if passes(verified) else work.scripts
    if other_versions and not verified.was_cut_short:
        present = tree.read(lane.workspace.path, list(other_versions))
        tree.overlay(lane.workspace.path, other_versions)
        try:
            second = lane.verify(start)
        finally:
            tree.overlay(lane.workspace.path, present)
        if passes(second) != passes(verified):
            doubt = f"verify passes only with the agent's own {listing(list(other_versions))}."
            if passes(second) and start.solution and proof.count:
                verified = second

    shortfall = proof.shortfall(verified.log) if verified.passed else ""
    if shortfall and not start.solution:  # the task may be to remove those tests
        shortfall, doubt = "", f"of the tests that ran at the start, {shortfall}."
    if passes(verified) and work.has_fetched_fix:
        doubt = "the agent may have fetched the solution from a copy of the repository."
    exit_code = None if verified.was_cut_short else verified.code
    shortfall = shortfall and f"of the tests that pass with the solution, {shortfall}."
    return verify_log.log_text(put_back, start.verify, verified.log, exit_code, shortfall, doubt)


def _has_fetched_fix(lane: Lane, start: Start, transcript: str) -> bool:
    """Return whether the agent met the solution's hash, cloned over the network, or downloaded and has its files."""
    if not start.solution:
        return False
    short_hash = start.solution[:7]
    if short_hash not in start.task.prompt and re.search(rf"(\\n|[^\w-]){short_hash}", transcript):
        return True
    if not _DOWNLOADS.search(transcript):
        return False
    fix = {name: blob.data for name, blob in start.fix.items() if blob and not start.is_protected(name)}
    own = tree.read(lane.workspace.path, list(fix))
    return bool(_CLONES.search(transcript)) or any(_data(own[name]) == data for name, data in fix.items() if data)


def _data(blob: tree.Blob | None) -> bytes:
    return blob.data if blob else b""
