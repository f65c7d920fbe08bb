import gc
import io
import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from abkit import cli, notebook
from abkit.harness import collection
from tests.support import EXAMPLE, abkit, agent, made_up_runs, result, write_events


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run the command line in this process, from `tmp_path`, with `answer` as its input."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda number, handler: None)
    monkeypatch.setattr(gc, "disable", lambda: None)

    def run(*args, answer=""):
        monkeypatch.setattr(sys, "argv", ["abkit", *map(str, args)])
        monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return subprocess.CompletedProcess(args, ended.value.code, *capsys.readouterr())

    return run


def test_parse_prints_a_line_for_each_good_file_and_names_the_bad(run, tmp_path):
    good, table = write_events(tmp_path / "run.jsonl", result()), EXAMPLE / "results.csv"
    done = run("parse", table, good, tmp_path / "absent")
    assert done.returncode == 2 and "results.csv: no event" in done.stderr and "absent: cannot read" in done.stderr
    keys = "file cost_usd input output cache_read cache_create turns tools duration_ms is_error cost_estimated outcome"
    assert list(json.loads(done.stdout))[:12] == keys.split()


def test_parse_runs_without_the_heavy_libraries():
    transcript = next((EXAMPLE / "raw").iterdir())
    command = [sys.executable, "-X", "importtime", "-m", "abkit", "parse", transcript]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "msgspec" in imported and not imported & {"pandas", "numpy", "pydantic", "chardet"}


def test_verdict_prints_one_object_for_each_treatment(run, tmp_path):
    made_up_runs(0.5, arms="ABC").to_csv(tmp_path / "results.csv", index=False)
    done = run("verdict", tmp_path, "--json")
    verdicts = [(found["treatment"], found["verdict"]) for found in map(json.loads, done.stdout.splitlines())]
    assert (done.returncode, verdicts) == (0, [("B", "keep"), ("C", "restrict")])


def test_an_ascii_terminal_still_gets_its_verdict(run, monkeypatch):
    terminal = io.TextIOWrapper(io.BytesIO(), encoding="ascii", write_through=True)
    terminal.isatty = lambda: True
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", terminal)
        assert run("verdict", EXAMPLE).returncode == 0
    shown = terminal.buffer.getvalue()
    assert shown.startswith(b"Keep") and b"?" in shown


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["verdict", "empty.csv"], "empty.csv: the file is empty"),
        (["report", EXAMPLE, "-o", "empty.csv"], "ends in .html"),
        (["collect", "."], "no experiment.toml"),
    ],
)
def test_bad_input_exits_2_with_a_message(run, tmp_path, args, message):
    (tmp_path / "empty.csv").touch()
    done = run(*args)
    assert (done.returncode, done.stdout) == (2, "") and message in done.stderr


@pytest.mark.slow
def test_bad_input_to_the_reports_notebook_exits_2_with_no_traceback(tmp_path):
    (tmp_path / "empty.csv").touch()
    done = abkit("report", "empty.csv", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert "empty.csv: the file is empty" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("source", "folders", "page"),
    [
        ("trial", ["trial"], "trial.html"),
        ("trial/results.csv", ["trial", "reports"], "reports/trial.html"),
        ("trial/march.csv", ["trial"], "march.html"),
    ],
)
def test_a_report_is_named_after_its_source(run, monkeypatch, source, folders, page):
    for folder in folders:
        Path(folder).mkdir()
    saved = []
    monkeypatch.setattr(notebook, "run", lambda path, parameters: notebook.Executed(None, needs_consent=False))
    monkeypatch.setattr(notebook, "save", lambda executed, output, folder: saved.append(output))
    assert (run("report", source).returncode, saved) == (0, [Path(page)])


@pytest.mark.parametrize(
    ("answer", "code", "agreed"), [("", 2, []), ("\n", 0, [False]), ("no\n", 0, [False]), (" Yes\n", 0, [True])]
)
def test_only_a_yes_agrees_to_spend(run, monkeypatch, answer, code, agreed):
    answers = []
    monkeypatch.setattr(collection, "collect", lambda experiment, spend, jobs: answers.append(spend()))
    assert (run("collect", ".", answer=answer).returncode, answers) == (code, agreed)


@pytest.mark.slow
@pytest.mark.parametrize(("answer", "code", "runs"), [("", 2, 0), ("n\n", 0, 0), ("y\n", 0, 2)])
def test_collect_shows_the_price_and_asks(project, serve, answer, code, runs):
    stand_in = serve(agent())
    done = abkit("collect", project.folder, input=answer)
    assert done.stderr.index("Worst case: $") < done.stderr.index("Go on?")
    assert (done.returncode, len(project.rows), bool(stand_in.seen)) == (code, runs, bool(runs))
