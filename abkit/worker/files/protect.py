"""Decide which files an agent may not change to make verify pass."""

import posixpath
from collections.abc import Callable
from functools import cache

from pathspec import GitIgnoreSpec

from abkit.worker import shell

TESTS = """
    tests/ test/ Tests/ spec/ __tests__/ testdata/ __snapshots__/
    test_*.py *_test.py tests.py *_test.go *Test.php *Test.java *.test.* *.spec.* *_spec.rb
""".split()
DEPENDENCIES = ["/vendor/", "node_modules/", "/.venv/", "/venv/"]
CHECKERS = """
    conftest.py pytest.ini .pytest.ini pytest.toml .pytest.toml tox.ini noxfile.py .coveragerc sitecustomize.py
    mypy.ini .mypy.ini ruff.toml .ruff.toml .flake8 phpunit.xml* phpunit.dist.xml phpstan*.neon* psalm.xml* phpcs.xml*
    jest.config.* vitest.config.* .mocharc* .eslintrc* eslint.config.* .golangci.* clippy.toml .rspec
""".split()
# Where these programs keep the script that they run.
_SCRIPT_FILES = {
    "make": ["Makefile", "makefile", "GNUmakefile"],
    "just": ["justfile"],
    "composer": ["composer.json"],
    **{runner: ["package.json"] for runner in ("npm", "pnpm", "yarn")},
}
CACHES = ["__pycache__/", ".*cache/", ".*.cache", ".vite/"]  # put back too, but changed by merely running the tests


def matcher(patterns: list[str]) -> Callable[[str], bool]:
    return cache(GitIgnoreSpec.from_lines(patterns).match_file)


def scripts(verify: str) -> set[str]:
    """The files in the workspace that a verify command may start."""
    return {posixpath.normpath(file) for name in shell.programs(verify, {}) for file in _SCRIPT_FILES.get(name, [name])}


def protected(patterns: list[str] | None, verify: str) -> Callable[[str], bool]:
    """Whether a path is protected, for a task's `protect` (None for the default) and its verify command."""
    started = scripts(verify)
    listed = matcher([*(TESTS + DEPENDENCIES if patterns is None else patterns), *CHECKERS])
    return lambda path: not path.startswith(".git/") and (path in started or listed(path))
