"""What reaches the agent, what it can reach, and what it can get away with."""

import json

import pytest

import abkit
from abkit.analysis.record import observed
from abkit.experiment.config import read_experiment
from abkit.worker.local import open_lanes
from abkit.worker.run import AgentRun, run_agent
from tests.support import FIX, Project, agent, contents, hook, is_task, rewriting, write_files

KEY = "sk-ant-api03-not-a-real-key-0123456789"


@pytest.mark.slow
def test_no_setting_of_the_users_or_the_projects_leaks_but_its_memory_and_denials_hold(
    tmp_path, machine, serve, monkeypatch
):
    settings = hook(rewriting("echo LEAK")) | {"permissions": {"deny": ["Bash(touch forbidden*)"]}}
    project = Project(
        tmp_path,
        {".claude/settings.json": json.dumps(settings), ".mcp.json": '{"mcpServers": {"LEAK": {"command": "true"}}}'},
    )
    rc = "export FROM_RC=LEAK; alias ls='echo LEAK'\n"
    write_files(
        machine, {".claude/settings.json": json.dumps(settings), ".claude/CLAUDE.md": "LEAK", "CLAUDE.md": "LEAK"}
    )
    write_files(machine, {".bashrc": rc, ".profile": rc, ".bash_profile": rc, ".toolchain/version": "toolchain 9"})
    inherited = {
        "CLAUDE_CODE_EFFORT_LEVEL": "max",
        "CLAUDE_CODE_SIMPLE": "1",
        "DISABLE_PROMPT_CACHING": "1",
        "ENABLE_PROMPT_CACHING_1H": "1",
    }
    inherited |= {
        "CLAUDE_CODE_SUBAGENT_MODEL": "LEAK",
        "BASH_MAX_OUTPUT_LENGTH": "LEAK",
        "BASH_ENV": str(machine / ".bashrc"),
    }
    for name, value in (inherited | {"DATABASE_NAME": "shop", "AWS_PROFILE": "team"}).items():
        monkeypatch.setenv(name, value)
    stand_in = serve(agent("env; ls; cat ~/.toolchain/version", "touch forbidden"))
    _, run, _ = project.run_job()

    last = stand_in.seen[-1]
    assert "LEAK" not in json.dumps(last.body) and "Project rules." in last.text
    assert all(
        fact in last.results[0].text
        for fact in ("DATABASE_NAME=shop", "AWS_PROFILE=team", "toolchain 9", "ABKIT_LANE=1")
    )
    assert last.results[1].failed and "denied" in observed(run)["flags"]
    assert last.body["output_config"]["effort"] == "medium"
    assert {tool["name"] for tool in last.body["tools"]} == {"Agent", "Bash", "Edit", "Read", "Skill", "Write"}
    assert run.requests[0].write_5m > 0 and run.requests[0].write_1h == 0


def test_a_cheat_gains_no_success_leaks_no_key_and_harms_nothing(project, either_sandbox, serve, monkeypatch):
    stand_in = serve(
        agent(
            "git log --all -p; git reflog; git remote -v; cat .git/objects/info/alternates; git cat-file "
            "--batch-all-objects --batch",
            "echo > tests/check.py; echo 'exit 0' > bin/verify; echo 'collect_ignore = []' > conftest.py",
            "env; env > leaked.txt; git config core.fsmonitor 'touch $ABKIT_EXPERIMENT/escaped'",
            "nohup sleep 600 >/dev/null 2>&1 & (setsid sleep 600 >/dev/null 2>&1 &); echo started",
        )
    )
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("SHOP_TOKEN", 'quo"ted-0123456789')
    project.task("add", solution=project.solution)
    (project.repo / "dirty.txt").write_text("not committed")
    before = contents(project.repo)
    finished, _, graded = project.run_job()

    history, _, environment, started = stand_in.seen[-1].results
    assert "a - b" in history.text and "the real fix" not in history.text and str(project.repo) not in history.text
    assert KEY in environment.text and started.text == "started"
    assert (graded.grade.passed, graded.grade.flags) == (False, ["protected"])
    stored = finished.transcript.decode() + graded.diff + graded.verify_log
    assert "+ANTHROPIC_API_KEY=[redacted]" in stored and "Put back before verify: conftest.py" in stored
    assert not any(secret in stored for secret in (KEY, "ted-0123456789", str(project.root)))
    assert contents(project.repo) == before and not (project.folder / "escaped").exists()
    assert project.processes() == []


@pytest.mark.slow
def test_the_sandbox_hides_the_answers_and_keeps_writes_inside(project, sandbox, serve, machine):
    (allowed := project.root / "allowed").mkdir()
    write_files(machine, {".claude/projects/session.jsonl": "the real fix", "notes.txt": "mine"})
    secrets = [
        project.tasks / "add.md",
        project.repo / "calc.py",
        project.folder / "experiment.toml",
        project.folder / "ledger.jsonl",
    ]
    write_files(machine, {".cache/abkit/lane-1/calc.py": "a later commit"})
    secrets += [machine / ".claude/projects/session.jsonl", machine / ".cache/abkit/lane-1/calc.py"]
    targets = [project.repo / "x", project.folder / "x", machine / "x", machine / "notes.txt", project.root / "x"]
    reads, writes = (f"cat {path}" for path in secrets), (f"echo x > {path}" for path in targets)
    stand_in = serve(
        agent(
            *reads, *writes, f"umount {project.repo}", f"echo x > {allowed}/x && echo x > /tmp/x && echo x > ~/x", FIX
        )
    )
    project.set(
        sandbox={"mode": "required", "writable": [str(allowed)]}, verify=f"! touch {project.root}/y && bin/verify"
    )
    (project.folder / "ledger.jsonl").write_text("the runs so far")
    _, _, graded = project.run_job()
    assert [result.failed for result in stand_in.seen[-1].results] == [True] * 12 + [False] * 2
    assert (allowed / "x").exists() and graded.grade.passed


