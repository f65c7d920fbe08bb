import itertools
import json
import re

import pytest

import abkit
from abkit.errors import AbkitError, Stopped
from abkit.formats.experiment import TTL_SECONDS
from abkit.formats.frozen_plan import read_plan, write_plan
from abkit.harness import grade, runner
from abkit.harness.session import check
from abkit.loopback.server import Reply, bash
from abkit.worker.process import launcher
from example.demo import bundled_cli
from tests.support import FIX, Project, agent, commit, hook, is_task, rewriting, write_files


def paid_runs(stand_in):
    return sum(is_task(request) and not request.results for request in stand_in.seen)


def wrap_cli(project, script):
    write_files(project.root, {"bin/claude": f"#!/bin/sh\nCLI={bundled_cli()}\n{script}\n"})
    project.set(agent={"command": str(project.root / "bin" / "claude")})


def failing(times, reply, model):
    """Answer the first runs' second requests with an error."""
    left = [times]

    def flaky(conversation):
        if is_task(conversation) and conversation.results and left[0]:
            left[0] -= 1
            return reply
        return model(conversation)

    return flaky


def test_pairs_run_back_to_back_in_alternating_order_from_a_fresh_start(project, serve):
    stand_in = serve(agent("pwd; ls; cat built; touch litter", FIX))
    project.task("sum", verify="false", kind="bug")
    project.treat(hook(f"grep -q litter && {rewriting('pwd; ls; cat built; touch litter')}; true"), probe="ls litter")
    (resets := project.root / "resets").touch()
    project.set(reps=2, setup="pwd > built", reset=f"echo >> {resets}")
    abkit.collect(project.folder, spend=True)

    rows = project.rows
    assert [f"{r['task']} {r['cond']}" for r in rows] == [
        "add A",
        "add B",
        "sum B",
        "sum A",
        "add B",
        "add A",
        "sum A",
        "sum B",
    ]
    assert all(row["ok"] == (row["task"] == "add") and row["acted"] == (row["cond"] == "B") for row in rows)
    (seen,) = {request.results[0].text for request in stand_in.seen if request.results}
    assert "litter" not in seen and seen.splitlines()[0] == seen.splitlines()[-1]
    assert "+    return a + b" in (project.folder / "runs" / "add-1-A.diff").read_text()
    assert "built" not in (project.folder / "runs" / "add-1-A.diff").read_text()
    assert len(resets.read_text()) >= len(rows)
    assert sum(attempt.cost_usd for attempt in project.attempts) == pytest.approx(sum(stand_in.served_usd))

    abkit.collect(project.folder, spend=True)
    assert paid_runs(stand_in) == 8


def test_a_task_that_is_green_at_the_start_is_refused_before_any_spend(project, serve):
    stand_in = serve(agent())
    project.task("tidy", verify="true")
    with pytest.raises(AbkitError, match=r"tidy\.md: verify passes at the start.*For a refactoring"):
        abkit.collect(project.folder, spend=True)
    assert stand_in.seen == []


def test_limits_count_with_their_cost_and_verify_decides(project, serve):
    model = agent(FIX, "ls", "ls", "ls")
    serve(lambda c: Reply(calls=[bash("sleep 60")]) if "Be terse" in c.text and len(c.results) == 1 else model(c))
    project.set(agent={"max_turns": 2, "timeout_s": 5})
    abkit.collect(project.folder, spend=True)
    assert [(r["outcome"], r["ok"], r["cost_usd"] > 0, r["cost_estimated"]) for r in project.rows] == [
        ("limit", True, True, False)
    ] * 2


def test_verify_has_a_time_limit(project, either_sandbox, serve):
    serve(agent("echo 'while True: pass' > calc.py"))
    project.set(verify_timeout_s=1)
    abkit.collect(project.folder, spend=True)
    assert [(row["ok"], "verify_timeout" in row["flags"]) for row in project.rows] == [(False, True)] * 2
    assert project.processes() == []


def test_a_cli_that_hangs_after_its_result_is_ended_and_the_run_counts(project, serve, monkeypatch):
    serve(agent(FIX))
    monkeypatch.setattr(launcher, "RESULT_GRACE_S", 0.2)
    wrap_cli(project, '"$CLI" "$@"; [ "$1" = --version ] || exec sleep 600')
    abkit.collect(project.folder, spend=True)
    assert [(row["outcome"], row["ok"]) for row in project.rows] == [("completed", True)] * 2


def test_a_cli_that_updates_itself_stops_collection(project, serve, capsys):
    model, updated = agent(FIX), project.root / "updated"
    serve(lambda conversation: (is_task(conversation) and updated.touch()) or model(conversation))
    wrap_cli(project, f'[ "$1" = --version -a -e {updated} ] && echo 9.9.9 || exec "$CLI" "$@"')
    project.set(reps=2)
    with pytest.raises(Stopped, match=r"version of Claude Code changed from 2\.\S+ to 9\.9\.9"):
        abkit.collect(project.folder, spend=True)
    with pytest.raises(AbkitError, match="since the plan was frozen, the version of Claude Code changed"):
        abkit.collect(project.folder, spend=True)
    assert len(project.rows) == 2
    check(project.folder)
    assert "STALE: since these results were measured, the version of Claude Code" in capsys.readouterr().out


