"""Chromium, and JupyterLab on a copy of the example."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from example.demo import clean_environment
from tests.browser.lab import jupyterlab, run_cells
from tests.support import EXAMPLE, ROOT

expect.set_options(timeout=90_000)


@pytest.fixture
def page():
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    assert chromium, "Install Chromium, or set CHROMIUM to its path"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])
        yield browser.new_page(viewport={"width": 1280, "height": 2400})
        browser.close()


@pytest.fixture
def run_all(page, tmp_path):
    """Open a notebook in JupyterLab, on a copy of the example, and run all its cells."""
    shutil.copytree(ROOT / "notebooks", tmp_path / "notebooks")
    shutil.copytree(ROOT / "tasks", tmp_path / "tasks")
    shutil.copytree(EXAMPLE, tmp_path / "data" / "example")
    with jupyterlab(page, tmp_path, clean_environment(tmp_path / "home")) as open_notebook:

        def run_all(name):
            open_notebook(f"notebooks/{name}.ipynb")
            run_cells(page)

        yield run_all
