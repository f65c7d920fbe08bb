import pytest

from abkit.analysis.commands import family, main_step, prefix, reruns
from abkit.claude.records import Call, Request, Transcript

EDIT, READ = ("Edit", {"file_path": "a.py"}), ("Read", {"file_path": "a.py"})


def call(step):
    """Return a call, given a Bash command or else a tool with its input."""
    tool, tool_input = ("Bash", {"command": step}) if isinstance(step, str) else step
    return Call(tool, tool_input, input_chars=10)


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
        (["git diff", "rtk bypass git diff"], {1: 0}),
        (["rtk bypass pytest"], {0: None}),
        (["rtk git diff --no-compact"], {0: None}),
        (["git diff", "git -C . --no-pager diff"], {1: 0}),
        (["git diff", "git -C . checkout a.py", "git diff"], {}),
        (["git status && git diff", "git diff", "git status"], {1: 0, 2: 0}),
        (["pytest", "source .venv/bin/activate && pytest; echo done"], {1: 0}),
        (["ls | head && pytest a", "ls | head && pytest b"], {}),
        (["pytest", "sed -i s/a/b/ a.py && pytest", "pytest"], {2: 1}),
        (["pytest && pytest"], {}),
        (["F=a; cat $F", "F=b; cat $F"], {}),
        (["pytest", "cat > run.sh <<'EOF'\npytest\nEOF", "pytest"], {}),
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
        ("gh pr view 7", "code hosting", "gh pr"),
        ("tail -n 500 var/app.log", "logs", "tail"),
        ("cargo build", "builds", "cargo build"),
        ("rg needle", "search", "rg"),
        ("cat a.py", "reads", "cat"),
        ("date", "other", "date"),
        ("git -C . diff", "git", "git diff"),
        ("git -C 'my app' -c color.ui=false --no-pager log", "git", "git log"),
        ("rtk bypass git diff", "git", "git diff"),
        ("git status && git diff", "git", "git diff"),
        ("export CI=1 && npm run build && npm test || echo failed", "tests", "npm test"),
        ("(cd 'my app' && pytest) ; git status", "tests", "pytest"),
        ("# Let's look\nls && cat a.py", "reads", "cat"),
        ("grep 'a && pytest' a.py", "search", "grep"),
        ("python3 - <<EOF\npytest = 1\nEOF", "other", "python3"),
        ("echo hello", "other", "echo"),
    ],
)
def test_commands_have_a_family_and_a_prefix(command, expected, start):
    assert (family(call(command)), prefix(command)) == (expected, start)


def test_the_main_step_is_as_typed():
    assert main_step("rm -r build && CI=1 pytest -k 'a;  b' | tail; echo done") == "CI=1 pytest -k 'a;  b' | tail"
    assert main_step("for n in 1 2; do git show HEAD; done") == "git show HEAD"
