"""Ask Claude Code how it is logged in."""

import json
import os
import subprocess
from enum import Enum, auto

from abkit.claude import environment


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


def kind(cli: list[str], env: dict[str, str]) -> Login:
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
