"""The explore notebook, in JupyterLab."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser


def test_the_explore_notebook_follows_its_widgets(page, run_all, tmp_path):
    run_all("explore")
    expect(page.get_by_text("Cost per success: lower with trim")).to_be_visible()
    page.get_by_label("Metric").select_option(label="Output tokens")
    expect(page.get_by_text("Output tokens per success: lower with trim")).to_be_visible()
    page.get_by_label("Pair", exact=True).select_option(label="stuck-sync, repetition 2")
    expect(page.get_by_text("Bash cat logs/sync.log")).to_have_count(2)
    page.screenshot(path=tmp_path / "explore.png")
    assert page.locator("mjx-container, .jp-RenderedText[data-mime-type*=stderr]").count() == 0
