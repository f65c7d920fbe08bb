import json

import pytest

from abkit.mining.runners import asking_for_results, narrowed

TESTS = ["tests/conftest.py", "tests/test_a b.py", "test/a.test.ts", "test/fixture.ts"]


def package(**scripts):
    return json.dumps({"scripts": scripts})


@pytest.mark.parametrize(
    ("verify", "script", "command"),
    [
        ("python3 -m pytest -q", "", "python3 -m pytest -q 'tests/test_a b.py'"),
        ("npx jest", "", "npx jest test/a.test.ts"),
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
