import random
import re

import pytest

from abkit.errors import AbkitError
from abkit.experiment.tasks import FrontMatter, Task, read_task, read_tasks, task_text
from tests.support import ROOT

TASK = (
    "---\nkind: bug  # a note\ncommit: 1234e56\nsolution: 0012345\nprotect: tests/**\nreveal_tests: "
    "false\n---\nFix the café.\n"
)


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "t.md").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_task(tmp_path / "t.md")

    return read


def test_commits_stay_text(read):
    front = read(TASK).front
    assert (front.commit, front.solution, front.protect, front.reveal_tests) == (
        "1234e56",
        "0012345",
        ["tests/**"],
        False,
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_task_written_on_windows_reads_like_a_clean_one(read, encoding):
    assert read(TASK.replace("\n", "\r\n").replace("tests/", "tests\\").encode(encoding)) == read(TASK)


def test_a_written_task_reads_back(read):
    assert read(task_text(read(TASK))) == read(TASK)


def test_front_matter_is_optional(read):
    assert read("Fix it.\n\n---\n\nThanks.").prompt == "Fix it.\n\n---\n\nThanks."


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("---\nkind: bug\nverfy: x\n---\nGo", "line 3: unknown key 'verfy'. Did you mean 'verify'"),
        ("---\nkind: bug\nkind: logs\n---\nGo", "line 3: kind is given twice"),
        ("---\nverify: a: b\n---\nGo", "line 2: the front matter is not valid YAML"),
        ("---\nverify: “make”\n---\nGo", "line 2: verify is in curly quotes"),
        ("---\nkind: bug\nGo", "never closed"),
        ("# Title\n---\nkind: bug\n---\nGo", "line 2: front matter must open the file"),
        ("---\nkind: bug\n---\n", "prompt is empty"),
        ("/login returns 500", "one of its own commands"),
        ("x" * 1_000_001, "limit of 1 MB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_task_is_refused_with_its_place(read, text, message):
    with pytest.raises(AbkitError, match=f"t.md.*{message}"):
        read(text)


def test_a_folders_readme_is_no_task(tmp_path):
    for name in ("README.md", "_x.md", "notes.txt"):
        (tmp_path / name).write_text("Go")
    assert [task.name for task in read_tasks([tmp_path])] == ["_x"]


def test_a_task_in_windows_1251_is_read(read):
    prompt = "Экспорт теряет последнюю строку. Исправь."
    assert read(f"---\nkind: bug\nverify: pytest\n---\n{prompt}\n".encode("cp1251")).prompt == prompt


@pytest.mark.parametrize(
    "command",
    [
        "! grep -q old_name src/x && pytest",
        "! grep -q 'a: b' src/x",
        "[ -f x ] && y",
        "[[ -f x ]]",
        "[ ! -e x ]",
        'grep -q "a #b" x && pytest',
        "grep -q 'issue #12' x  # a note",
        r"grep -q '\bold\b' x",
    ],
)
def test_a_command_is_read_as_typed(read, command):
    assert read(f"---\nverify: {command}\nkind: bug\n---\nGo").front == FrontMatter(verify=command, kind="bug")


@pytest.mark.parametrize(
    ("typed", "command"),
    [
        ("pytest   # it's quick", "pytest"),
        ("pytest -k 'a or b' # a note", "pytest -k 'a or b'"),
        ("'! grep -q ''a #b'' x'", "! grep -q 'a #b' x"),
        (r'"pytest -k \"a\"\nruff"', 'pytest -k "a"\nruff'),
        ("\tpytest\t-q", "pytest -q"),
        ("\n  pytest", "pytest"),
        ("pytest &&\n  ruff check", "pytest && ruff check"),
        ("pytest\n  -q\n  && ruff check", "pytest -q && ruff check"),
        ("|\n  ! grep '#' x\n  pytest", "! grep '#' x\npytest\n"),
        (">-\n  pytest\n  tests", "pytest tests"),
    ],
)
def test_yamls_own_ways_to_write_a_command_keep_their_meaning(read, typed, command):
    assert read(f"---\nverify: {typed}\n---\nGo").front.verify == command


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("pytest\n  ruff check", "put && between them"),
        ("\n  pytest\n  ruff check", "put && between them"),
        ("'pytest\n  ruff check'", "put && between them"),
        ("pytest \\\n  -q", "write it on one line"),
        ("pytest\nruff check", r"Write `verify: \|`"),
        ("! grep -q x y\n  pytest", r"Write `verify: \|`"),
        ("\n  - pytest\n  - ruff check", "as a list"),
        ('"$PYTHON" -m pytest', r"Write `verify: \|`"),
        ("{ pytest; }", "as a list or a table"),
        ("*.sh", r"Write `verify: \|`"),
        ("&tests pytest", "would drop &tests"),
        ("!grep -q x y", "starts with !"),
        ("\n  ! grep -q x y", "starts with !"),
        (r""" "grep '\bold' x" """, "changes the backslashes"),
        ("grep -q 'a\tb' x", "a tab between quotes"),
        ("pytest\nprotect: [tests/**, !tests/data ]", "starts with !"),
    ],
)
def test_a_command_that_yaml_would_change_is_refused_with_the_fix(read, typed, message):
    with pytest.raises(AbkitError, match=rf"t.md, line \d: .*{message}"):
        read(f"---\nverify: {typed}\n---\nGo")


