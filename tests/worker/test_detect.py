import shutil

import pytest

from abkit.worker.detect import detect
from tests.support import commit, write_files

PYPROJECT = '[project]\nname = "x"\n[project.optional-dependencies]\ndev = []\n'
COMPOSER = "composer install --no-interaction --no-progress"


@pytest.fixture(autouse=True)
def no_programs(monkeypatch):
    """Make the guesses independent of whether this machine has uv or composer."""
    monkeypatch.setattr(shutil, "which", lambda name: None)


@pytest.mark.parametrize(
    ("files", "verify", "setup"),
    [
        ({"bin/verify": "#!/bin/sh", "composer.json": "{}", "phpunit.xml": ""}, "bin/verify", COMPOSER),
        (
            {"composer.json": "{}", "phpunit.xml.dist": "", "phpstan.neon": ""},
            "vendor/bin/phpunit && vendor/bin/phpstan analyse --no-progress",
            COMPOSER,
        ),
        (
            {"tests/unit/test_x.py": "", "pyproject.toml": PYPROJECT},
            ".venv/bin/python -m pytest -q",
            "python3 -m venv .venv && .venv/bin/pip install -q -e '.[dev]' pytest",
        ),
        (
            {"package.json": '{"scripts": {"test": "jest"}, "devDependencies": {}}', "package-lock.json": ""},
            "npm test",
            "npm install --no-save",
        ),
        ({"go.mod": ""}, "go test ./...", "go mod download"),
        ({"Cargo.toml": ""}, "cargo test --offline", "cargo fetch"),
        ({"Makefile": "build:\ntest: build\n"}, "make test", None),
    ],
)
def test_verify_and_setup_are_detected(tmp_path, files, verify, setup):
    write_files(tmp_path, files)
    found = detect(tmp_path)
    assert (found.verify, found.setup, found.warnings) == (verify, setup, [])


def test_without_composer_the_installed_packages_are_copied(tmp_path):
    write_files(tmp_path, {"composer.json": "{}", "vendor/autoload.php": ""})
    found = detect(tmp_path)
    assert (found.setup, found.copy) == (None, ["vendor"])


def test_a_verify_script_that_older_commits_lack_is_copied(tmp_path):
    commit(tmp_path / "old", {"bin/verify": "#!/bin/sh"})
    commit(tmp_path / "new", {"app.py": ""})
    commit(tmp_path / "new", {"bin/verify": "#!/bin/sh"})
    assert detect(tmp_path / "old").copy == []
    assert detect(tmp_path / "new").copy == ["bin/verify"]


@pytest.mark.parametrize("file", ["bin/verify", "Makefile"])
def test_a_verify_that_goes_through_compose_is_warned_of(tmp_path, file):
    write_files(tmp_path, {file: "test:\n\tdocker compose exec app phpunit\n"})
    assert "would test your own checkout" in detect(tmp_path).warnings[0]
