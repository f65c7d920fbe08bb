import pytest

from abkit.display import dollars, duration, listing


@pytest.mark.parametrize(
    ("amount", "text"),
    [(0, "$0.00"), (0.01234, "$0.0123"), (0.1234, "$0.123"), (-1.234, "−$1.23"), (1234.6, "$1,235"), (None, "n/a")],
)
def test_a_smaller_amount_has_more_decimals(amount, text):
    assert dollars(amount) == text


def test_a_duration_takes_the_unit_that_suits_it():
    assert [duration(seconds) for seconds in (5, 99, 100, 3600)] == ["5.0 s", "99 s", "1.7 min", "1.0 h"]


def test_a_long_list_says_how_many_names_it_leaves_out():
    assert [listing("abcd"[:size], most=3) for size in range(5)] == [
        "",
        "a",
        "a and b",
        "a, b and c",
        "a, b and 2 more",
    ]
