from concurrent.futures import ThreadPoolExecutor

import IPython.display
import pytest

from abkit import progress
from abkit.progress import Caution, Columns, Facts, Labelled, RunsBar, say, with_bar


def test_a_terminal_gets_plain_lines(capsys):
    say("Plain.", Caution("mind."), Labelled("Budget", "$1."), Facts("Arm A", ["one", "two"]))
    assert capsys.readouterr() == ("", "Plain.\nWARNING: mind.\nBudget: $1.\nArm A\n  one\n  two\n")


@pytest.fixture
def cell(monkeypatch):
    """The HTML of each output of a notebook's cell."""
    outputs = {}

    def publish(data, transient, **options):
        outputs[transient["display_id"]] = data["text/html"]

    monkeypatch.setattr(progress, "in_notebook", lambda: True)
    monkeypatch.setattr(IPython.InteractiveShell, "initialized", lambda: True)
    monkeypatch.setattr(IPython.core.display_functions, "publish_display_data", publish)
    return outputs.values()


def test_users_text_stays_text_in_a_notebook(cell, capsys):
    text = "<script>"
    say(text, Caution(text), Labelled(text, text), Facts(text, [text]), Columns(text))
    say()
    (html,) = cell
    assert text not in html and html.count("&lt;script&gt;") == 7 and capsys.readouterr().err == ""


def test_a_notebook_has_one_bar_for_all_looks_and_threads(cell):
    bar = RunsBar(lambda: 1.5, 10)
    for done in (0, 20):
        with bar.counting(done, 60) as count_run, ThreadPoolExecutor(4) as pool:
            for _ in range(20):
                pool.submit(count_run)
    (html,) = cell
    assert 'value="40" max="60"' in html and "40/60 runs, $1.50 of $10.00 spent<" in html


def test_an_interrupted_bar_promises_no_time(cell):
    with pytest.raises(KeyboardInterrupt), RunsBar(lambda: 0, 10).counting(0, 4) as count_run:
        count_run()
        assert "min left" in next(iter(cell))
        raise KeyboardInterrupt
    (html,) = cell
    assert "1/4 runs" in html and "stopped" in html and "left" not in html


def test_the_bar_of_tasks_goes_when_they_are_done(cell):
    for done, _ in enumerate(with_bar("ab", "Proving")):
        assert f"Proving: {done}/2" in next(iter(cell))
    assert "Proving" not in next(iter(cell))


def test_a_running_bar_says_where_to_look_after_a_reload(cell):
    with RunsBar(lambda: 0, 10).counting(0, 1) as count_run:
        assert "reload this page" in next(iter(cell)) and "results.csv" in next(iter(cell))
        count_run()
    assert "reload" not in next(iter(cell))
