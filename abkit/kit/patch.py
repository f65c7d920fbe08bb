"""Gather changes to a repository's files as one patch that holds no secret. The repository is only read."""

import json
import re
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from abkit.claude import discovery
from abkit.claude.arm_setup import merged
from abkit.errors import AbkitError
from abkit.experiment.schema import read_json
from abkit.experiment.text import decode
from abkit.scrub import REDACTED
from abkit.worker import tree
from abkit.worker.git import git, git_text, top_level

SECRET_OPTION = re.compile(r"""((?<![\w-])--[\w-]*(?:key|token|secret|password)[= ]["']?)(?=\S*\d)[\w+/.~-]{12,}""")
_EMPTY_FILE = tree.Blob(stat.S_IFREG | 0o644, b"")


class Patch:
    """The files that change, as they will be. `scrub` takes the secrets out of a text."""

    def __init__(self, repo: Path, scrub: Callable[[str], str]) -> None:
        self._repo, self._scrub = repo, scrub
        self.files: dict[str, tree.Blob | None] = {}  # by their path in the repository

    def has(self, name: str) -> bool:
        return self._current(self._real_name(name)) is not None

    def put(self, name: str, blob: tree.Blob) -> None:
        self.files[self._real_name(name)] = blob

    def append(self, name: str, text: str) -> None:
        """Add a paragraph to a file that lacks it, with the file's own line endings."""
        name = self._real_name(name)
        before = self._current(name) or _EMPTY_FILE
        newline = b"\r\n" if b"\r\n" in before.data else b"\n"
        added = text.encode().replace(b"\n", newline)
        if added not in before.data:
            gap = newline * (1 if before.data.endswith(newline) else 2) if before.data else b""
            self.files[name] = before._replace(data=before.data + gap + added + newline)

    def merge_json(self, name: str, added: dict[str, Any], source: str) -> None:
        """Add to a JSON file of the repository, and leave the rest of its text as it is. A server is replaced whole."""
        self.require_fit_to_share(json.dumps(added, ensure_ascii=False), source)
        text, name = self.json_text(name), self._real_name(name)
        new = merged(json.loads(text), added)
        if "mcpServers" in added:
            new["mcpServers"] |= added["mcpServers"]
        if new != json.loads(text):
            indent, newline = re.search(r"^[ \t]+", text, re.M), "\r\n" if "\r\n" in text else "\n"
            edited = _edited(text.strip(), new, indent[0] if indent else "  ", newline) + newline
            self.files[name] = (self._current(name) or _EMPTY_FILE)._replace(data=edited.encode())

    def json_text(self, name: str) -> str:
        """Return a JSON file of the repository as text. A missing or empty one is an empty object."""
        name = self._real_name(name)
        blob = self._current(name)
        if not (text := decode(blob.data).lstrip("\ufeff") if blob else "").strip():
            return "{}\n"
        if name not in self.files:
            read_json(self._repo / name)  # for its error
        return text

    def carry_over(self, name: str, old: tree.Blob | None, new: tree.Blob | None) -> None:
        """Make an installer's change to a file in today's version of it, which may have gained lines since."""
        self.require_fit_to_share(new.data.decode(errors="replace") if new and not old else "", name)
        name = self._real_name(name)
        today = self._current(name)
        versions = [discovery.unmarked(blob.data) if blob else b"" for blob in (today, old, new)]
        if versions[0] in versions[1:]:
            self.files[name] = new and new._replace(data=versions[2])
            return
        with tempfile.TemporaryDirectory() as folder:
            tree.overlay(Path(folder), {str(at): _EMPTY_FILE._replace(data=data) for at, data in enumerate(versions)})
            both = git(Path(folder), "merge-file", "--stdout", "0", "1", "2", check=False)
        if not (today and new and both) or re.search(rb"^<{7} ", both, re.M):
            raise AbkitError(
                f"{self._repo / name}: it has changed since the runs, in lines that the treatment changes too. Bring "
                "it up to date in a copy that `abkit again` makes, and measure that."
            )
        self.files[name] = today._replace(data=both)

    def diff(self) -> bytes:
        """Return the patch. Raises an error if it would show a secret of the repository's own."""
        top = top_level(self._repo) or self._repo  # git applies a patch from there
        files = {str((self._repo / name).relative_to(top)): blob for name, blob in self.files.items()}
        with tempfile.TemporaryDirectory() as folder:
            scratch, trees = Path(folder), []
            git(scratch, "init", "-q")
            for version in (tree.read(top, list(files)), files):
                tree.overlay(scratch, version)
                git(scratch, "add", "--all", "--force")
                trees.append(git_text(scratch, "write-tree"))
            return b"".join(self._diff_of(name, scratch, trees) for name in files)

    def _diff_of(self, name: str, scratch: Path, trees: list[str]) -> bytes:
        for lines in (3, 1):  # those around a change may hold a secret of the repository's own
            diff = git(scratch, "diff", "--binary", f"-U{lines}", *trees, "--", name)
            if not self.has_secret(diff.decode(errors="replace")):
                return diff
        raise AbkitError(f"{name}: a secret stands where the patch changes this file. Take it from a variable instead.")

    def scrubbed(self, text: str) -> str:
        return SECRET_OPTION.sub(rf"\1{REDACTED}", self._scrub(text))

    def has_secret(self, text: str) -> bool:
        return self.scrubbed(text).count(REDACTED) > text.count(REDACTED)

    def require_fit_to_share(self, text: str, place: Path | str) -> None:
        if self.scrubbed(text) != text or "ABKIT_LANE" in text:
            raise AbkitError(
                f"{place}: the patch would hold a secret, a path of this machine or $ABKIT_LANE from here. Take that "
                "from a variable of your own, and measure again."
            )

    def _current(self, name: str) -> tree.Blob | None:
        return self.files[name] if name in self.files else tree.read(self._repo, [name])[name]

    def _real_name(self, name: str) -> str:
        """Return the file that a path of the repository leads to, since a patch does not follow links."""
        real = (self._repo / name).resolve()
        if not real.is_relative_to(self._repo):
            raise AbkitError(f"{self._repo / name}: this leads out of the repository, so no patch can change it.")
        return str(real.relative_to(self._repo))


def _edited(text: str, new: Any, indent: str, newline: str) -> str:
    """Return the text of a JSON value, changed to `new`. An object keeps its text, and new keys come first in it.

    `newline` ends with the indentation of the line on which the value starts.
    """
    old = json.loads(text)
    if old == new:
        return text
    if not (old and isinstance(old, dict) and isinstance(new, dict) and old.keys() <= new.keys()):
        return json.dumps(new, indent=indent, ensure_ascii=False).replace("\n", newline)
    inner, decoder, end = newline + indent, json.JSONDecoder(), 1
    added = {key: _edited("null", value, indent, inner) for key, value in new.items() if key not in old}
    parts = ["{", *(f"{inner}{json.dumps(key)}: {value}," for key, value in added.items())]
    while found := re.compile(r'[\s,]*("(?:[^"\\]|\\.)*")\s*:\s*').match(text, end):
        _, end = decoder.raw_decode(text, found.end())
        parts += [found[0], _edited(text[found.end() : end], new[json.loads(found[1])], indent, inner)]
    return "".join([*parts, text[end:]])
