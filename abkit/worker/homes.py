"""Make a home folder that has the user's toolchains, but none of their shell, Claude Code or RTK settings."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from abkit.claude import environment
from abkit.claude.payer import Login
from abkit.worker import credentials, tree
from abkit.worker.sandbox import Mount, MountRules

_LEFT_OUT = re.compile(r"\.(bash\w*|z(shrc|shenv|profile|login|logout)|profile|shrc|kshrc|claude.*|cache)")
# Caches that are useless unless writable. The run gets empty ones, unless the user lists theirs in sandbox.writable.
_PRIVATE_CACHES = re.compile(r"claude.*|go-build|golangci-lint|uv|pip|composer|yarn|deno|s?ccache|matplotlib")
_MACOS_CONFIG = "Library/Application Support"
_XDG_CONFIG = ".xdg-config"  # stands for the user's XDG_CONFIG_HOME


def mirror(target: Path, writable: list[Path]) -> None:
    """Make `target` a mirror of the user's home: a folder of links to all in it that a run may use."""
    (tree.empty(target) / ".cache").mkdir()
    for name, entry in usable_entries(writable).items():
        (target / name).symlink_to(entry)
    _leave_out(target, ".config/rtk")
    _leave_out(target, f"{_MACOS_CONFIG}/rtk")
    if chosen := os.environ.get("XDG_CONFIG_HOME"):
        tree.clear_way(target, _XDG_CONFIG).symlink_to(os.path.abspath(chosen))
        _leave_out(target, f"{_XDG_CONFIG}/rtk")


def usable_entries(writable: list[Path]) -> dict[str, Path]:
    """Return what a run may use of the user's home, by its path there."""
    home = Path.home()
    entries = [entry for entry in home.glob("*") if not _LEFT_OUT.fullmatch(entry.name)]
    entries += [entry for entry in home.glob(".cache/*") if _is_shared_cache(entry, writable)]
    return {str(entry.relative_to(home)): entry for entry in entries}


def config_folders(target: Path) -> list[Path]:
    """Return each folder of a mirror in which a program may look for its config. None of them is a link."""
    return [target / name for name in (".config", _MACOS_CONFIG, _XDG_CONFIG)]


def mirror_variables(target: Path, env: dict[str, str]) -> dict[str, str]:
    """Return the variables that lead to a mirror. An XDG_CONFIG_HOME that the experiment sets is left alone."""
    chosen = os.environ.get("XDG_CONFIG_HOME")
    if chosen and env.get("XDG_CONFIG_HOME") == chosen:
        return {"HOME": str(target), "XDG_CONFIG_HOME": str(target / _XDG_CONFIG)}
    return {"HOME": str(target)}


def _is_shared_cache(cache: Path, writable: list[Path]) -> bool:
    """Return whether a run gets this folder of the user's ~/.cache."""
    if cache.name == "abkit":  # it may hold other runs' workspaces
        return False
    is_writable = any(cache.resolve().is_relative_to(path) for path in writable)
    return is_writable or not _PRIVATE_CACHES.fullmatch(cache.name)


def _leave_out(target: Path, name: str) -> None:
    """Remove a path from a mirror, by turning each link on the way to it into a folder of links."""
    folder = target
    for part in Path(name).parent.parts:
        folder /= part
        if not folder.is_symlink():
            return
        real = folder.readlink()
        folder.unlink()
        folder.mkdir()
        for entry in real.glob("*"):
            (folder / entry.name).symlink_to(entry)
    (target / name).unlink(missing_ok=True)


# Make the home folder of an experiment with an installer, a wrapper or a proxy. No write can leave it by a link.
#
# Every arm of such an experiment gets one, and so does verify. Then no arm has a toolchain that another lacks, and a
# toolchain that cannot do without the user's home fails in the free check.


