import subprocess
import sys

import pytest

from abkit.scaffold.mining.failures import Failure, cause, failures, plain
from tests.support import write_files

MOCHA = """
  cart
    1) adds tax

  3 passing (9ms)
  2 failing

  1) cart
       total
         adds tax:

      AssertionError [ERR_ASSERTION]: 10 == 12
      + expected - actual

      -10
      +12

      at Context.<anonymous> (test/cart.js:5:12)
      at total (lib/cart.js:9:3)

  2) is empty:
     \x1b[31mError: not empty\x1b[0m
      at /abkit/lane-1/workspace/lib/cart.js:2:1

npm error Lifecycle script `test` failed
"""
PHPUNIT = """
There was 1 error:

1) Shop\\CartTest::testEmpty
Error: Call to undefined method Cart::clear()

/abkit/lane-1/workspace/tests/CartTest.php:9

--

There was 1 failure:

1) Shop\\CartTest::testTax with data set #2 (10, 12)
Failed asserting that 10 is identical to 12.

/abkit/lane-1/workspace/src/Cart.php:30

--

There was 1 risky test:

1) Shop\\CartTest::testNothing
This test did not perform any assertions

\x1b[37;41mERRORS!\x1b[0m
"""


def test_pytests_failures_have_their_messages_and_no_source(tmp_path):
    tests = "import cart\ndef test_tax():\n    print('E x')\n    assert abs(10) == 12\n"
    tests += "def test_empty():\n    cart.f()\n"
    write_files(tmp_path, {"cart.py": "def f():\n    raise KeyError('empty')\n", "test_cart.py": tests})
    command = [sys.executable, "-m", "pytest", "-q", "--color=yes"]
    log = subprocess.run(command, cwd=tmp_path, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, capture_output=True).stdout
    assert failures(log.decode()) == [
        Failure("test_tax", ["assert 10 == 12"]),
        Failure("test_empty", ["KeyError: 'empty'"]),
    ]


def test_mochas_failures_have_their_whole_titles_and_no_stack():
    assert failures(MOCHA) == [
        Failure(
            "cart total adds tax", ["AssertionError [ERR_ASSERTION]: 10 == 12", "+ expected - actual", "-10", "+12"]
        ),
        Failure("is empty", ["Error: not empty"]),
    ]


def test_phpunits_errors_and_failures_are_read_and_its_risky_tests_are_not():
    assert failures(PHPUNIT) == [
        Failure("Shop\\CartTest::testEmpty", ["Error: Call to undefined method Cart::clear()"]),
        Failure("Shop\\CartTest::testTax with data set #2", ["Failed asserting that 10 is identical to 12."]),
    ]


def test_plain_text_has_no_escapes_and_no_lane_paths():
    log = "\x1b[1m<A at 0x7f01>\x1b[0m\0 in /abkit/lane-2/workspace/a.py\r\n/abkit/lane-2/tmp/x /abkit/lane-2/workspace"
    assert plain(log) == "<A> in a.py\n/tmp/x ."


@pytest.mark.parametrize(
    ("log", "line"),
    [
        (MOCHA, "AssertionError [ERR_ASSERTION]: 10 == 12"),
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
    assert cause(log) == line
