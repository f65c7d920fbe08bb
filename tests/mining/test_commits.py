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
