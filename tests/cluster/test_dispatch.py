"""Whatever dies, no finished run is paid for twice, and the books end up right."""

import contextlib
import os
import signal
import subprocess
import sys

import psutil
import pytest

import abkit
from abkit.experiment.ledger import RUN, STAYED_AWAY
from tests.support import FIX, agent, agent_by_step, wait_for
from tests.support import abkit as run_abkit

pytestmark = pytest.mark.slow


@pytest.fixture
def collecting(project, cluster):
    """Start a collection in the background. After a fix, verify hangs for as long as the file `hold` exists."""
    (hold := project.root / "hold").touch()
    project.task("add")
    project.set(verify=f"bin/verify && while [ -e {hold} ]; do sleep 0.11; done", cluster={"grace_s": 30})

    @contextlib.contextmanager
    def start():
        command = [sys.executable, "-m", "abkit", "collect", project.folder, "--yes", "--cluster", cluster.address]
        with subprocess.Popen(command) as collector:
            try:
                yield collector
            finally:
                collector.kill()

    start.hold = hold
    start.wait_for_verify = lambda: wait_for(lambda: ["sleep", "0.11"] in cluster.processes())
    return start


def runs(project):
    return [attempt for attempt in project.attempts if attempt.purpose == RUN]


def test_a_worker_that_comes_back_brings_its_finished_run(project, cluster, api, collecting):
    cluster.start_workers("one", options=())
    with collecting() as collector:
        collecting.wait_for_verify()
        nanny = psutil.Process(cluster.running["one"].pid)
        (worker,) = [child for child in nanny.children() if "spawn_main" in " ".join(child.cmdline())]
        worker.kill()  # the nanny starts another, to which Dask may hand the same tasks
        collecting.hold.unlink()
        assert collector.wait(120) == 0
    assert [row["ok"] for row in project.rows] == [True, True] and len(api.starts) == len(runs(project)) == 2
    assert "No finished run was paid for again" in abkit.Report(project.folder).checks().body


def test_a_conversation_goes_on_elsewhere_when_its_worker_stays_away(project, cluster, api):
    project.converse("sums", "one")
    project.task("two", conversation="sums", step=2, verify="test -e two && bin/verify")
    project.set(cluster={"grace_s": 10})
    seen, model = [], agent_by_step(one=[f"pwd; {FIX}"], two=["touch two"])
    api.model = lambda request: seen.append(request) or model(request)
    api.hold_when = lambda request: "(two)" in request.text
    cluster.start_workers("first")
    command = [sys.executable, "-m", "abkit", "collect", project.folder, "--yes", "--cluster", cluster.address]
    with subprocess.Popen(command) as collector:
        assert api.is_holding.wait(120)
        cluster.start_workers("second")
        cluster.kill("first")
        assert collector.wait(180) == 0
    assert [(row["task"], row["worker"], row["ok"]) for row in project.rows] == [
        ("one", "first", True),
        ("two", "second", True),
        ("one", "second", True),
        ("two", "second", True),
    ]
    resumed = next(request for request in seen if "(two)" in request.text)
    assert "home-second" in resumed.results[0].text and "home-first" not in resumed.text and len(api.starts) == 2


@pytest.mark.parametrize("victim", ["harness", "scheduler"])
def test_a_resume_collects_what_the_workers_had_finished(project, cluster, api, collecting, victim):
    cluster.start_workers("one")
    with collecting() as collector:
        collecting.wait_for_verify()
        if victim == "scheduler":
            cluster.kill("scheduler")
            assert collector.wait(120) == 3
    wait_for(lambda: not cluster.processes())
    collecting.hold.unlink()
    refused = run_abkit("collect", project.folder, "--yes")
    assert refused.returncode == 3 and "1 run may be waiting on one" in refused.stderr
    if victim == "scheduler":
        cluster.kill("one")
        cluster.start_scheduler()
        cluster.start_workers("one")
    abkit.collect(project.folder, spend=True, cluster=cluster.address)
    assert [row["ok"] for row in project.rows] == [True, True] and len(api.starts) == 2


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP, signal.SIGINT])
def test_agents_stop_when_the_harness_goes_away(project, cluster, api, collecting, number):
    collecting.hold.unlink()
    project.set(cluster={"grace_s": 10})
    api.hold_when = lambda request: len(request.results) == 1
    cluster.start_workers("one")
    with collecting() as collector:
        assert api.is_holding.wait(120) and cluster.processes()
        os.kill(collector.pid, number)
        wait_for(lambda: not cluster.processes(), seconds=30)
        if number == signal.SIGINT:
            assert collector.wait(60) == 3
    abkit.collect(project.folder, spend=True, cluster=cluster.address)
    stopped, *counted = runs(project)
    assert (
        stopped.void == "collection stopped" and 0 < stopped.cost_usd < 0.1 and len(counted) == len(project.rows) == 2
    )


