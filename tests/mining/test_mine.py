import sys
from pathlib import Path

import pytest

from abkit import progress
from abkit.errors import AbkitError, Stopped
from abkit.experiment.tasks import conversations_of, read_tasks
from abkit.harness.free_check import prove_tasks
from abkit.mining import mine as mining
from abkit.mining.mine import mine
from abkit.worker import folders
from abkit.worker.lane import Lane
from tests.support import commit, contents, git, write_files


def test_it_keeps_commits_that_go_from_red_to_green_and_drafts_them_without_the_fix(project):
    calc = "def add(a, b):\n    return a + b\n\n\ndef half(a):\n    return a / 2\n"
    message = "Add half()\n\nUsers asked for it.\nIt is just `return a / 2`.\n\nSigned-off-by: dev"
    good = commit(project.repo, {"calc.py": calc, "tests/half.py": "import calc\nassert calc.half(4) == 2\n"}, message)
    commit(project.repo, {"calc.py": calc + "# tidy\n", "tests/more.py": "assert True\n"}, "Green before and after")
    commit(project.repo, {"calc.py": calc, "tests/broken.py": "assert False\n"}, "Red before and after")
    commit(project.repo, {"calc.py": calc + "# note\n"}, "No tests")
    before, out = contents(project.repo), project.root / "mined"
    for _ in range(2):
        mine(project.repo, None, out, limit=8)
    (task,) = read_tasks([out])
    assert (task.name, task.front.kind, task.front.solution) == ("add-half", "feature", good[:12])
    assert task.front.commit == git(project.repo, "rev-parse", f"{good}^")[:12]
    assert all(
        words in task.prompt for words in ("Add half()", "Users asked", "has no attribute 'half'", "tests/half.py")
    )
    assert "a / 2" not in task.prompt and "Signed" not in task.prompt and "bin/verify" not in task.prompt
    assert (out / "long-log.md.template").exists() and contents(project.repo) == before


def test_finding_nothing_says_what_to_do(project):
    with pytest.raises(AbkitError, match="no sound task among 0 commits"):
        mine(project.repo, None, project.root / "mined", limit=8)
    with pytest.raises(AbkitError, match="jobs is 0"):
        mine(project.repo, None, project.root / "mined", limit=8, jobs=0)
    with pytest.raises(AbkitError, match="not a git repository"):
        mine(Path(project.tasks), None, None, limit=8)


@pytest.mark.slow
def test_a_new_verify_script_serves_old_commits_and_mining_goes_on_where_it_stopped(tmp_path, machine):
    repo, out = tmp_path / "repo", tmp_path / "mined"
    for name in ("base", "carts", "orders"):
        commit(repo, {f"{name}.sh": "done", f"tests/{name}.sh": f"test -f {name}.sh"}, f"Add {name}")
    write_files(repo, {"bin/verify": '#!/bin/sh\nfor test in tests/*.sh; do sh "$test" || exit 1; done\n'})
    for _ in range(2):
        mine(repo, None, out, limit=1)
    assert [task.name for task in read_tasks([out])] == ["add-carts", "add-orders"]


def add_features(project, *names):
    """Commit the fix's successors: for each name, a module and a test that imports it."""
    for name in names:
        commit(project.repo, {f"{name}.py": "done = True\n", f"tests/has_{name}.py": f"import {name}\n"}, f"Add {name}")


@pytest.mark.slow
def test_a_setup_error_is_shown_at_once_and_its_third_repeat_stops_mining(project, capsys):
    add_features(project, *"abcde")
    project.set(setup="echo Loading; echo error: no index at /tmp/try-$$; echo Giving up; exit 1")
    with pytest.raises(AbkitError, match=r"(?s)among 3 commits.*3 commits in a row.*no index.*experiment\.toml"):
        mine(project.repo, None, project.tasks, limit=8, jobs=1)
    _, first, second, third = capsys.readouterr().err.split("[0/8 kept]")
    assert "cannot be set up: error: no index" in first and "    Giving up" in first
    assert "no index" in second and "Giving up" not in second + third


