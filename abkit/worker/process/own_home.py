"""Make the home folder of an experiment with an installer, a wrapper or a proxy. No write can leave it by a link.

Every arm of such an experiment gets one, and so does verify. Then no arm has a toolchain that another lacks, and a
toolchain that cannot do without the user's home fails in the free check.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from abkit.worker.files import tree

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


def make(target: Path, installed: Path | None = None, links: Mapping[str, Path] | None = None) -> None:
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


def variables(target: Path, env: Mapping[str, str]) -> dict[str, str]:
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