def test_a_server_error_voids_the_attempt_and_books_its_spend(project, serve):
    stand_in = serve(failing(2, Reply("Slow down", status=429), agent(FIX)))
    abkit.collect(project.folder, spend=True)
    void = [attempt for attempt in project.attempts if attempt.void]
    assert [(attempt.void, attempt.cost_usd > 0) for attempt in void] == [("rate_limit", True)] * 2
    assert [row["ok"] for row in project.rows] == [True, True]
    assert sum(attempt.cost_usd for attempt in project.attempts) == pytest.approx(sum(stand_in.served_usd))


LIMIT = {"anthropic-ratelimit-unified-status": "rejected", "anthropic-ratelimit-unified-reset": "4102488000"}


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (Reply("invalid x-api-key", status=401), "Export a valid key"),
        (Reply("Your credit balance is too low to access the API", status=400), "no credit"),
        (Reply("Overloaded", status=529), "4 attempts in a row failed"),
        (Reply("Limit", status=429, headers=LIMIT), "usage limit is reached. Come back after Fri 01 Jan"),
    ],
    ids=["key", "credit", "server", "usage limit"],
)
def test_a_lasting_failure_stops_with_what_to_do_and_resumes(project, serve, monkeypatch, reply, message):
    serve(failing(99, reply, agent(FIX)))
    if reply.headers:
        monkeypatch.setenv("CLAUDE_CODE_OAUTH_TOKEN", "sk-ant-oat01-not-a-real-token")
        project.set(agent={"auth": "subscription"})
    with pytest.raises(Stopped, match=message):
        abkit.collect(project.folder, spend=True)
    assert project.rows == []
    serve(agent(FIX))
    abkit.collect(project.folder, spend=True)
    assert [row["ok"] for row in project.rows] == [True, True]


def test_the_budget_holds_across_lanes_and_resumes_and_ends_in_a_final_look(project, serve):
    stand_in = serve(agent(Reply("word " * 4000, [bash(FIX)])))
    for name in ("b", "c"):
        project.task(name)
    project.set(reps=6, budget_usd=1.3, agent={"max_budget_usd": 0.08})
    for resume in range(3):
        with pytest.raises(Stopped, match="budget"):
            abkit.collect(project.folder, spend=True, jobs=3)
        if not resume:  # as if it had been interrupted just before
            write_plan(project.folder, read_plan(project.folder).model_copy(update={"budget_stop": None}))
    assert read_plan(project.folder).extensions == []
    assert 0.8 < sum(stand_in.served_usd) <= project.config["budget_usd"] and len(project.rows) % 2 == 0
    comparison = abkit.compare(abkit.load(project.folder))
    assert comparison.arms["A"].runs == 6 and any("budget ran out" in warning for warning in comparison.warnings)


def test_a_budget_too_small_for_one_pair_is_refused(project, serve):
    serve(agent())
    project.set(budget_usd=5)
    with pytest.raises(AbkitError, match="next pair could cost"):
        abkit.collect(project.folder, spend=True)


def test_the_users_prices_set_the_worst_case(project, serve):
    serve(agent())
    prices = "input = 1\noutput = 1\ncache_read = 1\nwrite_5m = 9000\nwrite_1h = 1\n"
    (project.folder / "prices.toml").write_text(f"format = 1\n[models.claude-sonnet-5-5]\n{prices}")
    with pytest.raises(AbkitError, match=r"next pair could cost \$[34]\d\d"):
        abkit.collect(project.folder, spend=True)


def test_resuming_refuses_a_changed_design_but_not_a_moved_branch_and_records_an_extension(tmp_path, serve, capsys):
    project = Project(tmp_path)
    commit(project.repo, {"calc.py": "def add(a, b):\n    return a - b\n"})
    serve(agent(FIX))
    project.set(commit="HEAD")
    abkit.collect(project.folder, spend=True)
    config = project.config | {"reps": 2}
    for change, message in (
        ({"agent": {"model": "claude-haiku-5-5"}}, "arm A: model changed from claude-sonnet-5-5 to claude-haiku-5-5"),
        ({"arms": {"A": {}, "B": {"append_system_prompt": "Other."}}}, "arm B: rules changed"),
        ({"verify": "true"}, "task add: the front matter changed"),
    ):
        project.config = config.copy()
        project.set(**change)
        with pytest.raises(AbkitError, match=message):
            abkit.collect(project.folder, spend=True)
    project.config = config
    project.set()
    commit(project.repo, {"calc.py": "def add(a, b):\n    return a + b\n"})
    abkit.collect(project.folder, spend=True)
    assert (len(project.rows), read_plan(project.folder).extensions) == (4, [2])
    project.set(agent={"model": "claude-haiku-5-5"})
    check(project.folder)
    assert "STALE: since these results were measured, arm A: model changed" in capsys.readouterr().out
    project.set(agent={})
    project.task("add", "Fix add, differently.")
    with pytest.raises(AbkitError, match="task add: the prompt changed"):
        abkit.collect(project.folder, spend=True)


