"""Remove secrets, and the user's own paths, from all that is stored."""

import re
from collections.abc import Iterable
from typing import Any

REDACTED = "[redacted]"
SHORTEST_SECRET = 8

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSW|PASS$|_PWD$|CREDENTIAL|AUTH|COOKIE|CUSTOM_HEADERS|DSN", re.I)
_NOT_SECRET_NAME = re.compile(r"AUTHOR(?!IZ)|_(SOCK|FILE|PATH|DIR|TOKENS)$|^XAUTH", re.I)
_LANE = r"\$ABKIT_LANE\b|\$\{ABKIT_LANE\}"
_SHAPES = (
    r"sk-ant-[\w-]{8,}",
    r"\bsk[-_](?:proj-|live_)?[A-Za-z0-9_]{24,}",
    r"\b(?:gh[pousr]_|github_pat_|glpat-|xox[abps]-|npm_|ya29\.)[\w-]{20,}",
    r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    r"\beyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{10,}",
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)",
    r"(?<=://)[^\s/:@]{0,100}:[^\s/@]{3,200}(?=@)",
)


def is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _NOT_SECRET_NAME.search(name)


def secrets_in(variables: Iterable[tuple[str, str]]) -> list[str]:
    """The values of the variables with a secret's name, and the long words in them, such as the key in a header."""
    values = [value.strip("\"' ") for name, value in variables if is_secret(name)]
    words = [word for value in values for word in re.findall(r"[^\s\"',:]{16,}", value)]
    # A plain word such as "password" is a placeholder, and hiding it would garble the code that the agent wrote.
    return sorted({v for v in values + words if len(v) >= SHORTEST_SECRET and not re.fullmatch(r"[a-z]{,11}", v)})


def _in_any_lane(secret: str) -> str:
    """Return a pattern for the secret, as it is written and with any lane's number in place of $ABKIT_LANE."""
    return rf"(?:\d+|{_LANE})".join(map(re.escape, re.split(_LANE, secret)))


class Scrubber:
    def __init__(self, secrets: list[str], paths: dict[str, str]) -> None:
        self.secrets, self.paths = secrets, paths
        self._secret = re.compile("|".join([*map(_in_any_lane, sorted(secrets, key=len, reverse=True)), *_SHAPES]))
        # Claude Code also names its own folders after a path, with a hyphen for every other sign.
        dashed = {re.sub(r"[^a-zA-Z0-9]", "-", path): name for path, name in paths.items() if path.count("/") > 1}
        self._names = paths | {path: "-" + name.strip("/$~") for path, name in dashed.items()}
        known = [
            re.escape(p) + (r"(?![\w-])" if p in paths else r"\b") for p in sorted(self._names, key=len, reverse=True)
        ]
        self._path = re.compile(rf"(?<![\w.-])(?:{'|'.join(known) or '(?!)'})")

    def text(self, text: str) -> str:
        return self._path.sub(lambda found: self._names[found.group()], self._secret.sub(REDACTED, text))

    def value(self, value: Any) -> Any:
        """Only the strings of a JSON value, so that it stays valid."""
        if isinstance(value, dict):
            return {self.text(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        return self.text(value) if isinstance(value, str) else value
