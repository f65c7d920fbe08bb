"""Choose the variables that Claude Code runs with."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from string import Template
from typing import Any

from abkit.errors import AbkitError
from abkit.experiment.config import Experiment
from abkit.experiment.schema import read_json
from abkit.scrub import is_secret, looks_random, names_secret, secrets_in

LANE, PORT, UPSTREAM = "ABKIT_LANE", "ABKIT_PORT", "ABKIT_UPSTREAM"
BASE_URL = "ANTHROPIC_BASE_URL"
# The switches that send requests to someone who bills for them, in the order in which they are looked for.
PROVIDERS = {
    "CLAUDE_CODE_USE_BEDROCK": "your account with Amazon Bedrock",
    "CLAUDE_CODE_USE_VERTEX": "your account with Google Vertex AI",
    "CLAUDE_CODE_USE_FOUNDRY": "your account with Microsoft Foundry",
    "CLAUDE_CODE_USE_MANTLE": "your account with Amazon Bedrock (Mantle)",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS": "your account with Claude Platform on AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD": "your account with Claude Platform on Google Cloud",
    "CLAUDE_CODE_USE_GATEWAY": "your organisation's gateway",
}
KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
PROFILES = ("ANTHROPIC_PROFILE", "ANTHROPIC_FEDERATION_RULE_ID")
# The variables that each choice of `agent.auth` removes, since they would make someone else pay.
_REMOVED_BY_AUTH = {
    "auto": (),
    "subscription": (*KEYS, *PROVIDERS, *PROFILES),
    "api-key": ("CLAUDE_CODE_OAUTH_TOKEN",),
}
_SHORTEST_SECRET = 16  # characters
# Stored plans hold a hash of agent.env without these names, so a new name belongs in _FROZEN_ACCESS.
_UNFROZEN_ACCESS = re.compile(
    r"ANTHROPIC_(API_KEY|AUTH_TOKEN|CUSTOM_HEADERS|UNIX_SOCKET|(\w+_)?BASE_URL|(BEDROCK|VERTEX|FOUNDRY|AWS)_\w+)"
    r"|CLAUDE_CODE_(OAUTH_TOKEN|USE_(BEDROCK|VERTEX|FOUNDRY|MANTLE|GATEWAY|ANTHROPIC_\w+)|SKIP_\w+_AUTH|CLIENT_(CERT|KEY)\w*)"
)
_FROZEN_ACCESS = re.compile(
    r"ANTHROPIC_(GOOGLE_CLOUD_\w+|PROFILE|CONFIG_DIR|FEDERATION_RULE_ID|IDENTITY_TOKEN(_FILE)?|SCOPE"
    r"|(ORGANIZATION|SERVICE_ACCOUNT|WORKSPACE)_ID|SMALL_FAST_MODEL_AWS_REGION)"
    r"|CLAUDE_CODE_(CUSTOM_OAUTH_URL|SKIP_GOOGLE_CREDENTIAL_CHECK)|CLAUDE_SECURESTORAGE_CONFIG_DIR"
)
# How to connect, whoever pays.
_CONNECTION = re.compile(
    r"CLAUDE_CODE_(MAX_RETRIES|CERT_STORE|PROXY_RESOLVES_HOSTS|AWS_CHAIN_RESOLVE_TIMEOUT_MS"
    r"|DISABLE_(BEDROCK_CONTENT_TYPE_GUARD|SELF_NAMED_CERT_DROP))"
)
_MODELS = re.compile(r"ANTHROPIC_(DEFAULT_[A-Z]+_MODEL(_SUPPORTED_CAPABILITIES)?|SMALL_FAST_MODEL)")
_ROUTING = re.compile(
    r"AWS_|GOOGLE_|GCLOUD_|CLOUD_ML_|CLOUDSDK_|AZURE_|VERTEX_|(HTTPS?|NO)_PROXY|NODE_EXTRA_CA_CERTS", re.I
)
# Inherited variables that would change the agent or a tool, or lead a command back to the user's own checkout.
_UNWANTED = re.compile(
    r"(CLAUDE|ANTHROPIC_|DISABLE_|FORCE_PROMPT|ENABLE_(PROMPT|TOOL)|BASH_|MAX_\w*TOKENS|MCP_|OTEL_|RTK_|CAVEMAN_|ABKIT_|JPY_)\w*"
    r"|GIT_(DIR|WORK_TREE|INDEX_FILE|OBJECT_DIRECTORY|COMMON_DIR|ALTERNATE\w+)|BASH_FUNC_.*|XDG_(CACHE|STATE)_HOME"
    r"|DASK_(DISTRIBUTED__COMM__\w+|INTERNAL_INHERIT_CONFIG|SCHEDULER_ADDRESS)"
    r"|ENV|ZDOTDIR|API_TIMEOUT_MS|PYTHONPATH|VIRTUAL_ENV|UV_PROJECT\w*|MAKE\w*|MFLAGS|OLDPWD|PWD|MPLBACKEND|(CLI|FORCE_)COLOR\w*"
)


def login_folder() -> Path:
    """Return the user's own config folder of Claude Code."""
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")


def is_access(name: str) -> bool:
    """Return whether a variable says who pays, or where the requests go."""
    return bool(_UNFROZEN_ACCESS.fullmatch(name) or _FROZEN_ACCESS.fullmatch(name))


def is_on(env: Mapping[str, str], switch: str) -> bool:
    """Return whether a variable that is a switch is on, as the CLI reads it."""
    return env.get(switch, "").strip().lower() in ("1", "true", "yes", "on")


