"""No finished run is lost or paid twice, and no agent goes on spending."""

import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

import abkit
from abkit.errors import Stopped
from abkit.worker.folders import cache_folder
from abkit.worker.lane import Lane
from tests.support import FIX, ROOT, agent, commit, contents, is_task, wait_for
from tests.support import abkit as run_abkit

pytestmark = pytest.mark.slow


@pytest.fixture
def gate(project):
    """A folder that the agent and verify can write to. While `hold` is in it, the second run waits."""
    (gate := project.root / "gate").mkdir()
    (gate / "hold").touch()
    project.set(sandbox=project.config.get("sandbox", {}) | {"writable": [str(gate)]})
    return gate


def wait_in_second_run(gate):
    return f"if [ -e {gate}/first -a -e {gate}/hold ]; then touch {gate}/waiting; sleep 600; fi; touch {gate}/first"


def start(project, *command):
    command = command or ("collect", project.folder, "--yes")
    return subprocess.Popen(
        [sys.executable, "-m", "abkit", *command],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell ignores it in background jobs
    )


def resume(project, gate, stand_in, paid):
    wait_for(lambda: not project.processes())
    (gate / "hold").unlink()
    abkit.collect(project.folder, spend=True)
    assert [(row["cond"], row["ok"]) for row in project.rows] == [("A", True), ("B", True)]
    assert sum(is_task(request) and not request.results for request in stand_in.seen) == paid
    assert sum(attempt.cost_usd for attempt in project.attempts) == pytest.approx(sum(stand_in.served_usd), rel=0.05)


@pytest.mark.parametrize(
    ("name", "mode"), [("SIGINT", "auto"), ("SIGHUP", "off"), ("SIGKILL", "auto"), ("SIGKILL", "off")]
)
def test_a_signal_in_mid_run_voids_only_that_run(project, gate, serve, name, mode):
    project.set(sandbox=project.config["sandbox"] | {"mode": mode})
    stand_in, collector = serve(agent(wait_in_second_run(gate), FIX)), start(project)
    wait_for((gate / "waiting").exists)
    os.killpg(collector.pid, getattr(signal, name))
    assert "Traceback" not in collector.communicate()[1]
    assert collector.returncode == (-9 if name == "SIGKILL" else 3)
    resume(project, gate, stand_in, paid=3)
    assert [(attempt.void, attempt.cost_estimated) for attempt in project.attempts if attempt.void] == [
        ("collection stopped", False)
    ]


@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_a_signal_to_papermill_stops_the_agent(project, gate, serve, name):
    project.set(sandbox={"mode": "off"})
    stand_in = serve(agent(wait_in_second_run(gate), FIX))
    notebook = (ROOT / "notebooks" / "collect.ipynb", f"experiment={project.folder}", "-o", project.root / "out.ipynb")
    collector = start(project, "notebook", *notebook, "--yes")
    wait_for((gate / "waiting").exists)
    collector.send_signal(getattr(signal, name))
    assert "Traceback" not in collector.communicate()[1]
    assert collector.returncode == (-9 if name == "SIGKILL" else 3)
    resume(project, gate, stand_in, paid=3)


BUILD = "mkdir -p dist && printf '\\0\\377' > dist/app && printf '\\0' > logo.png && env > env.txt && rm CLAUDE.md"
IS_BUILT = '[ -s dist/app -a -s logo.png -a ! -e CLAUDE.md ] && grep -q "=$SHOP_TOKEN" env.txt'
TOKEN = "shop-0123456789abcdef"


def kill_in_second_verify(project, gate, serve, monkeypatch):
    """The agent writes an ignored file, a binary one and a secret, and verify needs them all."""
    monkeypatch.setenv("SHOP_TOKEN", TOKEN)
    project.set(
        commit=commit(project.repo, {".gitignore": "dist/\n", "calc.py": "def add(a, b):\n    return a - b\n"}),
        verify=f"[ -e {gate}/database ] && {IS_BUILT} && rm logo.png && bin/verify || exit 1; "
        + wait_in_second_run(gate),
        reset=f"touch {gate}/database",
    )
    stand_in, collector = serve(agent(BUILD, FIX)), start(project)
    wait_for((gate / "waiting").exists)
    collector.kill()
    collector.communicate()
    wait_for(lambda: not project.processes())
    (gate / "database").unlink()
    return stand_in


