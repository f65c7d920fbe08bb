"""A proxy or a wrapper is on the way of every request of its arm, and the check proves it."""

import json
import os
import re
import signal
import subprocess
import sys

import psutil
import pytest

import abkit
from abkit.harness.free_check import check
from tests.lookalikes import proxy, server
from tests.support import FIX, agent, is_task, wait_for, write_files

pytestmark = pytest.mark.slow


def test_only_its_arm_goes_through_a_proxy_and_the_check_shows_what_changed(project, either_sandbox, serve, capsys):
    project.treat(proxy=f"sleep 1; {proxy(project.folder)}", probe="seq 100")
    project.set(reps=2)
    stand_in = serve(agent("seq 100", FIX))
    abkit.collect(project.folder, spend=True, jobs=2)
    shown = capsys.readouterr().err
    assert "went through the proxy" in shown and "the result of `seq 100`" in shown
    results = [request.results[0].text for request in stand_in.seen if is_task(request) and len(request.results) == 2]
    assert sorted(text == "[trimmed by the proxy]" for text in results) == [False, False, True, True]
    assert all(row["ok"] and row["acted"] == (row["cond"] == "B") for row in project.rows)
    assert project.processes() == []


@pytest.mark.parametrize(
    ("mode", "words"), [("chatty", "API calls of its own"), ("liar", "altered the reported usage")]
)
def test_a_proxy_that_hides_a_part_of_the_bill_is_refused(project, serve, mode, words):
    project.treat(proxy=proxy(project.folder, mode))
    stand_in = serve(agent(FIX))
    with pytest.raises(abkit.AbkitError, match=f"{words}.*true cost"):
        abkit.collect(project.folder, spend=True)
    assert stand_in.seen == []