@pytest.mark.slow
def test_different_errors_do_not_stop_mining(project, capsys):
    add_features(project, "good")
    for name in "abc":
        commit(project.repo, {"x.py": f"{name}\n", "tests/x.py": f"import missing_{name}\n"}, f"Fix {name}")
    mine(project.repo, None, project.tasks, limit=1)
    assert (project.tasks / "add-good.md").exists()
    assert capsys.readouterr().err.count("fails at the commit: ModuleNotFoundError") == 3


@pytest.mark.slow
def test_several_jobs_draft_no_more_than_was_asked_and_leave_no_workspace(project):
    add_features(project, *"abcde")
    mine(project.repo, None, project.tasks, limit=4, jobs=3)
    assert len(list(project.tasks.glob("add-?.md"))) == 4
    assert not list(folders.cache_folder().glob("*/lane-*"))


@pytest.mark.slow
def test_tasks_check_does_not_repeat_the_proofs_that_mining_made(project, capsys):
    add_features(project, "a", "b")
    mine(project.repo, None, project.tasks, limit=2)
    prove_tasks(project.folder)
    assert "2 of 3 tasks are proven already" in capsys.readouterr().err


@pytest.mark.slow
def test_no_two_tasks_get_the_same_prompt_even_in_a_later_search(project, capsys):
    for name in "abc":
        test = f"import os\nassert os.path.exists('{name}.py'), 'wrong'\n"
        commit(project.repo, {f"{name}.py": "done = True\n", "tests/total.py": test}, "Fix the total")
    for _ in range(2):
        mine(project.repo, None, project.tasks, limit=2)
    assert len(list(project.tasks.glob("fix-the-total*.md"))) == 1
    assert "another task has the same prompt" in capsys.readouterr().err


@pytest.mark.slow
def test_commits_too_old_for_the_setup_do_not_stop_mining_before_newer_ones_are_tried(project, monkeypatch):
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2025-01-01T12:00:00")
    for name in "abcd":
        commit(project.repo, {f"{name}.py": "1\n" * 60, f"tests/has_{name}.py": f"import {name}\n"}, f"Add {name}")
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2025-02-01T12:00:00")
    commit(project.repo, {"install.sh": "true"})
    add_features(project, "new")
    project.set(setup="sh install.sh")
    mine(project.repo, None, project.tasks, limit=1, jobs=1)
    assert (project.tasks / "add-new.md").exists()


@pytest.mark.slow
def test_one_broken_commit_does_not_put_older_and_larger_ones_last(project, monkeypatch):
    for day, name, lines, test in [
        (1, "large", 40, "import large"),
        (2, "bad", 60, "1 / 0"),
        (3, "tiny", 1, "import tiny"),
    ]:
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"2025-01-0{day}T12:00:00")
        commit(project.repo, {f"{name}.py": "1\n" * lines, "tests/latest.py": f"{test}\n"}, f"Add {name}")
    mine(project.repo, None, project.tasks, limit=1, jobs=1)
    assert (project.tasks / "add-large.md").exists()


@pytest.mark.slow
def test_pytest_is_asked_for_its_failures_and_a_commit_that_only_a_linter_fails_is_skipped(project, capsys):
    test = "import calc\ndef test_tax():\n    assert calc.TAX == 12\n"
    commit(project.repo, {"calc.py": "TAX = 10  # untidy\n"})
    commit(project.repo, {"calc.py": "TAX = 10\n", "tests/test_tidy.py": "def test_tidy(): pass\n"}, "Fix the style")
    commit(project.repo, {"calc.py": "TAX = 12\n", "tests/test_tax.py": test}, "Fix the tax")
    project.set(verify=f"{sys.executable} -m pytest -q && ! grep untidy calc.py")
    mine(project.repo, None, project.tasks, limit=2)
    assert "test_tax > test_tax\n      assert calc.TAX == 12" in (project.tasks / "fix-the-tax.md").read_text()
    assert "its tests pass at the parent" in capsys.readouterr().err


