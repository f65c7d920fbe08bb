"""Remove secrets, and the user's own paths, from all that is stored.

A secret is known in one of three ways: by its value, which the user's variables and files give; by the text around it;
or by its shape, for which Kingfisher's rules are used.
"""

import json
import os
import re
import threading
from collections.abc import Callable, Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kingfisher_sdk import Scanner

REDACTED = "[redacted]"
_SHORTEST_SECRET = 8
_SHORTEST_SHAPE = 20

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSW|PASS$|_PWD$|CREDENTIAL|AUTH|COOKIE|CUSTOM_HEADERS|DSN", re.I)
_NOT_SECRET_NAME = re.compile(r"AUTHOR(?!IZ)|_(SOCK|FILE|PATH|DIR|TOKENS)$|^XAUTH", re.I)
_LAST_WORD = r"(?i:key|token|secret|pass(?:w(?:or)?d|phrase)?|pwd|credentials?|auth(?:orization)?|cookie|headers|dsn)"
_RANDOM = r"(?=[A-Za-z0-9]{0,40}[0-9])(?=[A-Za-z0-9]{0,40}[A-Za-z])[A-Za-z0-9]{12}"
_NAME_IN_CODE = (
    r"(?:[A-Z][a-z]+|[a-z]{3,}|[0-9]{1,3}(?![0-9])|[A-Z]\b|[_.]){1,20}+(?![\w+/~-])"  # such as sha256HexDigest
)
_ALSO_SECRET_NAME = re.compile(r"WEBHOOK|_(PW|PAT)$", re.I)
_NAMES_A_SETTING = re.compile(r"_(MODEL|MODE|URL|HOST|BACKEND|PROVIDER|TYPE|METHOD)$", re.I)  # as NEXTAUTH_URL does
# A password inside a longer value: in a connection string, or after a user's name.
_INSIDE_VALUE = re.compile(r"(?i:password|pwd)\s*=\s*([^;\s]+)|^[\w.-]+:([^\s/]+)@")
_LONG_WORD = re.compile(r"[^\s\"',:]{16,}")
# A plain word such as "password" is a placeholder, and hiding it would garble the code that the agent wrote.
_PLACEHOLDER = re.compile(r"[a-z]{,11}")
_MATCHES_NOTHING = "(?!)"
_LANE = r"\$ABKIT_LANE\b|\$\{ABKIT_LANE\}"
# What the scanner leaves out, since it reports only what it can be sure of. In each, the first group is kept.
_BY_CONTEXT = (
    r"(://)[^\s/:@]{0,100}:[^\s/\"',]{3,200}(?=@)",  # the user and password in a URL
    r"([?&;](?i:\w{0,20}(?:pass(?:w(?:or)?d)?|pwd|secret))=)[^\s&;\"'`<>${(\\\[]{3,}",  # a password in its query
    r"(://[^\s\"'/]{1,100}/(?:[\w.-]{1,40}/){0,3}(?:web)?hooks/)(?=[\w/-]{0,200}?"
    + _RANDOM
    + r")[\w/-]{32,}",  # a webhook's address
    # A random value under a secret's name. Go's "--- PASS:" is none.
    "((?<!--- )" + _LAST_WORD + r"[\"']?[ \t]*[=:][ \t]*[\"']?(?:Bearer |Basic )?)"
    r"(?!" + _NAME_IN_CODE + r")(?=[\w+/.~-]{0,60}?" + _RANDOM + r")[\w+/~-][\w+/.~-]{18,}+=*+(?![(\[])",
    # A private key, even if it is cut short or its lines are numbered.
    r"()-----BEGIN [A-Z ]*PRIVATE KEY-----(?:(?=(?s:.){0,200}?[A-Za-z0-9+/]{40})"
    r"(?:[^-]|-(?!--)){0,20000}+-----END [A-Z ]*PRIVATE KEY-----"
    r"|(?:[^\n]{0,3}\n[^\n]{0,12}?[A-Za-z0-9+/=]{16,})+)",
    r"()(?:sk-ant-[\w-]{8,}|ya29\.[\w.-]{20,}|A[KS]IA[A-Z0-9]{16}\b)",  # the logins that can pay for a run
)
_SCANNER_LOCK = threading.Lock()


