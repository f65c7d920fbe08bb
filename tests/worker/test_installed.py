"""An installer's work is its arm's alone, and never the user's."""

import json
import os
import signal
import subprocess
import sys

import pytest

import abkit
from abkit import progress
from abkit.experiment.config import read_experiment
from abkit.experiment.frozen_plan import read_plan
from abkit.harness.free_check import check
from abkit.worker import lane, workspace
from abkit.worker.local import open_lanes
from tests.claude.test_login import SUBSCRIPTION
from tests.lookalikes import FILTER, INDEX_IN_HOME, INDEX_IN_PROJECT, installer, proxy, server
from tests.support import FIX, Project, agent, commit, contents, hook, is_task, wait_for, write_files

SEARCH = ("mcp__index__index_search", {"query": "add"})
USERS_FILES = {".config/filter/config.toml": "mine", ".local/share/filter/db": "mine", ".cargo/config.toml": "mine"}
WRITE_EVERYWHERE = (
    'for folder in ~ ~/.config/filter ~/.local/share/filter ~/.cargo ~/.claude "$XDG_CONFIG_HOME" "$XDG_DATA_HOME"; '
    'do mkdir -p "$folder"; echo tool > "$folder/config.toml"; done; git config --global tool.on true'
)


def users_things(project, home):
    """The user's home, without abkit's own folder in it, and their repository."""
    return {
        path: state for path, state in (contents(home) | contents(project.repo)).items() if "cache" not in path.parts
    }


@pytest.mark.slow
def test_what_it_writes_is_its_arms_alone_restored_each_time_and_in_no_diff(project, serve, tmp_path):
    files = FILTER | {"CLAUDE.md": "Short.\n", ".index/db": "fresh"}
    project.treat(install=installer(project.folder, files, then=f"echo once >> {tmp_path}/installs"))
    project.set(reps=2, sandbox={"writable": [str(tmp_path / "installs")]})
    (tmp_path / "installs").touch()
    look = "cat .index/db ~/.config/filter/config.toml 2>/dev/null; git diff; git ls-files -o --exclude-standard; true"
    spoil = "echo spoilt | tee .index/db .index/log ~/.config/filter/config.toml >/dev/null 2>&1; true"
    stand_in = serve(agent(look, spoil, "git status", FIX))
    abkit.collect(project.folder, spend=True)

    last_requests = [request for request in stand_in.seen if is_task(request) and len(request.results) == 4]
    for row, request in zip(project.rows, last_requests, strict=True):
        is_treated = row["cond"] == "B"
        assert row["ok"] and row["acted"] == is_treated and not row["flags"].replace("scripted", "")
        assert ("Output is filtered." in request.text, "Project rules." in request.text) == (is_treated, not is_treated)
        assert (
            request.results[0].text.startswith("freshlevel = 1") == is_treated
            and "CLAUDE" not in request.results[0].text
        )
    assert (tmp_path / "installs").read_text() == "once\n"
    assert all(diff.read_text().count("diff --git") == 1 for diff in project.folder.glob("runs/*.diff"))
    planned = read_plan(project.folder).arms["B"]
    assert "~/.claude/settings.json" in planned.installed and planned.install_s > 0
    assert "Its installer took" in abkit.Report(project.folder).provenance().body


@pytest.mark.slow
def test_it_gets_no_key_and_cannot_write_to_the_users_home(project, either_sandbox, serve, machine, export):
    write_files(machine, USERS_FILES)
    export({"XDG_CONFIG_HOME": f"{machine}/.config", "XDG_DATA_HOME": f"{machine}/.local/share"})
    export({"CARGO_HOME": f"{machine}/.cargo", "GITHUB_TOKEN": "a-personal-token"})
    export({"GIT_CONFIG_GLOBAL": f"{machine}/.gitconfig", "CLAUDE_CONFIG_DIR": f"{machine}/.claude"})
    stand_in = serve(agent("cat seen", WRITE_EVERYWHERE.partition("; git")[0]))
    script = f"{WRITE_EVERYWHERE}; (env | grep -cE 'dummy-key|personal|CARGO'; find ~ -type l; echo $OWN) > seen"
    project.treat(install=script, env={"OWN": "lane$ABKIT_LANE", "SNEAKED": "$ANTHROPIC_API_KEY"})
    before = users_things(project, machine)
    project.run_job("B")
    assert stand_in.seen[-1].results[0].text == "0\nlane1" and users_things(project, machine) == before


