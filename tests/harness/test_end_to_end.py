"""Whole collections, with the real CLI in this machine's lanes."""

import pytest

import abkit
from abkit.errors import AbkitError
from abkit.experiment.config import TTL_SECONDS
from abkit.experiment.frozen_plan import read_plan
from tests.support import FIX, agent, commit, hook, rewriting

BROKEN = {"calc.py": "def add(a, b):\n    return a - b\n"}


def test_each_run_starts_fresh_and_warm_and_all_that_was_served_is_booked(project, serve):
    look = "pwd; ls; cat built; touch litter"
    stand_in = serve(agent(look, FIX))
    project.task("later", verify="false", commit=commit(project.repo, BROKEN | {"CLAUDE.md": "New.\n"}))
    project.treat(hook(f"grep -q litter && {rewriting(f'{look}; true')}; true"), probe="echo litter")
    (resets := project.root / "resets").touch()
    project.set(setup="pwd > built", reset=f"echo >> {resets}")
    abkit.collect(project.folder, spend=True)

    rows = project.rows
    assert [(row["ok"], row["acted"]) for row in rows] == [(False, False), (False, True), (True, True), (True, False)]
    (seen,) = {request.results[0].text for request in stand_in.seen if request.results}
    assert "litter" not in seen and seen.splitlines()[0] == seen.splitlines()[-1]
    diff = (project.folder / "runs" / "add-1-A.diff").read_text()
    assert "+    return a + b" in diff and "built" not in diff
    assert len(resets.read_text()) >= len(rows)
    assert sum(attempt.cost_usd for attempt in project.attempts) == pytest.approx(sum(stand_in.served_usd))
    # One warm-up for each arm serves every start commit.
    assert [attempt.arm for attempt in project.attempts if attempt.purpose == "warm-up"] == ["A", "B"]
    assert min(row["first_read"] for row in rows) > 4000 and not (project.folder / "pending").exists()


@pytest.mark.slow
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


@pytest.mark.slow
def test_lanes_that_share_an_install_are_refused_before_any_spend(project, serve):
    stand_in, shared = serve(agent(FIX)), project.root / "site-packages"
    project.task("add", solution=project.solution)
    project.set(setup=f"ln -sfn $PWD {shared}", verify=f"PYTHONPATH={shared} python3 -B tests/check.py")
    with pytest.raises(AbkitError, match="fails in lane 1"):
        abkit.collect(project.folder, spend=True, jobs=2)
    assert stand_in.seen == []


@pytest.mark.slow
def test_arms_that_behave_alike_cost_the_same_though_one_has_other_rules(project, serve):
    serve(agent(FIX))
    project.task("add", "Fix add. " + "It subtracts. " * 400)
    rules = {"A": "Be brief.", "B": "Be brief.", "C": "Be terse."}
    project.set(reps=2, arms={arm: {"append_system_prompt": text, "placebo": True} for arm, text in rules.items()})
    abkit.collect(project.folder, spend=True)
    costs = [row["cost_usd"] for row in project.rows]
    assert len(costs) == 6 and max(costs) < 1.005 * min(costs)


@pytest.mark.slow
def test_the_verdict_names_a_run_whose_grade_is_in_doubt(project, serve):
    serve(agent("echo calc.py > .lintignore"))
    project.set(verify="test -e .lintignore || bin/verify")
    abkit.collect(project.folder, spend=True)
    assert [(row["ok"], "doubt" in row["flags"]) for row in project.rows] == [(True, True)] * 2
    assert "add (A, repetition 1) and add (B, repetition 1)" in " ".join(
        abkit.compare(abkit.load(project.folder)).warnings
    )
    assert (
        "In doubt: verify passes only with the agent's own .lintignore"
        in (project.folder / "runs/add-1-A.verify.log").read_text()
    )
