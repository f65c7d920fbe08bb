"""One job at a time, with the real CLI."""

import pytest

from abkit.harness import voids
from abkit.loopback.server import Reply, bash
from abkit.worker.ending import Ending
from abkit.worker.process import launcher
from example.demo import bundled_cli
from tests.support import FIX, agent, write_files

USAGE_LIMIT = {"anthropic-ratelimit-unified-status": "rejected", "anthropic-ratelimit-unified-reset": "4102488000"}


@pytest.mark.parametrize(("limit", "last"), [({"max_turns": 2}, "ls"), ({"timeout_s": 4}, "sleep 60")])
def test_a_run_that_meets_a_limit_counts_with_its_cost_and_verify_decides(project, serve, limit, last):
    serve(agent(FIX, last, "ls", "ls"))
    project.set(agent=limit)
    finished, run, graded = project.run_job()
    assert (voids.outcome_of(run, finished), voids.find_void(run, finished, "")) == ("limit", None)
    assert graded.grade.passed and run.cost_usd > 0 and not run.cost_estimated


def test_verify_has_a_time_limit(project, either_sandbox, serve):
    serve(agent("echo 'while True: pass' > calc.py"))
    project.set(verify_timeout_s=0.5)
    grade = project.run_job()[2].grade
    assert (grade.passed, grade.flags, project.processes()) == (False, ["verify_timeout"], [])


def test_a_cli_that_hangs_after_its_result_is_ended_and_the_run_counts(project, serve, monkeypatch):
    serve(agent(FIX))
    monkeypatch.setattr(launcher, "RESULT_GRACE_S", 0.2)
    write_files(project.root, {"bin/claude": f'#!/bin/sh\n{bundled_cli()} "$@"; exec sleep 600\n'})
    project.set(agent={"command": str(project.root / "bin" / "claude")})
    finished, run, graded = project.run_job()
    assert (finished.ending, run.outcome, graded.grade.passed) == (Ending.HUNG, "completed", True)


@pytest.mark.parametrize(
    ("reply", "reason", "message"),
    [
        (Reply("invalid x-api-key", status=401), "authentication_failed", "Export a valid key"),
        (Reply("Your credit balance is too low to access the API", status=400), "billing_error", "no credit"),
        (Reply("Limit", status=429, headers=USAGE_LIMIT), "usage_limit", "Come back after Fri 01 Jan"),
        (Reply("Slow down", status=429), "rate_limit", "None"),
        (Reply("Overloaded", status=529), "server_error", "None"),
    ],
    ids=["key", "credit", "usage limit", "rate limit", "server"],
)
def test_the_apis_failures_are_told_apart_and_their_spend_is_known(project, serve, export, reply, reason, message):
    stand_in = serve(agent(Reply(calls=[bash("ls")]), reply))
    if reply.headers:
        export({"CLAUDE_CODE_OAUTH_TOKEN": "sk-ant-oat01-not-a-real-token"})
        project.set(agent={"auth": "subscription"})
    finished, run, _ = project.run_job()
    void = voids.find_void(run, finished, "")
    assert void.reason == reason and message in str(void.stop)
    assert run.cost_usd == pytest.approx(sum(stand_in.served_usd))
