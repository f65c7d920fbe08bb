"""Find the user's credential files, decide which of them a run may read, and read the secrets in those.

A run uses Claude Code's login in place, with no copy. Only the CLI ever opens those files.
"""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path

from abkit.claude import environment
from abkit.claude.payer import Login
from abkit.experiment.config import Experiment
from abkit.scrub import looks_random, names_secret, worth_hiding
from abkit.worker import tree
from abkit.worker.sandbox import Mount, MountRules

LARGEST_FILE = 100_000  # bytes; a larger one is not searched for secrets
_MOST_FILES = 100  # that are read in one folder

# Each place is a pattern of paths in the home folder, or a variable that names a file or a folder.
_REGISTRIES = """
    .npmrc $NPM_CONFIG_USERCONFIG .yarnrc .yarnrc.yml .bunfig.toml .config/pnpm/rc .config/pnpm/auth.ini .pypirc
    .pip/pip.conf .config/pip/pip.conf $PIP_CONFIG_FILE .config/uv/uv.toml .local/share/uv/credentials
    .config/pypoetry/auth.toml .condarc .cargo/credentials* .gem/credentials .local/share/gem/credentials
    .bundle/config .composer/auth.json .config/composer/auth.json .m2/settings*.xml .gradle/gradle.properties
    .ivy2/.credentials .sbt/.credentials .nuget/NuGet/NuGet.Config .hex/hex.config .docker/config.json
    .config/containers/auth.json
"""
_AWS = ".aws $AWS_SHARED_CREDENTIALS_FILE $AWS_WEB_IDENTITY_TOKEN_FILE $AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"
_GOOGLE = ".config/gcloud $CLOUDSDK_CONFIG $GOOGLE_APPLICATION_CREDENTIALS"
_AZURE = ".azure $AZURE_CONFIG_DIR $AZURE_FEDERATED_TOKEN_FILE"
_CLOUD_OF = {
    "CLAUDE_CODE_USE_BEDROCK": _AWS,
    "CLAUDE_CODE_USE_MANTLE": _AWS,
    "CLAUDE_CODE_USE_ANTHROPIC_AWS": _AWS,
    "CLAUDE_CODE_USE_VERTEX": _GOOGLE,
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD": _GOOGLE,
    "CLAUDE_CODE_USE_FOUNDRY": _AZURE,
}
_OTHERS = """
    .kube $KUBECONFIG $NETRC .config/gh .config/hub .config/glab-cli .config/github-copilot .my.cnf .mylogin.cnf
    .s3cfg .boto .oci .config/doctl .config/rclone .config/sops .config/op .config/stripe .fly/config.yml
    .databrickscfg .snowflake .dbt/profiles.yml .kaggle .terraformrc .sentryclirc
    .config/configstore/firebase-tools.json .wrangler/config .config/.wrangler/config
"""
# abkit opens these only if `sandbox.readable` names them. Private keys and Claude Code's logins have a shape.
_NOT_READ = """
    .claude.json* .*/.claude.json* .config/anthropic $ANTHROPIC_CONFIG_DIR .ssh .gnupg .password-store
    .local/share/keyrings .mozilla .config/google-chrome .config/chromium .*_history
    .bashrc .bash_profile .profile .zshrc .zshenv .zprofile
"""
_CLAUDES_LOGIN = ".credentials.json"  # which only the CLI opens
# Any other file counts if it has a telling name and lies where programs keep their settings, or a variable names it.
_SETTINGS = ".* .*/* .config/*/* .cache/*/* .cache/huggingface/* .local/share/*/*"
_TELLING_NAME = re.compile(
    r"(.*[._-])?(credentials?|creds|tokens?|secrets?|auth|api[_-]?keys?|passwords?|netrc|pgpass)"
    r"(\.(json|toml|ya?ml|ini|conf|txt|db|sh|tfrc\.json))?|\.env(\.\w+)?",
    re.I,
)
_TELLING_VARIABLE = re.compile(r"\w*(KEY|TOKEN|SECRET|PASS(WORD)?|CREDENTIALS?)_?(FILE|PATH)")
_MOVED_BY = {
    ".config": "XDG_CONFIG_HOME",
    ".cache": "XDG_CACHE_HOME",
    ".local/share": "XDG_DATA_HOME",
    ".cache/huggingface": "HF_HOME",
    ".cargo": "CARGO_HOME",
    ".docker": "DOCKER_CONFIG",
    ".gradle": "GRADLE_USER_HOME",
}
# As in INI, TOML, YAML, JSON, XML and .netrc. The value is all that is left of the line.
_NAME_AND_VALUE = re.compile(r"""([\w.-]++)(?=(?:" value=|["']?[ \t]*[=:>][ \t]*|[ \t]+)["']?([^\r\n]{1,5000}))""")
_WORD = re.compile(r"""[^\s"'=:@,<>]+""")