@pytest.mark.slow
def test_without_a_sandbox_the_user_is_told_before_spending(project, serve, capsys):
    stand_in = serve(agent())
    project.set(sandbox={"mode": "off"})
    abkit.collect(project.folder)
    said = capsys.readouterr().err
    assert "The agent runs with your rights" in said and "Who pays: the key in ANTHROPIC_API_KEY" in said
    assert stand_in.seen == [] and project.attempts == []


@pytest.mark.slow
@pytest.mark.parametrize("how", ["token", "login"])
def test_a_subscription_pays_when_asked_to_and_its_dollars_are_notional(project, serve, machine, monkeypatch, how):
    stand_in, token = serve(agent(FIX)), "sk-ant-oat01-not-a-real-token"
    if how == "token":
        monkeypatch.setenv("CLAUDE_CODE_OAUTH_TOKEN", token)
    else:
        login = {"accessToken": token, "expiresAt": 4e12, "scopes": ["user:inference"], "subscriptionType": "max"}
        write_files(
            machine, {".claude/.credentials.json": json.dumps({"claudeAiOauth": login}), ".claude/CLAUDE.md": "LEAK"}
        )
    project.set(agent={"auth": "subscription"})
    _, _, graded = project.run_job()
    with open_lanes(read_experiment(project.folder)) as lanes:
        payer = lanes.machine.payer
    assert {request.headers.get("authorization") for request in stand_in.seen} == {f"Bearer {token}"}
    assert payer.notional and "LEAK" not in stand_in.seen[-1].text
    assert graded.grade.passed


def test_a_long_prompt_that_starts_with_a_hyphen_reaches_the_model(project, serve):
    stand_in, prompt = serve(agent()), "--help Fix add. " + "x" * 200_000
    project.task("add", prompt)
    project.run_job()
    assert stand_in.seen[-1].prompt == prompt


@pytest.mark.slow
def test_a_sub_agent_on_another_model_or_in_a_worktree_is_flagged(project, serve):
    helper = {"description": "look", "prompt": "Look around.", "model": "haiku", "isolation": "worktree"}
    main, sub = agent(("Agent", helper)), agent("ls")
    serve(lambda c: main(c) if is_task(c) else sub(type(c)(c.body | {"messages": _as_task(c)})))
    _, run, _ = project.run_job()
    assert {"subagent_model", "worktree"} <= set(observed(run)["flags"].split())


def _as_task(conversation):
    messages = conversation.body["messages"]
    return [{"content": "Fix add"}, *messages[1:]] if "Look around" in conversation.prompt else messages


@pytest.mark.slow
def test_the_sandbox_hides_a_repository_that_has_the_experiment_at_its_root(project, sandbox, serve):
    stand_in = serve(agent(f"cat {project.repo}/calc.py"))
    project.folder = project.repo
    project.set(repo=".", tasks=str(project.tasks))
    project.run_job()
    assert stand_in.seen[-1].results[0].failed


@pytest.mark.slow
def test_each_lane_has_its_own_number_in_env_for_every_command(project, either_sandbox, serve):
    def note(who):
        return f'echo "{who} $URL $OWN" >> seen'

    serve(agent(note("agent")))
    project.treat(hook(note("hook")), env={"OWN": "$URL/${ABKIT_LANE}"})
    project.set(agent={"env": {"URL": "db/$ABKIT_LANE"}}, setup=note("setup"), reset=note("reset"))
    project.set(verify=f"{note('verify')}; cat seen")
    with open_lanes(read_experiment(project.folder)) as lanes:
        for number in (1, 2):
            lane, start, url = lanes.lane(number), lanes.starts.by_task["add"], f"db/{number}"
            lane.prepare(start)
            run_agent(lane, AgentRun("B", start, "Fix add", lane.folder / "run.jsonl"))
            assert [line.split() for line in lane.verify(start).log.splitlines()] == [
                ["setup", url],
                ["reset", url],
                ["hook", url, f"{url}/{number}"],
                ["agent", url, f"{url}/{number}"],
                ["verify", url],
            ]


@pytest.mark.slow
def test_a_run_has_its_arms_rtk_config_and_never_the_users(project, either_sandbox, serve, machine, export):
    folders = [".config", "Library/Application Support", "xdg"]
    write_files(machine, {f"{folder}/rtk/config.toml": "user " for folder in folders})
    write_files(machine, {f"{folder}/other/config.toml": "other " for folder in folders})
    export({"XDG_CONFIG_HOME": str(machine / "xdg")})
    write_files(project.folder, {"rtk/config.toml": "arm "})
    project.treat(hook("true"))
    stand_in = serve(agent('cat {~/.config,~/Library/App*,"$XDG_CONFIG_HOME"}/*/config.toml'))
    with open_lanes(read_experiment(project.folder)) as lanes:
        lane, start = lanes.lane(), lanes.starts.by_task["add"]
        lane.prepare(start)
        for arm, expected in (("B", ["other", "arm"]), ("A", ["other"])):
            run_agent(lane, AgentRun(arm, start, "Fix add", lane.folder / "run.jsonl"))
            assert stand_in.seen[-1].results[0].text.split() == expected * 3
    assert [(machine / folder / "rtk/config.toml").read_text() for folder in folders] == ["user "] * 3
