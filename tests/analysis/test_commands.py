import pytest

from abkit.analysis.commands import family, prefix, reruns
from abkit.files.transcript import Call, Request, Transcript

EDIT, READ = ("Edit", {"file_path": "a.py"}), ("Read", {"file_path": "a.py"})


def call(step):
    return Call(*(("Bash", {"command": step}) if isinstance(step, str) else step), 10)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (["pytest", "pytest"], {1: 0}),
        (["pytest | tail -5", "cd /x && FULL=1 pytest 2>&1 | grep FAIL"], {1: 0}),
        (["pytest", EDIT, "pytest"], {}),
        (["pytest", "sed -i s/a/b/ a.py", "pytest"], {}),
        (["pytest", "echo x > a.py", "pytest"], {}),
        (["pytest", "grep 'a > b' a.py 2>/dev/null", "pytest"], {2: 0}),
        (["pytest a", "pytest b"], {}),
        (["pytest -q a", "pytest -vv --tb=long a"], {1: 0}),
        (["gh pr list --limit 5", "gh pr list --limit 50 --full"], {1: 0}),
        (["git diff", "git diff --cached"], {}),
        ([READ, "ls", READ], {2: 0}),
        ([READ, ("Read", {"file_path": "a.py", "offset": 200})], {}),
        (["git diff", "rtk proxy git diff"], {1: 0}),
        (["rtk recall 9f2"], {0: None}),
    ],
)
def test_a_rerun_is_the_same_fetch_with_no_edit_between(steps, expected):
    assert reruns(Transcript(requests=[Request("", "m", calls=[call(step)]) for step in steps])) == expected


@pytest.mark.parametrize(
    ("command", "expected", "start"),
    [
        ("vendor/bin/phpunit tests", "tests", "vendor/bin/phpunit"),
        ("cd app && python3 -m pytest -q | tail", "tests", "python3 -m pytest"),
        ("git diff HEAD", "git", "git diff"),
        ("tail -n 500 var/app.log", "logs", "tail"),
        ("cargo build", "builds", "cargo build"),
        ("rg needle", "search", "rg"),
        ("cat a.py", "reads", "cat"),
        ("date", "other", "date"),
    ],
)
def test_commands_have_a_family_and_a_prefix(command, expected, start):
    assert (family(call(command)), prefix(command)) == (expected, start)
