"""The notebooks and the report, in Chromium."""

import os
import re
import shutil
import socket
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from example.demo import clean_environment
from tests.support import EXAMPLE, ROOT, abkit, wait_for

pytestmark = pytest.mark.browser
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
    shutil.copytree(EXAMPLE, tmp_path / "data" / "example")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--no-browser", "--allow-root", "--expose-app-in-browser", "--ip=127.0.0.1", f"--port={port}"]
    options += ["--IdentityProvider.token=test", "--LabApp.news_url=", "--LabApp.extension_manager=readonly"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    lab = subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *options], cwd=tmp_path, env=clean_environment(tmp_path / "home")
    )

    def is_listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    def run_all(name):
        wait_for(is_listening)
        page.goto(f"http://127.0.0.1:{port}/lab/tree/notebooks/{name}.ipynb?token=test")
        status = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status"
        page.wait_for_function(f"{status} === 'idle'", timeout=90_000)
        page.evaluate("() => { window.jupyterapp.commands.execute('notebook:run-all-cells') }")

    yield run_all
    lab.terminate()
    lab.wait()


def test_the_explore_notebook_follows_its_widgets(page, run_all, tmp_path):
    run_all("explore")
    expect(page.get_by_text("Cost per success: lower with trim")).to_be_visible()
    page.get_by_label("Metric").select_option(label="Output tokens")
    expect(page.get_by_text("Output tokens per success: lower with trim")).to_be_visible()
    page.get_by_label("Pair", exact=True).select_option(label="stuck-sync, repetition 2")
    expect(page.get_by_text("Bash cat logs/sync.log")).to_have_count(2)
    page.screenshot(path=tmp_path / "explore.png")
    assert page.locator("mjx-container, .jp-RenderedText[data-mime-type*=stderr]").count() == 0


def test_nothing_on_the_review_page_reveals_the_arm(page, run_all, tmp_path):
    run_all("review")
    for number in range(1, 11):
        expect(page.get_by_text(f"Pair {number} of 10")).to_be_visible()
        assert not re.search(r"\b(trim|concise)\b", page.locator(".jp-Notebook").inner_html())
        page.screenshot(path=tmp_path / "review.png")
        page.get_by_role("button", name="About equal").click()
    expect(page.get_by_text("trim was better in 0, concise in 0, and 10 were equal")).to_be_visible()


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
