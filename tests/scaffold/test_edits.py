import ast

import pytest

from abkit.scaffold.edits import overridden_edit


@pytest.mark.parametrize(
    ("written", "given", "warns"),
    [
        ('os.environ.get("ABKIT_EXPERIMENT", "../data/rtk")', "data/rtk", False),
        ('os.environ.get("ABKIT_EXPERIMENT", "../data/rtk")', "data/other", False),
        ('os.environ.get("ABKIT_EXPERIMENT", "../data/other")', "data/rtk", True),
        ('os.environ.get("ABKIT_EXPERIMENT", "../data/other")', "data/other", False),
        ('"../data/other"', "data/rtk", True),
        ('"../data/rtk"', "data/other", True),
        ('"../data/other/"', "data/other", False),
        ('"data/other"', "data/other", False),
        ('["one.csv", "two.csv"]', "data/rtk", True),
        ("None", "earlier.csv", False),
    ],
)
def test_only_an_edit_that_is_overridden_is_warned_of(tmp_path, monkeypatch, written, given, warns):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "Makefile").write_text("EXPERIMENT ?= rtk\n")
    notebook = tmp_path / "notebooks" / "report.ipynb"
    assert bool(overridden_edit(notebook, "source", ast.parse(written, mode="eval").body, given)) == warns