@pytest.mark.parametrize(
    "header", ["solution: 9b1d2e7\n---", "verify: pytest\n", "# A note\ntitle: x\nsolution: 9b1d2e7\n---"]
)
def test_front_matter_that_is_never_opened_is_refused(read, header):
    with pytest.raises(AbkitError, match="between two lines of ---"):
        read(f"{header}\nGo")
    assert read(f"---\n---\n{header}\nGo").prompt == f"{header}\nGo"


def test_a_prompt_may_mention_a_key(read):
    prompt = "Fix the reader, which fails on:\n\nkind: Pod\n---\nThanks."
    assert read(prompt).prompt == prompt


def test_any_command_that_abkit_writes_reads_back(read, tmp_path):
    chance = random.Random(0)
    words = ["pytest", "!", "[", "-f", "#", "'a b'", '"', "'", "&x", "*", "a:", "&&", "\\", "\n", "é", "x" * 300]
    for _ in range(200):
        front = FrontMatter(verify=" ".join(chance.choices(words, k=chance.choice([1, 3, 60]))))
        assert read(task_text(Task("t", "Go", front, tmp_path))).front == front


def test_the_references_example_is_read_without_its_comments(read):
    example = re.search(r"```markdown\n(.*?)```", (ROOT / "docs" / "reference.md").read_text(), re.S)[1]
    assert read(example).front == FrontMatter(
        kind="bug",
        conversation="exports",
        step=2,
        commit="4f2a9c1",
        solution="9b1d2e7",
        verify="pytest tests/test_export.py",
        protect=["tests/**"],
    )


@pytest.mark.parametrize(
    ("front", "message"),
    [
        ("conversation: chat\nstep: 2", r"b\.md: step 2 of the conversation 'chat' is also in a\.md"),
        ("conversation: chat", r"b\.md: conversation and step go together"),
        ("step: 1", r"b\.md: conversation and step go together"),
        ("conversation: c\nstep: 1", r"c\.md: a conversation has this task's name"),
    ],
)
def test_an_unclear_order_of_steps_is_refused(tmp_path, front, message):
    for name, keys in {"a": "conversation: chat\nstep: 2", "b": front, "c": "kind: bug"}.items():
        (tmp_path / f"{name}.md").write_text(f"---\n{keys}\n---\nFix it.\n")
    with pytest.raises(AbkitError, match=message):
        read_tasks([tmp_path])


def test_steps_are_ordered_by_number_and_may_have_gaps(tmp_path):
    for name, step in {"a": 10, "b": 9, "c": 1}.items():
        (tmp_path / f"{name}.md").write_text(f"---\nconversation: chat\nstep: {step}\n---\nFix it.\n")
    assert [task.name for task in read_tasks([tmp_path])] == ["c", "b", "a"]
