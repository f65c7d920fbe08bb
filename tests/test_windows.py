"""The commands that read results work on Windows, imitated here by a Python without what only Unix has."""

import json
import os
import subprocess
import sys

import pytest

from tests.support import EXAMPLE, abkit, assistant, made_up_runs, write_events, write_files

# Every process runs this first, a notebook's kernel too.
IMITATION = """
import asyncio, getpass, os, signal, socket, subprocess, sys, warnings
import platformdirs, psutil  # not imitated: these and the above take other paths on the real system

sys.modules.update(dict.fromkeys(["fcntl", "pwd", "grp", "resource"]))
for name in "SIGHUP SIGQUIT SIGUSR1 SIGALRM pthread_sigmask".split():
    delattr(signal, name)
for name in "getuid getgid geteuid fchown O_NOFOLLOW".split():
    delattr(os, name)
unix_family, pair = socket.AF_UNIX, socket.socketpair
socket.socketpair = lambda: pair(unix_family)
del socket.AF_UNIX
warnings.filterwarnings("error", category=EncodingWarning, module="abkit")
"""


@pytest.fixture
def on_windows(tmp_path, machine):
    """Return the options of a process whose locale is not UTF-8, and in which abkit may not rely on it."""
    write_files(tmp_path, {"windows/sitecustomize.py": IMITATION})
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONWARNDEFAULTENCODING": "1"}
    return {
        "env": os.environ | locale | {"PYTHONPATH": str(tmp_path / "windows")},
        "cwd": tmp_path,
        "encoding": "utf-8",
    }


@pytest.fixture
def table(tmp_path):
    made_up_runs(0.5).replace({"cond": {"B": "日本é"}}).to_csv(tmp_path / "runs.csv", index=False)
    return tmp_path / "runs.csv"


@pytest.fixture
def logs(tmp_path):
    event = assistant(input_tokens=100_000, output_tokens=1000)
    line = event | {"uuid": "1", "sessionId": "s", "timestamp": "2026-03-01T10:00:00Z", "cwd": "C:\\Users\\é\\shop"}
    return write_events(tmp_path / "projects" / "shop" / "s.jsonl", line).parent


@pytest.mark.slow
def test_verdict_and_screen_print_utf_8(on_windows, table, logs):
    assert "Keep (日本é against A)\nCost per successful task fell" in abkit("verdict", table, **on_windows).stdout
    assert "−" in abkit("verdict", EXAMPLE, **on_windows).stdout
    assert abkit("screen", logs, **on_windows).stdout == abkit("screen", logs).stdout != ""
    assert json.loads(abkit("screen", logs, "--json", **on_windows).stdout)["format"]


@pytest.mark.slow
def test_the_pages_are_written(on_windows, table, logs, tmp_path):
    for command, source, words in (("report", table, "日本é"), ("report", EXAMPLE, "−"), ("screen", logs, "$0.21")):
        done = abkit(command, source, "-o", "page.html", **on_windows)
        assert done.returncode == 0, done.stderr
        assert words in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("command", ["collect", "check", "plan", "init"])
def test_collection_says_that_it_needs_wsl(on_windows, command):
    done = abkit(command, EXAMPLE, **on_windows)
    assert done.returncode == 2 and "inside WSL" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.slow
def test_python_draws_a_report_and_says_that_collection_needs_wsl(on_windows):
    script = f"import abkit; print(len(abkit.Report({str(EXAMPLE)!r}).checks().body)); abkit.Explorer; abkit.collect"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, **on_windows)
    assert int(done.stdout) > 0 and "AbkitError: abkit.collect needs Linux or macOS" in done.stderr
