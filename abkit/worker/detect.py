"""Guess how a project is set up and verified."""

import re
import shlex
import shutil
import tomllib
from dataclasses import dataclass
from pathlib import Path

from abkit.experiment.text import MB, decode
from abkit.worker import protect
from abkit.worker.git import git_text

_COMPOSE = re.compile(r"docker[ -]compose|\b(sail|ddev|lando) ")
_DEV_GROUPS = ("dev", "test", "tests", "testing")
_PYTEST_FILES = ("pytest.ini", "conftest.py", "test_*.py", "test*/**/test_*.py")
_VERIFY_SCRIPT = "bin/verify"
_RECENT_COMMITS = 100
_NODE_INSTALLS = {  # by lock file
    "pnpm-lock.yaml": "pnpm install",
    "yarn.lock": "yarn install",
    "package-lock.json": "npm install --no-save",  # `npm ci` would install everything again
}


@dataclass(frozen=True)
class Project:
    """The guessed values of `verify`, `setup` and `copy` in experiment.toml, and what the user should check."""

    verify: str | None
    setup: str | None
    copy: list[str]
    warnings: list[str]


def detect(repo: Path) -> Project:
    """Guess a project's commands from the files at its root."""
    setup_steps, copy = [], []
    if (repo / "composer.json").exists():
        if (repo / "vendor").is_dir() and not shutil.which("composer"):
            copy.append("vendor")
        else:
            setup_steps.append("composer install --no-interaction --no-progress")
    python_setup = _python_setup(repo)
    if python_setup:
        setup_steps.append(python_setup)
    if re.search(r'[dD]ependencies"', _text(repo / "package.json")):
        setup_steps.append(_node_install(repo))
    if (repo / "go.mod").exists():
        setup_steps.append("go mod download")
    if (repo / "Cargo.toml").exists():
        setup_steps.append("cargo fetch")

    verify = _verify(repo, has_venv=bool(python_setup))
    if verify == _VERIFY_SCRIPT and _is_recent(repo, _VERIFY_SCRIPT):
        copy.append(_VERIFY_SCRIPT)  # else the commits that tasks start from would lack it
    return Project(verify, " && ".join(setup_steps) or None, copy, _warnings(repo, verify))


def _warnings(repo: Path, verify: str | None) -> list[str]:
    if not verify:
        return ["No test command was found. Set `verify` in experiment.toml: exit 0 is success."]
    if any(map(_COMPOSE.search, [verify, *(_text(repo / name) for name in protect.scripts(verify))])):
        return [
            f"`{verify}` seems to go through Docker Compose, whose containers would test your own checkout and not "
            "the agent's workspace. Give a verify command that runs in the current folder."
        ]
    return []


def _is_recent(repo: Path, name: str) -> bool:
    """Return whether a file is missing from the oldest of the recent commits."""
    commits = git_text(repo, "rev-list", f"-{_RECENT_COMMITS}", "HEAD", check=False).split()
    return bool(commits) and not git_text(repo, "ls-tree", commits[-1], "--", name)


def _verify(repo: Path, has_venv: bool) -> str | None:
    """Return the command that most likely runs the project's tests, if there is one."""
    if (repo / _VERIFY_SCRIPT).is_file():
        return _VERIFY_SCRIPT
    if _has(repo, "phpunit*.xml*"):
        folder = "vendor/bin/" if (repo / "composer.json").exists() else ""
        analysis = f" && {folder}phpstan analyse --no-progress" if _has(repo, "phpstan*.neon*") else ""
        return f"{folder}phpunit{analysis}"
    if any(_has(repo, pattern) for pattern in _PYTEST_FILES):
        python = ".venv/bin/python" if has_venv else "python3"
        return f"{python} -m pytest -q"
    if re.search(r'"test"\s*:\s*"(?!echo)', _text(repo / "package.json")):  # `npm init` writes a test that only echoes
        return f"{_node_install(repo).split()[0]} test"
    if (repo / "go.mod").exists():
        return "go test ./..."
    if (repo / "Cargo.toml").exists():
        return "cargo test --offline"
    if target := re.search(r"^(verify|test|check)\s*:", _text(repo / "Makefile"), re.M):
        return f"make {target[1]}"
    return None


def _node_install(repo: Path) -> str:
    return next(
        (install for lock_file, install in _NODE_INSTALLS.items() if (repo / lock_file).exists()), "npm install"
    )


def _python_setup(repo: Path) -> str | None:
    """Return the command that installs a Python project and pytest, or None for any other project.

    It installs into the workspace's own .venv. In a shared environment, lanes would test each other's code.
    """
    requirements = _python_requirements(repo)
    if not requirements:
        return None
    if shutil.which("uv"):
        install = "uv venv -q --allow-existing .venv && uv pip install --python .venv"
    else:
        install = "python3 -m venv .venv && .venv/bin/pip install"
    if "pytest" not in requirements:
        requirements.append("pytest")
    return f"{install} -q {shlex.join(requirements)}"


def _python_requirements(repo: Path) -> list[str]:
    """Return the arguments with which pip installs the project and what its tests need."""
    try:
        pyproject = tomllib.loads(_text(repo / "pyproject.toml"))
    except tomllib.TOMLDecodeError:
        pyproject = {}
    arguments = []
    for file in sorted(repo.glob("requirements*.txt")):
        arguments += ["-r", file.name]
    is_package = "project" in pyproject or "build-system" in pyproject or (repo / "setup.py").exists()
    if is_package:
        declared = pyproject.get("project", {}).get("optional-dependencies", {})
        extras = ",".join(name for name in _DEV_GROUPS if name in declared)
        arguments += ["-e", f".[{extras}]" if extras else "."]
    groups = pyproject.get("dependency-groups", {})
    for name in _DEV_GROUPS:
        arguments += [package for package in groups.get(name, ()) if isinstance(package, str)]
    return arguments


def _has(repo: Path, pattern: str) -> bool:
    return any(repo.glob(pattern))


def _text(path: Path) -> str:
    """Return a file's text, or nothing if it is missing or too large to be a script or a config."""
    if not path.is_file() or path.stat().st_size > MB:
        return ""
    return decode(path.read_bytes())
