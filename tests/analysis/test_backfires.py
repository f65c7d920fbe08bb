import pytest

from abkit.analysis.backfires import findings
from tests.scripted import filter_pairs


@pytest.mark.parametrize(
    ("rate", "planted", "found"),
    [
        (0, {}, []),
        (0.5, {}, ["Re-runs"]),
        (0, {"passed": lambda rep: (True, rep > 5)}, ["Wrong decisions on cut output"]),
        (0, {"passed": lambda rep: (rep != 1, rep not in (2, 3))}, []),
        (0, {"rules": "rule " * 400}, ["The fixed cost of rules"]),
        (0, {"expire_at": 2}, ["Cache misses in mid-run"]),
        (0, {"answer": "Which file do you mean?"}, ["Ending with a question"]),
    ],
)
def test_each_mechanism_is_found_when_planted_and_only_then(tmp_path, rate, planted, found):
    shown = [f for f in findings(filter_pairs(tmp_path / "run", {"pytest": rate}, pairs=8, **planted)) if f.found]
    assert [finding.name for finding in shown] == found
    assert all(finding.usd > 0 and finding.example for finding in shown)
