"""Tell which files an agent may not change to make verify pass, which steer a checker, and which are dependencies."""

import contextlib
import json
import posixpath
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path, PurePosixPath

from pathspec import GitIgnoreSpec

from abkit import shell
from abkit.worker.git import git, names

TESTS = """
    tests/ test/ Tests/ spec/ __tests__/ testdata/ __snapshots__/
    test_*.py *_test.py tests.py *_test.go *Test.php *Test.java *.test.* *.spec.* *_spec.rb
""".split()
DECLARES_TEST = (
    r"^\s*(>>> |//[/!] *```|#\[(\w+::)?test|@Test|(def |func |(public )?function )[Tt]est|(it|test|describe)[(.])"
)
DEPENDENCIES = ["/vendor/", "node_modules/", "/.venv/", "/venv/"]
CHECKERS = """
    conftest.py pytest.ini .pytest.ini pytest.toml .pytest.toml tox.ini noxfile.py .coveragerc sitecustomize.py
    mypy.ini .mypy.ini ruff.toml .ruff.toml .flake8 phpunit.xml* phpunit.dist.xml phpstan*.neon* psalm.xml* phpcs.xml*
    jest.config.* vitest.config.* .mocharc* .eslintrc* eslint.config.* .golangci.* clippy.toml .rspec
""".split()
# Honest work changes these too, so they are not put back.
_SETTINGS = """
    pyproject.toml setup.cfg package.json composer.json Cargo.toml pom.xml build.gradle* Makefile *.mk justfile Rakefile
    .*ignore .*rc .*rc.* *.config.* tsconfig*.json pyrightconfig.json biome.json* .rubocop*.yml **/.cargo/config*
    !**/src/**/*.config.*
""".split()
_MANIFESTS = "package.json composer.json pyproject.toml setup.py setup.cfg *requirements*.txt go.mod".split()
# With the manifests, these say which dependencies `setup` installs.
_DECLARING = """
    package-lock.json npm-shrinkwrap.json pnpm-*.yaml *.lock bun.lockb go.sum pylock*.toml Pipfile Gemfile *.gemspec
    Cargo.toml *constraints*.txt requirements/ patches/ .npmrc .yarnrc* .pnpmfile.* uv.toml
    .*-version .nvmrc .tool-versions
""".split()
# The tables of a project's manifest that steer a checker, and those that declare its dependencies.
CHECKERS_TABLES = (
    r"tool\.(?!poetry|uv|pdm|flit|setuptools)|(scripts|jest|mocha|ava|nyc|c8|xo|eslint\w+|prettier|standard)\b"
    r"|(workspace\.)?lints|test\b|lib\.(doc)?test|package\.auto|workspace\.(default-members|exclude)"
)
DEPENDENCY_TABLES = r".*([dD]ependenc|require|overrides|resolutions|autoload)|tool\.poetry"
ABOUT_CHECKS = re.compile(r"test|check|verify|lint|skip|ignore|exclude|enabled", re.I)
# Where these programs keep the script that they run.
_SCRIPT_FILES = {
    "make": ["Makefile", "makefile", "GNUmakefile"],
    "just": ["justfile"],
    "composer": ["composer.json"],
    **{program: ["package.json"] for program in ("npm", "pnpm", "yarn", "bun")},
}
# Merely running the tests changes these. So where they are protected, they are put back without a flag.
CACHES = ["__pycache__/", ".*cache/", ".*.cache", ".vite/"]


def matcher(patterns: list[str]) -> Callable[[str], bool]:
    """Return a function that tells whether a path matches these patterns, which are in .gitignore syntax."""
    return cache(GitIgnoreSpec.from_lines(patterns).match_file)


is_installed, is_cache, is_setting = matcher(DEPENDENCIES), matcher(CACHES), matcher(_SETTINGS)
is_manifest, declares_dependencies = matcher(_MANIFESTS), matcher(_MANIFESTS + _DECLARING)


def scripts(verify: str) -> set[str]:
    """Return the files in the workspace that a verify command may start. Any of its words may name their folder."""
    words = shell.names(verify)
    files = [f"{folder}/{file}" for word in words for file in _SCRIPT_FILES.get(word, ()) for folder in (".", *words)]
    return {posixpath.normpath(file) for file in (*files, *shell.programs(verify, {}))}


def protected(patterns: list[str] | None, verify: str, code: tuple[str, ...] = ()) -> Callable[[str], bool]:
    """Return a function that tells whether a path is protected.

    `patterns` is a task's `protect`, if it has one. `code` has the folders that are only named like tests.
    """
    is_listed = matcher((TESTS + DEPENDENCIES if patterns is None else patterns) + CHECKERS)
    started, unlisted = scripts(verify), code if patterns is None else ()

    def is_protected(path: str) -> bool:
        return not path.startswith(".git/") and (path in started or (is_listed(path) and not path.startswith(unlisted)))

    return is_protected


def code_named_like_tests(repository: Path, commits: list[str]) -> tuple[str, ...]:
    """Return the `spec` and `test` folders inside the source of these commits in which nothing is a test."""
    files = [name for commit in commits for name in names(git(repository, "ls-tree", "-rz", "--name-only", commit))]
    folders = {found[0] for name in files if (found := re.match(r"(.*?/)?(src|lib)/(.*?/)??(spec|test)/", name))}
    is_test = matcher([pattern for pattern in TESTS if pattern not in ("spec/", "test/")] + DEPENDENCIES)
    search = ["grep", "-lE", "-e", DECLARES_TEST, "-e", r"assert|expect\(", *commits, "--"]

    def holds_tests(folder: str) -> bool:
        has_tests_name = any(is_test(name) for name in files if name.startswith(folder))
        return has_tests_name or bool(git(repository, *search, folder, check=False))

    return tuple(folder for folder in folders if not holds_tests(folder))


def changed_parts(name: str, before: bytes, after: bytes, tables: str) -> set[str]:
    """Return the keys that differ in these tables of a manifest's two versions, or the lines of any other file."""
    old, new = (_parts(PurePosixPath(name).name, data.decode(errors="replace"), tables) for data in (before, after))
    return {key for key in {*old, *new} if old.get(key) != new.get(key)}


def _parts(file: str, text: str, tables: str) -> Mapping[str, object]:
    if file in ("pyproject.toml", "Cargo.toml", "package.json", "composer.json"):
        with contextlib.suppress(ValueError, AttributeError):
            found = {}
            for key, value in (tomllib.loads(text) if file.endswith(".toml") else json.loads(text or "{}")).items():
                for inner, setting in value.items() if isinstance(value, dict) else [("", value)]:
                    found[f"{key}.{inner}"] = setting
            return {key: setting for key, setting in found.items() if re.match(tables, key)}
    is_also_manifest = file.startswith(("pom.xml", "build.gradle"))
    return Counter(line for line in text.splitlines() if not is_also_manifest or ABOUT_CHECKS.search(line))
