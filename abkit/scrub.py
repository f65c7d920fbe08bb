"""Remove secrets, and the user's own paths, from all that is stored."""

import re
from collections.abc import Iterable
from typing import Any

REDACTED = "[redacted]"
SHORTEST_SECRET = 8

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSW|PASS$|_PWD$|CREDENTIAL|AUTH|COOKIE|CUSTOM_HEADERS|DSN", re.I)
_NOT_SECRET_NAME = re.compile(r"AUTHOR(?!IZ)|_(SOCK|FILE|PATH|DIR|TOKENS)$|^XAUTH", re.I)
_LONG_WORD = re.compile(r"[^\s\"',:]{16,}")
# A plain word such as "password" is a placeholder, and hiding it would garble the code that the agent wrote.
_PLACEHOLDER = re.compile(r"[a-z]{,11}")
_MATCHES_NOTHING = "(?!)"
_LANE = r"\$ABKIT_LANE\b|\$\{ABKIT_LANE\}"
_SHAPES = (
    r"sk-ant-[\w-]{8,}",  # Anthropic
    r"\bsk[-_](?:proj-|live_)?[A-Za-z0-9_]{24,}",  # OpenAI, Stripe
    r"\b(?:gh[pousr]_|github_pat_|glpat-|xox[abps]-|npm_|ya29\.)[\w-]{20,}",  # GitHub, GitLab, Slack, npm, Google
    r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b",  # AWS
    r"\beyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{10,}",  # a JSON web token
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)",
    r"(?<=://)[^\s/:@]{0,100}:[^\s/@]{3,200}(?=@)",  # the user and password in a URL
)


def is_secret(name: str) -> bool:
    """Return whether a variable's name says that it holds a secret."""
    return bool(_SECRET_NAME.search(name)) and not _NOT_SECRET_NAME.search(name)


def secrets_in(variables: Iterable[tuple[str, str]]) -> list[str]:
    """Return the values of the variables with a secret's name, and the long words in them, such as a header's key."""
    candidates = set()
    for name, value in variables:
        if is_secret(name):
            unquoted = value.strip("\"' ")
            candidates.add(unquoted)
            candidates.update(_LONG_WORD.findall(unquoted))
    return sorted(text for text in candidates if len(text) >= SHORTEST_SECRET and not _PLACEHOLDER.fullmatch(text))


class Scrubber:
    """Replaces the given secrets, and anything shaped like a well-known token. `paths` maps a path to its new name."""

    def __init__(self, secrets: list[str], paths: dict[str, str]) -> None:
        self.secrets = secrets
        self.paths = paths
        known_secrets = [_in_any_lane(secret) for secret in _longest_first(secrets)]
        self._secret = re.compile("|".join([*known_secrets, *_SHAPES]))

        self._new_names = paths | _as_folder_names(paths)
        known_paths = []
        for path in _longest_first(self._new_names):
            # A hyphen after a real path makes it another path. In a folder's name, it stands for a slash.
            end = r"(?![\w-])" if path in paths else r"\b"
            known_paths.append(re.escape(path) + end)
        any_path = "|".join(known_paths) or _MATCHES_NOTHING
        self._path = re.compile(rf"(?<![\w.-])(?:{any_path})")

    def text(self, text: str) -> str:
        """Return the text with its secrets and paths replaced."""
        redacted = self._secret.sub(REDACTED, text)
        return self._path.sub(lambda found: self._new_names[found.group()], redacted)

    def value(self, value: Any) -> Any:
        """Return a JSON value with each of its strings scrubbed. Scrubbing its text instead could make it invalid."""
        if isinstance(value, dict):
            return {self.text(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if isinstance(value, str):
            return self.text(value)
        return value


def _longest_first(texts: Iterable[str]) -> list[str]:
    """Return texts in the order for a pattern's alternatives, in which none is cut short by its own prefix."""
    return sorted(texts, key=len, reverse=True)


def _in_any_lane(secret: str) -> str:
    """Return a pattern for the secret, as it is written and with any lane's number in place of $ABKIT_LANE."""
    return rf"(?:\d+|{_LANE})".join(map(re.escape, re.split(_LANE, secret)))


def _as_folder_names(paths: dict[str, str]) -> dict[str, str]:
    """Return paths and their new names as Claude Code writes them in its folders' names: -home-me for /home/me."""
    names = {}
    for path, new_name in paths.items():
        if path.count("/") > 1:  # -root could as well be an option
            names[re.sub(r"[^a-zA-Z0-9]", "-", path)] = "-" + new_name.strip("/$~")
    return names
