import pytest

from abkit.worker.command import LOG_CUT
from abkit.worker.proof import Proof, Tally


@pytest.mark.parametrize(
    ("log", "passed", "failed"),
    [
        ("==== 1 failed, 12 passed, 2 skipped, 1 xfailed, 3 warnings in 0.52s ====", 12, 1),
        ("\x1b[32m12 passed\x1b[0m, 1 deselected in 61.02s (0:01:01)", 12, 0),
        ("Ran 9 tests in 0.1s\n\nFAILED (failures=1, errors=2, skipped=1)", 5, 3),
        ("Ran 9 tests in 0.1s\n\nOK (skipped=2)", 7, 0),
        ("Test Suites: 1 failed, 2 passed, 3 total\nTests:       1 failed, 1 skipped, 7 passed, 9 total", 7, 1),
        (" Test Files  2 passed (2)\n      Tests  1 failed | 7 passed | 1 skipped (9)", 7, 1),
        ("  7 passing (12ms)\n  1 pending\n  2 failing", 7, 2),
        ("ℹ tests 9\nℹ pass 7\nℹ fail 1\nℹ skipped 1", 7, 1),
        ("OK (9 tests, 20 assertions)", 9, 0),
        ("FAILURES!\nTests: 9, Assertions: 20, Errors: 1, Failures: 1, Skipped: 2.", 5, 2),
        ("test result: ok. 3 passed; 0 failed; 1 ignored\ntest result: FAILED. 2 passed; 1 failed; 0 ignored", 5, 1),
        ("9 examples, 1 failure, 2 pending", 6, 1),
        ("9 runs, 20 assertions, 1 failures, 1 errors, 2 skips", 5, 2),
        (
            "Tests run: 4, Failures: 0, Errors: 0, Skipped: 0, Time elapsed: 1 s\n"
            "[INFO] Tests run: 9, Failures: 1, Errors: 0, Skipped: 2",
            6,
            1,
        ),
        (
            "--- PASS: TestA (0.00s)\n    --- PASS: TestA/one (0.00s)\n"
            "--- SKIP: TestB (0.00s)\n--- FAIL: TestC (0.00s)",
            2,
            1,
        ),
        ("All checks passed!\nSuccess: no issues found in 3 source files", 0, 0),
    ],
)
def test_a_runners_summary_gives_the_tests_that_passed_and_failed(log, passed, failed):
    tally = Tally.of(log)
    assert (tally.passed, tally.failed) == (passed, failed)


def test_names_are_used_only_if_the_log_has_them_all():
    named = "PASSED tests/a.py::test_x[lane-2]\nPASSED tests/a.py::test_x[lane-31]\n"
    assert Tally.of(f"{named}2 passed in 1s").passed_names == {"tests/a.py::test_x[lane-0]": 2}
    assert Tally.of(f"{LOG_CUT}{named}9 passed in 1s").passed_names == {}


def test_a_log_that_was_cut_leaves_it_to_the_exit_code():
    assert Proof(2).shortfall("printing... --- PASS: TestA\n") == "1 of 2 tests passed"
    assert Proof(2).shortfall(f"--- PASS: TestA{LOG_CUT}") == ""


def test_a_failures_message_is_no_part_of_its_name():
    log = "FAILED a.py::test_x[a - b] - assert [a] == [b]\nFAILED a.py::test_y - oh\n2 failed in 1s"
    assert list(Tally.of(log).failed_names) == ["a.py::test_x[a - b]", "a.py::test_y"]
