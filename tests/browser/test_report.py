"""The exported report, in Chromium."""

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
