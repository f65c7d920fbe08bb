"""Let a run use Claude Code's login in place, with no copy. Only the CLI ever opens those files."""

import os
from collections.abc import Mapping
from pathlib import Path

from abkit.claude import environment
from abkit.claude.login import Login
from abkit.worker import credentials
from abkit.worker.process.sandbox import Mount, MountRules

_STORAGE = "CLAUDE_SECURESTORAGE_CONFIG_DIR"  # moves the login out of the config folder
# The login, and the locks that all of the user's sessions share while one of them renews it.
_SHARED = (".credentials", ".claude.json", ".oauth_refresh", ".storage-write")


def places(env: Mapping[str, str]) -> list[Path]:
    """Return the paths that hold the user's login and history."""
    return [environment.login_folder(), Path.home() / ".claude", Path.home() / ".claude.json", _storage_folder(env)]


def lend(
    login: Login, env: Mapping[str, str], home: Path, sandboxed: bool, sessions: Path | None
) -> tuple[dict[str, str], MountRules]:
    """Put the login in a run's home folder, and return the variables and mounts that let the CLI read and renew it.

    To renew it, the CLI makes a lock beside the real path of its folder. In the sandbox the user's home is read-only,
    so there the folder is mounted in the run's home, and not linked. A session's log then goes to `sessions`.
    """
    config = environment.login_folder().absolute()
    sources = {home / ".claude": config}  # by their place in the run's home
    place_by_variable = {}
    if "CLAUDE_CONFIG_DIR" in os.environ:
        place_by_variable["CLAUDE_CONFIG_DIR"] = home / ".claude"
    elif login is Login.CONSOLE:
        sources[home / ".claude.json"] = Path.home() / ".claude.json"
    if _STORAGE in env:
        sources[home / ".claude-login"] = _storage_folder(env)
        place_by_variable[_STORAGE] = home / ".claude-login"
    sources = {place: source for place, source in sources.items() if source.exists()}

    if not sandboxed:
        for place, source in sources.items():
            place.symlink_to(source)
        # macOS names the login's keychain entry after these variables, so they keep the user's own text.
        return {variable: env.get(variable, str(config)) for variable in place_by_variable}, MountRules()

    rules = MountRules()
    for place, source in sources.items():
        rules += _mount_only_login(source, place)
    if sessions:
        place = (config / "projects").resolve() if (config / "projects").is_symlink() else home / ".claude" / "projects"
        rules += MountRules(moved=[Mount(sessions, place, writable=True)])
    if login is Login.PROFILE:
        rules += MountRules(writable=[_profile_folder(env)], lent=[_profile_folder(env)])
    elif login is Login.PROVIDER:  # managed settings have chosen a cloud, and the CLI does not say which
        rules += MountRules(lent=credentials.clouds(env))
    return {variable: str(place) for variable, place in place_by_variable.items()}, rules


def _mount_only_login(source: Path, place: Path) -> MountRules:
    """Return the rules that show a file or folder at another place, with all in it hidden but the login."""
    others = [entry for entry in source.glob("*") if not entry.name.startswith(_SHARED)]
    # Nothing can be mounted over a link, so what it points to is hidden instead.
    links = [entry for entry in others if entry.is_symlink()]
    hidden = [entry for entry in others if not entry.is_symlink()]
    return MountRules(scratch=links, moved=[Mount(source, place, writable=source.is_dir(), hidden=hidden)])


def _storage_folder(env: Mapping[str, str]) -> Path:
    if _STORAGE not in env:
        return environment.login_folder()
    return Path(env[_STORAGE] or Path.home() / ".claude").absolute()


def _profile_folder(env: Mapping[str, str]) -> Path:
    config = Path(env.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return Path(env.get("ANTHROPIC_CONFIG_DIR") or config / "anthropic")
