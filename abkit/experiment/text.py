"""Read text as people save it, write it so that a crash never leaves half a file, and hash it."""

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from abkit.errors import AbkitError

MB = 1_000_000
FORMAT = 1  # of every file that abkit stores
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_WINDOWS = ("cp1250", "cp1251", "cp1252", "cp1254")
_OFFICE_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # of zip files, and of the older .doc and .xls
_SKIPPED_FOLDERS = {".git", "__pycache__"}


def decode(data: bytes) -> str:
    """Return the text in these bytes, which may be in any Unicode encoding or a common Windows code page."""
    import chardet  # not at the top, so that commands that decode nothing start fast

    found = chardet.detect(data, max_bytes=len(data) or 1, include_encodings=_UNICODE + _WINDOWS)
    return data.decode(found["encoding"] or "utf-8", errors="replace")


def read_bytes(path: Path, limit: int) -> bytes:
    """Return the file's content, unless it is larger than `limit` bytes."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise AbkitError(f"{path}: cannot read it ({error.strerror}). Check the path.") from None
    if len(data) > limit:
        raise AbkitError(f"{path}: larger than the limit of {limit // MB} MB. Check the path, or cut the file down.")
    return data


def read_text(path: Path, limit: int = MB) -> str:
    """Return the file's text, with plain newlines."""
    data = read_bytes(path, limit)
    if data.startswith(_OFFICE_SIGNATURES):
        raise AbkitError(f"{path}: an Office or zip file, not text. Save it as plain text (a table as CSV UTF-8).")
    text = decode(data)
    if "\0" in text:
        raise AbkitError(f"{path}: not a text file. Save it as UTF-8 text.")
    # Files joined with `cat` carry a byte-order mark at each seam, and DOS tools end them with Ctrl-Z.
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def write_text(path: Path, text: str) -> None:
    """Replace the file with this text in UTF-8."""
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_bytes(path: Path, data: bytes) -> None:
    """Replace the file in one step, once the new content is safely on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def digest(*parts: Any) -> str:
    """Return a short hash of JSON values, files and folders. Stored plans hold these, so the method must not change."""
    hashed = hashlib.sha256()
    for part in parts:
        if isinstance(part, Path):
            for content in _named_contents(part):
                hashed.update(content)
        else:
            hashed.update(json.dumps(part, sort_keys=True).encode())
    return hashed.hexdigest()[:12]


def _named_contents(path: Path) -> Iterator[bytes]:
    """Yield each file's relative path and content. Windows line endings do not count as a change."""
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    for file in files:
        relative = file.relative_to(path)
        if file.is_file() and _SKIPPED_FOLDERS.isdisjoint(relative.parts):
            yield os.fsencode(relative) + file.read_bytes().replace(b"\r\n", b"\n")
