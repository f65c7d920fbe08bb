import pytest

import abkit
from tests.support import made_up_runs


@pytest.fixture(scope="module")
def found():
    return abkit.compare(made_up_runs(0.5))


def test_a_comparison_draws_itself(found):
    assert "<h1>Keep</h1>" in found._repr_html_()


def test_a_comparison_shows_the_keys_of_its_json_and_nothing_else(found):
    public = {name for name in dir(found) if not name.startswith("_")}
    assert public == set(found.to_dict()) - {"format"} | {"to_dict"}
