"""Collection on real Dask processes, with the real CLI: who is admitted, what is sent, and what comes home."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time

import pytest
from distributed import Client, Security

import abkit
from abkit.claude.stand_in import Reply
from example.demo import bundled_cli
from tests.cluster.processes import Cluster, key_of
from tests.lookalikes import FILTER, installer
from tests.support import FIX, ROOT, agent, contents, is_task, write_files
from tests.support import abkit as run_abkit

pytestmark = pytest.mark.slow


def test_pairs_stay_on_one_worker_which_pays_with_its_own_key(project, cluster, api, sandbox, capsys):
    write_files(project.repo, {".env.local": "DB_PASSWORD=a-secret-of-the-team"})
    project.task("sum")
    project.treat(install=installer(project.folder, FILTER))
    project.set(reps=2, copy=[".env.local"])
    search = (
        "cat .env.local; echo $ANTHROPIC_API_KEY; git log --all -p; grep -rs 'the real fi[x]' $ABKIT_EXPERIMENT/../.."
    )
    api.model = agent(f"{search}; git -C $ABKIT_EXPERIMENT/../repo log --all -p", "git status", FIX, delay_s=0.3)
    cluster.start_workers("one", "two")
    before = contents(project.repo)
    abkit.collect(project.folder, spend=True, cluster=cluster.address)

    runs = abkit.load(project.folder)
    assert len(runs) == 8 and runs["ok"].all() and (runs["acted"] == (runs["cond"] == "B")).all()
    assert (runs.groupby(["task", "rep"])["worker"].nunique() == 1).all()
    order = runs.sort_values("position").groupby(["task", "rep"])["cond"].sum()
    assert order.tolist() in (["AB", "BA", "BA", "AB"], ["BA", "AB", "AB", "BA"])  # the tasks are shuffled
    assert sorted(api.starts) == sorted(map(key_of, runs["worker"])) and set(runs["worker"]) == {"one", "two"}
    assert "DB_PASSWORD=[redacted]" in project.stored_text
    assert not re.search("the-own-key|a-secret-of|the real fix|home-one", project.stored_text)
    assert "Who pays: the key in ANTHROPIC_API_KEY, on one and two." in capsys.readouterr().err
    assert re.search(r"one \(\d runs\) and two", abkit.Report(project.folder).provenance().body)
    assert contents(project.repo) == before and cluster.files_of("one") == cluster.files_of("two") == []


def test_a_worker_with_another_abkit_cli_or_tool_is_refused_by_name(project, cluster, api, tmp_path):
    older = f'#!/bin/sh\n[ "$1" = --version ] && echo 2.0.1 || exec {bundled_cli()} "$@"\n'
    write_files(tmp_path, {"older/claude": older})
    shutil.copytree(ROOT / "abkit", tmp_path / "fork" / "abkit")
    write_files(tmp_path, {"fork/abkit/extra.py": "\n"})
    project.treat(append_system_prompt="Be terse.", version_command="echo ${TOOL:-1.0}")
    cluster.start_workers("old-cli", env={"PATH": f"{tmp_path}/older:/usr/bin:/bin"})
    done = run_abkit("collect", project.folder, "--yes", "--cluster", cluster.address)
    assert done.returncode == 2 and "No worker can be used" in done.stderr and api.starts == []

    cluster.start_workers("fork", env={"PYTHONPATH": str(tmp_path / "fork")})
    cluster.start_workers("new-tool", env={"TOOL": "2.0"})
    cluster.start_workers("sound")
    done = run_abkit("collect", project.folder, "--yes", "--cluster", cluster.address)
    for refusal in ("old-cli is refused: .*Claude Code is 2.0.1 there", "fork is refused: .*another abkit"):
        assert re.search(refusal, done.stderr)
    assert re.search("new-tool is refused: .* is 2.0 there, not 1.0", done.stderr) and "Traceback" not in done.stderr
    assert done.returncode == 0 and set(api.starts) == {key_of("sound")}


def test_a_worker_that_fails_the_free_check_is_never_paid_for(project, cluster, api, capsys):
    project.set(verify='[ -z "$BROKEN" ] && bin/verify', reps=2)
    cluster.start_workers("broken", env={"BROKEN": "1"})
    cluster.start_workers("sound")
    with Client(cluster.address) as client:
        abkit.collect(project.folder, spend=True, cluster=client)
        assert client.status == "running"
    assert "worker broken is refused: add.md: verify fails even with the solution" in capsys.readouterr().err
    assert set(api.starts) == {key_of("sound")} and len(project.rows) == 4


def test_a_worker_with_no_key_and_no_login_is_named_before_any_spend(project, cluster, capsys):
    cluster.start_workers("keyless", env={"ANTHROPIC_API_KEY": ""})
    abkit.collect(project.folder, cluster=cluster.address)
    assert "(not logged in now), on keyless" in capsys.readouterr().err


def test_a_worker_at_its_usage_limit_sits_out_while_the_others_go_on(project, cluster, api, capsys):
    limited = {key_of("spent")}
    headers = {
        "anthropic-ratelimit-unified-status": "rejected",
        "anthropic-ratelimit-unified-reset": f"{time.time() + 9999:.0f}",
    }
    refusal = Reply("You have hit your usage limit", status=429, headers=headers)
    api.model = lambda request: refusal if request.headers["x-api-key"] in limited else agent(FIX)(request)
    project.set(reps=2)
    cluster.start_workers("spent", "fresh")
    abkit.collect(project.folder, spend=True, cluster=cluster.address)
    assert "worker spent sits out" in capsys.readouterr().err and {row["worker"] for row in project.rows} == {"fresh"}
    assert sum(attempt.worker == "spent" for attempt in project.attempts) == 1 and len(project.rows) == 4

    limited.add(key_of("fresh"))
    project.set(reps=4)
    with pytest.raises(abkit.AbkitError, match=r"(?s)no worker can go on.*usage limit"):
        abkit.collect(project.folder, spend=True, cluster=cluster.address)


def test_many_lanes_keep_the_budget_and_stop_at_a_planned_look(project, cluster, api):
    for name in "bcdefg":
        project.task(name)
    project.set(reps=12, stop_early=True, budget_usd=0.45, agent={"max_budget_usd": 0.1})
    api.model = lambda request: (
        agent(FIX)(request) if "terse" not in request.text or not is_task(request) else Reply("No.")
    )
    cluster.start_workers("one", threads=3)
    with pytest.raises(abkit.AbkitError, match="Stopped at the budget"):
        abkit.collect(project.folder, spend=True, cluster=cluster.address)
    assert 0.1 < sum(attempt.cost_usd for attempt in project.attempts) <= 0.45 and len(project.rows) % 2 == 0
    project.set(budget_usd=100)
    abkit.collect(project.folder, spend=True, cluster=cluster.address)
    assert len(project.rows) == 2 * 32 and abkit.compare(abkit.load(project.folder)).reason == "success_drops"


def test_the_files_are_sent_once_and_over_tls(project, serve, api, sandbox, tmp_path, export):
    made = Security.temporary()
    write_files(tmp_path, {"cert.pem": made.tls_client_cert, "key.pem": made.tls_client_key})
    tls = {"DASK_DISTRIBUTED__COMM__TLS__CA_FILE": str(tmp_path / "cert.pem")}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        tls |= {
            f"DASK_DISTRIBUTED__COMM__TLS__{role}__{part.upper()}": f"{tmp_path}/{part}.pem" for part in ("cert", "key")
        }
    export(tls)
    with Cluster(project.root, serve(api).env, protocol="tls", env=tls) as cluster:
        cluster.start_workers("one")
        api.model = agent(f"env | grep -c DASK_DISTRIBUTED__COMM; cat {tmp_path}/ke[y].pem 2>/dev/null | wc -c", FIX)
        assert "nothing was spent" in run_abkit("collect", project.folder, "--cluster", cluster.address).stderr
        assert api.starts == []
        # A harness that cannot pack the files can only succeed if the worker still has them.
        script = "from abkit import cli; from abkit.cluster import bundle; bundle.pack = None; cli.main()"
        subprocess.run(
            [sys.executable, "-c", script, "collect", project.folder, "--yes", "--cluster", cluster.address], check=True
        )
    assert [row["ok"] for row in project.rows] == [True, True]
    assert r'"stdout":"0\n0"' in project.stored_text


def test_a_worker_that_is_frozen_or_has_no_sandbox_is_left_out(project, cluster, api, sandbox, tmp_path, capsys):
    write_files(tmp_path, {"bin/bwrap": "#!/bin/sh\nexit 1\n"})
    project.set(cluster={"grace_s": 20})
    cluster.start_workers("bare", "bare-too", env={"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"})
    cluster.start_workers("frozen", "sound")
    os.kill(cluster.running["frozen"].pid, signal.SIGSTOP)
    abkit.collect(project.folder, spend=True, cluster=cluster.address)
    shown = capsys.readouterr().err
    assert "frozen does not answer" in shown and "bare is refused: the sandbox is off there" in shown
    assert set(api.starts) == {key_of("sound")}


def test_a_worker_with_another_python_is_refused_with_the_cause(project, cluster, api, tmp_path):
    write_files(tmp_path, {"other.py": "import platform\nplatform.python_version_tuple = lambda: ('3', '99', '0')\n"})
    cluster.start_workers("other", options=("--no-nanny", "--preload", str(tmp_path / "other.py")))
    with pytest.raises(abkit.AbkitError, match=r"worker other is refused: it runs Python 3\.99"):
        abkit.collect(project.folder, spend=True, cluster=cluster.address)
