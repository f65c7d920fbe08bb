"""The exported report, in Chromium."""

import io
import re

import matplotlib.pyplot as plt
import pandas as pd
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output
from playwright.sync_api import expect

from abkit import Report
from abkit.experiment.table import COUNTS
from abkit.report import export
from tests.support import EXAMPLE, abkit, made_up_runs

pytestmark = pytest.mark.browser


def test_the_report_asks_for_nothing_and_answers_on_a_phones_first_screen(page, tmp_path):
    assert abkit("report", EXAMPLE, "-o", tmp_path / "report.html").returncode == 0
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": 375, "height": 740})
    page.goto((tmp_path / "report.html").as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    expect(page.get_by_text("What to do.")).to_be_in_viewport()


def test_a_report_on_twelve_tools_says_what_to_do_at_once_and_prints_short(page, shared, tmp_path):
    source = shared / "results" / "thol.csv"
    assert abkit("report", source, "-o", tmp_path / "report.html").returncode == 0
    page.set_viewport_size({"width": 375, "height": 740})
    page.goto((tmp_path / "report.html").as_uri())
    tools = set(pd.read_csv(source)["cond"]) - {"control"}
    advice = page.locator(".advice")
    expect(advice).to_be_in_viewport(ratio=1)
    assert len(tools) == 12 and all(tool in page.locator("img").first.get_attribute("alt") for tool in tools)
    assert "tokenade" in advice.inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    assert page.locator("details").count() <= 2 * 12
    assert 1 <= len(re.findall(rb"/Type\s*/Page\b", page.pdf(format="A4"))) <= 12


@pytest.fixture
def own_page(page, tmp_path):
    """Open a page with a wide table, a wider one, a printed table, a printed sentence and a table of effort."""
    numbers = pd.DataFrame([[1234567.125] * 19] * 2).add_prefix("a_long_name_")
    runs = made_up_runs(arms="ABC").assign(**dict.fromkeys(COUNTS, 5))
    runs.to_csv(tmp_path / "runs.csv", index=False)
    tables = [numbers.iloc[:, :columns].to_html() for columns in (9, 19)]
    tables.append(Report(tmp_path / "runs.csv").effort()._repr_html_())
    outputs = [new_output("display_data", {"text/html": table}) for table in tables]
    outputs += [new_output("stream", text=text) for text in (numbers.iloc[:, :9].to_string(), "A sentence. " * 30)]
    notebook = new_notebook(cells=[new_code_cell(outputs=[output]) for output in outputs])
    (tmp_path / "own.html").write_text(export.page(notebook))
    page.goto((tmp_path / "own.html").as_uri())
    return page


def lines_in(elements):
    """Return the number of lines that each element's text takes."""
    return elements.evaluate_all("""all => all.map(each => {
        const range = document.createRange();
        range.selectNodeContents(each);
        return new Set([...range.getClientRects()].map(box => box.top)).size;
    })""")


def test_print_keeps_each_number_whole_and_on_the_paper(own_page, tmp_path):
    own_page.set_viewport_size({"width": 700, "height": 1000})
    own_page.emulate_media(media="print")
    own_page.pdf(path=tmp_path / "own.pdf", format="A4")
    assert lines_in(own_page.locator(".output td")) == [1] * 56 and lines_in(own_page.locator("pre"))[0] == 3
    assert own_page.evaluate("document.documentElement.scrollWidth") == 700


def test_a_phone_wraps_sentences_and_shows_that_the_rest_scrolls(own_page, tmp_path):
    own_page.set_viewport_size({"width": 375, "height": 740})
    own_page.screenshot(path=tmp_path / "phone.png", full_page=True)
    table, sentences = lines_in(own_page.locator("pre"))
    assert table == 3 and sentences > 1 and own_page.evaluate("document.documentElement.scrollWidth") == 375
    effort = own_page.locator(".scroll")

    def shaded_edges():
        top_row = plt.imread(io.BytesIO(effort.screenshot()))[2, :, 0]
        return [bool(top_row[edge] < 0.8) for edge in (1, -2)]

    assert shaded_edges() == [False, True]
    effort.evaluate("table => table.scrollLeft = 9999")
    assert shaded_edges() == [True, False]
    own_page.set_viewport_size({"width": 1280, "height": 740})
    assert shaded_edges() == [False, False]
