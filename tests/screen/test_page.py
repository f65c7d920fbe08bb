"""The screen's page."""

import pytest

import abkit
from tests.logs import bash_session, reply, write_log


@pytest.fixture
def history_of(machine, tmp_path):
    def history_of(*usd_by_project):
        for n, usd in enumerate(usd_by_project):
            write_log(tmp_path / "logs" / f"{n}.jsonl", reply(str(n), write=int(usd * 400_000)), cwd=f"/srv/{n}")
        return abkit.History(tmp_path / "logs")

    return history_of


def test_where_the_money_went_comes_before_the_advice(history_of):
    first = history_of(1)._repr_html_()
    assert first.index("Where the money went") < first.index("What to do")


def test_a_lever_that_is_too_small_to_have_gets_no_price(machine, tmp_path):
    history = abkit.History(write_log(tmp_path / "a.jsonl", *bash_session("a")))
    price = f"${history.levers.set_index('lever')['test_usd']['terse_prose']:,.0f}"
    for shown in (repr(history), history.section("levers").body):
        assert price not in shown and "worth a test, at about $" in shown


@pytest.mark.parametrize(
    ("rest", "line"), [([0.5], None), ([0.001, 0.001], None), ([0.02, 0.01], "The other 2 come to $0.03.")]
)
def test_the_rows_that_are_not_drawn_get_a_line_only_if_it_says_something(history_of, rest, line):
    body = history_of(*[1] * 10, *rest).section("projects").body
    assert line in body if line else "The other" not in body
