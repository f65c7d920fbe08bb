"""Tell `abkit notebook` how a notebook's cells ended. IPython loads this as an extension of the kernel."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from abkit import progress
from abkit.errors import AbkitError

STATUS_VARIABLE = "ABKIT_NOTEBOOK_STATUS"


@dataclass
class Status:
    """How the latest cell ended."""

    needs_consent: bool = False  # it stopped short of spending
    error: str | None = None  # the message of an AbkitError
    exit_code: int = 0


def read_status(path: Path) -> Status:
    """Return the status that the kernel wrote, or the default if no cell has ended."""
    if not path.exists():
        return Status()
    return Status(**json.loads(path.read_bytes()))


def load_ipython_extension(shell: Any) -> None:
    """After each cell, write its error and any refusal to spend to the file that the launcher named."""
    progress.kernel_has_terminal.set()
    path = Path(os.environ.pop(STATUS_VARIABLE))

    def write_status(result: Any) -> None:
        status = Status(needs_consent=progress.was_withheld.is_set())
        if isinstance(result.error_in_exec, AbkitError):
            status.error = str(result.error_in_exec)
            status.exit_code = result.error_in_exec.exit_code
        path.write_text(json.dumps(asdict(status)), encoding="utf-8")

    shell.events.register("post_run_cell", write_status)
