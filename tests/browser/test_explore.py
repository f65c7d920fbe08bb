"""The explore notebook, in JupyterLab."""

import pytest
from playwright.sync_api import expect

from tests.browser.lab import MATH, RED_BOX, run_cells

pytestmark = pytest.mark.browser


def test_the_explore_notebook_survives_a_second_run_and_follows_its_widgets(page, run_all, tmp_path):
    page.set_viewport_size({"width": 1280, "height": 8500})  # JupyterLab draws only the cells in view
    plots = page.locator(".jp-RenderedImage img")
    run_all("explore")
    for last_cell in ("[14]:", "[28]:"):
        expect(page.locator(".jp-InputPrompt").get_by_text(last_cell)).to_be_visible()
        expect(plots).to_have_count(5)
        expect(page.get_by_text("The model was scripted")).to_have_count(2)
        if last_cell == "[14]:":
            run_cells(page)
    expect(page.get_by_text("Cost per run: lower with trim")).to_be_visible()
    page.get_by_label("Metric").select_option(label="Output tokens")
    expect(page.get_by_text("Output tokens per run: lower with trim")).to_be_visible()
    page.get_by_label("Pair", exact=True).select_option(label="stuck-sync, repetition 1")
    expect(page.get_by_text("Bash cat logs/sync.log")).to_have_count(2)
    page.get_by_text("Bash cat logs/sync.log").first.click()
    expect(page.get_by_text("command: cat logs/sync.log").first).to_be_visible()
    page.screenshot(path=tmp_path / "explore.png")
    assert page.locator(f"{MATH}, {RED_BOX}").count() == 0
