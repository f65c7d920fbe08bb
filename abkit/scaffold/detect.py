"""Guess how a project is set up and verified, and how to run only some of its tests."""

import contextlib
import re
import shlex
import shutil
import tomllib
from dataclasses import dataclass
from pathlib import Path

from abkit.formats.text import MB, decode
from abkit.worker.files import protect
from abkit.worker.files.git import git_text

_COMPOSE = re.compile(r"docker[ -]compose|\b(sail|ddev|lando) ")
_DEV = ("dev", "test", "tests", "testing")


@dataclass(frozen=True)
class Project:
    verify: str | None
    setup: str | None
    copy: list[str]
    warnings: list[str]


def detect(repo: Path) -> Project:
    has_composer, copy = (repo / "composer.json").exists(), []
    if has_composer and not shutil.which("composer") and (repo / "vendor").is_dir():
        has_composer, copy = False, ["vendor"]
    python_setup = _python_setup(repo)
    setups = {
        "composer install --no-interaction --no-progress": has_composer,
        python_setup or "": python_setup,
        _node(repo)[1]: re.search(r'[dD]ependencies"', _text(repo / "package.json")),
        "go mod download": (repo / "go.mod").exists(),
        "cargo fetch": (repo / "Cargo.toml").exists(),
    }
    verify = _verify(repo, has_venv=bool(python_setup))
    if verify == "bin/verify" and _is_recent(repo, verify):
        copy.append(verify)  # else the commits that tasks start from would lack it
    warnings = [] if verify else ["No test command was found. Set `verify` in experiment.toml: exit 0 is success."]
    if verify and goes_through_compose(repo, verify):
        warnings.append(
            f"`{verify}` seems to go through Docker Compose, whose containers would test your own checkout and not "
            "the agent's workspace. Give a verify command that runs in the current folder."
        )
    return Project(verify, " && ".join(command for command, needed in setups.items() if needed) or None, copy, warnings)


def goes_through_compose(repo: Path, verify: str) -> bool:
    return any(_COMPOSE.search(text) for text in (verify, *(_text(repo / name) for name in protect.scripts(verify))))


def narrowed(verify: str, tests: list[str]) -> str:
    """A bare pytest or PHPUnit command, kept to these test files. Any other stays whole."""
    if re.fullmatch(r"\S*(python\S* -m )?pytest( -q)?", verify):
        files = [name for name in tests if re.search(r"(^|/)(test_[^/]*|[^/]*_test)\.py$", name)]
    else:
        files = [name for name in tests if name.endswith("Test.php") and re.fullmatch(r"\S*phpunit", verify)]
        files = files if len(files) == 1 else []  # before version 10 it takes one path
    return f"{verify} {shlex.join(files)}".strip()


def _is_recent(repo: Path, name: str) -> bool:
    older = git_text(repo, "rev-list", "-100", "HEAD", check=False).split()
    return bool(older) and not git_text(repo, "ls-tree", older[-1], "--", name)


def _verify(repo: Path, has_venv: bool) -> str | None:
    if (repo / "bin" / "verify").is_file():
        return "bin/verify"
    if any(repo.glob("phpunit*.xml*")):
        tools = "vendor/bin/" if (repo / "composer.json").exists() else ""
        return f"{tools}phpunit" + (
            f" && {tools}phpstan analyse --no-progress" if any(repo.glob("phpstan*.neon*")) else ""
        )
    if any(any(repo.glob(pattern)) for pattern in ("pytest.ini", "conftest.py", "test_*.py", "test*/**/test_*.py")):
        return ".venv/bin/python -m pytest -q" if has_venv else "python3 -m pytest -q"
    if re.search(r'"test"\s*:\s*"(?!echo)', _text(repo / "package.json")):
        return f"{_node(repo)[0]} test"
    if (repo / "go.mod").exists():
        return "go test ./..."
    if (repo / "Cargo.toml").exists():
        return "cargo test --offline"
    target = re.search(r"^(verify|test|check)\s*:", _text(repo / "Makefile"), re.M)
    return f"make {target[1]}" if target else None


def _node(repo: Path) -> tuple[str, str]:
    locks = {
        "pnpm-lock.yaml": ("pnpm", "pnpm install"),
        "yarn.lock": ("yarn", "yarn install"),
        "package-lock.json": ("npm", "npm ci"),
    }
    return next((found for lock, found in locks.items() if (repo / lock).exists()), ("npm", "npm install"))


def _python_setup(repo: Path) -> str | None:
    """Always into the workspace's own .venv: an install anywhere else would make lanes test each other's code."""
    pyproject = {}
    with contextlib.suppress(tomllib.TOMLDecodeError):
        pyproject = tomllib.loads(_text(repo / "pyproject.toml"))
    wanted = [word for file in sorted(repo.glob("requirements*.txt")) for word in ("-r", file.name)]
    if "project" in pyproject or "build-system" in pyproject or (repo / "setup.py").exists():
        extras = [name for name in _DEV if name in pyproject.get("project", {}).get("optional-dependencies", {})]
        wanted += ["-e", f".[{','.join(extras)}]" if extras else "."]
    groups = pyproject.get("dependency-groups", {})
    wanted += [package for name in _DEV for package in groups.get(name, ()) if isinstance(package, str)]
    if not wanted:
        return None
    install = (
        "uv venv -q .venv && uv pip install --python .venv"
        if shutil.which("uv")
        else "python3 -m venv .venv && .venv/bin/pip install"
    )
    return f"{install} -q {shlex.join([*wanted, 'pytest'])}"


def _text(path: Path) -> str:
    if not path.is_file() or path.stat().st_size > MB:
        return ""
    return decode(path.read_bytes())
