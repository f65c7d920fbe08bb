import pytest

from abkit.worker.protect import protected


@pytest.mark.parametrize(
    ("verify", "script"),
    [
        ("./check.sh --all", "check.sh"),
        ("CI=1 timeout 60 bash -e scripts/check.sh && true", "scripts/check.sh"),
        ("cd api && python3 check.py", "api/check.py"),
        ("make test", "Makefile"),
        ("npm test", "package.json"),
    ],
)
def test_the_script_that_verify_starts_and_checkers_settings_are_always_protected(verify, script):
    is_protected = protected([], verify)
    assert is_protected(script) and is_protected("deep/conftest.py") and is_protected("phpstan-baseline.neon")
    assert not is_protected("src/app.py") and not is_protected("tests/test_app.py")