@pytest.mark.slow
@pytest.mark.parametrize("files", [INDEX_IN_HOME, INDEX_IN_PROJECT], ids=["home", "project"])
def test_an_installed_server_answers_in_the_check_and_its_use_is_counted(project, serve, capsys, files):
    project.treat(install=installer(project.folder, files))
    project.set(agent={"project_config": True}, reps=2)
    searched = []

    def searches_once(request):
        if is_task(request) and not searched and SEARCH[0] in request.text:
            searched.append(request.headers["x-claude-code-session-id"])
        return agent(*[SEARCH] * (request.headers["x-claude-code-session-id"] in searched), FIX)(request)

    serve(searches_once)
    abkit.collect(project.folder, spend=True)
    shown = capsys.readouterr().err
    assert "index_search('add') answers 'add is in calc.py'" in shown
    assert ("PostToolUse hook is unproven: no probe sets it off" in shown) == (files is INDEX_IN_PROJECT)
    assert [row["acted"] for row in project.rows if row["cond"] == "B"] == [True, False]
    checks = abkit.Report(project.folder).checks().body
    assert "The tool was used" in checks and "In 1 of 2 runs" in checks


@pytest.mark.slow
def test_the_check_waits_for_a_slow_server(project, capsys):
    slow = {"~/.claude.json": {"mcpServers": {"slow": server("get_notes", "echo late", delay_s=12)}}}
    project.treat(install=installer(project.folder, slow))
    check(project.folder)
    assert "answers 'late'" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "then", "message"),
    [
        ({}, "echo No licence; exit 3", r"(?s)arms\.B\.install .* exited 3 for task add.*No licence"),
        ({"~/.local/bin/tool": "never set up"}, "", "does not differ from the baseline"),
        (INDEX_IN_HOME, "rm -r .index", "index has nothing to work on. It answers 'No project is loaded"),
        (INDEX_IN_PROJECT, "", r"wrote .*\.mcp\.json in the project.*project_config = true"),
        ({"~/.claude.json": {"mcpServers": {"gone": {"command": "no-such-server"}}}}, "", "server gone is failed"),
        ({"~/.claude/settings.json": {"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1"}}}, "", "as `proxy`"),
        (FILTER, FIX, r"once arms\.B\.install has run: verify passes at the start"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_broken_installer_is_refused(project, files, then, message):
    project.treat(install=installer(project.folder, files, then=then))
    with pytest.raises(abkit.AbkitError, match=message):
        check(project.folder)


@pytest.mark.slow
def test_a_baseline_that_is_told_to_use_the_installed_tool_is_refused(tmp_path, machine):
    project = Project(tmp_path, {"CLAUDE.md": "Run `sometool search` first.\n"})
    project.treat(install=installer(project.folder, INDEX_IN_HOME))
    with pytest.raises(abkit.AbkitError, match=r"contaminated.*'sometool'"):
        check(project.folder)


@pytest.mark.slow
def test_a_login_serves_unless_the_installer_configures_its_home(project, either_sandbox, serve, machine, monkeypatch):
    write_files(machine, {".claude/.credentials.json": SUBSCRIPTION})
    stand_in = serve(agent(FIX))
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    project.treat(install=installer(project.folder, FILTER))
    with pytest.raises(abkit.AbkitError, match="claude setup-token"):
        abkit.collect(project.folder, spend=True)
    assert stand_in.seen == []

    monkeypatch.setenv("CLAUDE_CODE_OAUTH_TOKEN", "a-made-up-token")
    assert project.run_job("B")[2].grade.passed and "Output is filtered." in stand_in.seen[-1].text
    monkeypatch.delenv("CLAUDE_CODE_OAUTH_TOKEN")
    project.treat(install="echo Short. > CLAUDE.md")
    abkit.collect(project.folder, spend=True)
    assert [row["ok"] for row in project.rows] == [True, True]


@pytest.mark.slow
def test_a_resume_is_refused_once_the_installer_writes_another_configuration(project, serve):
    write_files(project.folder, {"version.txt": "One.", "setup.sh": 'cp "$ABKIT_EXPERIMENT/version.txt" CLAUDE.md'})
    stamp = f"$PWD at $(date +%FT%T), $(python3 -c 'import uuid; print(uuid.uuid4())'), {serve(agent(FIX)).port}"
    project.treat(install=f'sh "$ABKIT_EXPERIMENT/setup.sh"; echo "{stamp}" >> CLAUDE.md')
    abkit.collect(project.folder, spend=True)
    project.set(reps=3)
    abkit.collect(project.folder, spend=True, jobs=2)
    write_files(project.folder, {"version.txt": "Two."})
    project.set(reps=4)
    with pytest.raises(abkit.AbkitError, match="the configuration that its installer writes changed"):
        abkit.collect(project.folder, spend=True)
    assert len(project.rows) == 6


def test_lanes_whose_installers_disagree_are_refused(project):
    project.treat(install="echo $ABKIT_LANE | tr 12 ab > CLAUDE.md")
    with open_lanes(read_experiment(project.folder)) as lanes, pytest.raises(abkit.AbkitError, match="another in"):
        lanes.start_workers(2)


@pytest.mark.slow
@pytest.mark.parametrize("writes", [FILTER, {"~/.local/bin/sometool": "program", "CLAUDE.md": "Use it."}])
def test_no_run_is_paid_for_on_an_install_whose_download_failed(project, serve, machine, writes):
    script = machine / "install.sh"
    installer(machine, writes, name=script.name)
    project.treat(install=f"curl -fsS file://{script} | sh")
    for name in "bcdefg":
        project.task(name)
    needs_the_tool = agent("git status", f"test -e ~/.claude/FILTER.md -o -e ~/.local/bin/sometool && {FIX}")

    def takes_the_address_down(request):
        if script.exists():
            script.rename(machine / "away")
        return needs_the_tool(request)

    stand_in = serve(takes_the_address_down)
    check(project.folder)  # proves the tasks in lane 1 alone, so that lane 2 has yet to install for them
    with pytest.raises(abkit.AbkitError, match=r"(?s)another in lane 2\. No run was paid for on it.*curl: "):
        abkit.collect(project.folder, spend=True, jobs=2)
    stand_in.model = needs_the_tool
    (machine / "away").rename(script)
    abkit.collect(project.folder, spend=True, jobs=2)
    assert [row["ok"] for row in project.rows if row["cond"] == "B"] == [True] * 7


def test_an_install_that_fails_silently_on_a_later_task_is_refused_and_not_kept(project):
    project.task("sum", commit=project.solution)
    project.treat(install="grep -q 'a - b' calc.py && mkdir ~/.claude && echo Tool. > ~/.claude/CLAUDE.md; true")
    with open_lanes(read_experiment(project.folder)) as lanes:
        with pytest.raises(abkit.AbkitError, match=r"for task sum, arms\.B\.install did not write"):
            lanes.installed()
        assert not lanes.lane().workspace.is_built(lanes.starts.of("sum", "B"))


def test_a_slow_installers_output_is_shown_while_it_waits(project, monkeypatch):
    monkeypatch.setattr(progress, "FIRST_NOTICE_S", 0.1)
    project.treat(install="printf 'Open the page to log in'; until [ -e logged-in ]; do sleep 0.1; done")
    with open_lanes(read_experiment(project.folder)) as lanes:
        answer = lanes.lane().workspace.path / "logged-in"
        monkeypatch.setattr(progress, "say", lambda text: "to log in" in text and answer.touch())
        monkeypatch.setattr(lane, "SETUP_TIMEOUT_S", 30)
        assert list(lanes.installed()) == ["B"]


@pytest.mark.slow
def test_an_installer_that_notes_the_stand_ins_address_runs_again_for_the_paid_api(project, serve):
    project.treat(install="echo ${ABKIT_UPSTREAM##*:} > upstream")
    paid = serve(agent("cat upstream"))
    with open_lanes(read_experiment(project.folder)) as lanes:
        lanes.lane().prepare(lanes.starts.of("add", "B"), {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1"})
    project.run_job("B")
    assert paid.seen[-1].results[0].text == str(paid.port)


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["install", "run"])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_kill_leaves_no_process_and_nothing_of_the_users_changed(
    project, either_sandbox, serve, machine, moment, number
):
    write_files(machine, USERS_FILES)
    flag = project.root / "flag"
    flag.write_text("hang")
    hang = f"if [ -s {flag} ]; then sleep 601; fi"
    install = installer(project.folder, FILTER, then=f"{WRITE_EVERYWHERE}; {hang if moment == 'install' else ''}")
    project.treat(install=install, proxy=f"{WRITE_EVERYWHERE}; setsid sleep 602 & {proxy(project.folder)}")
    serve(lambda request: agent(*[hang] * ("Output is filtered." in request.text), FIX)(request))
    before = users_things(project, machine)

    command = [sys.executable, "-m", "abkit", "collect", project.folder, "--yes"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as collector:
        wait_for(lambda: ["sleep", "601"] in project.processes())
        assert (["sleep", "602"] in project.processes()) == (moment == "run")
        os.kill(collector.pid, number)
    wait_for(lambda: not project.processes())
    assert users_things(project, machine) == before

    flag.write_text("")
    abkit.collect(project.folder, spend=True)
    assert [row["ok"] for row in project.rows] == [True, True] and not project.processes()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["~/.claude/settings.json", ".mcp.json"])
def test_a_project_that_already_has_what_an_installer_writes_is_refused(project, name):
    content = (FILTER | INDEX_IN_PROJECT)[name]
    project.task("add", commit=project.start)
    project.set(commit=commit(project.repo, {name.removeprefix("~/"): json.dumps(content)}))
    project.set(agent={"project_config": True})
    project.treat(install=installer(project.folder, {name: content, "CLAUDE.md": "More."}, name="install.sh"))
    with pytest.raises(abkit.AbkitError, match="contaminated: the project's own"):
        check(project.folder)


@pytest.mark.slow
def test_a_hook_of_the_teams_that_cannot_be_marked_is_no_use_of_the_tool(project, serve):
    settings = hook("echo", "", "UserPromptSubmit")
    settings["hooks"]["UserPromptSubmit"][0]["hooks"][0]["args"] = ["Mind the style guide."]
    project.task("add", commit=project.start)
    project.set(commit=commit(project.repo, {".claude/settings.json": json.dumps(settings)}))
    project.set(agent={"project_config": True})
    project.treat(install=installer(project.folder, INDEX_IN_HOME))
    serve(agent(FIX))
    abkit.collect(project.folder, spend=True)
    assert [row["acted"] for row in project.rows] == [None, False]


@pytest.mark.slow
def test_moving_instructions_into_a_skill_acts_in_every_run(project):
    project.set(agent={"project_config": True})
    project.treat(install=installer(project.folder, INDEX_IN_PROJECT | {"CLAUDE.md": "Short."}))
    with open_lanes(read_experiment(project.folder)) as lanes:
        found = lanes.check_arms().arms["B"]
    assert (found.acts_by, found.calls) == ("setup", [])


@pytest.mark.slow
def test_an_installers_folders_do_not_hide_the_users_toolchain(project, sandbox, serve, machine):
    write_files(machine, {".m2/repository/library": "jar\n", ".gitconfig": "[user]\nname = dev\n"})
    project.treat(install="mkdir ~/.m2; touch ~/.m2/tool; git config --global tool.on true")
    stand_in = serve(agent("cat ~/.m2/repository/library; git config user.name"))
    project.run_job("B")
    assert stand_in.seen[-1].results[0].text == "jar\ndev"


@pytest.mark.slow
def test_it_runs_again_once_a_file_that_it_names_has_changed(project):
    project.treat(install=f"cp {project.root}/draft.md CLAUDE.md")
    for draft in ("First.", "Second."):
        write_files(project.root, {"draft.md": draft})
        with open_lanes(read_experiment(project.folder)) as lanes:
            lanes.worker(1).prepare("add", "B")
            assert (lanes.lane().workspace.path / "CLAUDE.md").read_text() == draft


def test_pip_may_not_install_into_the_users_python(project):
    project.treat(install="python3 -m pip install --no-index sometool && sometool init")
    with open_lanes(read_experiment(project.folder)) as lanes, pytest.raises(abkit.AbkitError, match="pipx install"):
        lanes.installed()


@pytest.mark.slow
def test_an_install_that_a_lane_no_longer_keeps_is_still_held_to_its_first_configuration(project, monkeypatch):
    monkeypatch.setattr(workspace, "FEW_TASKS", 0)
    for name in "bcd":
        project.task(name)
    write_files(project.root, {"online/rules.md": "One."})
    project.treat(install=f"cd {project.root}/online; cp rules.md $OLDPWD/CLAUDE.md")
    with open_lanes(read_experiment(project.folder)) as lanes:
        first = lanes.installed()
    write_files(project.root, {"online/rules.md": "Two."})
    with open_lanes(read_experiment(project.folder)) as lanes:
        assert lanes.installed() == first
        with pytest.raises(abkit.AbkitError, match="No run was paid for on it"):
            lanes.worker(1).prepare("add", "B")


def test_added_tasks_leave_the_hash_of_the_earlier_ones_alone(project):
    project.treat(install="echo Use it. >> CLAUDE.md")
    with open_lanes(read_experiment(project.folder)) as lanes:
        frozen = lanes.installed()["B"].digest
    project.task("a-later", commit=commit(project.repo, {"CLAUDE.md": "Other rules.\n"}))
    with open_lanes(read_experiment(project.folder)) as lanes:
        now = lanes.installed()["B"]
    assert now.digest_over(["add"]) == frozen != now.digest


def test_a_record_that_lies_in_its_saved_start_is_still_used(project):
    project.treat(install="echo Use it. >> CLAUDE.md")
    with open_lanes(read_experiment(project.folder)) as lanes:
        first, lane, start = lanes.installed(), lanes.lane(), lanes.starts.of("add", "B")
        (record,) = lane.folder.glob("installed/*.json")
        record.rename(lane.workspace.saved(start) / "installed.json")
        (lane.workspace.files_at(start) / "kept").touch()
        assert lanes.installed() == first and (lane.workspace.files_at(start) / "kept").exists()
