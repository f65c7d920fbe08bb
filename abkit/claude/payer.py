"""Tell who pays for the runs, and whether their dollars are a bill."""

import json
import os
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from urllib.parse import urlsplit

from abkit.claude import environment
from abkit.errors import AbkitError
from abkit.experiment.config import Experiment


class Login(Enum):
    """The ways in which Claude Code can be logged in."""

    SUBSCRIPTION = auto()
    CONSOLE = auto()  # a key that /login made, in .claude.json
    PROFILE = auto()  # a Console sign-in with no key, or a federated identity
    PROVIDER = auto()  # a gateway, or a cloud that managed settings choose
    ABSENT = auto()
    UNKNOWN = auto()


_METHODS = {
    "claude.ai": Login.SUBSCRIPTION,
    "api_key": Login.CONSOLE,
    "oauth_token": Login.PROFILE,
    "third_party": Login.PROVIDER,
    "none": Login.ABSENT,
}


_ACCOUNTS = {
    Login.SUBSCRIPTION: "the subscription that Claude Code is logged in to",
    Login.CONSOLE: "the Console account that Claude Code is logged in to",
    Login.PROFILE: "the Console account of your Anthropic profile",
    Login.PROVIDER: "the gateway or cloud that Claude Code is logged in to",
    Login.ABSENT: "the account that Claude Code logs in to",
    Login.UNKNOWN: "the account that Claude Code is logged in to",
}


_BILLED = (Login.CONSOLE, Login.PROFILE, Login.PROVIDER)


@dataclass(frozen=True)
class Payer:
    """Who pays for the runs. As text, it is the sentence that the user sees before spending."""

    name: str
    host: str = ""
    notional: bool = False  # only where a subscription is known to pay
    login: Login | None = None  # None if variables alone give access

    def __str__(self) -> str:
        said = f"{self.name}, through {self.host}." if self.host else f"{self.name}."
        if self.login is Login.ABSENT:
            return f"{said} It is not logged in now: run `claude auth login`, or export ANTHROPIC_API_KEY."
        if not self.notional:
            return said
        unless = ", unless that host bills you" if self.host else ""
        return f"{said} Its dollars are notional: list prices, not a bill{unless}."


def find_payer(experiment: Experiment, env: Mapping[str, str], ask_login: Callable[[], Login]) -> Payer:
    """Return who pays for a run with these variables. The CLI is asked only if they do not say."""
    auth = experiment.config.agent.auth
    host = urlsplit(env.get("ANTHROPIC_BASE_URL", "")).hostname or ""
    if payer := _provider_or_key(env, host):
        return payer
    if auth == "api-key":
        raise AbkitError(f'{experiment.file}: agent.auth is "api-key", but ANTHROPIC_API_KEY is not set. Export it.')
    if auth == "auto" and environment.user_settings().get("apiKeyHelper"):
        raise AbkitError(
            f"{environment.login_folder() / 'settings.json'}: your key comes from apiKeyHelper, "
            "which an isolated run does not use. "
            'Export it as ANTHROPIC_API_KEY, or set agent.auth = "subscription".'
        )
    if env.get("CLAUDE_CODE_OAUTH_TOKEN"):
        return Payer("the subscription behind CLAUDE_CODE_OAUTH_TOKEN", host, notional=True)
    login = ask_login()
    if auth == "subscription" and login in _BILLED:
        raise AbkitError(
            f'{experiment.file}: agent.auth is "subscription", but {_ACCOUNTS[login]} would be billed. '
            'Log in with a subscription (`claude auth login`), or set agent.auth = "auto".'
        )
    return Payer(_ACCOUNTS[login], host, notional=login is Login.SUBSCRIPTION, login=login)


def login_kind(cli: list[str], env: dict[str, str]) -> Login:
    """Ask the CLI how it is logged in, which costs nothing. `env` must hold no key or token."""
    if "CLAUDE_CONFIG_DIR" in os.environ:
        env = env | {"CLAUDE_CONFIG_DIR": str(environment.login_folder().absolute())}
    # A CLI too old for this command refuses --json, and so cannot take the words for a prompt.
    command = [*cli, "--setting-sources", "", "auth", "status", "--json"]
    try:
        done = subprocess.run(command, env=env, input=b"", capture_output=True, timeout=60, start_new_session=True)
        return _METHODS[json.loads(done.stdout)["authMethod"]]
    except (OSError, subprocess.TimeoutExpired, ValueError, KeyError, TypeError):
        return Login.UNKNOWN


def _provider_or_key(env: Mapping[str, str], host: str) -> Payer | None:
    """Return the cloud, the gateway or the key that the variables choose, if they choose one."""
    for switch, name in environment.PROVIDERS.items():
        if environment.is_on(env, switch):
            return Payer(name, host if switch == "CLAUDE_CODE_USE_GATEWAY" else "")
    for key in environment.KEYS:
        if env.get(key):
            return Payer(f"the key in {key}", host)
    return None