def test_one_warm_up_for_each_arm_serves_every_start_commit(project, serve):
    serve(agent(FIX))
    project.task(
        "later", commit=commit(project.repo, {"calc.py": "def add(a, b):\n    return a - b\n", "CLAUDE.md": "New.\n"})
    )
    abkit.collect(project.folder, spend=True)
    assert [attempt.arm for attempt in project.attempts if attempt.purpose == "warm-up"] == ["A", "B"]
    assert len({row["first_read"] for row in project.rows if row["cond"] == "A"}) == 1
    assert min(row["first_read"] for row in project.rows) > 4000


@pytest.mark.parametrize("regime", ["warm", "cold"])
def test_the_cache_regime_holds_when_the_ttl_runs_out(project, serve, monkeypatch, regime):
    monkeypatch.setitem(TTL_SECONDS, "5m", 4)
    monkeypatch.setattr(grade, "SPLIT_S", 3)
    serve(agent(FIX))
    project.set(cache={"regime": regime})
    if regime == "warm":
        project.set(verify="bin/verify && sleep 4.1", reps=2)
    abkit.collect(project.folder, spend=True)
    assert all((row["first_read"] > 0) == (regime == "warm") for row in project.rows)
    assert ["split" in row["flags"] for row in project.rows[:2]] == [False, regime == "warm"]


def test_collection_stops_at_the_first_decisive_look_and_drops_decided_arms(project, serve):
    noise = itertools.count(step=17)

    def model(conversation):
        wordy = "Be wordy" in conversation.text and is_task(conversation)
        return Reply("word " * (4000 * wordy + next(noise) % 50), [] if conversation.results else [bash(FIX)])

    serve(model)
    project.task("sum")
    arms = {"A": {}, "B": {"append_system_prompt": "Be wordy."}, "C": {"append_system_prompt": "Be plain."}}
    project.set(reps=5, stop_early=True, arms=arms, decision={"min_saving": 0.0})
    abkit.collect(project.folder, spend=True, jobs=2)
    runs = abkit.load(project.folder)
    assert (runs.cond == "B").sum() == 8 and abkit.compare(runs, treatment="B").reason == "costs_more"
    assert abkit.compare(runs, treatment="C").reason != "unfinished"


def test_with_an_editable_install_no_lane_verifies_anothers_code(project, either_sandbox, serve):
    """Only the second lane's agent makes the fix, and each lane's .pth file points at its own workspace."""
    serve(agent(f'sleep 1; [ "$ABKIT_LANE" = 2 ] && {FIX}'))
    install = 'python3 -m venv --without-pip .venv && pwd > "$(echo .venv/lib/*/site-packages)/project.pth"'
    project.set(reps=4, setup=install, verify=".venv/bin/python -B tests/check.py")
    abkit.collect(project.folder, spend=True, jobs=2)
    lanes = {(a.rep, a.arm): a.lane for a in project.attempts if a.purpose == "run"}
    assert set(lanes.values()) == {1, 2} and all(lanes[rep, "A"] == lanes[rep, "B"] for rep in range(1, 5))
    assert all(row["ok"] == (lanes[row["rep"], row["cond"]] == 2) for row in project.rows)


def test_progress_shows_runs_spend_and_time_but_no_comparison(project, serve, capsys):
    serve(agent(FIX))
    abkit.collect(project.folder, spend=True)
    progress = capsys.readouterr().err.partition("0/2 runs")[2]
    assert re.search(r"2/2 runs .* left, \$0\.\d\d of \$100\.00 spent", progress) and not re.search(
        r"\b[AB]\b|%", progress
    )
    assert json.loads((project.folder / "plan.json").read_text())["format"] == 1


def test_lanes_that_share_an_install_are_refused_before_any_spend(project, serve):
    stand_in, shared = serve(agent(FIX)), project.root / "site-packages"
    project.task("add", solution=project.solution)
    project.set(setup=f"ln -sfn $PWD {shared}", verify=f"PYTHONPATH={shared} python3 -B tests/check.py")
    with pytest.raises(AbkitError, match="fails in lane 1"):
        abkit.collect(project.folder, spend=True, jobs=2)
    assert stand_in.seen == []


def test_collection_pauses_once_if_every_run_fails(project, serve, monkeypatch, capsys):
    monkeypatch.setattr(runner, "HOPELESS_RUNS", 2)
    serve(agent())
    project.set(reps=2, verify="python3 -m pytset")
    with pytest.raises(Stopped, match="none of the first 2 runs passed"):
        abkit.collect(project.folder, spend=True)
    assert "may fail only because something is not installed" in capsys.readouterr().err
    abkit.collect(project.folder, spend=True)
    assert len(project.rows) == 4