@pytest.mark.parametrize("workspace", ["kept", "lost"])
def test_a_kill_during_verify_does_not_pay_for_the_run_again(project, gate, serve, monkeypatch, workspace):
    stand_in = kill_in_second_verify(project, gate, serve, monkeypatch)
    assert not any(TOKEN.encode() in data for _, data in contents(project.folder).values() if data)
    if workspace == "lost":
        shutil.rmtree(cache_folder())
    resume(project, gate, stand_in, paid=2)
    assert not (project.folder / "pending").exists()


def test_work_that_is_gone_is_shown_and_paid_for_again_only_with_consent(project, gate, serve, monkeypatch, capsys):
    stand_in = kill_in_second_verify(project, gate, serve, monkeypatch)
    shutil.rmtree(cache_folder())
    shutil.rmtree(project.folder / "pending")
    abkit.collect(project.folder)
    assert "1 finished run are gone or incomplete: add repetition 1 of B ($0." in capsys.readouterr().err
    resume(project, gate, stand_in, paid=3)


def test_work_that_only_the_workspace_holds_is_graded(project, gate, serve):
    project.set(verify=f"bin/verify || exit 1; {wait_in_second_run(gate)}")
    stand_in, collector = serve(agent(FIX)), start(project)
    wait_for((gate / "waiting").exists)
    collector.kill()
    collector.communicate()
    shutil.rmtree(project.folder / "pending")
    resume(project, gate, stand_in, paid=2)


def test_killing_the_supervisor_leaves_no_agent(project, either_sandbox, gate, serve):
    stand_in, collector = serve(agent(wait_in_second_run(gate), FIX)), start(project)
    wait_for((gate / "waiting").exists)
    psutil.Process(collector.pid).children()[0].kill()
    collector.communicate()
    resume(project, gate, stand_in, paid=3)


def test_a_second_collector_is_refused(project, gate, serve):
    serve(agent(wait_in_second_run(gate), FIX))
    collector = start(project)
    wait_for((gate / "waiting").exists)
    second = run_abkit("collect", project.folder, "--yes")
    collector.terminate()
    collector.communicate()
    assert second.returncode == 2 and "another abkit command is working" in second.stderr


def test_a_disk_that_fills_in_mid_run_voids_it(project, gate, serve):
    small = project.root / "kit"
    shutil.copytree(small, project.root / "saved")
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", small], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        shutil.copytree(project.root / "saved", small, dirs_exist_ok=True)
        model, filled = agent(FIX, "ls"), []

        def filling(conversation):
            if conversation.results and not filled:
                filled.append(
                    subprocess.run(["dd", "if=/dev/zero", f"of={small}/filler", "bs=4k"], capture_output=True)
                )
            return model(conversation)

        stand_in = serve(filling)
        with pytest.raises(Stopped, match=r"disk|space"):
            abkit.collect(project.folder, spend=True)
        (small / "filler").unlink()
        abkit.collect(project.folder, spend=True)
        assert [row["ok"] for row in project.rows] == [True, True]
        assert sum(is_task(request) and not request.results for request in stand_in.seen) == 2 + sum(
            bool(a.void) for a in project.attempts
        )
    finally:
        subprocess.run(["umount", "--lazy", small], check=True)


def test_a_run_that_finished_as_the_disk_filled_is_not_paid_for_again(project, gate, serve, monkeypatch):
    stand_in = serve(agent(FIX))
    with monkeypatch.context() as patch, pytest.raises(Stopped, match="disk is full"):
        patch.setattr(Lane, "is_full", lambda _: any(request.results for request in stand_in.seen))
        abkit.collect(project.folder, spend=True)
    resume(project, gate, stand_in, paid=2)


def test_a_finished_run_is_graded_though_its_lane_no_longer_keeps_its_start(project, gate, serve, monkeypatch):
    stand_in = kill_in_second_verify(project, gate, serve, monkeypatch)
    (starts,) = cache_folder().glob("*/lane-1/starts")
    shutil.rmtree(starts)
    resume(project, gate, stand_in, paid=2)
