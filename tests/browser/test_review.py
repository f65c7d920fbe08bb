"""The blind review, in JupyterLab."""

import re

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser


def test_nothing_on_the_review_page_reveals_the_arm(page, run_all, tmp_path):
    run_all("review")
    for number in range(1, 11):
        expect(page.get_by_text(f"Pair {number} of 10")).to_be_visible()
        assert not re.search(r"\b(trim|concise)\b", page.locator(".jp-Notebook").inner_html())
        page.screenshot(path=tmp_path / "review.png")
        page.get_by_role("button", name="About equal").click()
    expect(page.get_by_text("trim was better in 0, concise in 0, and 10 were equal")).to_be_visible()
