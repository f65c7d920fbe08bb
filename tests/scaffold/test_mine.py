from pathlib import Path

import pytest

from abkit.errors import AbkitError
from abkit.formats.tasks import read_tasks
from abkit.scaffold.mine import mine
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
    assert all(words in task.prompt for words in ("Add half()", "Users asked", "tests/half.py", "bin/verify"))
    assert "a / 2" not in task.prompt and "Signed" not in task.prompt
    assert (out / "long-log.md.template").exists() and contents(project.repo) == before


def test_finding_nothing_says_what_to_do(project):
    with pytest.raises(AbkitError, match="no sound task among 0 commits"):
        mine(project.repo, None, project.root / "mined", limit=8)
    with pytest.raises(AbkitError, match="not a git repository"):
        mine(Path(project.tasks), None, None, limit=8)


def test_a_new_verify_script_serves_old_commits_and_mining_goes_on_where_it_stopped(tmp_path, machine):
    repo, out = tmp_path / "repo", tmp_path / "mined"
    for name in ("base", "carts", "orders"):
        commit(repo, {f"{name}.sh": "done", f"tests/{name}.sh": f"test -f {name}.sh"}, f"Add {name}")
    write_files(repo, {"bin/verify": '#!/bin/sh\nfor test in tests/*.sh; do sh "$test" || exit 1; done\n'})
    for _ in range(2):
        mine(repo, None, out, limit=1)
    assert [task.name for task in read_tasks([out])] == ["add-carts", "add-orders"]
