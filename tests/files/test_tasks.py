import pytest

from abkit.errors import AbkitError
from abkit.files.tasks import read_task, read_tasks, task_text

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
