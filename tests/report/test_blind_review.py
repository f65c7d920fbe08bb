import shutil

import abkit
from abkit.formats.judgements import read_review
from tests.support import EXAMPLE


def test_a_review_is_blind_until_done_and_survives_a_restart(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    for diff in tmp_path.glob("runs/*-trim.diff"):
        diff.write_text("+the better work\n")
    for number in range(1, 9):
        buttons, view = abkit.review(tmp_path, pairs=8).children
        assert f"Pair {number} of 8" in view.value and "trim" not in view.value and "concise" not in view.value
        assert "better in" not in abkit.Report(tmp_path).checks().body
        is_left = view.value.index("the better work") < view.value.index("<b>Right")
        buttons.children[0 if is_left else 2].click()
    assert "trim was better in 8, concise in 0" in view.value
    assert "trim was better in 8" in abkit.Report(tmp_path).checks().body
    assert {pair.choice for pair in read_review(tmp_path, ("concise", "trim")).pairs} == {"left", "right"}