def is_key(name: str, value: str) -> bool:
    """Return whether a variable holds what pays for runs: a key or a token, Anthropic's or a cloud's."""
    if is_access(name):
        return is_secret(name) and bool(value)
    return bool(_ROUTING.match(name)) and _holds_secret(name, value)


def inherited(experiment: Experiment, lane: int | None = None) -> dict[str, str]:
    """Return the user's environment without what would change a run, then `agent.env`, expanded for the lane."""
    agent = experiment.config.agent
    env = with_variables(_passed_on(experiment, lane), agent.env)
    return {name: value for name, value in env.items() if name not in _REMOVED_BY_AUTH[agent.auth]}


def _passed_on(experiment: Experiment, lane: int | None) -> dict[str, str]:
    """Return the variables that `agent.env` is added to."""

    def connects(name: str) -> bool:
        return is_access(name) or bool(_CONNECTION.fullmatch(name))

    env = {name: value for name, value in _variables_in_settings().items() if connects(name) or _ROUTING.match(name)}
    env |= {name: value for name, value in os.environ.items() if connects(name) or not _UNWANTED.fullmatch(name)}
    env["ABKIT_EXPERIMENT"] = str(experiment.folder)
    if lane is not None:
        env[LANE] = str(lane)
    return env


def model_variables() -> dict[str, str]:
    """Return the user's variables that say which model an alias means. A cloud account may serve no other."""
    variables = {**_variables_in_settings(), **os.environ}
    return {name: value for name, value in variables.items() if _MODELS.fullmatch(name)}


def unknown_variables(experiment: Experiment) -> list[str]:
    """Return a warning for each $NAME in `agent.env` or an arm's `env` that is left as it is written."""
    config = experiment.config
    known_to_agent = {*os.environ, *_passed_on(experiment, lane=1)}
    known_to_arms = {*os.environ, *inherited(experiment, lane=1), *pinned(experiment)}
    warnings = _expansion_warnings("agent.env", config.agent.env, known_to_agent)
    for name, arm in config.arms.items():
        known = known_to_arms | {PORT, UPSTREAM} if arm.brings_tool else known_to_arms
        warnings += _expansion_warnings(f"arms.{name}.env", arm.env, known)
    return list(dict.fromkeys(warnings))


def _expansion_warnings(table: str, variables: Mapping[str, str], known: set[str]) -> list[str]:
    warnings = []
    for name, value in variables.items():
        for unknown in _unexpanded(value, known):
            shown = "a $NAME" if is_secret(name) else unknown  # it may be a part of a password
            warnings.append(
                f"{table}.{name} holds {shown}, which abkit cannot expand and passes on as it is written: "
                "export that variable, correct its name, or write $$ for a dollar sign."
            )
    return warnings


def _unexpanded(value: str, known: set[str]) -> list[str]:
    """Return each unknown $NAME and ${NAME}, and each form that only a shell knows, such as ${NAME:-default}."""
    written = re.findall(r"\$\$|\$[A-Za-z_]\w*|\$\{[^}]*\}|\$\([^)]*\)", value, re.ASCII)
    return [text for text in written if text != "$$" and text.strip("${}") not in known]


def user_settings() -> dict[str, Any]:
    """Return the user's settings of Claude Code. A missing or broken file gives none, as it does for the CLI."""
    try:
        return read_json(login_folder() / "settings.json")
    except AbkitError:
        return {}


def _variables_in_settings() -> dict[str, str]:
    """Return the `env` of the user's settings. A run does not read that file, but a gateway may be set there."""
    env = user_settings().get("env")
    if not isinstance(env, dict):
        return {}
    return {name: str(value) for name, value in env.items()}


def with_variables(env: Mapping[str, str], added: Mapping[str, str]) -> dict[str, str]:
    """Return `env` with more variables, whose $NAMEs are expanded from `env` and from abkit's own environment."""
    known = {**os.environ, **env}
    expanded = {name: Template(value).safe_substitute(known) for name, value in added.items()}
    return {**env, **expanded}


def without_access(env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables without those that say who pays or where the requests go."""
    return {name: value for name, value in env.items() if not is_access(name)}


def without_keys(env: Mapping[str, str], with_access: Mapping[str, str]) -> dict[str, str]:
    """Return the variables without access, and without any that holds a key of `with_access` or of the user's."""
    given = [*os.environ.items(), *with_access.items()]
    keys = secrets_in((name, value) for name, value in given if is_access(name))
    return {name: value for name, value in without_access(env).items() if not any(key in value for key in keys)}


def pinned(experiment: Experiment) -> dict[str, str]:
    """Return the variables that abkit sets for every run, so that one run is like the next."""
    ttl = experiment.config.cache.ttl
    return {
        "DISABLE_AUTOUPDATER": "1",
        "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
        "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD": "1",
        "CLAUDE_CODE_PROMPT_CACHE_TTL": ttl,
        "CLAUDE_CODE_SUBAGENT_PROMPT_CACHE_TTL": ttl,
    }


def fixed_agent_env(experiment: Experiment) -> dict[str, str]:
    """Return `agent.env` without what says who pays, which may change in mid-experiment."""
    return {name: value for name, value in experiment.config.agent.env.items() if not _UNFROZEN_ACCESS.fullmatch(name)}


def plain_values(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that could not be secrets. Stored plans hold a hash of just these."""
    return {name: value for name, value in variables.items() if not _holds_secret(name, value)}


def secret_looking_settings(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the other variables that a plan freezes, such as TOKEN_SAVER_MODE. A key may be replaced at any time."""
    return {
        name: value
        for name, value in variables.items()
        if _holds_secret(name, value) and not (names_secret(name) or looks_random(value))
    }


def _holds_secret(name: str, value: str) -> bool:
    return is_secret(name) and len(value) >= _SHORTEST_SECRET