_STORAGE = "CLAUDE_SECURESTORAGE_CONFIG_DIR"  # moves the login out of the config folder
# The login, and the locks that all of the user's sessions share while one of them renews it.
_SHARED = (".credentials", ".claude.json", ".oauth_refresh", ".storage-write")


class Credentials:
    """The credential files of this machine. `envs` has each arm's variables, and all arms may read the same files."""

    def __init__(self, experiment: Experiment, envs: list[dict[str, str]]) -> None:
        self._env = env = {name: value for each in (os.environ, *envs) for name, value in each.items()}
        named = {name: Path(env[name]) for name in filter(_TELLING_VARIABLE.fullmatch, env) if os.path.isabs(env[name])}
        named = {name: path.resolve() for name, path in named.items() if os.path.isfile(path)}
        telling = [path.resolve() for path in _paths(_SETTINGS, env) if _has_telling_name(path)]
        listed = _real_paths([_REGISTRIES, *_CLOUD_OF.values(), _OTHERS, _NOT_READ], env)
        self._found = {*listed, *telling, *named.values()}

        config = experiment.config
        paying = [cloud for switch, cloud in _CLOUD_OF.items() if any(environment.is_on(env, switch) for env in envs)]
        given = {*config.agent.env, *(name for arm in config.arms.values() for name in arm.env)}
        self.readable = [
            *_real_paths([_REGISTRIES, *paying], env),
            *(path for name, path in named.items() if name in given or environment.is_access(name)),
            *map(experiment.path, config.sandbox.readable),
            *self._found.intersection(map(experiment.path, config.sandbox.writable)),
        ]
        self.hidden = [path for path in self._found if not _is_in(path, self.readable)]

    def hides(self, path: Path) -> bool:
        """Return whether a path is in a hidden place, and is no program or folder that could lie beside the secrets."""
        is_hidden = _is_in(path.resolve(), self.hidden) and not _is_in(path.resolve(), self.readable)
        return is_hidden and not os.access(path, os.X_OK)

    def secrets(self, sandboxed: bool) -> list[str]:
        """Return the secrets in the files that a run could read. A login can turn out to need any cloud's."""
        places = {*self.readable, *_clouds(self._env)}
        places |= {path for path in self._found if not sandboxed or _is_in(path, self.readable)}
        not_read = set(_real_paths([_NOT_READ], self._env)) - set(self.readable)
        found: list[str] = []
        for place in places:
            inside = (path for depth in ("*", "*/*", "*/*/*") for path in _glob(place, depth))
            for file in islice(filter(os.path.isfile, inside), _MOST_FILES) if os.path.isdir(place) else [place]:
                if file.name != _CLAUDES_LOGIN and not _is_in(file, not_read):
                    found += _secrets_in(file, is_cache=place not in (file, file.parent))
        return worth_hiding(found)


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
    for name in (".claude", ".claude.json"):  # an installer may have left state there, but no configuration
        tree.remove(home / name)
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
        others = [entry for entry in source.glob("*") if not entry.name.startswith(_SHARED)]
        links = [
            entry for entry in others if entry.is_symlink()
        ]  # nothing can be mounted over one, but over its target
        hidden = [entry for entry in others if not entry.is_symlink()]
        rules += MountRules(scratch=links, moved=[Mount(source, place, writable=source.is_dir(), hidden=hidden)])
    if sessions:
        place = (config / "projects").resolve() if (config / "projects").is_symlink() else home / ".claude" / "projects"
        rules += MountRules(moved=[Mount(sessions, place, writable=True)])
    if login is Login.PROFILE:
        settings = Path(env.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        profile = Path(env.get("ANTHROPIC_CONFIG_DIR") or settings / "anthropic")
        rules += MountRules(writable=[profile], lent=[profile])
    elif login is Login.PROVIDER:  # managed settings have chosen a cloud, and the CLI does not say which
        rules += MountRules(lent=_clouds(env))
    return {variable: str(place) for variable, place in place_by_variable.items()}, rules


def _storage_folder(env: Mapping[str, str]) -> Path:
    if _STORAGE not in env:
        return environment.login_folder()
    return Path(env[_STORAGE] or Path.home() / ".claude").absolute()


def _clouds(env: Mapping[str, str]) -> list[Path]:
    """Return the credentials of each cloud that can pay for runs."""
    return _real_paths(_CLOUD_OF.values(), env)


def _has_telling_name(path: Path) -> bool:
    if os.path.isdir(path):  # most that have such a word in their names hold a program
        return path.name.lstrip(".") in ("credentials", "secrets", "tokens")
    return bool(_TELLING_NAME.fullmatch(path.name))


def _secrets_in(file: Path, is_cache: bool) -> Iterator[str]:
    """Yield each value with a secret's name. Unless the file is a cache or a log, yield all else that could be one."""
    try:
        data = file.read_bytes() if file.is_file() and file.stat().st_size < LARGEST_FILE else b""
    except OSError:  # then no run can read it either
        return
    text = "" if b"\0" in data else data.decode(errors="replace")
    for name, rest in _NAME_AND_VALUE.findall(text):
        if names_secret(name) and not rest.startswith("${"):
            yield rest.strip("\"', ")
            yield re.split(r"""[\s"']|</""", rest)[0]
    if not is_cache:
        yield from filter(looks_random, _WORD.findall(text))
        yield from re.findall(r"""[=:][ \t]*["']?[\w.@-]+:([^\s"'/]+)["']?\r?$""", text, re.M)  # as in user:password
        # A token alone on a line, or a password at the end of one such as host:port:database:user:password.
        yield from re.findall(r"^(?:(?:[^\s:]+:){4})?([^\s:=\[<#;][^\s=]*=*(?<!:))\r?$", text, re.M)


def _real_paths(lists: Iterable[str], env: Mapping[str, str]) -> list[Path]:
    return [path.resolve() for places in lists for path in _paths(places, env)]


def _paths(places: str, env: Mapping[str, str]) -> Iterator[Path]:
    """Yield those of the places that exist: in the home folder, and wherever a variable has moved them."""
    for place in places.split():
        if place.startswith("$"):
            named = env.get(place[1:], "").split(os.pathsep)
            yield from (Path(path) for path in named if os.path.isabs(path) and os.path.exists(path))
            continue
        yield from _glob(Path.home(), place)
        for folder, variable in _MOVED_BY.items():
            if place.startswith(f"{folder}/") and os.path.isabs(env.get(variable, "")):
                yield from _glob(Path(env[variable]), place.removeprefix(f"{folder}/"))


def _glob(folder: Path, pattern: str) -> Iterator[Path]:
    """Yield what matches, without broken links and folders that cannot be entered."""
    matches = (folder / name for name in glob.iglob(pattern, root_dir=folder, include_hidden=True))
    return filter(os.path.exists, matches)


def _is_in(path: Path, places: Iterable[Path]) -> bool:
    return any(map(path.is_relative_to, places))
