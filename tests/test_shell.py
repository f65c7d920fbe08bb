import pytest

from abkit import shell


@pytest.mark.parametrize(
    ("command", "steps"),
    [
        ("make && pytest -q", ["make", "pytest -q"]),
        ("sh -c 'a && b' && echo \"c && d\"", ["sh -c 'a && b'", 'echo "c && d"']),
        ("echo it's && b", ["echo it's", "b"]),
        ("", [""]),
    ],
)
def test_a_command_is_split_into_steps_only_outside_quotes(command, steps):
    assert shell.steps(command) == steps


def test_programs_are_found_behind_wrappers_and_from_the_first_folder():
    command = "CI=1 timeout 60 uv run pytest | tee log; cd web && sh check.sh && $BIN/lint && python -m mypy"
    found = ["pytest", "tee", "sh", "./web/check.sh", "web/bin/lint", "python"]
    assert shell.programs(command, {"BIN": "bin"}) == found
