"""The blind review, in JupyterLab."""

import re
import shutil

import pytest
from playwright.sync_api import expect

from abkit.experiment.judgements import read_review
from tests.support import ROOT, wait_for

pytestmark = pytest.mark.browser
KERNEL = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
CLICK_IT_AND_ITS_SUCCESSOR = """button => new Promise(done => {
    const row = button.parentElement
    new MutationObserver((_, observer) => {
        const next = [...row.children].find(other => other !== button && other.textContent === button.textContent)
        if (next) {
            observer.disconnect()
            next.click()
            done()
        }
    }).observe(row, {childList: true})
    button.click()
})"""


@pytest.fixture
def choices(page, run_all, tmp_path):
    """Open the review of an example whose diffs differ, and return a function that reads the stored choices."""
    folder = tmp_path / "data" / "example"
    shutil.copytree(ROOT / "tasks", tmp_path / "tasks", dirs_exist_ok=True)
    for diff in folder.glob("runs/*-trim.diff"):
        diff.write_text(diff.read_text() + "+# It cost $1 and saved $2.\n")
    run_all("review")
    expect_pair(page, 1)
    return lambda: [pair.choice for pair in read_review(folder, ("concise", "trim")).pairs if pair.choice]


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def expect_pair(page, number):
    expect(page.get_by_text(f"Pair {number} of 10")).to_be_visible()
    expect(button(page, "About equal")).to_be_enabled()


def test_nothing_on_the_review_page_reveals_the_arm(page, choices, tmp_path):
    for number in range(1, 11):
        expect_pair(page, number)
        assert not re.search(r"\b(trim|concise)\b", page.locator(".jp-Notebook").inner_html())
        page.screenshot(path=tmp_path / "review.png")
        button(page, "About equal").click()
    expect(page.get_by_text("trim was better in 0, concise in 0, and 10 were equal")).to_be_visible()
    expect(button(page, "Undo")).to_have_count(0)


def test_a_double_click_judges_one_pair_and_undo_takes_it_back(page, choices, tmp_path):
    # With a quick kernel, the next pair is there before the second click.
    button(page, "Left is better").evaluate(CLICK_IT_AND_ITS_SUCCESSOR)
    expect_pair(page, 2)

    # With a busy kernel, both clicks wait.
    busy = tmp_path / "busy"
    code = (
        f"import pathlib, time\nbusy = pathlib.Path({str(busy)!r})\nbusy.touch()\nwhile busy.exists(): time.sleep(0.05)"
    )
    page.evaluate(f"code => {{ {KERNEL}.requestExecute({{code}}) }}", code)
    wait_for(busy.exists)
    button(page, "Right is better").dblclick()
    busy.unlink()
    expect_pair(page, 3)
    assert choices() == ["left", "right"]

    button(page, "Undo").dblclick()
    expect_pair(page, 2)
    assert choices() == ["left"]
    button(page, "About equal").click()
    expect_pair(page, 3)
    assert choices() == ["left", "equal"]


def test_two_open_copies_keep_each_others_judgements(page, choices, tmp_path):
    shutil.copy(tmp_path / "notebooks" / "review.ipynb", tmp_path / "notebooks" / "copy.ipynb")
    other = page.context.browser.new_page(viewport=page.viewport_size)
    other.goto(page.url.partition("/lab")[0] + "/lab/workspaces/other/tree/notebooks/copy.ipynb?token=test")
    other.wait_for_function(f"{KERNEL}?.status === 'idle'", timeout=90_000)
    other.evaluate("() => { window.jupyterapp.commands.execute('notebook:run-all-cells') }")
    expect_pair(other, 1)
    assert other.evaluate(f"{KERNEL}.id") != page.evaluate(f"{KERNEL}.id")

    for number in (2, 3, 4):
        button(page, "Left is better").click()
        expect_pair(page, number)
    button(other, "Right is better").click()
    expect(other.get_by_text("That click was not saved")).to_be_visible()
    expect_pair(other, 4)
    other.screenshot(path=tmp_path / "behind.png")
    button(other, "Right is better").click()
    expect_pair(other, 5)
    assert choices() == ["left", "left", "left", "right"]
