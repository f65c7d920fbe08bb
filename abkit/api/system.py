"""Say what cannot be done on Windows."""

import signal

from abkit.errors import AbkitError


def require_unix(what: str) -> None:
    """Refuse work that needs the process groups and file locks of Linux or macOS."""
    if not hasattr(signal, "SIGHUP"):
        raise AbkitError(
            f"{what} needs Linux or macOS. On Windows, run `wsl --install`, and install and run abkit inside WSL. "
            "`abkit screen`, `abkit verdict` and `abkit report` work without it."
        )