USERS_PACKAGES = "abkit-user.pth"
_XDG = {
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
    "XDG_CACHE_HOME": ".cache",
    "XDG_BIN_HOME": ".local/bin",
    "XDG_RUNTIME_DIR": ".local/run",
}
# What toolchains and clouds would look for in the home folder, each with the variable that moves it.
_BY_VARIABLE = {
    "CARGO_HOME": ".cargo",
    "RUSTUP_HOME": ".rustup",
    "GIT_CONFIG_SYSTEM": ".gitconfig",  # beneath any that an installer writes
    "GOPATH": "go",
    "GRADLE_USER_HOME": ".gradle",
    "ASDF_DATA_DIR": ".asdf",
    "MISE_DATA_DIR": ".local/share/mise",
    "AWS_CONFIG_FILE": ".aws/config",
    "AWS_SHARED_CREDENTIALS_FILE": ".aws/credentials",
    "GOOGLE_APPLICATION_CREDENTIALS": ".config/gcloud/application_default_credentials.json",
}
_ONLY_READ = re.compile(r"PATH|SHELL|ABKIT_\w+|\w*(CERT|CA_BUNDLE|CAFILE|CAINFO)\w*", re.I)


def make_own(target: Path, installed: Path | None = None, links: Mapping[str, Path] | None = None) -> None:
    """Make `target` a new home folder, with a copy of what an installer wrote to the folder `installed`.

    `links` lead to the user's toolchains. They are for the sandbox alone, where they are read-only.
    """
    tree.empty(target)
    if installed:
        tree.sync(installed, tree.scan(installed), target, trusted_before=0, owned=lambda _: True)
    for folder in _XDG.values():
        (target / folder).mkdir(parents=True, exist_ok=True, mode=0o700)
    for packages in Path.home().glob(".local/lib/python*/site-packages"):  # as `pip install --user` left them
        own_packages = target / packages.relative_to(Path.home())
        own_packages.mkdir(parents=True, exist_ok=True)
        (own_packages / USERS_PACKAGES).write_bytes(os.fsencode(packages))
    for name, entry in (links or {}).items():
        if name not in (".config", ".local"):
            _link(target / name, entry)


def own_variables(target: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that lead to the folder. What installs itself for the user lands in it, and on the PATH."""
    inside = {name: str(target / folder) for name, folder in _XDG.items()}
    path = os.pathsep.join([inside["XDG_BIN_HOME"], env.get("PATH", os.defpath)])
    return inside | {"HOME": str(target), "PATH": path, "npm_config_prefix": str(target / ".local")}


def toolchains() -> dict[str, str]:
    """Return the variables that lead to the user's toolchains and cloud accounts. An installer does not get them."""
    return {name: str(Path.home() / path) for name, path in _BY_VARIABLE.items() if (Path.home() / path).exists()}


def without_users_places(env: Mapping[str, str], repo: Path) -> dict[str, str]:
    """Return the variables without those that would lead an installer to the user's home or repository."""

    def leads_there(name: str, value: str) -> bool:
        is_inside = any(Path(value).is_relative_to(place) for place in (Path.home(), repo))
        return name.startswith("XDG_") or (is_inside and not _ONLY_READ.fullmatch(name))

    return {name: value for name, value in env.items() if not leads_there(name, value)}


def _link(place: Path, entry: Path) -> None:
    """Link to an entry of the user's. Where an installer has made a folder of that name, link to what that lacks."""
    if not os.path.lexists(place):
        place.symlink_to(entry)
    elif place.is_dir() and not place.is_symlink():
        for inner in entry.glob("*"):
            _link(place / inner.name, inner)


# Let a run use Claude Code's login in place, with no copy. Only the CLI ever opens those files.


_STORAGE = "CLAUDE_SECURESTORAGE_CONFIG_DIR"  # moves the login out of the config folder
# The login, and the locks that all of the user's sessions share while one of them renews it.
_SHARED = (".credentials", ".claude.json", ".oauth_refresh", ".storage-write")


def login_places(env: Mapping[str, str]) -> list[Path]:
    """Return the paths that hold the user's login and history."""
    return [environment.login_folder(), Path.home() / ".claude", Path.home() / ".claude.json", _storage_folder(env)]


def lend_login(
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
