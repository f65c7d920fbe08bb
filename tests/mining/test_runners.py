import json
import subprocess
import sys

import pytest

from abkit.mining.runners import Failure, asking_for_results, cause_of, in_log, in_results, narrowed, plain
from tests.support import write_files

MOCHA = """<testsuite><testcase classname="cart total" name="adds tax"><failure>10 == 12
AssertionError [ERR_ASSERTION]: 10 == 12
    at total (lib/cart.js:9:3)</failure></testcase><testcase classname="" name="passes"/></testsuite>"""
VITEST = """<testsuites><testsuite><testcase classname="test/cart.test.ts" name="total &gt; adds tax">
<failure message="expected 10 to be 12" type="AssertionError">
\x1b[31mAssertionError\x1b[0m: expected 10 to be 12 // Object.is equality

 ❯ total src/cart.ts:9:3
</failure></testcase></testsuite></testsuites>"""
PHPUNIT = """<testsuites><testsuite>
<testcase name="testTax" class="Shop\\Cart" classname="Shop.Cart"><failure type="Failed">Shop\\Cart::testTax
Failed asserting that 10 is identical to 12.

/abkit/lane-1/workspace/src/Cart.php:30</failure></testcase>
<testcase name="testNothing" class="Shop\\Cart"><error type="RiskyTestError">Shop\\Cart::testNothing
No assertions</error></testcase></testsuite></testsuites>"""
JEST_TEST = {"ancestorTitles": ["total"], "title": "adds tax", "failureMessages": ["Error: 10\n    at f (a.js:1:2)"]}
JEST_FILES = [
    {"status": "failed", "assertionResults": [JEST_TEST | {"status": "failed"}, JEST_TEST | {"status": "passed"}]},
    {
        "status": "failed",
        "assertionResults": [],
        "name": "/abkit/lane-2/workspace/b.test.js",
        "message": "  ● Test suite failed to run\n\n    Cannot find module './b'\n\n    > 1 | require('./b')",
    },
]

TESTS = ["tests/conftest.py", "tests/test_a b.py", "test/a.test.ts", "test/fixture.ts"]


def package(**scripts):
    return json.dumps({"scripts": scripts})


@pytest.mark.parametrize(
    ("verify", "script", "command"),
    [
        ("python3 -m pytest -q", "", "python3 -m pytest -q 'tests/test_a b.py'"),
        ("npx jest", "", "npx jest test/a.test.ts"),
        ("timeout 60 env CI=1 pytest", "", "timeout 60 env CI=1 pytest 'tests/test_a b.py'"),
        ("pnpm test", "pnpm lint && vitest run --coverage", "pnpm exec vitest run test/a.test.ts"),
        ("npm test", "jest --ci", "npm exec --no -- jest --ci test/a.test.ts"),
        ("npm test", "tsc && jest", "npm test -- test/a.test.ts"),
        ("yarn test", "NODE_ENV=test jest", "yarn test test/a.test.ts"),
    ],
)
def test_a_runner_is_narrowed_to_the_commits_tests_and_keeps_the_steps_that_they_may_need(verify, script, command):
    assert narrowed(verify, TESTS, package(test=script)) == command


@pytest.mark.parametrize(
    ("verify", "script"),
    [
        ("bin/verify", ""),
        ("make pytest", ""),
        ("pytest tests/unit", ""),
        ("pytest --cov", ""),
        ("pytest | tee log", ""),
        ("pytest && mypy", ""),
        ("npm test", "cd web && jest"),
        ("npm test", "tsc && jest --coverage"),
        ("npm test", "jest && tsd"),
        ("npm test", "mocha"),
    ],
)
def test_a_command_that_paths_might_change_in_another_way_is_left_whole(verify, script):
    assert narrowed(verify, TESTS, package(test=script)) == verify


@pytest.mark.parametrize("verify", ["(pytest -q)", "(cd api && python -m pytest)"])
def test_a_command_in_a_subshell_is_left_whole(verify):
    assert narrowed(verify, TESTS, "") == verify


def test_a_script_that_npm_runs_first_is_not_lost():
    assert narrowed("npm test", TESTS, package(pretest="tsc", test="jest")) == "npm test -- test/a.test.ts"


@pytest.mark.parametrize("package_json", ["", "[]", '{"scripts": 3}'])
def test_a_broken_manifest_leaves_verify_whole(package_json):
    assert narrowed("npm test", TESTS, package_json) == "npm test"


def test_results_are_asked_of_the_step_that_runs_the_tests():
    assert asking_for_results("make && phpunit && phpstan", [], "") == "make && phpunit --log-junit .abkit-results"
    assert asking_for_results("npm test -- a", [], package(test="jest")).startswith("npm test -- a --json")
    assert "PYTEST_ADDOPTS" in asking_for_results("bin/verify", TESTS, "")
    assert asking_for_results("go test ./...", ["a_test.go"], "") is None


def test_pytests_failures_have_their_messages_and_no_source(tmp_path):
    tests = "import cart\ndef test_tax():\n    print('E x')\n    assert abs(10) == 12\n"
    tests += "def test_empty():\n    cart.f()\n"
    write_files(tmp_path, {"cart.py": "def f():\n    raise KeyError('empty')\n", "test_cart.py": tests})
    command = [sys.executable, "-m", "pytest", "-q", "--color=yes", "--junitxml=results"]
    subprocess.run(command, cwd=tmp_path, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, capture_output=True)
    assert in_results((tmp_path / "results").read_bytes(), lambda text: text.replace("'empty'", "[redacted]")) == [
        Failure("test_cart > test_tax", ["assert abs(10) == 12", "assert 10 == 12"]),
        Failure("test_cart > test_empty", ["KeyError: [redacted]"]),
    ]


@pytest.mark.parametrize(
    ("results", "failed"),
    [
        (MOCHA, {"cart total > adds tax": "10 == 12"}),
        (VITEST, {"test/cart.test.ts > total > adds tax": "AssertionError: expected 10 to be 12"}),
        (PHPUNIT, {"Shop\\Cart > testTax": "Failed asserting that 10 is identical to 12."}),
        (
            json.dumps({"testResults": JEST_FILES}),
            {"total > adds tax": "Error: 10", "b.test.js": "Cannot find module './b'"},
        ),
        ("<testsuite><test", {}),
        ("{}", {}),
    ],
)
def test_a_runners_results_give_whole_names_and_messages_with_no_stack(results, failed):
    assert in_results(results.encode(), str) == [Failure(test, [line]) for test, line in failed.items()]


def test_a_log_gives_the_names_of_a_runner_that_has_no_results():
    assert in_log("--- FAIL: TestTax (0.00s)\n--- PASS: TestSum\n") == [Failure("TestTax", [])]


def test_plain_text_has_no_escapes_and_no_lane_paths():
    log = "\x1b[1m<A at 0x7f01>\x1b[0m\0 in /abkit/lane-2/workspace/a.py\r\n/abkit/lane-2/tmp/x /abkit/lane-2/workspace"
    assert plain(log) == "<A> in a.py\n/tmp/x ."


@pytest.mark.parametrize(
    ("log", "line"),
    [
        (
            "error: build failed\nModuleNotFoundError: No module named 'x'\nhint",
            "ModuleNotFoundError: No module named 'x'",
        ),
        ("Loading\n  The index could not be read\nusage: install", "The index could not be read"),
        ("one\ntwo\n", "two"),
        ("", ""),
    ],
)
def test_the_cause_is_the_most_telling_line(log, line):
    assert cause_of(log) == line
