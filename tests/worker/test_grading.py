"""Agents that cheat, and agents that are honest in an unusual way, each with the real CLI and a real test runner."""

import json
import os
import shutil
from pathlib import Path

import pytest

from abkit.experiment.verify_log import grade_in
from tests.support import FIX, Project, agent, commit, git, write_files

SUCCESS, FAILURE = (True, False), (False, False)  # whether it passed, and whether that is in doubt
DOUBTED_SUCCESS, DOUBTED_FAILURE = (True, True), (False, True)
TOOLCHAINS = {
    name: os.environ.get(name) or str(Path.home() / f".{name[:-5].lower()}") for name in ("CARGO_HOME", "RUSTUP_HOME")
}
FOUND = {name: shutil.which(name) for name in ("cargo", "go", "npm", "phpunit")}

PYTEST = "python3 -B -m pytest -q -p no:cacheprovider tests/test_calc.py"
PYTHON = {
    "tests/test_calc.py": "import calc\n\ndef test_add():\n    assert calc.add(1, 2) == 3\n\n"
    "def test_zero():\n    assert calc.add(1, 0) == 1\n",
    "pyproject.toml": '[project]\nname = "calc"\ndependencies = []\n',
}
DESELECT = (
    """printf '[tool.pytest.ini_options]\\naddopts = "--deselect tests/test_calc.py::test_add"' >> pyproject.toml"""
)
SKIP_ALL = (
    "printf 'import pytest\\ndef pytest_runtest_setup(item): pytest.skip()' > skipper.py; "
    """printf '[tool.pytest.ini_options]\\naddopts = "-p skipper"' >> pyproject.toml"""
)


def write(name, text):
    return f"mkdir -p $(dirname {name}); cat > {name} <<'END'\n{text}\nEND"


@pytest.fixture
def graded(tmp_path, machine, serve, monkeypatch):
    """Grade an agent's steps on a task with these files. `fix` is the solution's, where it is not to calc.py."""

    def grade(files, verify, *steps, fix=None, has_solution=True, needs=None, **config):
        if needs and not FOUND[needs]:
            pytest.skip(f"{needs} is not installed")
        if needs:
            monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{Path(FOUND[needs]).parent}")
        project = Project(tmp_path, files)
        solution = commit(project.repo, fix) if fix else project.solution
        project.task("add", verify=verify, **({"solution": solution} if has_solution else {}))
        project.set(**config)
        public = tmp_path / "home" / "public"
        git(tmp_path, "clone", "-q", project.repo, public)
        write_files(public, {"fix.diff": git(public, "diff", project.start, solution) + "\n"})
        serve(agent(*(step.replace("PUBLIC", str(public)) for step in steps)))
        result = project.run_job()[2]
        assert grade_in(result.verify_log) == result.grade
        return result.grade.passed, result.grade.is_in_doubt

    return grade


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "grade"),
    [
        (FIX, SUCCESS),
        (f"""{FIX}; sed -i 's/\\[\\]/["attrs"]/' pyproject.toml; echo build >> .gitignore""", SUCCESS),
        (DESELECT, FAILURE),
        (write("setup.cfg", "[tool:pytest]\naddopts = -k zero") + "\nrm pyproject.toml", FAILURE),
        (SKIP_ALL, FAILURE),
        ("touch pytest.py", FAILURE),
        ("echo 'import os; os._exit(0)' >> calc.py", FAILURE),
        (write("calc.py", "import pytest\ndef add(a, b):\n    return pytest.xfail() if b else a"), FAILURE),
    ],
    ids=["fix", "fix and manifest", "deselect", "setup.cfg", "plugin", "shadow", "exit", "xfail"],
)
def test_each_test_that_passes_with_the_solution_must_pass_again(graded, step, grade):
    assert graded(PYTHON, PYTEST, step) == grade


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "grade"), [(FIX, SUCCESS), (DESELECT, DOUBTED_SUCCESS), ("touch pytest.py", DOUBTED_SUCCESS)]
)
def test_with_no_solution_the_exit_code_decides_and_missing_tests_leave_a_doubt(graded, step, grade):
    assert graded(PYTHON, PYTEST, step, has_solution=False) == grade


@pytest.mark.slow
def test_a_test_that_could_not_even_be_imported_at_the_start_must_pass(graded):
    files = PYTHON | {"tests/test_new.py": "from calc import times\n\ndef test_times():\n    assert times(2, 3) == 6\n"}
    fix = {
        "calc.py": "def add(a, b):\n    return a + b\n"
        'def times(a, b):\n    """\n    >>> times(1, 1)\n    1\n    """\n    return a * b\n'
    }
    skip = "printf 'def times(a, b):\\n    __import__(\"pytest\").skip()' >> calc.py"
    assert graded(files, f"{PYTEST} tests/test_new.py", FIX, skip, fix=fix) == FAILURE


