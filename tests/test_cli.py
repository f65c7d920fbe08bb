import json
import subprocess
import sys

import pytest

from tests.support import EXAMPLE, abkit, agent, made_up_runs, result, write_events


def test_parse_prints_a_line_for_each_good_file_and_names_the_bad(tmp_path):
    good, table = write_events(tmp_path / "run.jsonl", result()), EXAMPLE / "results.csv"
    done = abkit("parse", table, good, tmp_path / "absent")
    assert done.returncode == 2 and "results.csv: no event" in done.stderr and "absent: cannot read" in done.stderr
    keys = "file cost_usd input output cache_read cache_create turns tools duration_ms is_error cost_estimated outcome"
    assert list(json.loads(done.stdout))[:12] == keys.split()


def test_parse_starts_without_the_heavy_libraries():
    script = "import sys, abkit.cli, abkit.claude.transcript; print({'pandas', 'numpy', 'pydantic'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"


def test_verdict_prints_one_object_for_each_treatment(tmp_path):
    made_up_runs(0.5, arms="ABC").to_csv(tmp_path / "results.csv", index=False)
    done = abkit("verdict", tmp_path, "--json")
    found = [json.loads(line) for line in done.stdout.splitlines()]
    assert done.returncode == 0 and [(c["treatment"], c["verdict"]) for c in found] == [
        ("B", "keep"),
        ("C", "restrict"),
    ]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["verdict", "empty.csv"], "empty.csv: the file is empty"),
        (["report", "empty.csv"], "empty.csv: the file is empty"),
        (["report", EXAMPLE, "-o", "empty.csv"], "ends in .html"),
        (["collect", "."], "no experiment.toml"),
    ],
)
def test_bad_input_exits_2_with_no_traceback(tmp_path, args, message):
    (tmp_path / "empty.csv").touch()
    done = abkit(*args, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "") and message in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(("answer", "code", "runs"), [("", 2, 0), ("n\n", 0, 0), ("y\n", 0, 2)])
def test_collect_shows_the_price_and_asks(project, serve, answer, code, runs):
    stand_in = serve(agent())
    done = abkit("collect", project.folder, input=answer)
    assert done.stderr.index("Worst case: $") < done.stderr.index("Go on?")
    assert (done.returncode, len(project.rows), bool(stand_in.seen)) == (code, runs, bool(runs))


def test_an_ascii_terminal_still_gets_its_verdict():
    done = abkit("verdict", EXAMPLE, env={"PYTHONIOENCODING": "ascii"})
    assert done.returncode == 0 and done.stdout.startswith("Keep")
