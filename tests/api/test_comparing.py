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


def test_a_task_that_does_worse_is_in_the_table_and_never_in_the_advice():
    found = abkit.compare(made_up_runs([0.5] * 7 + [1.3], noise=0.002))
    assert found.by_task.query("low > 1")["task"].tolist() == ["t7"]
    assert "t7" not in repr(found)
