import pytest

import abkit
from tests.support import made_up_runs


@pytest.fixture(scope="module")
def found():
    return abkit.compare(made_up_runs(0.5))


def test_a_comparison_draws_itself(found):
    assert "<h1>Keep</h1>" in found._repr_html_()


def test_a_comparison_shows_the_keys_of_its_json_and_its_tables_and_nothing_else(found):
    public = {name for name in dir(found) if not name.startswith("_")}
    tables = set("overall by_arm by_task by_date by_pair runs effort cost_split backfires break_even".split())
    assert public == {*found.to_dict(), "dates", "to_dict", "by_task_of"} | tables
    assert (found.format, found.dates) == (found.to_dict()["format"], [])


def test_tasks_that_only_save_nothing_are_not_said_to_do_worse():
    warnings = " ".join(abkit.compare(made_up_runs([0.5] * 6 + [1.001, 1.3], noise=0.002)).warnings)
    assert "did worse on t7." in warnings and "saved nothing on t6." in warnings