@pytest.mark.parametrize(
    ("arm", "message"),
    [
        ({"command": "env ANTHROPIC_BASE_URL=$ABKIT_UPSTREAM claude"}, "its proxy is bypassed"),
        ({"settings": {"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1"}}}, "would be bypassed, because hook.json"),
        ({"proxy": "echo Unknown option; exit 4"}, r"(?s)the proxy exited 4 before it listened.*Unknown option"),
        ({"proxy": "python3 -m http.server -b 127.0.0.1 $ABKIT_PORT"}, r"no request reached.*\$ABKIT_UPSTREAM"),
        ({"probe": "echo short"}, "did not change the result of `echo short`"),
        ({"command": "no-such-wrapper claude"}, r"arms\.B\.command 'no-such-wrapper' was not found"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_broken_route_is_refused(project, arm, message):
    project.treat(**{"proxy": proxy(project.folder)} | arm)
    with pytest.raises(abkit.AbkitError, match=message):
        check(project.folder)
    assert project.processes() == []


def test_a_proxy_is_refused_where_a_cloud_account_would_pass_it_by(project, export):
    export({"CLAUDE_CODE_USE_BEDROCK": "1"})
    project.treat(proxy=proxy(project.folder))
    with pytest.raises(abkit.AbkitError, match="would be bypassed: with your account with Amazon Bedrock"):
        check(project.folder)


def test_in_the_check_a_proxy_gets_no_real_key(project, export):
    export({"ANTHROPIC_API_KEY": "the-real-api-key-1", "ANTHROPIC_AUTH_TOKEN": "the-real-token-2"})
    env = {"UPSTREAM_KEY": "$ANTHROPIC_API_KEY", "HEADER": "Bearer $ANTHROPIC_AUTH_TOKEN"}
    project.treat(proxy=f'test -n "$UPSTREAM_KEY" && ! env | grep -q the-rea[l] && {proxy(project.folder)}', env=env)
    check(project.folder)
    assert project.attempts == []


def test_a_wrapper_configures_its_own_home_and_starts_its_own_proxy(project, either_sandbox, serve, machine):
    script = f"""#!/bin/sh
        echo Wrapped. | tee ~/.claude/CLAUDE.md; cp "$ABKIT_EXPERIMENT/servers.json" ~/.claude.json
        {proxy(project.folder)} >/dev/null 2>&1 &
        until python3 -c "import socket; socket.create_connection(('127.0.0.1', $ABKIT_PORT))" 2>/dev/null; do :; done
        shift 2; ANTHROPIC_BASE_URL=http://127.0.0.1:$ABKIT_PORT exec claude "$@"
    """
    write_files(project.folder, {"wrap": script, "servers.json": json.dumps({"mcpServers": {"own": server("get_it")}})})
    project.treat(command="$ABKIT_EXPERIMENT/wrap launch --")
    stand_in = serve(agent("seq 100", FIX))
    abkit.collect(project.folder, spend=True)
    assert "Wrapped." in stand_in.seen[-1].text and stand_in.seen[-1].results[0].text == "[trimmed by the proxy]"
    assert [(row["ok"], row["acted"]) for row in project.rows] == [(True, False), (True, True)]
    assert abkit.load(project.folder).attrs["warnings"] == []
    assert "$ABKIT_EXPERIMENT/wrap launch --" in abkit.Report(project.folder).provenance().body
    assert project.processes() == [] and not (machine / ".claude").exists()


def test_a_proxy_ends_even_if_its_supervisor_is_killed_too(project, serve):
    project.treat(proxy=f"{proxy(project.folder)}; echo ended")
    project.set(sandbox={"mode": "off"})
    held = []

    def holds_the_treatment(request):
        if project.attempts[-1].arm == "B":
            held.append(request)
        return agent(FIX, delay_s=60 * len(held))(request)

    serve(holds_the_treatment)
    command = [sys.executable, "-m", "abkit", "collect", project.folder, "--yes"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as collector:
        wait_for(lambda: held)
        assert any("proxy.py" in " ".join(words) for words in project.processes())
        supervisors = psutil.Process(collector.pid).children()
        for pid in (collector.pid, *(supervisor.pid for supervisor in supervisors)):
            os.kill(pid, signal.SIGSTOP)
        for pid in (collector.pid, *(supervisor.pid for supervisor in supervisors)):
            os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not project.processes())


def test_a_run_whose_proxy_crashes_counts_against_its_arm(project, serve, capsys):
    project.treat(proxy=proxy(project.folder, "frail"))
    serve(agent("printf fatal-; echo output", FIX))
    abkit.collect(project.folder, spend=True)
    assert "the proxy exited 7:\n    Out of memory" in re.sub(r"    127\S+ - - .*\n", "", capsys.readouterr().err)
    assert [(row["ok"], "proxy_crashed" in row["flags"]) for row in project.rows] == [(True, False), (False, True)]
    assert abkit.compare(abkit.load(project.folder)).arms["B"].runs == 1 and not any(a.void for a in project.attempts)


@pytest.mark.parametrize("status", ["400", "413", "502", "504"])
def test_a_run_that_a_living_proxy_breaks_counts_against_its_arm_with_its_cost(project, serve, status):
    project.treat(proxy=proxy(project.folder, status))
    stand_in = serve(agent("printf fatal-; echo output", FIX))
    abkit.collect(project.folder, spend=True)
    assert [(row["ok"], "proxy_crashed" in row["flags"]) for row in project.rows] == [(True, False), (False, True)]
    found = abkit.compare(abkit.load(project.folder))
    assert (
        found.arms["B"].runs == 1 and found.arms["B"].total_cost_usd > 0 and not any(a.void for a in project.attempts)
    )
    assert sum(attempt.cost_usd for attempt in project.attempts) == pytest.approx(sum(stand_in.served_usd))


def test_an_overload_that_a_proxy_passes_on_is_void(project, serve):
    project.treat(proxy=proxy(project.folder, "529"))
    serve(agent("printf fatal-; echo output", FIX))
    with pytest.raises(abkit.AbkitError, match="4 attempts in a row failed"):
        abkit.collect(project.folder, spend=True)
    assert [row["cond"] for row in project.rows] == ["A"]


def test_a_proxy_that_drops_the_cache_is_refused_and_shown_as_no_saving(project, capsys):
    project.treat(proxy=proxy(project.folder, "stripping"))
    with pytest.raises(abkit.AbkitError, match="drops `cache_control` from the messages"):
        check(project.folder)
    assert re.search(r"starts with about [\d,]+ tokens \(\+0\)", capsys.readouterr().out)