class Scrubber:
    """Replaces the given secrets, and those that their context gives away. `paths` maps a path to its new name."""

    def __init__(self, secrets: list[str], paths: dict[str, str]) -> None:
        self.secrets = secrets
        self.paths = paths
        self._known = _longest_first(secrets)
        self._by_context = [re.compile(pattern) for pattern in _BY_CONTEXT]

        self._new_names = dict(paths)
        for path, new_name in paths.items():  # Claude Code writes -home-me for /home/me in its folders' names
            if path.count("/") > 1:  # -root could as well be an option
                self._new_names[re.sub(r"[^a-zA-Z0-9]", "-", path)] = "-" + new_name.strip("/$~")
        known_paths = []
        for path in _longest_first(self._new_names):
            # A hyphen after a real path makes it another path. In a folder's name, it stands for a slash.
            end = r"(?![\w-])" if path in paths else r"\b"
            known_paths.append(re.escape(path) + end)
        any_path = "|".join(known_paths) or _MATCHES_NOTHING
        self._path = re.compile(rf"(?<![\w.-])(?:{any_path})")

    def text(self, text: str) -> str:
        """Return the text with its secrets and paths replaced."""
        for secret in self._known:
            if "ABKIT_LANE" in secret:  # as it is written, and with any lane's number
                text = re.sub(rf"(?:\d+|{_LANE})".join(map(re.escape, re.split(_LANE, secret))), REDACTED, text)
            else:
                text = text.replace(secret, REDACTED)
        for pattern in self._by_context:
            text = pattern.sub(rf"\1{REDACTED}", text)
        return self._path.sub(lambda found: self._new_names[found.group()], text)

    def value(self, value: Any) -> Any:
        """Return a JSON value with each of its strings scrubbed. Scrubbing its text instead could make it invalid."""
        return _each_string(value, self.text)


class ScanningScrubber(Scrubber):
    """Also replaces whatever has the shape of a secret. Its rules take too long to load for every supervisor."""

    def text(self, text: str) -> str:
        return _without_shapes(super().text(text))

    def transcript(self, stream: bytes) -> bytes:
        """Return lines of JSON, which a supervisor has scrubbed, without the secrets that only their shape shows."""
        lines = stream.decode(errors="replace").split("\n")
        for number, line in enumerate(lines):
            try:
                event = json.loads(line)
                if (scrubbed := _each_string(event, _without_shapes)) != event:
                    lines[number] = json.dumps(scrubbed, separators=(",", ":"))
            except (ValueError, RecursionError):
                lines[number] = _without_shapes(line)
        return "\n".join(lines).encode()


def secrets_in(variables: Iterable[tuple[str, str]]) -> list[str]:
    """Return the values of the variables with a secret's name, the long words in them, and passwords in any value."""
    candidates: set[str] = set()
    for name, value in variables:
        unquoted = value.strip("\"' ")
        candidates.update(map("".join, _INSIDE_VALUE.findall(unquoted)))
        is_setting = _NAMES_A_SETTING.search(name) and not looks_random(unquoted)
        if _ALSO_SECRET_NAME.search(name) or (is_secret(name) and not is_setting):
            candidates.add(unquoted)
            candidates.update(_LONG_WORD.findall(unquoted))
    return worth_hiding(candidates)


def worth_hiding(texts: Iterable[str]) -> list[str]:
    """Return the texts that could not as well be ordinary words."""
    return sorted({text for text in texts if len(text) >= _SHORTEST_SECRET and not _PLACEHOLDER.fullmatch(text)})


def is_secret(name: str) -> bool:
    """Return whether a variable's name says that it may hold a secret."""
    return bool(_SECRET_NAME.search(name)) and not _NOT_SECRET_NAME.search(name)


def names_secret(name: str) -> bool:
    """Return whether a name's last word says that it is a secret, as in GITHUB_TOKEN but not in TOKEN_SAVER_MODE."""
    return bool(re.search(_LAST_WORD + r"[_\d]*$", name))


def looks_random(text: str) -> bool:
    """Return whether a text holds a long run of letters and digits, such as no one chooses for a setting."""
    return bool(re.search(_RANDOM, text))


def _each_string(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {change(key): _each_string(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_each_string(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _without_shapes(text: str) -> str:
    if len(text) < _SHORTEST_SHAPE:
        return text
    with _SCANNER_LOCK:  # or each lane would load the rules
        scanner = _scanner()
    # A finding that is not visible only goes with a secret, as its host does.
    found = [finding.secret for finding in scanner.scan(text.encode(errors="replace")) if finding.visible]
    for secret in _longest_first(worth_hiding(found)):
        text = text.replace(secret, REDACTED)
    return text


@cache
def _scanner() -> "Scanner":
    """Return the scanner, which uses no network. It compiles its rules once, if it can keep them in a safe folder."""
    from kingfisher_sdk import Rules, Scanner

    return Scanner(Rules(cache_dir=f"/var/tmp/abkit-rules-{os.getuid()}"), base64=False)


def _longest_first(texts: Iterable[str]) -> list[str]:
    """Return texts in the order in which to replace them, so that none is cut short by its own prefix."""
    return sorted(texts, key=len, reverse=True)