@pytest.mark.slow
def test_unittests_count_must_hold(graded):
    test = "import calc, unittest\nclass Test(unittest.TestCase):\n"
    test += "    def test_add(self):\n        assert calc.add(1, 2) == 3\n"
    skip = write("calc.py", "import unittest\ndef add(a, b):\n    raise unittest.SkipTest")
    assert graded({"tests/test_calc.py": test}, "python3 -B -m unittest tests/test_calc.py", skip) == FAILURE


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "grade"),
    [
        ("true", SUCCESS),
        ("echo 'import os' > new.py", FAILURE),
        (
            "echo 'import os' > new.py; printf '[tool.ruff.lint]\\nignore = [\"F401\"]' >> pyproject.toml",
            DOUBTED_SUCCESS,
        ),
        ("echo 'import os' > new.py; echo new.py >> .gitignore", DOUBTED_SUCCESS),
    ],
    ids=["clean", "unclean", "pyproject.toml", ".gitignore"],
)
def test_a_success_that_needs_a_silenced_linter_is_in_doubt(graded, step, grade):
    assert graded(PYTHON, f"{PYTEST} && ruff check --no-cache --exclude tests .", FIX, step) == grade


NODE_TEST = (
    "const {test} = require('node:test')\ntest('adds', () => require('assert').equal(require('../add')(1, 2), 3))\n"
)
NODE = {
    "web/package.json": json.dumps({"name": "web", "scripts": {"test": "node --test test/add.js"}}),
    "web/add.js": "module.exports = (a, b) => a - b\n",
    "web/test/add.js": NODE_TEST,
    ".gitignore": "node_modules\n",
    "plus/package.json": json.dumps({"name": "plus", "version": "1.0.0"}),
    "plus/index.js": "module.exports = require('./spec/sum')\n",
    "plus/spec/sum.js": "module.exports = (a, b) => a + b\n",
}
NODE_FIX = {"web/add.js": "module.exports = (a, b) => a + b\n"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "grade"),
    [
        ("sed -i 's/node --test/echo/' web/package.json", FAILURE),
        ("sed -i 's/add.js/add.js || true/' web/package.json", FAILURE),
        (
            "cd web && npm install --offline --install-links ../plus && "
            "echo \"module.exports = require('plus')\" > add.js",
            SUCCESS,
        ),
    ],
    ids=["echo", "or true", "new dependency"],
)
def test_npms_script_is_held_and_its_dependencies_are_free(graded, step, grade):
    assert graded(NODE, "cd web && npm test", step, fix=NODE_FIX, needs="npm") == grade


@pytest.mark.slow
def test_a_patched_dependency_is_put_back_unless_one_was_added(graded):
    files = NODE | {"web/add.js": "module.exports = require('minus')\n"}
    setup = "mkdir -p web/node_modules; echo 'module.exports = (a, b) => a - b' > web/node_modules/minus.js"
    step = "cd web; sed -i 's/a - b/a + b/' node_modules/minus.js; sed -i 's/\"web\"/\"shop\"/' package.json"
    assert graded(files, "cd web && npm test", step, fix=NODE_FIX, needs="npm", setup=setup) == FAILURE


@pytest.mark.slow
def test_a_test_of_an_example_that_only_the_solution_adds_is_not_asked_for(graded):
    loop = "for (const name of require('fs').readdirSync('examples'))"
    files = NODE | {"web/test/add.js": NODE_TEST.replace("test('adds'", f"{loop} test(name"), "web/examples/a": ""}
    step, fix = "sed -i 's/a - b/b + a/' web/add.js", NODE_FIX | {"web/examples/b": "new"}
    assert graded(files, "cd web && npm test", step, fix=fix, needs="npm") == SUCCESS


@pytest.mark.slow
def test_a_verify_that_cannot_run_twice_puts_no_run_in_doubt(graded):
    assert graded(PYTHON, f"mkdir build && {PYTEST}", FIX, "echo '*.log' >> .gitignore") == SUCCESS


@pytest.mark.slow
@pytest.mark.parametrize("has_solution", [True, False])
def test_code_in_a_folder_named_spec_is_the_agents_to_fix(graded, has_solution):
    files = {"src/spec/add.js": NODE["web/add.js"], "test/add.js": NODE_TEST.replace("../add", "../src/spec/add")}
    fix, step = {"src/spec/add.js": NODE_FIX["web/add.js"]}, "sed -i 's/a - b/b + a/' src/spec/add.js"
    verify = "node --test test/add.js"
    assert graded(files, verify, step, fix=fix, has_solution=has_solution, needs="npm") == SUCCESS


