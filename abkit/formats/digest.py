"""Hash what a plan freezes. Stored plans hold these hashes, so the method must not change."""

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_SKIPPED_FOLDERS = {".git", "__pycache__"}


def digest(*parts: Any) -> str:
    """Return a short hash of JSON values, files and folders."""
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
