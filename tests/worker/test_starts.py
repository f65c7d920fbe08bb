"""With project_config, every arm has the team's set-up of today, and nothing personal."""

import json
import re
import subprocess

import pytest

import abkit
from abkit.experiment.config import read_experiment
from abkit.harness.free_check import check
from abkit.worker.local import open_lanes
from example.demo import clean_environment
from tests.claude.test_login import CONSOLE
from tests.lookalikes import server
from tests.support import FIX, TRIM_ALL, agent, commit, git, hook, rewriting, write_files

KINDS = "ROOT IMPORT NESTED RULE SKILL AGENT COMMAND HOOK ENV MCP".split()
STEPS = ("echo $TEAM_VARIABLE $MINE_VARIABLE $ABOVE_VARIABLE", ("Read", {"file_path": "tests/check.py"}))


def every_kind(owner):
    name = owner.lower()
    settings = hook('sh "$CLAUDE_PROJECT_DIR/scripts/greet.sh"', "", "SessionStart")
    return {
        "CLAUDE.md": f"{owner}_ROOT\n\nSee @docs/more.md\n",
        "docs/more.md": f"{owner}_IMPORT\n",
        "tests/CLAUDE.md": f"{owner}_NESTED\n",
        ".claude/rules/style.md": f"{owner}_RULE\n",
        f".claude/skills/{name}-skill/SKILL.md": f"---\ndescription: {owner}_SKILL\n---\nDo it.\n",
        f".claude/agents/{name}.md": f"---\nname: {name}-agent\ndescription: {owner}_AGENT\n---\nHelp.\n",
        f".claude/commands/{name}-command.md": f"---\ndescription: {owner}_COMMAND\n---\nShip it.\n",
        ".claude/settings.json": json.dumps(settings | {"env": {f"{owner}_VARIABLE": f"{owner}_ENV"}}),
        "scripts/greet.sh": f"echo {owner}_HOOK\n",
        ".mcp.json": json.dumps({"mcpServers": {name: server(f"get_{owner}_MCP")}}),
    }


def markers(request):
    return set(re.findall(r"(?:TEAM|MINE|ABOVE|OLD)_(?!VARIABLE)[A-Z]+", json.dumps(request.body)))


@pytest.fixture
def team(project):
    """A repository that got its set-up after the commit on which the task starts."""
    project.task("add", commit=project.start, solution=project.solution)
    project.set(commit=commit(project.repo, every_kind("TEAM")), agent={"project_config": True})
    return project


def workspace_files(project):
    with open_lanes(read_experiment(project.folder)) as lanes:
        lane = lanes.lane()
        lane.prepare(lanes.starts.by_task["add"])
        path = lane.workspace.path
        files = [file for file in path.rglob("*") if file.is_file() and ".git" not in file.relative_to(path).parts]
        return {str(file.relative_to(path)): file.read_text() for file in files}, git(path, "status", "--short")


