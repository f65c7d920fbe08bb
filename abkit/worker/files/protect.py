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
    "npm": ["package.json"],
    "pnpm": ["package.json"],
    "yarn": ["package.json"],
}
# Merely running the tests changes these. So where they are protected, they are put back without a flag.
CACHES = ["__pycache__/", ".*cache/", ".*.cache", ".vite/"]


def matcher(patterns: list[str]) -> Callable[[str], bool]:
    """Return a function that tells whether a path matches these patterns, which are in .gitignore syntax."""
    return cache(GitIgnoreSpec.from_lines(patterns).match_file)


def scripts(verify: str) -> set[str]:
    """Return the files in the workspace that a verify command may start."""
    files = []
    for program in shell.programs(verify, {}):
        files += _SCRIPT_FILES.get(program, [program])
    return {posixpath.normpath(file) for file in files}


def protected(patterns: list[str] | None, verify: str) -> Callable[[str], bool]:
    """Return a function that tells whether a path is protected. `patterns` is a task's `protect`, if it has one."""
    if patterns is None:
        patterns = TESTS + DEPENDENCIES
    is_listed = matcher(patterns + CHECKERS)
    started = scripts(verify)

    def is_protected(path: str) -> bool:
        return not path.startswith(".git/") and (path in started or is_listed(path))

    return is_protected
