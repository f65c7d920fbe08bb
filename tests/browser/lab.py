"""Start JupyterLab, and work it."""

import contextlib
import socket
import subprocess
import sys

from tests.support import wait_for

RED_BOX = "[data-mime-type*=stderr]"
MATH = "mjx-container"


@contextlib.contextmanager
def jupyterlab(page, folder, env=None):
    """Serve a folder, and yield a function that opens one of its notebooks in the page."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--no-browser", "--allow-root", "--expose-app-in-browser", "--ip=127.0.0.1", f"--port={port}"]
    options += ["--IdentityProvider.token=test", "--LabApp.news_url=", "--LabApp.extension_manager=readonly"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    lab = subprocess.Popen([sys.executable, "-m", "jupyterlab", *options], cwd=folder, env=env)

    def is_listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    def open_notebook(path):
        wait_for(is_listening)
        page.goto(f"http://127.0.0.1:{port}/lab/tree/{path}?token=test")

    try:
        yield open_notebook
    finally:
        lab.terminate()
        lab.wait()


def command(page, name):
    page.evaluate("name => { window.jupyterapp.commands.execute(name) }", name)


def run_cells(page):
    status = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status"
    page.wait_for_function(f"{status} === 'idle'", timeout=90_000)
    command(page, "notebook:run-all-cells")
