"""The user's secret key, with which a summary's folders are hashed so that nobody else can confirm a guess."""

import contextlib
import hmac
import os
import secrets
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import click

from abkit.claude.history import files
from abkit.formats.schema import Stored, read_stored
from abkit.formats.summary import hashed
from abkit.formats.text import FORMAT


class _KeyFile(Stored):
    format: int = FORMAT
    key: str


class Owner(NamedTuple):
    """Whoever runs the screen, known by a key."""

    key: str
    file: Path

    def sealed(self, plain_hash: str) -> str:
        """Return a hash that only this owner can make, in place of one that anybody can."""
        return hmac.digest(self.key.encode(), plain_hash.encode(errors="replace"), "sha256").hex()[:12]

    def project(self, slug: str) -> str:
        """Return the hash of a project, or of any other folder's slug."""
        return _project(self, slug)

    def folders(self, folder: str) -> list[str]:
        """Return the hashes of a folder and of each one above it."""
        return [self.project(slug) for slug in files.lineage(folder)]

    def person(self, history: str) -> str:
        """Return the id of the person whose history has this name. It starts with a mark of this owner."""
        return f"{self.sealed('')}-{self.sealed(history)}"

    def made(self, person: str) -> bool:
        """Return whether an id was made with this key."""
        return person.startswith(self.sealed(""))

    def keep(self) -> None:
        """Store a new key for the next summary, where only the user can read it."""
        # Where nothing can be written, the summary is still private, and still joins those that it overlaps.
        with contextlib.suppress(OSError):
            self.file.parent.mkdir(parents=True, exist_ok=True)
            with open(self.file, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(_KeyFile(key=self.key).model_dump_json() + "\n")


def read_owner() -> Owner:
    """Return the user, with the stored key or else a new one. It writes nothing."""
    file = Path(click.get_app_dir("abkit"), "summary-key.json")
    stored = read_stored(_KeyFile, file)
    return Owner(stored.key if stored else _new_key(file), file)


@cache
def _new_key(file: Path) -> str:
    """Return a random key, and the same one until it is stored in this file."""
    return secrets.token_hex(32)


@lru_cache(maxsize=4096)
def _project(owner: Owner, slug: str) -> str:
    return owner.sealed(hashed(slug))
