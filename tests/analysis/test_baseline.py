import pytest

import abkit
from abkit.analysis.verdict import choose_baseline
from tests.support import made_up_runs


@pytest.mark.parametrize(
    ("arms", "baseline", "is_guess"),
    [
        (["after", "before"], "before", False),
        (["caveman", "Vanilla"], "Vanilla", False),
        (["with", "without"], "without", False),
        (["off", "control"], "control", False),
        (["B", "A"], "A", False),
        (["after", "monday"], "monday", False),
        (["control", "baseline"], "control", True),
        (["rtk", "no-rtk"], "no-rtk", True),
        (["with_rtk", "stream"], "stream", True),
        (["caveman", "rtk"], "caveman", True),
    ],
)
def test_known_names_decide_and_anything_else_is_a_guess(arms, baseline, is_guess):
    assert choose_baseline(arms) == (baseline, is_guess)


def test_a_declared_order_comes_before_the_names():
    assert choose_baseline(["control", "rtk"], ["absent", "rtk"]) == ("rtk", False)


def test_only_a_guessed_baseline_is_named_in_the_first_sentence():
    runs = made_up_runs(arms=["caveman", "rtk"])
    assert abkit.compare(runs).why.startswith("The baseline is taken to be caveman, which is a guess.")
    assert "guess" not in abkit.compare(runs, "caveman").why + abkit.compare(runs, treatment="rtk").why


def test_a_report_on_several_tools_names_a_guessed_baseline_above_them(tmp_path):
    made_up_runs(arms=["x", "y", "z"]).to_csv(tmp_path / "runs.csv", index=False)
    page = abkit.Report(tmp_path / "runs.csv").verdict()._repr_html_()
    assert page.split("<details")[0].count("The baseline is taken to be x") == 1
