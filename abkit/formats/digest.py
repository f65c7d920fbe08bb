"""Hash what a plan freezes. Stored plans hold these hashes, so the method must not change."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any


def digest(*parts: Any) -> str:
    """A short hash of values, files and folders."""
    found = hashlib.sha256()
    for part in parts:
        if not isinstance(part, Path):
            found.update(json.dumps(part, sort_keys=True).encode())
            continue
        for file in sorted(part.rglob("*")) if part.is_dir() else [part]:
            inner = file.relative_to(part)
            if file.is_file() and not {".git", "__pycache__"} & set(inner.parts):
                found.update(os.fsencode(inner) + file.read_bytes().replace(b"\r\n", b"\n"))
    return found.hexdigest()[:12]
