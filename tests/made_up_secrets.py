"""Secrets that open nothing. They are put together when a test runs, so that none is in this repository."""

import base64
import random
import string

_CHANCE = random.Random(0)
CAPITALS = string.ascii_uppercase + "234567"


def noise(length, alphabet=string.ascii_letters + string.digits):
    return "".join(_CHANCE.choices(alphabet, k=length))


def _in_base64(text):
    return base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")


def private_key(*lines):
    return "\n".join([f"{'-' * 5}BEGIN OPENSSH PRIVATE KEY{'-' * 5}", *lines])


# Each is a text with {} for the secret, and the secret. No name, variable or file says that it is one.
SHAPED = {
    "Slack webhook": ("https://hooks.slack.com/services/T{0}/B{0}/{{}}".format(noise(9, CAPITALS)), noise(24)),
    "Discord webhook": (f"https://discord.com/api/webhooks/{noise(18, string.digits)}/{{}}", noise(68)),
    "Google key": ("{}", "AIza" + noise(35)),
    "Google key in a URL": ("https://maps.example.com/api?key={}&zoom=3", "AIza" + noise(35)),
    "Google login": ("{}", "ya29." + noise(90)),
    "password in a query": ("jdbc:postgresql://db/shop?user=me&password={}&ssl=true", "tiger-lily"),
    "password in a URL": ("mysql://root:{}@db/shop", "tiger7"),
    "bearer token": ("> Authorization: Bearer {}", noise(40)),
    "value under a secret's name": ('{{"refreshToken":"{}"}}', noise(32)),
    "AWS key": ("{}", "AKIA" + noise(16, CAPITALS)),
    "Claude Code's login": ("{}", "sk-ant-" + "oat01-" + noise(95)),
    "GitHub token": ("{}", "ghp_" + noise(36)),
    "GitLab token": ("{}", "glpat-" + noise(20)),
    "Hugging Face token": ("{}", "hf_" + noise(34, string.ascii_letters)),
    "PyPI token": ("{}", "pypi-" + "AgEIcHlwaS5vcmc" + noise(70)),
    "Stripe key": ("{}", "sk_live_" + noise(24)),
    "SendGrid key": ("{}", f"SG.{noise(22)}.{noise(43)}"),
    "Vault token": ("{}", "hvs." + noise(95)),
    "JSON web token": (
        "{}",
        ".".join([_in_base64('{"alg":"HS256","typ":"JWT"}'), _in_base64('{"sub":"1234567890"}'), noise(43)]),
    ),
}
