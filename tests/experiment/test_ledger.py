from dataclasses import replace

import pytest

from abkit.errors import AbkitError
from abkit.experiment.ledger import NAME, Attempt, append_ledger, read_ledger


def test_a_line_torn_by_a_crash_loses_nothing_else(tmp_path):
    attempt = Attempt(1, "run", "t", 1, "A", 1, 1, 0.0)
    append_ledger(tmp_path, attempt)
    with (tmp_path / NAME).open("a") as file:
        file.write('{"format": 1, "id": 1, "pur')
    assert read_ledger(tmp_path) == {1: attempt}
    append_ledger(tmp_path, replace(attempt, cost_usd=0.5))
    assert read_ledger(tmp_path)[1].cost_usd == 0.5


@pytest.mark.parametrize("line", ["[]", '{"format": 1, "id": 1}'])
def test_a_line_that_is_no_attempt_is_named(tmp_path, line):
    (tmp_path / NAME).write_text(line)
    with pytest.raises(AbkitError, match=r"ledger\.jsonl, line 1"):
        read_ledger(tmp_path)
