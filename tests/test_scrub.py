import pytest

from abkit.scrub import Scrubber, secrets_in

VARIABLES = {
    "DB_PASSWORD": "hunter2hunter2",
    "ANTHROPIC_CUSTOM_HEADERS": "X-Key: abcdef0123456789ab",
    "GIT_AUTHOR_NAME": "Some Body",
}
SCRUBBER = Scrubber(secrets_in(VARIABLES.items()), {"/home/me": "~"})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pw=hunter2hunter2;", "pw=[redacted];"),
        ("key abcdef0123456789ab", "key [redacted]"),
        ("sk-ant-" + "x" * 20, "[redacted]"),
        ("/tmp/claude/-home-me-shop/notes", "/tmp/claude/--shop/notes"),
        ("ghp_" + "x" * 36, "[redacted]"),
        ("mysql://root:s3cret@db/shop", "mysql://[redacted]@db/shop"),
        ("/home/me/x /home/melon Some Body", "~/x /home/melon Some Body"),
    ],
)
def test_secrets_and_paths_go_and_the_rest_stays(text, expected):
    assert SCRUBBER.value({"a": [text, 1]}) == {"a": [expected, 1]}


def test_a_secret_that_holds_the_lanes_number_is_removed_in_every_lane():
    scrubber = Scrubber(["hunter-${ABKIT_LANE}-two", "swordfish.$ABKIT_LANE"], {})
    assert scrubber.text("hunter-12-two swordfish.3 swordfish.$ABKIT_LANE") == "[redacted] [redacted] [redacted]"
