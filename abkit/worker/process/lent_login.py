"""Let a run use Claude Code's login where it lies. Only the CLI ever opens those files."""

import os
from collections.abc import Mapping
from pathlib import Path

from abkit.claude import environment
from abkit.claude.login import Login
from abkit.worker.process.sandbox import Mount, MountRules

_STORAGE = "CLAUDE_SECURESTORAGE_CONFIG_DIR"  # moves the login out of the config folder
# The login, and the locks that all of the user's sessions share while one of them renews it.
_SHARED = (".credentials", ".claude.json", ".oauth_refresh", ".storage-write")


def places(env: Mapping[str, str]) -> list[Path]:
    """Return where the user's login and history lie."""
    return [environment.login_folder(), Path.home() / ".claude.json", _storage_folder(env)]


def lend(login: Login, env: Mapping[str, str], home: Path, sandboxed: bool) -> tuple[dict[str, str], MountRules]:
    """Put the login in a run's home folder. Returns the variables and the mounts that let the CLI read and renew it.

    To renew it, the CLI makes a lock beside the real path of its folder. In the sandbox the user's home is read-only,
    so there the folder is mounted in the run's home, and not linked.
    """
    config = environment.login_folder().absolute()
    lent = {".claude": config}
    moved_by = {}
    if "CLAUDE_CONFIG_DIR" in os.environ:
        moved_by["CLAUDE_CONFIG_DIR"] = ".claude"
    elif login is Login.CONSOLE:
        lent[".claude.json"] = Path.home() / ".claude.json"
    if _STORAGE in env:
        lent[".claude-login"] = _storage_folder(env)
        moved_by[_STORAGE] = ".claude-login"
    present = {home / name: path for name, path in lent.items() if path.exists()}

    if not sandboxed:
        for link, path in present.items():
            link.symlink_to(path)
        # macOS names the login's keychain entry after these variables, so they keep the user's own text.
        return {variable: env.get(variable, str(config)) for variable in moved_by}, MountRules([], [], [])

    mounts, linked = [], []
    for target, path in present.items():
        others = [entry for entry in path.glob("*") if not entry.name.startswith(_SHARED)]
        linked += [entry for entry in others if entry.is_symlink()]
        hidden = [entry for entry in others if not entry.is_symlink()]
        mounts.append(Mount(path, target, writable=path.is_dir(), hidden=hidden))
    profiles = [_profile_folder(env)] if login is Login.PROFILE else []
    variables = {variable: str(home / name) for variable, name in moved_by.items()}
    return variables, MountRules([], [], profiles, scratch=linked, moved=mounts)


def _storage_folder(env: Mapping[str, str]) -> Path:
    if _STORAGE not in env:
        return environment.login_folder()
    return Path(env[_STORAGE] or Path.home() / ".claude").absolute()


def _profile_folder(env: Mapping[str, str]) -> Path:
    config = Path(env.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return Path(env.get("ANTHROPIC_CONFIG_DIR") or config / "anthropic")
