"""One job at a time, with the real CLI."""

import sys

import pytest

from abkit.claude.stand_in import Reply, bash
from abkit.experiment.config import Arm
from abkit.harness.runner import End, how_it_ended
from abkit.worker import launcher
from abkit.worker.command import Ending
from example.demo import bundled_cli
from tests.support import FIX, agent, write_files

USAGE_LIMIT = {"anthropic-ratelimit-unified-status": "rejected", "anthropic-ratelimit-unified-reset": "4102488000"}


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "last"), [({"max_turns": 2}, "ls"), ({"timeout_s": 4}, "sleep 60")])
def test_a_run_that_meets_a_limit_counts_with_its_cost_and_verify_decides(project, serve, limit, last):
    serve(agent(FIX, last, "ls", "ls"))
    project.set(agent=limit)
    finished, run, graded = project.run_job()
    assert how_it_ended(run, finished, Arm()) == End("limit")
    assert graded.grade.passed and run.cost_usd > 0 and not run.cost_estimated


@pytest.mark.slow
def test_verify_has_a_time_limit(project, either_sandbox, serve):
    serve(agent("echo 'while True: pass' > calc.py"))
    project.set(verify_timeout_s=0.5)
    grade = project.run_job()[2].grade
    assert (grade.passed, grade.flags, project.processes()) == (False, ["verify_timeout"], [])


@pytest.mark.slow
def test_a_cli_that_hangs_after_its_result_is_ended_and_the_run_counts(project, serve, monkeypatch):
    serve(agent(FIX))
    monkeypatch.setattr(launcher, "RESULT_GRACE_S", 0.2)
    write_files(project.root, {"bin/claude": f'#!/bin/sh\n{bundled_cli()} "$@"; exec sleep 600\n'})
    project.set(agent={"command": str(project.root / "bin" / "claude")})
    finished, run, graded = project.run_job()
    assert (finished.ending, run.outcome, graded.grade.passed) == (Ending.HUNG, "completed", True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reply", "reason", "message"),
    [
        (Reply("invalid x-api-key", status=401), "authentication_failed", "Export a valid key"),
        (Reply("Your credit balance is too low to access the API", status=400), "billing_error", "no credit"),
        (Reply("Limit", status=429, headers=USAGE_LIMIT), "usage_limit", "Come back after Fri 01 Jan"),
        (Reply("Slow down", status=429), "rate_limit", "None"),
        (Reply("Overloaded", status=529), "server_error", "None"),
        (Reply("Rate limit reached for this deployment", status=429), "rate_limit", "None"),
        (Reply("Slow down", status=429, headers={"request-id": "of-a-subscription"}), "rate_limit", "None"),
        (Reply("You have reached your specified API usage limits.", status=400), "spend_cap", "its spend cap"),
        (Reply("Payment required", status=402), "billing_error", "no credit"),
    ],
    ids=["key", "credit", "usage limit", "rate limit", "server", "gateway", "subscription", "cap", "402"],
)
def test_the_apis_failures_are_told_apart_and_their_spend_is_known(project, serve, export, reply, reason, message):
    stand_in = serve(agent(Reply(calls=[bash("ls")]), reply))
    if reply.headers:
        export({"CLAUDE_CODE_OAUTH_TOKEN": "sk-ant-oat01-not-a-real-token"})
        project.set(agent={"auth": "subscription"})
    finished, run, _ = project.run_job()
    end = how_it_ended(run, finished, Arm())
    assert end.void == reason and message in str(end.stop)
    assert run.cost_usd == pytest.approx(sum(stand_in.served_usd))


def answers(*replies, then):
    """A model whose first requests on a task get these replies."""
    left = list(replies)
    return lambda request: left.pop(0) if left else then(request)


@pytest.mark.slow
def test_a_run_waits_as_long_as_a_rate_limit_asks_and_is_void_if_its_time_runs_out(project, serve, monkeypatch):
    stand_in = serve(agent("ls", Reply("Slow down", status=429, headers={"retry-after": "90"})))
    monkeypatch.delenv("CLAUDE_CODE_MAX_RETRIES")
    project.set(agent={"timeout_s": 6})
    finished, run, _ = project.run_job()
    assert run.waited_s >= 90 and len(stand_in.seen) == 2
    assert how_it_ended(run, finished, Arm()) == End("infrastructure", "its time went on waiting for the API")


@pytest.mark.slow
def test_a_run_that_has_waited_out_an_overload_counts(project, serve, monkeypatch):
    serve(answers(Reply("Overloaded", status=529), then=agent(FIX)))
    monkeypatch.delenv("CLAUDE_CODE_MAX_RETRIES")
    finished, run, graded = project.run_job()
    assert run.waited_s > 0 and not how_it_ended(run, finished, Arm()).void and graded.grade.passed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reply", "reason"),
    [(Reply("Overloaded", status=529), "server_error"), (Reply("prompt is too long", status=400), "")],
)
def test_a_run_is_void_if_the_api_fails_its_sub_agent(project, serve, reply, reason):
    main = agent(("Agent", {"description": "Look", "prompt": "Look around.", "subagent_type": "general-purpose"}), FIX)
    serve(lambda request: reply if request.prompt == "Look around." else main(request))
    finished, run, _ = project.run_job()
    assert run.outcome == "completed" and how_it_ended(run, finished, Arm()).void == reason


@pytest.mark.slow
@pytest.mark.parametrize(("arm", "is_bare"), [({}, False), ({"args": ["--bare"]}, True)])
def test_a_run_with_three_tools_is_bare_only_under_that_flag(project, serve, arm, is_bare):
    serve(agent(FIX))
    project.treat(**arm)
    project.set(agent={"tools": ["Bash", "Edit", "Read"]})
    assert project.run_job("B")[1].bare == is_bare


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_protected_file_whose_name_is_not_utf_8_does_not_lose_the_run(project, serve):
    serve(agent(FIX, "python3 -c \"open(b'tests/caf' + bytes([233]), 'w')\""))
    grade = project.run_job()[2].grade
    assert (grade.passed, grade.flags) == (True, ["protected"])
