import pytest

from abkit.mining import commits
from abkit.mining.commits import candidates
from tests.support import commit, git


def merge(repo, message, *commits):
    git(repo, "checkout", "-qB", "topic")
    for files, subject in commits:
        commit(repo, files, subject)
    git(repo, "checkout", "-q", "main")
    git(repo, "merge", "--no-ff", "-m", message, "topic")
    return git(repo, "rev-parse", "HEAD")


def test_commits_about_the_tests_or_only_the_project_files_are_left_out(tmp_path):
    repo = tmp_path / "repo"
    commit(repo, {})
    commit(repo, {"a.py": "1\n", "tests/a.py": "1\n"}, "Split the tests into modules")
    commit(repo, {"package.json": "{}\n", "tox.ini": "\n", "tests/a.py": "2\n"}, "Support more versions")
    commit(repo, {"a.py": "2\n", "CHANGES": "x\n", "tests/a.py": "3\n"}, "Fix a")
    (found,) = candidates(repo)
    assert (found.subject, found.code, found.code_lines, found.changelogs) == ("Fix a", ["a.py"], 2, ["CHANGES"])


def test_a_change_that_was_reverted_is_left_out(tmp_path):
    repo = tmp_path / "repo"
    commit(repo, {})
    for name in "ab":
        commit(repo, {f"{name}.py": "1\n", f"tests/{name}.py": "1\n"}, f"Add {name}")
    git(repo, "revert", "--no-edit", "HEAD")
    assert [each.subject for each in candidates(repo)] == ["Add a"]


def test_substantial_and_recent_work_comes_first_and_upkeep_last(tmp_path, monkeypatch):
    repo = tmp_path / "repo"
    commit(repo, {})
    changes = [("Fix old", 2019, 60), ("Totals show tax", 2024, 60), ("Fix a line", 2025, 1), ("Deprecate", 2025, 60)]
    for number, (subject, year, lines) in enumerate(changes):
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"{year}-06-01T12:00:00")
        commit(repo, {f"m{number}.py": "x\n" * lines, f"tests/t{number}.py": "1\n"}, subject)
    assert [(each.subject, each.kind) for each in candidates(repo)] == [
        ("Totals show tax", "feature"),
        ("Fix a line", "bug"),
        ("Fix old", "bug"),
        ("Deprecate", "upkeep"),
    ]


def test_a_branch_is_one_change_only_if_none_of_its_commits_is(tmp_path):
    repo = tmp_path / "repo"
    base = commit(repo, {"a.py": "0\n"})
    untitled = merge(
        repo, "Merge pull request #1 from x/y", ({"tests/a.py": "1\n"}, "Show the fault"), ({"a.py": "1\n"}, "Fix a")
    )
    merge(repo, "Merge pull request #2 from x/y\n\nAdd b", ({"b.py": "1\n"}, "wip"), ({"tests/b.py": "1\n"}, "more"))
    merge(repo, "Merge pull request #3 from x/y\n\nTwice", ({"c.py": "1\n", "tests/c.py": "1\n"}, "Add c"))
    found = candidates(repo)
    assert [each.subject for each in found] == ["Fix a", "Add c", "Add b"]
    assert (found[0].parent, found[0].sha) == (base, untitled)


@pytest.mark.parametrize(
    "subject",
    [
        "split tests into modules, use pytest",
        "Fixed tests for 3.3",
        "test(cart): cover totals",
        "fix(tests): wait for the server",
        "Add failing test case",
        'Revert "Round totals"',
        "Merge branch 'stable'",
    ],
)
def test_work_on_the_tests_and_reverts_are_no_tasks(subject):
    assert commits.is_no_task(subject)


@pytest.mark.parametrize(
    "subject",
    ["Fix the parser and add a test", "Round totals, with tests", "Fix the latest contest", "Make re.test() lazy"],
)
def test_a_fix_that_mentions_tests_is_a_task(subject):
    assert not commits.is_no_task(subject)


@pytest.mark.parametrize(
    ("subject", "is_upkeep"),
    [
        ("deprecate carts", True),
        ("[v4] Deprecate `cart.add`", True),
        ("fix(deps): router@^2.0.0", True),
        ("chore: sort imports", True),
        ("Rename the cart", True),
        ("fix(cart): round totals (#12)", False),
        ("Totals may be negative", False),
    ],
)
def test_upkeep_is_told_from_fixes_and_features(subject, is_upkeep):
    assert (commits.kind(subject) == "upkeep") == is_upkeep


def test_a_label_decides_the_kind_and_is_no_part_of_the_prompt():
    subject = "fix(cart): add tax only once (closes #7) (#12)"
    assert (commits.kind(subject), commits.plain(subject)) == ("bug", "add tax only once")


def test_a_name_before_a_colon_is_no_label():
    assert commits.plain("TextWrapper: stop closing the buffer") == "TextWrapper: stop closing the buffer"
