"""The errors that users see: a message and an exit code, never a traceback."""

import signal

INTERRUPTED = "Stopped. Every finished run is kept: run the same command to resume."


class AbkitError(Exception):
    """Bad input or a failed check. The message names the file, the place and the fix."""

    exit_code = 2

    def _render_traceback_(self) -> list[str]:
        """Return the lines that IPython shows in place of a traceback."""
        return [str(self)]


class Stopped(AbkitError):
    """Collection stopped early and can resume."""

    exit_code = 3


class Stale(AbkitError):
    """There are no results for the set-up as it is today."""

    exit_code = 4


def require_unix(what: str) -> None:
    """Refuse work that needs the process groups and file locks of Linux or macOS."""
    if not hasattr(signal, "SIGHUP"):
        raise AbkitError(
            f"{what} needs Linux or macOS. On Windows, run `wsl --install`, and install and run abkit inside WSL. "
            "`abkit screen`, `abkit verdict` and `abkit report` work without it."
        )
