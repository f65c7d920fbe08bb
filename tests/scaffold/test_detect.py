import pytest

from abkit.scaffold.detect import detect, narrowed
from tests.support import write_files

PYPROJECT = '[project]\nname = "x"\n[project.optional-dependencies]\ndev = []\n'


@pytest.mark.parametrize(
    ("files", "verify", "setup"),
    [
        ({"bin/verify": "#!/bin/sh", "composer.json": "{}", "phpunit.xml": ""}, "bin/verify", "composer install"),
        (
            {"composer.json": "{}", "phpunit.xml.dist": "", "phpstan.neon": ""},
            "vendor/bin/phpunit && vendor/bin/phpstan",
            "composer",
        ),
        ({"tests/unit/test_x.py": "", "pyproject.toml": PYPROJECT}, ".venv/bin/python -m pytest", "-e '.[dev]' pytest"),
        (
            {"package.json": '{"scripts": {"test": "jest"}, "devDependencies": {}}', "package-lock.json": ""},
            "npm test",
            "npm ci",
        ),
        ({"go.mod": ""}, "go test ./...", "go mod download"),
        ({"Cargo.toml": ""}, "cargo test", "cargo fetch"),
        ({"Makefile": "build:\ntest: build\n"}, "make test", ""),
    ],
)
def test_verify_and_setup_are_detected(tmp_path, files, verify, setup):
    write_files(tmp_path, files)
    found = detect(tmp_path)
    assert found.verify.startswith(verify) and setup in (found.setup or "") and found.warnings == []


@pytest.mark.parametrize("file", ["bin/verify", "Makefile"])
def test_a_verify_that_goes_through_compose_is_warned_of(tmp_path, file):
    write_files(tmp_path, {file: "test:\n\tdocker compose exec app phpunit\n"})
    assert "would test your own checkout" in detect(tmp_path).warnings[0]


def test_only_a_bare_test_runner_is_narrowed():
    tests = ["tests/conftest.py", "tests/test_a b.py"]
    assert narrowed("python3 -m pytest -q", tests) == "python3 -m pytest -q 'tests/test_a b.py'"
    assert narrowed("bin/verify", tests) == "bin/verify"
