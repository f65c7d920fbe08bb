"""Whole collections, with the real CLI in this machine's lanes."""

import pytest

import abkit
from abkit.errors import AbkitError
from abkit.formats.experiment import TTL_SECONDS
from abkit.formats.frozen_plan import read_plan
from tests.support import FIX, agent, commit, hook, rewriting

BROKEN = {"calc.py": "def add(a, b):\n    return a - b\n"}


def test_each_run_starts_fresh_and_warm_and_all_that_was_served_is_booked(project, serve):
    look = "pwd; ls; cat built; touch litter"
    stand_in = serve(agent(look, FIX))
    project.task("later", verify="false", commit=commit(project.repo, BROKEN | {"CLAUDE.md": "New.\n"}))
    project.treat(hook(f"grep -q litter && {rewriting(f'{look}; true')}; true"), probe="ls litter")
    (resets := project.root / "resets").touch()
    project.set(setup="pwd > built", reset=f"echo >> {resets}")
    abkit.collect(project.folder, spend=True)

    rows = project.rows
    assert [(row["ok"], row["acted"]) for row in rows] == [(True, False), (True, True), (False, True), (False, False)]
    (seen,) = {request.results[0].text for request in stand_in.seen if request.results}
    assert "litter" not in seen and seen.splitlines()[0] == seen.splitlines()[-1]
    diff = (project.folder / "runs" / "add-1-A.diff").read_text()
    assert "+    return a + b" in diff and "built" not in diff
    assert len(resets.read_text()) >= len(rows)
    assert sum(attempt.cost_usd for attempt in project.attempts) == pytest.approx(sum(stand_in.served_usd))
    # One warm-up for each arm serves every start commit.
    assert [attempt.arm for attempt in project.attempts if attempt.purpose == "warm-up"] == ["A", "B"]
    assert min(row["first_read"] for row in rows) > 4000 and not (project.folder / "pending").exists()


def test_a_task_that_is_green_at_the_start_is_refused_before_any_spend(project, serve):
    stand_in = serve(agent())
    project.task("tidy", verify="true")
    with pytest.raises(AbkitError, match=r"tidy\.md: verify passes at the start.*For a refactoring"):
        abkit.collect(project.folder, spend=True)
    assert stand_in.seen == []


@pytest.mark.slow
def test_an_experiment_keeps_its_commit_while_the_branch_moves_on(project, serve):
    serve(agent(FIX))
    start = commit(project.repo, BROKEN)
    project.set(commit="HEAD")
    abkit.collect(project.folder, spend=True)
    commit(project.repo, {"calc.py": "def add(a, b):\n    return a + b\n"})
    project.set(reps=2)
    abkit.collect(project.folder, spend=True)
    assert (len(project.rows), read_plan(project.folder).tasks) == (4, {"add": start})


@pytest.mark.slow
@pytest.mark.parametrize("regime", ["warm", "cold"])
def test_the_cache_regime_holds_when_the_ttl_runs_out(project, serve, monkeypatch, regime):
    monkeypatch.setitem(TTL_SECONDS, "5m", 4)
    serve(agent(FIX))
    project.set(cache={"regime": regime})
    if regime == "warm":
        project.set(verify="bin/verify && sleep 4.1", reps=2)
    abkit.collect(project.folder, spend=True)
    assert all((row["first_read"] > 0) == (regime == "warm") for row in project.rows)


@pytest.mark.slow
def test_with_an_editable_install_no_lane_verifies_anothers_code(project, either_sandbox, serve):
    """Only the second lane's agent makes the fix, and each lane's .pth file points at its own workspace."""
    serve(agent(f'sleep 1; [ "$ABKIT_LANE" = 2 ] && {FIX}'))
    install = 'python3 -m venv --without-pip .venv && pwd > "$(echo .venv/lib/*/site-packages)/project.pth"'
    project.set(reps=4, setup=install, verify=".venv/bin/python -B tests/check.py")
    abkit.collect(project.folder, spend=True, jobs=2)
    lanes = {(a.rep, a.arm): a.lane for a in project.attempts if a.purpose == "run"}
    assert set(lanes.values()) == {1, 2} and all(lanes[rep, "A"] == lanes[rep, "B"] for rep in range(1, 5))
    assert all(row["ok"] == (lanes[row["rep"], row["cond"]] == 2) for row in project.rows)


def test_lanes_that_share_an_install_are_refused_before_any_spend(project, serve):
    stand_in, shared = serve(agent(FIX)), project.root / "site-packages"
    project.task("add", solution=project.solution)
    project.set(setup=f"ln -sfn $PWD {shared}", verify=f"PYTHONPATH={shared} python3 -B tests/check.py")
    with pytest.raises(AbkitError, match="fails in lane 1"):
        abkit.collect(project.folder, spend=True, jobs=2)
    assert stand_in.seen == []
