import json

import pytest

from abkit.scrub import ScanningScrubber, Scrubber, secrets_in
from tests.made_up_secrets import SHAPED, noise, private_key
from tests.support import ROOT

VARIABLES = {
    "DB_PASSWORD": "hunter2hunter2",
    "ANTHROPIC_CUSTOM_HEADERS": "X-Key: abcdef0123456789ab",
    "GIT_AUTHOR_NAME": "Some Body",
}
SCRUBBER = ScanningScrubber(secrets_in(VARIABLES.items()), {"/home/me": "~"})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pw=hunter2hunter2;", "pw=[redacted];"),
        ("key abcdef0123456789ab", "key [redacted]"),
        ("sk-ant-" + "x" * 20, "[redacted]"),
        ("/tmp/claude/-home-me-shop/notes", "/tmp/claude/--shop/notes"),
        ("mysql://root:s3cret@db/shop", "mysql://[redacted]@db/shop"),
        ("/home/me/x /home/melon Some Body", "~/x /home/melon Some Body"),
    ],
)
def test_secrets_and_paths_go_and_the_rest_stays(text, expected):
    assert SCRUBBER.value({"a": [text, 1]}) == {"a": [expected, 1]}


def test_a_secret_that_holds_the_lanes_number_is_removed_in_every_lane():
    scrubber = Scrubber(["hunter-${ABKIT_LANE}-two", "swordfish.$ABKIT_LANE"], {})
    assert scrubber.text("hunter-12-two swordfish.3 swordfish.$ABKIT_LANE") == "[redacted] [redacted] [redacted]"


@pytest.mark.parametrize("kind", SHAPED)
def test_a_secret_that_no_variable_holds_is_removed_from_texts_and_transcripts(kind):
    around, secret = SHAPED[kind]
    text = f'before\n{around.format(secret)}\n"after" é'
    supervised = Scrubber([], {}).value({"output": text})
    for scrubbed in (SCRUBBER.text(text), json.loads(SCRUBBER.transcript(json.dumps(supervised).encode()))["output"]):
        assert secret not in scrubbed and scrubbed.startswith("before\n") and scrubbed.endswith('\n"after" é')


def test_a_private_key_is_removed_though_its_end_was_cut_off():
    cut = private_key(noise(70), noise(70))
    whole = f"{cut}\n{noise(9)}\n{private_key().replace('BEGIN', 'END')}"
    for key in (cut, whole):
        assert SCRUBBER.text(f"key:\n{key}\nand more") == "key:\n[redacted]\nand more"
        numbered = key.replace("\n", "\n     2\t")
        assert SCRUBBER.text(f"{numbered}\nand more") == "[redacted]\nand more"


def test_a_transcript_keeps_its_broken_lines_and_loses_their_secrets():
    secret = SHAPED["GitHub token"][1]
    stream = f'{{"a": "kept as it is written"}}\n{{"cut": "{secret} and'.encode()
    assert SCRUBBER.transcript(stream) == b'{"a": "kept as it is written"}\n{"cut": "[redacted] and'


def test_ordinary_code_and_its_output_stay_as_they_are():
    lines = [
        "commit 9b1d2e7c4f2a9c1d0e8b7a6f5e4d3c2b1a098765",
        "token = self.tokenizer.next_token_from_base64_stream()",
        "def take(key: PositionalIndexer2D, token=base64EncodedSignature):",
        "url = f'https://db/shop?password={password}&key=$KEY'",
        "--- PASS: TestParseHTTP2SettingsFrame (0.00s)",
        "FAIL src/hooks/useOAuth2Authorization/useOAuth2Authorization.test.tsx",
        'pem.removeprefix("-----BEGIN PRIVATE KEY-----").strip().removesuffix("-----END PRIVATE KEY-----")',
        "password: process.env.DATABASE_PASSWORD_FOR_TESTS,",
        "import useAuth from './hooks/useAuthenticatedSessionWithRetries/index'",
        '"integrity": "sha512-' + noise(86) + '=="',
        '{"tool_use_id":"toolu_01' + noise(22) + '","session_id":"0b6f3c1e-7d2a-4c59-9e41-5a8d7c6b2f10"}',
    ]
    sources = [path.read_text() for path in (ROOT / "example").rglob("*.py")]
    assert sources and [text for text in lines + sources if SCRUBBER.text(text) != text] == []


@pytest.mark.parametrize("piece", ["key=", "/hooks/", "a", "?a", "://", "token: a-"])
def test_a_megabyte_of_near_misses_stays_as_it_is(piece):
    text = piece * (1_000_000 // len(piece))
    assert Scrubber([], {}).text(text) == text


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DATABASE", "Server=db;User Id=sa; Password={};"),
        ("PG_OPTIONS", "host=db password={}"),
        ("MYSQL", "app:{}@tcp(db:3306)/app"),
        ("BROKER", "amqp://u:at@{}@mq/"),
        ("DB_PW", "{}"),
        ("AZURE_DEVOPS_EXT_PAT", "{}"),
        ("PASSWORD_OF_STAGING", "{}"),
    ],
)
def test_a_chosen_password_is_removed_from_any_variable(name, value):
    value = value.format("Orange-Fox-12")
    assert "Fox" not in Scrubber(secrets_in([(name, value)]), {}).text(f"{name}={value}")


def test_a_setting_with_a_secrets_word_in_its_name_is_none():
    assert secrets_in([("TOKENIZER_MODEL", "claude-sonnet-5-5"), ("NEXTAUTH_URL", "http://localhost:3000")]) == []
