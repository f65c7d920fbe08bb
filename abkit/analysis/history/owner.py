"""The user's secret key, with which a summary's folders are hashed so that nobody else can confirm a guess."""

import contextlib
import hmac
import os
import secrets
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import click
import msgspec

from abkit.claude.history import files
from abkit.errors import AbkitError
from abkit.formats.summary import hashed
from abkit.formats.text import FORMAT


class _KeyFile(msgspec.Struct):
    format: int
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
            with open(self.file, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(msgspec.json.encode(_KeyFile(FORMAT, self.key)) + b"\n")


def read_owner() -> Owner:
    """Return the user, with the stored key or else a new one. It writes nothing."""
    file = Path(click.get_app_dir("abkit"), "summary-key.json")
    try:
        return Owner(msgspec.json.decode(file.read_bytes(), type=_KeyFile).key, file)
    except (FileNotFoundError, NotADirectoryError):
        return Owner(_new_key(file), file)
    except (OSError, msgspec.DecodeError) as error:
        fix = "Restore it, or delete it to start with a new key."
        raise AbkitError(f"{file}: cannot read the key of your summaries ({error}). {fix}") from None


@cache
def _new_key(file: Path) -> str:
    """Return a random key, and the same one until it is stored in this file."""
    return secrets.token_hex(32)


@lru_cache(maxsize=4096)
def _project(owner: Owner, slug: str) -> str:
    return owner.sealed(hashed(slug))