def test_a_full_disk_is_not_blamed_on_the_commit(project, monkeypatch):
    add_features(project, "a")
    project.set(setup="false")
    monkeypatch.setattr(Lane, "is_full", lambda _: True)
    with pytest.raises(Stopped, match="disk is full"):
        mine(project.repo, None, project.tasks, limit=1)


def test_the_prompts_that_need_an_edit_are_listed_and_marked_where_the_agent_cannot_see(project, capsys):
    add_features(project, "a")
    mine(project.repo, None, project.tasks, limit=1)
    file = project.tasks / "add-a.md"
    assert f"{file}: it hardly says what should happen" in capsys.readouterr().err
    assert "# Edit the prompt: it hardly says" in file.read_text()
    assert "hardly" not in read_tasks([file])[0].prompt


@pytest.mark.slow
def test_a_hung_test_is_reported_while_it_hangs_and_is_stopped_long_before_the_experiments_limit(
    project, capsys, monkeypatch
):
    monkeypatch.setattr(progress, "FIRST_NOTICE_S", 0.1)
    monkeypatch.setattr(mining, "HUNG_AFTER_S", 2)
    add_features(project, "a")
    test = "import calc, time\nprint('waiting for done', flush=True)\nwhile not hasattr(calc, 'done'): time.sleep(1)\n"
    calc = (project.repo / "calc.py").read_text()
    commit(project.repo, {"calc.py": calc + "done = True\n", "tests/wait.py": test}, "Fix the hang")
    mine(project.repo, None, project.tasks, limit=1)
    during, after = capsys.readouterr().err.split("skip: hangs at the parent")
    assert "fix-the-hang: verify at the start is still running" in during
    assert "waiting for done" in after and "add-a.md" in after


@pytest.mark.slow
def test_tasks_check_waits_only_once_for_a_verify_that_hangs(project, capsys):
    runs = project.root / "runs"
    runs.mkdir()
    project.set(verify_timeout_s=2, sandbox={"writable": [str(runs)]})
    project.task("add", solution=project.solution, verify=f"bin/verify || (echo >> {runs}/hung; sleep 600)")
    prove_tasks(project.folder)
    assert (runs / "hung").read_text() == "\n"
    assert "verify hangs at the start" in capsys.readouterr().err


def conversations_in(folder):
    found = conversations_of(read_tasks([folder])).values()
    return sorted("".join(task.name.removeprefix("add-") for task in steps) for steps in found)


@pytest.mark.slow
def test_too_few_tasks_for_enough_conversations_stay_single(project, capsys):
    add_features(project, *"abc")
    mine(project.repo, None, project.root / "mined", limit=8, jobs=1)
    assert conversations_in(project.root / "mined") == ["a", "b", "c"]
    assert "These 3 stay single tasks" in capsys.readouterr().err


@pytest.mark.slow
def test_neighbours_make_conversations_whatever_their_clocks_say_and_mining_again_only_adds(project, monkeypatch):
    monkeypatch.setattr(mining, "FEWEST_CONVERSATIONS", 2)
    add_features(project, "a")
    git(project.repo, "switch", "-qc", "side")
    for name, year in {"b": 2021, "c": 2020}.items():  # before their parents
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"{year}-01-01T12:00:00Z")
        add_features(project, name)
    monkeypatch.delenv("GIT_COMMITTER_DATE")
    git(project.repo, "switch", "-q", "main")
    git(project.repo, "merge", "--no-ff", "-m", "Merge branch 'side'", "side")
    add_features(project, *"de")
    mine(project.repo, None, out := project.root / "mined", limit=8, jobs=1, prompts=2)
    assert conversations_in(out) == ["ab", "cd", "e"]

    (out / "add-a.md").unlink()  # it is mined again, and would give its conversation the name that b's has
    before = contents(out)
    add_features(project, "f")
    mine(project.repo, None, out, limit=8, jobs=1, prompts=2)
    assert conversations_in(out) == ["af", "b", "cd", "e"] and contents(out).items() > before.items()