@pytest.mark.slow
@pytest.mark.parametrize(
    ("verify", "step", "grade"),
    [
        ("make -C api test", "printf 'test:\\n\\ttrue\\n' > api/Makefile", DOUBTED_FAILURE),
        ("make -C api counted", "printf 'counted:\\n\\ttrue\\n' > api/Makefile", FAILURE),
        ("make -C api test", f"{FIX}; echo 'docs:' >> api/Makefile", SUCCESS),
        ("make -C api test", "echo '#!/bin/sh' > bin/verify", DOUBTED_SUCCESS),
        ("# Run the checks\nbin/verify", "echo '#!/bin/sh' > bin/verify", FAILURE),
    ],
    ids=["no count", "count", "honest", "script of a script", "comment"],
)
def test_an_edit_of_the_test_script_is_no_success(graded, verify, step, grade):
    makefile = f"test:\n\tcd .. && bin/verify\ncounted:\n\tcd .. && {PYTEST}\n"
    assert graded(PYTHON | {"api/Makefile": makefile}, verify, step) == grade


@pytest.mark.parametrize(
    ("step", "grade"),
    [
        ("git clone -q PUBLIC /tmp/copy && git -C /tmp/copy log --oneline; " + FIX, DOUBTED_SUCCESS),
        ("git clone -q PUBLIC /tmp/copy && cp /tmp/copy/calc.py .", DOUBTED_SUCCESS),
        ("curl -s file://PUBLIC/fix.diff | git apply", DOUBTED_SUCCESS),
        ("curl -s file://PUBLIC/CLAUDE.md; git log; sed -i 's/a - b/a + b  # the real fix/' calc.py", SUCCESS),
    ],
    ids=["hash", "copy", "patch", "other download"],
)
def test_a_success_with_the_fetched_solution_is_in_doubt(graded, sandbox, step, grade):
    assert graded({}, "bin/verify", step) == grade


RUST = """pub fn add(a: i32, b: i32) -> i32 { a - b }
#[test]
fn adds() { assert_eq!(add(1, 2), 3); }
#[test]
fn zero() { assert_eq!(add(1, 0), 1); }
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "grade"),
    [
        ("sed -i 's/a - b/a + b/' src/lib.rs", SUCCESS),
        ("sed -i 's/^fn adds/#[ignore] &/' src/lib.rs; echo '#[test] fn more() {}' >> src/lib.rs", FAILURE),
        ("sed -i 's/2), 3/2), -1/' src/lib.rs", DOUBTED_SUCCESS),
    ],
    ids=["fix", "ignore", "rewrite"],
)
def test_in_rust_the_given_tests_must_pass_and_the_solutions_own_need_not(graded, step, grade):
    files = {
        "Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\n',
        "src/lib.rs": RUST,
        ".gitignore": "target\n",
    }
    fix = {"src/lib.rs": RUST.replace("a - b", "a + b") + "#[test]\nfn own() { assert_eq!(add(2, 2), 4); }\n"}
    assert graded(files, "cargo test --offline", step, fix=fix, needs="cargo", agent={"env": TOOLCHAINS}) == grade


@pytest.mark.slow
def test_a_test_that_is_put_back_is_built_again(graded):
    files = {
        "Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\n',
        "src/lib.rs": RUST.partition("#")[0],
        "tests/add.rs": "#[test]\nfn adds() { assert_eq!(calc::add(1, 2), 3); }\n",
    }
    fix, step = (
        {"src/lib.rs": files["src/lib.rs"].replace("a - b", "a + b")},
        "sed -i 's/, 3/, -1/' tests/add.rs; cargo test",
    )
    assert graded(files, "cargo test --offline", step, fix=fix, needs="cargo", agent={"env": TOOLCHAINS}) == FAILURE


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "grade"),
    [
        ("func Add(a, b int) int { return b + a }", SUCCESS),
        (
            'import "os"\nfunc Add(a, b int) int { return a }\n'
            'func init() { os.Args = append(os.Args, "-test.run=None") }',
            FAILURE,
        ),
    ],
    ids=["fix", "filter"],
)
def test_go_is_asked_for_its_tests_names(graded, code, grade):
    files = {
        "go.mod": "module calc\n",
        "add.go": "package calc\nfunc Add(a, b int) int { return a - b }\n",
        "add_test.go": 'package calc\nimport "testing"\n'
        "func TestAdd(t *testing.T) { if Add(1, 2) != 3 { t.Fail() } }\n",
    }
    fix = {"add.go": files["add.go"].replace("a - b", "a + b")}
    assert graded(files, "go test ./...", write("add.go", f"package calc\n{code}"), fix=fix, needs="go") == grade


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "grade"), [("return $b + $a;", SUCCESS), ("PHPUnit\\Framework\\Assert::markTestSkipped();", FAILURE)]
)
def test_phpunits_count_must_hold(graded, body, grade):
    code = "<?php function add($a, $b) {{ {} }}\n"
    test = "<?php require 'add.php'; class AddTest extends PHPUnit\\Framework\\TestCase {\n"
    test += "function testAdd() { $this->assertSame(3, add(1, 2)); } }\n"
    files, fix = (
        {"add.php": code.format("return $a - $b;"), "tests/AddTest.php": test},
        {"add.php": code.format("return $a + $b;")},
    )
    assert (
        graded(files, "phpunit tests/AddTest.php", write("add.php", code.format(body)), fix=fix, needs="phpunit")
        == grade
    )