def test_a_lost_run_is_booked_at_its_worst_case_until_a_late_result_corrects_it(project, cluster, api, collecting):
    collecting.hold.unlink()
    project.set(cluster={"grace_s": 12})
    api.hold_when = lambda request: len(request.results) == 1
    cluster.start_workers("one")
    with collecting() as collector:
        assert api.is_holding.wait(120)
        os.kill(cluster.running["one"].pid, signal.SIGSTOP)  # its agent goes on, and finishes unheard
        api.released.set()
        cluster.start_workers("two")
        assert collector.wait(120) == 0
    lost, again, _ = runs(project)
    assert (lost.void, lost.cost_usd) == (STAYED_AWAY, lost.worst_usd) and lost.worst_usd > 3.75
    assert again.started >= lost.lost_at + 12 and again.key == lost.key
    assert "1 run, booked at $3." in abkit.Report(project.folder).checks().body

    rows = project.rows
    cluster.kill("one")
    cluster.start_workers("one")
    abkit.collect(project.folder, spend=True, cluster=cluster.address)
    assert project.rows == rows and len(api.starts) == 3
    assert runs(project)[0].void == STAYED_AWAY and 0 < runs(project)[0].cost_usd < 0.1
    assert "1 run, booked at $0.0" in abkit.Report(project.folder).checks().body


@pytest.mark.parametrize("threads", [2, 1], ids=["its lane is held", "its lane is free"])
def test_a_fetched_run_is_graded_in_the_lane_whose_path_its_work_holds(project, cluster, api, collecting, threads):
    api.model = agent(f"{FIX}; pwd > built-in")
    project.set(verify=f'{project.config["verify"]} && grep -qx "$PWD" built-in', reps=2)
    cluster.start_workers("one", threads=2)
    with collecting():
        wait_for(lambda: len([run for run in runs(project) if run.outcome]) == 2, seconds=120)
    cluster.kill("one")
    wait_for(lambda: not cluster.processes())
    collecting.hold.unlink()
    cluster.start_workers("one", threads=threads)
    abkit.collect(project.folder, spend=True, cluster=cluster.address)
    assert [row["ok"] for row in project.rows] == [True] * 4 and len(api.starts) == 4


def test_a_worst_case_that_is_not_confirmed_does_not_end_the_experiment(project, cluster, api, collecting):
    collecting.hold.unlink()
    project.set(budget_usd=10, reps=2, cluster={"grace_s": 120})
    api.hold_when = lambda request: True
    cluster.start_workers("one", "two")
    with collecting() as collector:
        assert api.is_holding.wait(120)
        cluster.kill(victim := runs(project)[0].worker)
        wait_for(lambda: runs(project)[0].lost_at)
        cluster.start_workers(victim)
        assert collector.wait(120) == 0
    assert len(project.rows) == 4 and sum(attempt.cost_usd for attempt in project.attempts) < 1


def test_a_task_that_keeps_killing_its_worker_stops_the_collection(project, cluster, api, collecting):
    project.set(cluster={"grace_s": 120})
    api.hold_when = lambda request: True
    cluster.start_workers("one")
    with collecting() as collector:
        for _ in range(3):
            assert api.is_holding.wait(120)
            cluster.kill("one")
            api.is_holding.clear()
            cluster.start_workers("one")
        assert collector.wait(120) == 3
    assert len(api.starts) == 3
