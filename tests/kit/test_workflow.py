"""The workflow's own shell steps, each time in a new clone, as GitHub would run them."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
import yaml

from example.demo import bundled_cli
from tests.made_up_secrets import noise
from tests.support import FIX, abkit, agent, commit, git, is_task, wait_for, write_files

ACTIONLINT = shutil.which("actionlint")
WORKFLOW = ".github/workflows/abkit-placebo.yml"
TOKEN = noise(40)


@pytest.fixture
def origin(project):
    """A repository with a kit, a task and the workflow."""
    assert abkit("init", cwd=project.repo).returncode == abkit("init", "--ci", cwd=project.repo).returncode == 0
    toml = project.repo / "ab/data/placebo/experiment.toml"
    toml.write_text(toml.read_text().replace("# reps = 1 ", "reps = 2 "))
    commit(project.repo, {"ab/tasks/add.md": f"---\ncommit: {project.start}\n---\nFix add."})
    return project.repo


def run_job(origin, only_resume=False, cut_off_when=None):
    """Return whether every step passed, and the job's summary."""
    temp = Path(tempfile.mkdtemp(dir=origin.parent))
    git(temp, "clone", "-q", origin, "checkout")
    workflow = yaml.safe_load((temp / "checkout" / WORKFLOW).read_text())
    env = workflow["env"] | {"RUNNER_TEMP": str(temp), "ONLY_RESUME": str(only_resume).lower()}
    env |= {"GITHUB_ENV": str(temp / "env"), "GITHUB_STEP_SUMMARY": str(temp / "summary")}
    write_files(temp, {"env": "", "summary": "", "bin/bwrap": "#!/bin/sh\nexit 1\n"})
    env["PATH"] = f"{os.environ['PATH']}:{temp}/bin"  # so that no step installs anything on this machine
    passed = True
    for step in workflow["jobs"]["measure"]["steps"]:
        if "run" in step and (passed or step.get("if", "").startswith("always()")):
            exported = dict(line.split("=", 1) for line in (temp / "env").read_text().splitlines())
            command = ["bash", "-eo", "pipefail", "-c", step["run"]]
            exported |= {name: TOKEN for name, value in step.get("env", {}).items() if "github.token" in value}
            with subprocess.Popen(command, cwd=temp / "checkout", env=os.environ | env | exported) as shell:
                if cut_off_when and step["name"].startswith("Collect"):
                    wait_for(cut_off_when)
                    shell.send_signal(signal.SIGINT)
            passed &= shell.returncode == 0
    return passed, (temp / "summary").read_text()


def starts(stand_in):
    return sum(is_task(request) and not request.results for request in stand_in.seen)


def kept(origin):
    return git(origin, "ls-tree", "-r", "--name-only", "abkit-placebo-results").split()


@pytest.mark.slow
def test_it_spends_once_and_again_only_when_the_results_are_stale(origin, serve, machine, monkeypatch):
    stand_in = serve(agent(FIX))
    assert run_job(origin, only_resume=True)[0] and stand_in.seen == []
    commit(origin, {"ab/data/placebo-2020-01-01/experiment.toml": "A copy whose plan was refused."})
    head = git(origin, "rev-parse", "main")
    passed, summary = run_job(origin)
    assert passed and "(placebo against concise)" in summary and starts(stand_in) == 4
    assert {"ab/data/placebo/ledger.jsonl", "ab/reports/placebo.html"} <= set(kept(origin))
    requests = len(stand_in.seen)
    assert run_job(origin) == (True, summary) and len(stand_in.seen) == requests

    newer = f'#!/bin/sh\n[ "$1" = --version ] && echo 9.0.0 || exec {bundled_cli()} "$@"\n'
    write_files(machine, {"bin/claude": newer})
    monkeypatch.setenv("PATH", f"{machine}/bin", prepend=":")
    assert run_job(origin, only_resume=True)[0] and len(stand_in.seen) == requests
    passed, summary = run_job(origin)
    assert passed and "to 9.0.0" in " ".join(summary.split()) and starts(stand_in) == 8
    assert sum(name.endswith("/results.csv") for name in kept(origin)) == 2 and git(origin, "rev-parse", "main") == head


@pytest.mark.slow
def test_a_job_that_is_cut_off_is_resumed_by_the_next(origin, serve):
    stand_in = serve(lambda request: agent(FIX, delay_s=60 * (starts(stand_in) == 3))(request))
    assert not run_job(origin, cut_off_when=lambda: starts(stand_in) == 3)[0]
    passed, summary = run_job(origin, only_resume=True)
    assert passed and "unfinished" not in summary and starts(stand_in) == 5


@pytest.mark.slow
def test_it_pushes_no_code_and_an_agent_with_no_sandbox_finds_no_token(origin, serve):
    toml = origin / "ab/data/placebo/experiment.toml"
    toml.write_text(toml.read_text() + 'append_system_prompt_file = "rules.md"\n[sandbox]\nmode = "off"\n')
    commit(origin, {"ab/data/placebo/rules.md": "Our own rules."})
    write_files(origin, {".git/hooks/pre-receive": f'#!/bin/sh\n[ "$PUSH_TOKEN" = {TOKEN} ]\n'})
    # The job's files, the agent's variables, and those of the steps and the loop that the job has started.
    look = 'cat calc.py; env; grep -rh "" "$RUNNER_TEMP"/{checkout/.git/config,env,git-*,keep-*}'
    look += '; for p in $(pgrep -f "$RUNNER_TEMP/keep-often") $PPID; do cat /proc/$p/environ | tr "\\0" " "; done'
    stand_in = serve(agent(look, FIX))
    assert run_job(origin)[0]
    commit(origin, {"ab/data/placebo/rules.md": "Our newer rules."})
    assert run_job(origin)[0] and starts(stand_in) == 8
    commit(origin, {"ab/data/placebo/rules.md": "Our newest rules."})
    assert run_job(origin)[0] and starts(stand_in) == 12
    assert any("Our newest rules." in request.text for request in stand_in.seen)
    assert run_job(origin)[0] and starts(stand_in) == 12

    seen = stand_in.seen[-1].results[0].text
    assert "keep-results" in seen and TOKEN not in seen
    steps = yaml.safe_load((origin / WORKFLOW).read_text())["jobs"]["measure"]["steps"]
    assert steps[0]["with"]["persist-credentials"] is False
    names = {Path(name).name for name in kept(origin)}
    assert names == {"experiment.toml", "plan.json", "ledger.jsonl", "results.csv", "placebo.html"}
    history = git(origin, "log", "-p", "abkit-placebo-results")
    assert [code for code in ("a - b", "a + b", "Our own rules", TOKEN) if code in history] == []


@pytest.mark.slow
def test_nothing_is_spent_if_the_results_could_not_be_kept(origin, serve):
    stand_in = serve(agent(FIX))
    write_files(origin, {".git/hooks/pre-receive": "#!/bin/sh\nexit 1\n"})
    assert not run_job(origin)[0] and stand_in.seen == []


@pytest.mark.skipif(not ACTIONLINT, reason="actionlint is not on the PATH")
def test_it_passes_actionlint(origin):
    subprocess.run([ACTIONLINT, WORKFLOW], cwd=origin, check=True)
