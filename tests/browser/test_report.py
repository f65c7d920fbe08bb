"""The exported report, in Chromium."""

import re

import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.support import EXAMPLE, abkit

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
    assert len(tools) == 12 and all(tool in advice.inner_text() for tool in tools)
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    assert page.locator("details").count() <= 24
    assert 1 <= len(re.findall(rb"/Type\s*/Page\b", page.pdf(format="A4"))) <= 12
