import pytest

from abkit.mining import commits


@pytest.mark.parametrize(
    "subject",
    [
        "split tests into modules, use pytest",
        "Fixed tests for 3.3",
        "test(cart): cover totals",
        "fix(tests): wait for the server",
        "Add failing test case",
        'Revert "Round totals"',
        "Merge branch 'stable'",
    ],
)
def test_work_on_the_tests_and_reverts_are_no_tasks(subject):
    assert commits.is_no_task(subject)


@pytest.mark.parametrize(
    "subject",
    ["Fix the parser and add a test", "Round totals, with tests", "Fix the latest contest", "Make re.test() lazy"],
)
def test_a_fix_that_mentions_tests_is_a_task(subject):
    assert not commits.is_no_task(subject)


@pytest.mark.parametrize(
    ("subject", "is_upkeep"),
    [
        ("deprecate carts", True),
        ("[v4] Deprecate `cart.add`", True),
        ("fix(deps): router@^2.0.0", True),
        ("chore: sort imports", True),
        ("Rename the cart", True),
        ("fix(cart): round totals (#12)", False),
        ("Totals may be negative", False),
    ],
)
def test_upkeep_is_told_from_fixes_and_features(subject, is_upkeep):
    assert (commits.kind(subject) == "upkeep") == is_upkeep


def test_a_label_decides_the_kind_and_is_no_part_of_the_prompt():
    subject = "fix(cart): add tax only once (closes #7) (#12)"
    assert (commits.kind(subject), commits.plain(subject)) == ("bug", "add tax only once")


def test_a_name_before_a_colon_is_no_label():
    assert commits.plain("TextWrapper: stop closing the buffer") == "TextWrapper: stop closing the buffer"