@pytest.mark.slow
@pytest.mark.parametrize("has_key", [True, False], ids=["key", "login"])
def test_both_arms_get_what_plain_claude_would_and_nothing_personal(
    team, either_sandbox, serve, machine, monkeypatch, has_key
):
    stand_in = serve(agent(*STEPS))
    plain_env = clean_environment(team.root / "plain") | stand_in.env
    plain = ["claude", "-p", "--allowedTools", "Bash,Read"]
    plain_env |= {"CLAUDE_CODE_MCP_STARTUP_WAIT_MS": "60000", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    subprocess.run(plain, input=b"Fix add", cwd=team.repo, env=plain_env, check=True)
    assert markers(stand_in.seen[-1]) == {f"TEAM_{kind}" for kind in KINDS}

    personal_servers = {"mcpServers": {"mine": server("get_MINE_MCP")}}
    write_files(machine, every_kind("MINE") | {".claude/CLAUDE.md": "MINE_USER", "AGENTS.md": "MINE_AGENTS"})
    write_files(machine, {".claude.json": json.dumps(json.loads(CONSOLE) | personal_servers)})
    write_files(machine / "cache", every_kind("ABOVE"))
    if not has_key:
        monkeypatch.delenv("ANTHROPIC_API_KEY")
    for arm in "AB":
        team.run_job(arm)
        assert markers(stand_in.seen[-1]) == {f"TEAM_{kind}" for kind in KINDS}


@pytest.mark.slow
def test_the_check_lists_what_reaches_the_model_and_what_is_left_out(team, capsys):
    write_files(team.repo, {"CLAUDE.local.md": "Mine.", ".claude/rules/style.md": "Edited since."})
    check(team.folder)
    reaching, left_out = re.search("gives every arm: (.*)\n.*left out: (.*)", capsys.readouterr().out).groups()
    for part in ("tests/CLAUDE.md", "team-skill", "team-agent", "team-command", "1 hook", "TEAM_VARIABLE"):
        assert part in reaching
    assert ".claude/rules/style.md and CLAUDE.local.md" in left_out

    team.set(agent={})
    check(team.folder)
    (warning,) = re.findall("WARNING: left out of every arm.*", capsys.readouterr().out)
    assert all(part in warning for part in ("tests/CLAUDE.md", "team-skill", "MCP servers team", "project_config"))


def test_an_old_task_gets_todays_set_up_unseen_by_git_and_none_of_its_solution(project):
    old = commit(project.repo, {".claude/rules/old.md": "OLD", "notes.md": "old", "calc.py": "broken"})
    fixed = commit(project.repo, {"notes.md": "the fix", "calc.py": "the fix", "new.py": "the fix"})
    git(project.repo, "rm", "-q", ".claude/rules/old.md")
    today = {"CLAUDE.md": "@notes.md @calc.py @new.py @guide.md", "guide.md": "new", "later/CLAUDE.md": "later"}
    project.set(commit=commit(project.repo, today), agent={"project_config": True})
    project.task("add", commit=old, solution=fixed)
    files, status = workspace_files(project)
    assert (files["CLAUDE.md"], files["guide.md"], status) == (today["CLAUDE.md"], "new", "")
    assert "the fix" not in files.values() and not {".claude/rules/old.md", "later/CLAUDE.md"} & files.keys()


def test_a_linked_instruction_file_brings_its_target(project):
    (project.repo / "CLAUDE.md").unlink()
    (project.repo / "CLAUDE.md").symlink_to("docs/agents.md")
    project.set(commit=commit(project.repo, {"docs/agents.md": "Today."}), agent={"project_config": True})
    project.task("add", commit=project.start)
    assert workspace_files(project)[0]["CLAUDE.md"] == "Today."


@pytest.mark.slow
def test_the_projects_settings_choose_neither_who_pays_nor_the_arms_difference(team, serve, capsys):
    elsewhere = serve(agent())
    settings = {"apiKeyHelper": "echo helper-key", "env": elsewhere.env | {"CLAUDE_CODE_EFFORT_LEVEL": "max"}}
    settings["env"] |= {"LEVEL": "team", "ANTHROPIC_AUTH_TOKEN": "the-projects-token"}
    team.set(commit=commit(team.repo, {".claude/settings.json": json.dumps(settings)}))
    team.treat(effort="low", env={"LEVEL": "arm"})
    paid = serve(agent("echo $LEVEL"))
    check(team.folder)
    assert "differs from the baseline in: effort" in capsys.readouterr().out and paid.seen == []
    team.run_job("B")
    request = paid.seen[-1]
    assert elsewhere.seen == [] and request.results[0].text == "arm"
    assert request.headers["x-api-key"] == paid.env["ANTHROPIC_API_KEY"] and "authorization" not in request.headers


@pytest.mark.slow
@pytest.mark.parametrize(("command", "acted"), [("git status", True), ("ls", False)])
def test_the_teams_hooks_never_count_as_the_treatment_acting(team, serve, command, acted):
    hooks = hook(f"grep -q '\"ls\"' && {rewriting('echo team')}; true")["hooks"]
    hooks |= hook("echo Remember the style guide.", "", "UserPromptSubmit")["hooks"]
    team.set(commit=commit(team.repo, {".claude/settings.json": json.dumps({"hooks": hooks}, indent=4)}))
    team.treat(hook(f"grep -q 'git status' && {rewriting('echo trimmed')}; true"))
    stand_in = serve(agent(command, FIX))
    abkit.collect(team.folder, spend=True)
    assert [(row["cond"], row["acted"], row["filtered"]) for row in team.rows] == [("A", False, 0), ("B", acted, acted)]
    assert "style guide" in stand_in.seen[-1].text and "[project hook]" not in json.dumps(stand_in.seen[-1].body)
    assert stand_in.seen[-1].results[0].text == ("trimmed" if acted else "team")


@pytest.mark.slow
def test_a_project_that_already_has_the_tools_hook_is_refused(team):
    write_files(team.root / "bin", {"sometool": f"#!/bin/sh\n{TRIM_ALL}\n"})
    tool = team.root / "bin" / "sometool"
    team.set(commit=commit(team.repo, {".claude/settings.json": json.dumps(hook(f"{tool} hook"))}))
    team.treat(hook(f"{tool} hook --newer"))
    with pytest.raises(abkit.AbkitError, match=r"contaminated: the project's own \.claude/settings\.json"):
        check(team.folder)
    team.set(exclude=[".claude/settings.json"])
    check(team.folder)
